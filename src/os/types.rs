use std::ffi::OsString;
use std::path::PathBuf;

/// How to start a program.
#[derive(Clone, PartialEq)]
pub(crate) struct Invocation {
    pub executable: PathBuf,
    pub arguments: Vec<OsString>,
}

/// A descriptor's number, and the identity of the file that it refers to.
pub(crate) type OpenFile = (i32, u128);

/// A library that is loaded in this process.
pub(crate) struct Library {
    pub path: PathBuf,
    /// The library's first bytes as they are in memory, where those equal the file's. Otherwise
    /// empty.
    pub loaded_head: Vec<u8>,
}

/// Who else can change a file or folder. The system's administrators do not count.
pub(crate) struct Access {
    pub is_writable_by_others: bool,
    pub is_writable_by_all: bool,
    pub belongs_to_another_user: bool,
}

/// A worker's error output.
#[derive(Default)]
pub(crate) struct Output {
    /// The latest bytes.
    pub tail: Vec<u8>,
    pub is_closed: bool,
}

/// What a worker's exit status says about the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// Something inside the process ended it.
    Crashed,
    /// Something outside did, which proves nothing.
    Killed,
    Unclear,
}

/// A function that our own OpenCL layer exports, and no other library.
pub(crate) const OWN_LAYER_MARK: &std::ffi::CStr = c"opencl_cache_layer";
