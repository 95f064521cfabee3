//! The log of driver calls that the fixture layer writes.

/// Process, event and detail of each call.
#[derive(Debug)]
pub struct Calls(pub Vec<(u32, String, String)>);

impl Calls {
    pub fn count(&self, event: &str) -> usize {
        self.processes(event).len()
    }

    pub fn processes(&self, event: &str) -> Vec<u32> {
        self.0.iter().filter(|call| call.1 == event).map(|call| call.0).collect()
    }

    /// Whether the driver was given a binary that was there before it compiled.
    pub fn has_loaded_stored_binary(&self) -> bool {
        self.0.iter().take_while(|call| call.1 != "compile").any(|call| call.1 == "create")
    }

    pub fn details(&self, event: &str) -> Vec<&str> {
        self.0.iter().filter(|call| call.1 == event).map(|call| call.2.as_str()).collect()
    }
}
