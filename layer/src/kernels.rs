//! Kernels are made from the twin, and answer for themselves unless they would differ.

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::Arc;

use cl3::error_codes::{CL_OUT_OF_RESOURCES, CL_SUCCESS};
use cl3::kernel::CL_KERNEL_PROGRAM;
use opencl_cache::{ArgumentInfo, KernelInfo, Query};

use crate::building::text;
use crate::driver::{Handle, Reply, number, source_program};
use crate::programs::known;
use crate::registry::{self, Origin};
use crate::twin::Twin;

const OF_WORK_GROUP: [Query; 4] = [
    Query::WorkGroupSize,
    Query::LocalMemorySize,
    Query::PreferredWorkGroupMultiple,
    Query::PrivateMemorySize,
];
const OF_ARGUMENT: [Query; 5] = [
    Query::AddressQualifier,
    Query::AccessQualifier,
    Query::TypeName,
    Query::TypeQualifier,
    Query::ArgumentName,
];

pub unsafe fn create(program: Handle, name: *const c_char, status: *mut i32) -> Option<Handle> {
    let twin = executable_twin(program)?;
    // SAFETY: the application vouches for the name and the status, and the twin for its handle.
    unsafe {
        let wanted = text(name);
        let Some(index) =
            twin.program.kernel_names().iter().position(|name| Some(name) == wanted.as_ref())
        else {
            // The driver knows best which error this is.
            return Some(next!(clCreateKernel(twin.program.as_raw(), name, status)));
        };
        let kernel = create_one(program, &twin, index);
        if let Some(status) = status.as_mut() {
            *status = kernel.err().unwrap_or(CL_SUCCESS);
        }
        Some(kernel.unwrap_or(ptr::null_mut()))
    }
}

/// Creates the kernels in the order of the source build, which a loaded program may not have.
pub unsafe fn create_all(
    program: Handle,
    room: u32,
    created: *mut Handle,
    count: *mut u32,
) -> Option<i32> {
    let twin = executable_twin(program)?;
    let total = twin.program.kernel_names().len();
    // SAFETY: the application vouches for both pointers, and no more than `room` kernels are written.
    unsafe {
        if created.is_null() || total == 0 || (room as usize) < total {
            return Some(next!(clCreateKernelsInProgram(
                twin.program.as_raw(),
                room,
                created,
                count
            )));
        }
        for index in 0..total {
            match create_one(program, &twin, index) {
                Ok(kernel) => created.add(index).write(kernel),
                Err(code) => {
                    for kernel in (0..index).map(|earlier| created.add(earlier).read()) {
                        registry::release_kernel(kernel, || next!(clReleaseKernel(kernel)));
                    }
                    return Some(code);
                }
            }
        }
        if let Some(count) = count.as_mut() {
            *count = total as u32;
        }
    }
    Some(CL_SUCCESS)
}

pub fn info(kernel: Handle, query: u32, reply: Reply) -> Option<i32> {
    let origin = registry::kernel(kernel)?;
    if query == CL_KERNEL_PROGRAM {
        return Some(reply.bytes(&origin.program.to_ne_bytes()));
    }
    let query = differing(&origin, query).filter(|&query| query == Query::Attributes)?;
    Some(reply.replay(stored(&origin, 0)?.raw(query)?))
}

pub unsafe fn work_group_info(
    kernel: Handle,
    device: Handle,
    query: u32,
    reply: Reply,
) -> Option<i32> {
    let origin = registry::kernel(kernel)?;
    let query = differing(&origin, query).filter(|query| OF_WORK_GROUP.contains(query))?;
    // SAFETY: the application vouches for the device, and each kernel is valid.
    let ask =
        |kernel| number(unsafe { ask!(clGetKernelWorkGroupInfo(kernel, device, query.number())) });
    // A wrong device is for the driver to refuse.
    let own = ask(kernel)?;
    let place = if device.is_null() { 0 } else { origin.twin.call.place_of(device)? };
    let stored = stored(&origin, place)?;
    if query != Query::LocalMemorySize {
        return Some(reply.replay(stored.raw(query)?));
    }
    // The size of local memory grows with the arguments that the application has set.
    let unset = origin.twin.program.kernel(stored.name()).ok()?;
    let of_arguments = own.saturating_sub(ask(unset.as_raw())?);
    Some(reply.bytes(&stored.local_memory_size()?.saturating_add(of_arguments).to_ne_bytes()))
}

/// `ask` passes the query on, to any kernel and argument.
pub fn argument_info(
    kernel: Handle,
    index: u32,
    query: u32,
    reply: Reply,
    ask: impl Fn(Handle, u32) -> i32,
) -> Option<i32> {
    let origin = registry::kernel(kernel)?;
    origin.twin.differing().find(|query| OF_ARGUMENT.contains(query))?;
    let arguments = stored(&origin, 0)?.arguments();
    let argument = arguments.get(index as usize);
    let refuses_all = |first: &ArgumentInfo| first.address_qualifier().is_none();
    let answer =
        argument.zip(known(&OF_ARGUMENT, query)).and_then(|(argument, query)| argument.raw(query));
    match answer {
        Some(answer) => Some(reply.replay(answer)),
        // No sample could stand for a kernel that knows nothing of its arguments, as one from IL.
        None if arguments.first().is_some_and(refuses_all) => {
            with_real_kernel(&origin, |real| ask(real, index))
        }
        // Drivers differ in their errors for a wrong index or query, so the driver is asked. The sample
        // has no argument of the index 1.
        None => with_sample_kernel(&origin.twin, |sample| ask(sample, argument.is_none().into())),
    }
}

/// Calls `action` with the same kernel of the real program.
fn with_real_kernel(origin: &Origin, action: impl FnOnce(Handle) -> i32) -> Option<i32> {
    let name = CString::new(origin.twin.program.kernel_names().get(origin.index)?.as_str()).ok()?;
    // SAFETY: the registry keeps the real program for as long as the twin has kernels.
    unsafe {
        let real = origin.twin.build_real_or_twin(ptr::with_exposed_provenance_mut(origin.program));
        with_kernel(real, &name, action)
    }
}

unsafe fn with_kernel(
    program: Handle,
    name: &CStr,
    action: impl FnOnce(Handle) -> i32,
) -> Option<i32> {
    // SAFETY: the caller vouches for the program, and the name ends in a NUL.
    unsafe {
        let kernel: Handle = next!(clCreateKernel(program, name.as_ptr(), ptr::null_mut()));
        let status = (!kernel.is_null()).then(|| (action(kernel), next!(clReleaseKernel(kernel))));
        status.map(|(status, _)| status)
    }
}

/// Calls `action` with a kernel of one argument, built from source.
fn with_sample_kernel(twin: &Twin, action: impl FnOnce(Handle) -> i32) -> Option<i32> {
    // SAFETY: the twin keeps its context valid, and the strings end in a NUL.
    unsafe {
        let program = source_program(twin.program.context().as_raw(), b"kernel void k(int n) {}");
        let (options, none) = (c"-cl-kernel-arg-info".as_ptr(), ptr::null_mut());
        let _: i32 = next!(clBuildProgram(program, 0, ptr::null(), options, None, none));
        let status = with_kernel(program, c"k", action);
        let _: i32 = next!(clReleaseProgram(program));
        status
    }
}

/// A compiled object has no kernels, and only the real program knows how this driver says so.
fn executable_twin(program: Handle) -> Option<Arc<Twin>> {
    let twin = registry::twin(program)?;
    if twin.is_part {
        // SAFETY: the twin stands for this program.
        unsafe { twin.build_real_or_twin(program) };
        return None;
    }
    Some(twin)
}

fn create_one(program: Handle, twin: &Arc<Twin>, index: usize) -> Result<Handle, i32> {
    let kernel = twin.program.kernel(&twin.program.kernel_names()[index]);
    let kernel = kernel.map_err(|error| error.code().unwrap_or(CL_OUT_OF_RESOURCES))?;
    Ok(registry::add_kernel(
        kernel.into_raw(),
        Origin { program: program.addr(), twin: Arc::clone(twin), index },
    ))
}

fn differing(origin: &Origin, query: u32) -> Option<Query> {
    origin.twin.differing().find(|differing| differing.number() == query)
}

/// What a source build says of a kernel, on the device that has this place in the call.
fn stored(origin: &Origin, place: usize) -> Option<&KernelInfo> {
    origin.twin.info(place)?.kernel(origin.twin.program.kernel_names().get(origin.index)?)
}
