//! What is loaded, on macOS.

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, ptr};

use super::path_from_bytes;
use crate::os::Library;

/// Apple's driver is part of the system, whose version stands for it. It has no `addresses`, which
/// come from a driver behind an OpenCL loader, such as PoCL.
pub(crate) fn driver_libraries(
    addresses: &[usize],
    _: impl Fn(&[u8]) -> bool,
) -> Option<Vec<Library>> {
    let path = match addresses {
        [] => "/System/Library/CoreServices/SystemVersion.plist".into(),
        _ => {
            addresses.iter().find_map(|&address| image_holding(ptr::without_provenance(address)))?.0
        }
    };
    Some(vec![Library { path, loaded_head: Vec::new() }])
}

/// The path and the start of the executable or library that `address` lies in.
fn image_holding(address: *const c_void) -> Option<(PathBuf, *mut c_void)> {
    // SAFETY: `Dl_info` is plain data, which `dladdr` fills in for any address. The name is
    // checked, and ends in a NUL.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &raw mut info) != 0 && !info.dli_fname.is_null())
            .then(|| (path_from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()), info.dli_fbase))
    }
}

pub(crate) fn is_part_of_executable() -> bool {
    unsafe extern "C" {
        safe fn _NSGetMachExecuteHeader() -> *mut c_void;
    }
    image_holding(is_part_of_executable as *const _)
        .is_some_and(|(_, start)| start == _NSGetMachExecuteHeader())
}

pub(crate) fn library_paths(_: &str, _: Vec<PathBuf>, _: Vec<PathBuf>) -> Vec<PathBuf> {
    Vec::new()
}

pub(crate) fn loaded_library(_: &str) -> Option<PathBuf> {
    None
}

/// Only layers are asked for. Apple's OpenCL has none, and a loader has those that a variable names.
pub(crate) fn libraries_exporting(function: &CStr) -> Vec<Library> {
    let exporting = |layer: PathBuf| {
        let name =
            CString::new(layer.as_os_str().as_bytes()).ok().filter(|name| !name.is_empty())?;
        // SAFETY: both names end in a NUL. Nothing new is loaded, and the reference is given back.
        let (path, _) = unsafe {
            let library = ptr::NonNull::new(libc::dlopen(
                name.as_ptr(),
                libc::RTLD_LAZY | libc::RTLD_NOLOAD,
            ))?;
            let image = image_holding(libc::dlsym(library.as_ptr(), function.as_ptr()));
            libc::dlclose(library.as_ptr());
            image
        }?;
        Some(Library { path, loaded_head: Vec::new() })
    };
    env::split_paths(&env::var_os("OPENCL_LAYERS").unwrap_or_default())
        .filter_map(exporting)
        .collect()
}
