//! What only `opencl-cache-layer` needs, which depends on this very version of the crate.

use std::ffi::c_void;

use crate::base::environment;
use crate::driver::Driver;
use crate::{Device, cl, os, worker};

/// A query to `clGetProgramInfo` with which an application's own copy of this crate asks the layer
/// to leave that program alone. It is sent if a library exports the function `opencl_cache_layer`.
pub const PASS_THROUGH: u32 = cl::PASS_THROUGH;

/// Makes this copy of the crate call OpenCL through `table` from now on, and not through the
/// loader, which would lead back into the layer. Only the first call counts.
///
/// The layer and the library beneath it stay in memory from then on, because a loader may close
/// them while threads still run.
///
/// # Safety
/// `table` must be the start of a `cl_icd_dispatch`, as the loader gives it to `clInitLayer`.
pub unsafe fn call_through(table: &[*const c_void]) {
    environment::note_at_load();
    os::keep_loaded(call_through as *const _);
    if let Some(&function) = table.first() {
        os::keep_loaded(function);
    }
    // SAFETY: the caller vouches for the table.
    unsafe {
        cl::use_dispatch_table(table.iter().map(|function| function.expose_provenance()).collect())
    }
}

/// Whether this process is a worker, in which the layer must stay out of the way.
pub fn is_in_worker() -> bool {
    worker::is_started_as_worker()
}

/// The options that this device's driver takes a null pointer for.
pub fn null_options(device: &Device) -> &'static str {
    Driver::of(device).map_or("", |driver| driver.vendor.null_options)
}
