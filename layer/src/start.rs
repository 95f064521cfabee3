//! Puts the hooks in front of a table of OpenCL's functions.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::{panic, ptr, slice};

use cl3::layer::cl_icd_dispatch;

use crate::{driver, hooks, settings};

/// How the layer has come by a table.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// A loader has handed it over.
    AsLayer,
    /// It has the functions of a library that has no layers, and whose `clGetPlatformIDs` is at this address.
    #[cfg(preloadable)]
    InFrontOf(usize),
}

/// The way of the first table, through which the hooks make all of their calls. A library without layers
/// may be a driver, which must not be given another's objects, so a table of another way is left alone.
static FIRST: OnceLock<Way> = OnceLock::new();

/// # Safety
/// Each function in `table` must be null, or OpenCL's function of that name.
pub unsafe fn start(table: &mut cl_icd_dispatch, way: Way) {
    if opencl_cache::layer::is_in_worker()
        || *FIRST.get_or_init(|| way) != way
        || !panic::catch_unwind(settings::start).unwrap_or(false)
    {
        return;
    }
    // SAFETY: the caller vouches for the functions, which `call_through` keeps in memory.
    unsafe { opencl_cache::layer::call_through(addresses(table)) };
    if driver::BENEATH.set(*table).is_ok() {
        #[cfg(unix)]
        crate::registry::prepare_for_forks();
    }
    hooks::install(table);
}

/// # Safety
/// Whatever is written to a place must be null, or the function that belongs there.
pub unsafe fn addresses(table: &mut cl_icd_dispatch) -> &mut [*const c_void] {
    let length = size_of::<cl_icd_dispatch>() / size_of::<usize>();
    // SAFETY: the table holds nothing but addresses.
    unsafe { slice::from_raw_parts_mut(ptr::from_mut(table).cast(), length) }
}
