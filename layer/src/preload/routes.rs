//! Where the calls go that reach this library because it is preloaded.

use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::{mem, ptr};

use cl3::layer::cl_icd_dispatch;

use super::real::real;
use crate::driver::Handle;
use crate::hooks::entry_points::PLACES;
use crate::start::{self, Way};

/// The handle of the first OpenCL library that the program has asked for a hooked function.
static OPENED: OnceLock<usize> = OnceLock::new();

/// The functions for code that is linked to an OpenCL library. That library is not among the global ones if
/// the code was loaded by `dlopen`, as Python's modules are.
pub fn linked() -> Option<&'static cl_icd_dispatch> {
    static TABLE: OnceLock<cl_icd_dispatch> = OnceLock::new();
    TABLE.get().or_else(|| {
        let loader = opencl_cache::layer::loader()?.into_os_string().into_vec();
        let loader = hold(&CString::new(loader).ok()?)?;
        let table = table_of(&[libc::RTLD_NEXT, loader]);
        Some(TABLE.get_or_init(|| table))
    })
}

/// The functions for code that has asked its library for them by name.
pub fn opened() -> Option<&'static cl_icd_dispatch> {
    static TABLE: OnceLock<cl_icd_dispatch> = OnceLock::new();
    TABLE.get().or_else(|| {
        let table = table_of(&[ptr::with_exposed_provenance_mut(*OPENED.get()?)]);
        Some(TABLE.get_or_init(|| table))
    })
}

/// Whether [`opened`] leads to this loaded library.
pub fn leads_to(library: &CStr) -> bool {
    let handle = hold(library).map(Handle::expose_provenance);
    handle.is_some_and(|handle| *OPENED.get_or_init(|| handle) == handle)
}

/// The handle of a library that is loaded, and stays so from now on.
fn hold(library: &CStr) -> Option<Handle> {
    // SAFETY: with `RTLD_NOLOAD` nothing new is loaded, and so no code runs.
    let handle = unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    (!handle.is_null()).then_some(handle)
}

/// Takes each function from the first of `libraries` that has it. No lock of ours may be held meanwhile,
/// because a thread that has the dynamic linker's lock may call a hook.
fn table_of(libraries: &[Handle]) -> cl_icd_dispatch {
    let find = |name: &CStr| {
        // SAFETY: each handle is `RTLD_NEXT`, or that of a library which stays loaded.
        let mut found = libraries.iter().map(|&library| unsafe { real()(library, name.as_ptr()) });
        found.find(|function| !function.is_null()).unwrap_or_default().cast_const()
    };
    // SAFETY: a table of null functions is valid, and each place gets the function of its name.
    unsafe {
        let mut table: cl_icd_dispatch = mem::zeroed();
        let addresses = start::addresses(&mut table);
        opencl_cache::layer::fill_dispatch_table(addresses, find);
        for &(name, place) in PLACES {
            addresses[place] =
                CStr::from_bytes_until_nul(name.as_bytes()).map_or(ptr::null::<c_void>(), find);
        }
        // The application must not take a function that we have missed for an error of its own.
        libc::dlerror();
        let way = Way::InFrontOf(addresses[0].addr());
        start::start(&mut table, way);
        table
    }
}
