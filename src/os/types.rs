use std::path::PathBuf;

/// A library that is loaded in this process.
pub(crate) struct Library {
    pub path: PathBuf,
    /// Its first bytes as they are in memory, where those equal the file's; otherwise empty.
    pub loaded_head: Vec<u8>,
}

/// What a worker's exit status says about the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// Something inside the process ended it.
    Crashed,
    /// Something outside did, which proves nothing. Windows cannot tell.
    Killed,
    Unclear,
}
