//! What differs between operating systems. Both sides offer the same functions.

#[cfg(not(target_pointer_width = "64"))]
compile_error!(
    "cl3 declares OpenCL's functions with the Rust ABI, which works on 64-bit targets only"
);

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

mod types;
#[cfg_attr(not(target_os = "linux"), path = "no_watcher.rs")]
mod watcher;

pub(crate) use system::*;
pub(crate) use types::*;
pub(crate) use watcher::NameWatcher;
