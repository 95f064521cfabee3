//! Extension functions that make a program or take a built one. The application calls them past the loader,
//! so it is given wrappers.

use std::ffi::{CStr, c_char, c_void};
use std::mem;

use cl3::context::CL_CONTEXT_DEVICES;
use cl3::device::CL_DEVICE_PLATFORM;
use cl3::error_codes::{CL_INVALID_CONTEXT, CL_INVALID_PROGRAM};
use cl3::program::CL_PROGRAM_DEVICES;

use crate::driver::{Handle, handles};
use crate::registry::{self, Kind};

/// Declares wrappers for the functions that take a device or a queue, then the program, then a
/// name, and then what is listed.
macro_rules! wrappers {
    ($($function:ident($($argument:ident: $type:ty),*);)*) => {
        /// The wrapper that passes the twin to the function of this name.
        fn taking_program(name: &CStr) -> Option<Handle> {
            $(
                #[allow(non_snake_case)]
                unsafe extern "system" fn $function(owner: Handle, program: Handle, name: *const c_char, $($argument: $type),*) -> i32 {
                    type Function = unsafe extern "system" fn(Handle, Handle, *const c_char, $($type),*) -> i32;
                    let twin = registry::twin(program);
                    let program = twin.as_ref().map_or(program, |twin| twin.program.as_raw());
                    // SAFETY: the driver's function of this name has this type, and the arguments
                    // are the application's.
                    unsafe {
                        let devices = ask!(clGetProgramInfo(program, CL_PROGRAM_DEVICES));
                        let function = drivers_own(handles(devices), concat!(stringify!($function), "\0"));
                        mem::transmute::<Handle, Option<Function>>(function)
                            .map_or(CL_INVALID_PROGRAM, |function| function(owner, program, name, $($argument),*))
                    }
                }
                if name.to_bytes() == stringify!($function).as_bytes() {
                    return Some($function as Handle);
                }
            )*
            None
        }
    };
}

wrappers! {
    clGetDeviceFunctionPointerINTEL(address: *mut u64);
    clGetDeviceGlobalVariablePointerINTEL(size: *mut usize, address: *mut *mut c_void);
    clEnqueueReadGlobalVariableINTEL(blocks: u32, size: usize, offset: usize, to: *mut c_void, count: u32, awaited: *const Handle, event: *mut Handle);
    clEnqueueWriteGlobalVariableINTEL(blocks: u32, size: usize, offset: usize, from: *const c_void, count: u32, awaited: *const Handle, event: *mut Handle);
    clEnqueueReadHostPipeINTEL(blocks: u32, to: *mut c_void, size: usize, count: u32, awaited: *const Handle, event: *mut Handle);
    clEnqueueWriteHostPipeINTEL(blocks: u32, from: *const c_void, size: usize, count: u32, awaited: *const Handle, event: *mut Handle);
}

/// The wrapper for the function of this name.
pub fn named(name: &CStr) -> Option<Handle> {
    taking_program(name)
        .or((name == c"clCreateProgramWithILKHR").then_some(create_with_il as Handle))
}

unsafe extern "system" fn create_with_il(
    context: Handle,
    il: *const c_void,
    length: usize,
    status: *mut i32,
) -> Handle {
    type Function = unsafe extern "system" fn(Handle, *const c_void, usize, *mut i32) -> Handle;
    // SAFETY: the driver's function of this name has this type, and the arguments are the application's.
    unsafe {
        let devices = handles(ask!(clGetContextInfo(context, CL_CONTEXT_DEVICES)));
        let function = drivers_own(devices, "clCreateProgramWithILKHR\0");
        let Some(function) = mem::transmute::<Handle, Option<Function>>(function) else {
            if let Some(status) = status.as_mut() {
                *status = CL_INVALID_CONTEXT;
            }
            return std::ptr::null_mut();
        };
        registry::add_program(function(context, il, length, status), Kind::Il(Default::default()))
    }
}

/// Two platforms may each have a function of one name, so it is looked up by that of the `devices`.
unsafe fn drivers_own(devices: Vec<Handle>, name: &str) -> Handle {
    // SAFETY: the caller vouches for the devices, and for a name that ends in a NUL.
    unsafe {
        let platform = devices
            .first()
            .and_then(|&device| handles(ask!(clGetDeviceInfo(device, CL_DEVICE_PLATFORM))).pop());
        platform.map_or(std::ptr::null_mut(), |platform| {
            next!(clGetExtensionFunctionAddressForPlatform(platform, name.as_ptr().cast()))
        })
    }
}
