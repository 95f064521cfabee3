//! An OpenCL layer, as `cl_loader_layers` defines it, that builds programs through `opencl-cache`.
//!
//! The application keeps the driver's *real* handle of its source program, which stays unbuilt. The
//! program that the cache returns is its hidden *twin*, from which kernels are made and queries are
//! answered. Where that would not be exact, the layer *steps aside*: it builds the real program, and
//! the driver answers from then on.

#[macro_use]
mod driver;
#[cfg(preloadable)]
#[macro_use]
mod preload;

mod binaries;
mod building;
mod devices;
mod extensions;
mod hooks;
mod kernels;
mod linking;
mod loading;
mod programs;
mod registry;
mod report;
mod settings;
mod start;
mod twin;

use std::ffi::c_void;
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

use cl3::error_codes::{CL_INVALID_VALUE, CL_SUCCESS};
use cl3::layer::cl_icd_dispatch;

use crate::driver::Reply;
use crate::start::Way;

const LAYER_API_VERSION: u32 = 0x4240;
const LAYER_NAME: u32 = 0x4241;
const VERSION_100: u32 = 100;

/// The table that each loader has been given.
static TABLES: Mutex<Vec<&cl_icd_dispatch>> = Mutex::new(Vec::new());

/// The mark by which an application's own copy of the library knows this layer.
#[unsafe(no_mangle)]
pub extern "C" fn opencl_cache_layer() {}

/// Tells the Python package whether it is too late for the layer: 1 if so, and 0 if not.
#[unsafe(no_mangle)]
pub extern "C" fn opencl_cache_has_driver() -> i32 {
    std::panic::catch_unwind(opencl_cache::layer::has_driver).unwrap_or(false).into()
}

/// # Safety
/// As `cl_loader_layers` specifies.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn clGetLayerInfo(
    query: u32,
    size: usize,
    value: *mut c_void,
    written: *mut usize,
) -> i32 {
    // SAFETY: the loader passes null, or room for the reply.
    let reply = unsafe { Reply::new(size, value, written) };
    match query {
        LAYER_API_VERSION => reply.bytes(&VERSION_100.to_ne_bytes()),
        LAYER_NAME => reply.text(b"opencl-cache"),
        _ => CL_INVALID_VALUE,
    }
}

/// Each loader in the process calls this, and gets a table of its own.
///
/// # Safety
/// As `cl_loader_layers` specifies.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn clInitLayer(
    length: u32,
    beneath: *const *const c_void,
    our_length: *mut u32,
    ours: *mut *const cl_icd_dispatch,
) -> i32 {
    if beneath.is_null() || our_length.is_null() || ours.is_null() {
        return CL_INVALID_VALUE;
    }
    let length = (length as usize).min(size_of::<cl_icd_dispatch>() / size_of::<usize>());
    // SAFETY: the loader passes a table of at least `length` functions, and room for our two
    // replies. A table of null functions is valid.
    unsafe {
        let mut table: cl_icd_dispatch = mem::zeroed();
        ptr::copy_nonoverlapping(beneath, (&raw mut table).cast(), length);
        opencl_cache::layer::note_start_of_drivers();
        start::start(&mut table, Way::AsLayer);
        *our_length = length as u32;
        let table: &_ = Box::leak(Box::new(table));
        // A loader keeps only a copy, and a leak checker would then blame the application.
        TABLES.lock().unwrap_or_else(PoisonError::into_inner).push(table);
        *ours = ptr::from_ref(table);
    }
    CL_SUCCESS
}

/// Newer loaders call this instead. No property concerns us.
///
/// # Safety
/// As `cl_loader_layers` specifies.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn clInitLayerWithProperties(
    length: u32,
    beneath: *const *const c_void,
    our_length: *mut u32,
    ours: *mut *const cl_icd_dispatch,
    _properties: *const u64,
) -> i32 {
    // SAFETY: the caller's promise is the same.
    unsafe { clInitLayer(length, beneath, our_length, ours) }
}

/// A newer loader skips a layer without a word if it lacks this. The layer stays as it is, because another loader may still use it.
#[unsafe(no_mangle)]
pub extern "system" fn clDeinitLayer() -> i32 {
    CL_SUCCESS
}
