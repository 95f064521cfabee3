//! The OpenCL functions that the layer replaces. No launch or transfer is among them.
//!
//! Each hook passes its arguments on to a function that answers, or that returns `None` to let the
//! call go on to the driver. Those functions are `unsafe` where they rely on what OpenCL demands of
//! an application: that handles are valid, and that buffers are as long as it says.

use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use cl3::error_codes::CL_OUT_OF_RESOURCES;
use cl3::layer::cl_icd_dispatch;

use crate::building::{self, Arguments, Notify};
use crate::driver::{BENEATH, Handle, Outcome, Reply};
use crate::registry::{self, Kind};
use crate::{extensions, kernels, linking, loading, programs};

/// Declares the hooks. In a body, `$next()` makes the same call to the driver. A hook that returns a
/// handle names the argument for its status.
macro_rules! hooks {
    ($($function:ident($($argument:ident: $type:ty),*) -> $result:ty $(where $status:ident)?, $next:ident $body:block)*) => {
        $(
            #[allow(non_snake_case)]
            unsafe extern "C" fn $function($($argument: $type),*) -> $result {
                // SAFETY: the arguments are the application's, and are used as OpenCL specifies.
                unsafe {
                    let $next = || next!($function($($argument),*));
                    guarded([$($status,)? ptr::null_mut()][0], || $body)
                }
            }
        )*

        pub fn install(table: &mut cl_icd_dispatch) {
            $(table.$function = table.$function.and(Some($function));)*
        }

        #[cfg(preloadable)]
        entry_points!($($function($($argument: $type),*) -> $result;)*);

        /// The hook for the function of this name, if the loader has that.
        fn named(name: &CStr) -> Option<Handle> {
            let table = BENEATH.get()?;
            $(if name.to_bytes() == stringify!($function).as_bytes() {
                return table.$function.map(|_| $function as Handle);
            })*
            None
        }
    };
}

/// Turns a panic into an error, which a function that returns a handle writes to `status`.
unsafe fn guarded<T: Outcome>(status: *mut i32, hook: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(hook)).unwrap_or_else(|_| {
        // SAFETY: the caller vouches that it is null or valid.
        if let Some(status) = unsafe { status.as_mut() } {
            *status = CL_OUT_OF_RESOURCES;
        }
        T::FAILURE
    })
}

/// What to give an application that asks for a function's address, which it will call past the loader.
/// Some drivers hand out the functions of the core in this way too.
unsafe fn address_of(name: *const c_char, drivers_own: Handle) -> Handle {
    if drivers_own.is_null() {
        return drivers_own;
    }
    // SAFETY: the driver has just read the name, and found a function for it.
    let name = unsafe { CStr::from_ptr(name) };
    named(name).or_else(|| extensions::named(name)).unwrap_or(drivers_own)
}

hooks! {
    clCreateProgramWithSource(context: Handle, count: u32, texts: *mut *const c_char, lengths: *const usize, status: *mut i32) -> Handle where status, next {
        registry::add_program(next(), Kind::Source)
    }
    clCreateProgramWithIL(context: Handle, il: *const c_void, length: usize, status: *mut i32) -> Handle where status, next {
        registry::add_program(next(), Kind::Il(Default::default()))
    }
    clCreateProgramWithBinary(context: Handle, count: u32, devices: *const Handle, lengths: *const usize, binaries: *mut *const u8, statuses: *mut i32, status: *mut i32) -> Handle where status, next {
        loading::create(loading::Arguments { context, count, devices, lengths, binaries, statuses, status }, next)
    }
    clSetProgramSpecializationConstant(program: Handle, id: u32, size: usize, value: *const c_void) -> i32, next {
        programs::specialize(program, id, size, value, next())
    }
    clRetainProgram(program: Handle) -> i32, next {
        registry::retain_program(program).unwrap_or_else(next)
    }
    clReleaseProgram(program: Handle) -> i32, next {
        registry::release_program(program).unwrap_or_else(next)
    }

    clBuildProgram(program: Handle, device_count: u32, devices: *const Handle, options: *const c_char, notify: Notify, data: *mut c_void) -> i32, next {
        building::build(program, Arguments { device_count, devices, options, notify, data }, None, next)
    }
    clCompileProgram(program: Handle, device_count: u32, devices: *const Handle, options: *const c_char, count: u32, headers: *const Handle, names: *mut *const c_char, notify: Notify, data: *mut c_void) -> i32, next {
        building::build(program, Arguments { device_count, devices, options, notify, data }, Some((count, headers, names.cast_const())), next)
    }
    clLinkProgram(context: Handle, device_count: u32, devices: *const Handle, options: *const c_char, count: u32, objects: *const Handle, notify: Notify, data: *mut c_void, status: *mut i32) -> Handle where status, next {
        linking::link(context, Arguments { device_count, devices, options, notify, data }, count, objects, status).unwrap_or_else(next)
    }

    clGetProgramInfo(program: Handle, query: u32, size: usize, value: *mut c_void, written: *mut usize) -> i32, next {
        let ask = |other| next!(clGetProgramInfo(other, query, size, value, written));
        programs::info(program, query, Reply::new(size, value, written), ask).unwrap_or_else(next)
    }
    clGetProgramBuildInfo(program: Handle, device: Handle, query: u32, size: usize, value: *mut c_void, written: *mut usize) -> i32, next {
        let ask = |other| next!(clGetProgramBuildInfo(other, device, query, size, value, written));
        programs::build_info(program, device, query, Reply::new(size, value, written), ask).unwrap_or_else(next)
    }
    clGetContextInfo(context: Handle, query: u32, size: usize, value: *mut c_void, written: *mut usize) -> i32, next {
        programs::context_info(context, query, Reply::new(size, value, written)).unwrap_or_else(next)
    }

    clCreateKernel(program: Handle, name: *const c_char, status: *mut i32) -> Handle where status, next {
        kernels::create(program, name, status).unwrap_or_else(next)
    }
    clCreateKernelsInProgram(program: Handle, room: u32, created: *mut Handle, count: *mut u32) -> i32, next {
        kernels::create_all(program, room, created, count).unwrap_or_else(next)
    }
    clCloneKernel(kernel: Handle, status: *mut i32) -> Handle where status, next {
        let clone = next();
        registry::kernel(kernel).map_or(clone, |original| registry::add_kernel(clone, original))
    }
    clRetainKernel(kernel: Handle) -> i32, next {
        registry::retain_kernel(kernel);
        next()
    }
    clReleaseKernel(kernel: Handle) -> i32, next {
        registry::release_kernel(kernel, next)
    }
    clGetKernelInfo(kernel: Handle, query: u32, size: usize, value: *mut c_void, written: *mut usize) -> i32, next {
        kernels::info(kernel, query, Reply::new(size, value, written)).unwrap_or_else(next)
    }
    clGetKernelWorkGroupInfo(kernel: Handle, device: Handle, query: u32, size: usize, value: *mut c_void, written: *mut usize) -> i32, next {
        kernels::work_group_info(kernel, device, query, Reply::new(size, value, written)).unwrap_or_else(next)
    }
    clGetKernelArgInfo(kernel: Handle, index: u32, query: u32, size: usize, value: *mut c_void, written: *mut usize) -> i32, next {
        let ask = |other, index| next!(clGetKernelArgInfo(other, index, query, size, value, written));
        kernels::argument_info(kernel, index, query, Reply::new(size, value, written), ask).unwrap_or_else(next)
    }

    clGetExtensionFunctionAddress(name: *const c_char) -> Handle, next {
        address_of(name, next())
    }
    clGetExtensionFunctionAddressForPlatform(platform: Handle, name: *const c_char) -> Handle, next {
        address_of(name, next())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_an_error_code() {
        let mut status = 0;
        // SAFETY: each status is valid or null.
        let (handle, code): (Handle, i32) = unsafe {
            (guarded(&raw mut status, || panic!()), guarded(ptr::null_mut(), || panic!()))
        };
        assert!(handle.is_null() && status < 0 && code < 0);
    }
}
