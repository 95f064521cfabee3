use std::time::{Duration, SystemTime};

use crate::key::Description;
use crate::store::Entry;

/// Describes an *entry*, which is the stored binary of one program for one device. It comes from
/// [`ProgramCache::entries`](crate::ProgramCache::entries) or [`Bundle::entries`](crate::Bundle::entries).
#[derive(Clone, Debug)]
pub struct EntryInfo {
    id: String,
    name: Option<String>,
    device: String,
    driver_version: String,
    options: Option<String>,
    variables: Vec<String>,
    kernel_names: Vec<String>,
    size: u64,
    compile_time: Duration,
    last_used: SystemTime,
}

impl EntryInfo {
    pub(super) fn new(entry: &Entry, size: u64, last_used: SystemTime) -> Self {
        let metadata = &entry.metadata;
        let inputs = Description::decode(&metadata.supplement.inputs);
        Self {
            id: entry.key.to_string(),
            name: Some(metadata.name.clone()).filter(|name| !name.is_empty()),
            device: metadata.device.clone(),
            driver_version: metadata.driver.clone(),
            options: inputs.as_ref().and_then(Description::options).map(Into::into),
            variables: inputs.as_ref().map(Description::variables).unwrap_or_default(),
            kernel_names: metadata.kernels.iter().map(|kernel| kernel.name.clone()).collect(),
            size,
            compile_time: metadata.compile_time,
            last_used,
        }
    }

    /// A text that no other entry has. It is the entry's key.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The program's file, or the [name](crate::Request::name) that its request gave.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The name of the entry's device.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// The version of the entry's driver.
    pub fn driver_version(&self) -> &str {
        &self.driver_version
    }

    /// The options and defines of the entry's request. It is `None` for an entry that version 0.1.0 saved.
    pub fn options(&self) -> Option<&str> {
        self.options.as_deref()
    }

    /// The names of the environment variables that were set when it was built, and are in its key.
    pub fn variables(&self) -> &[String] {
        &self.variables
    }

    /// The names of the program's kernels. A part of a link has none.
    pub fn kernel_names(&self) -> &[String] {
        &self.kernel_names
    }

    /// The space that the entry takes, in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// How long the program took to compile.
    pub fn compile_time(&self) -> Duration {
        self.compile_time
    }

    /// When the entry was last saved or loaded. A bundle does not record that, and gives the start of 1970.
    pub fn last_used(&self) -> SystemTime {
        self.last_used
    }
}
