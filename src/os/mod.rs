//! What differs between operating systems. Both sides offer the same functions.

#[cfg(not(target_pointer_width = "64"))]
compile_error!(
    "cl3 declares OpenCL's functions with the Rust ABI, which works on 64-bit targets only"
);

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
compile_error!(
    "opencl-cache supports only Linux, macOS and Windows, because cl3 compiles nowhere else"
);

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

#[cfg_attr(not(target_os = "linux"), path = "plain_listing.rs")]
mod listing;
mod own_file;
mod types;
#[cfg_attr(not(target_os = "linux"), path = "no_watcher.rs")]
mod watcher;

pub(crate) use listing::list_from;
pub(crate) use own_file::OwnFile;
pub(crate) use system::*;
pub(crate) use types::*;
pub(crate) use watcher::NameWatcher;
