//! What is loaded, on macOS.

use std::path::PathBuf;

use crate::os::Library;

/// On macOS the driver is part of the system, whose version stands for it.
pub(crate) fn driver_libraries(_: &[usize], _: impl Fn(&[u8]) -> bool) -> Option<Vec<Library>> {
    let path = "/System/Library/CoreServices/SystemVersion.plist".into();
    Some(vec![Library { path, loaded_head: Vec::new() }])
}

pub(crate) fn is_part_of_executable() -> bool {
    unsafe extern "C" {
        fn _NSGetMachExecuteHeader() -> *mut std::ffi::c_void;
    }
    // SAFETY: `Dl_info` is plain data, which `dladdr` fills in for any address.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(is_part_of_executable as *const _, &raw mut info) != 0
            && info.dli_fbase == _NSGetMachExecuteHeader()
    }
}

pub(crate) fn library_folders() -> Vec<PathBuf> {
    Vec::new()
}

pub(crate) fn loaded_library(_: &str) -> Option<PathBuf> {
    None
}

/// Apple's OpenCL has no layers.
pub(crate) fn libraries_exporting(_: &std::ffi::CStr) -> Vec<Library> {
    Vec::new()
}
