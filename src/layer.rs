//! For an OpenCL layer that is built on this crate, such as `opencl-cache-layer`. Applications need
//! nothing from here.

use std::ffi::c_void;

use crate::{cl, worker};

/// A query to `clGetProgramInfo` with which an application's own copy of this crate asks the layer
/// to leave that program alone. It is sent if a library exports the function `opencl_cache_layer`.
pub const PASS_THROUGH: u32 = cl::PASS_THROUGH;

/// Makes this copy of the crate call OpenCL through `table` from now on, and not through the
/// loader, which would lead back into the layer. Only the first call counts.
///
/// # Safety
/// `table` must be the start of a `cl_icd_dispatch`, as the loader gives it to `clInitLayer`. Its
/// functions must stay loaded.
pub unsafe fn call_through(table: &[*const c_void]) {
    // SAFETY: the caller vouches for the table.
    unsafe {
        cl::use_dispatch_table(table.iter().map(|function| function.expose_provenance()).collect())
    }
}

/// Whether this process is a worker, in which the layer must stay out of the way.
pub fn is_in_worker() -> bool {
    worker::is_started_as_worker()
}
