//! What differs between operating systems. Both sides offer the same functions.

#[cfg(not(target_pointer_width = "64"))]
compile_error!(
    "cl3 declares OpenCL's functions with the Rust ABI, which works on 64-bit targets only"
);

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::path::PathBuf;

pub(crate) use system::*;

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
