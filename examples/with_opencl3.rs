//! An `opencl3` application keeps its context, queue and buffers, and swaps only the build call.
//!
//!     cargo run --example with_opencl3

use opencl_cache::{ProgramCache, Request};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_WRITE_ONLY};
use opencl3::types::CL_BLOCKING;

const SOURCE: &str =
    "kernel void count(global int *out) { int i = get_global_id(0); out[i] = i * STEP; }";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    opencl_cache::init();
    let device = Device::new(*get_all_devices(CL_DEVICE_TYPE_ALL)?.first().ok_or("no device")?);
    let context = Context::from_device(&device)?;
    let queue = CommandQueue::create_default(&context, 0)?;

    // Was: Program::create_and_build_from_source(&context, SOURCE, "-DSTEP=3") and Kernel::create.
    let program =
        ProgramCache::new().build(&context, Request::source(SOURCE).options("-DSTEP=3"))?;
    let kernel: Kernel = program.kernel("count")?.into();

    let mut numbers = [0; 4];
    // SAFETY: the kernel's one argument is a buffer with an int for each work-item.
    unsafe {
        let buffer = Buffer::<i32>::create(&context, CL_MEM_WRITE_ONLY, 4, std::ptr::null_mut())?;
        ExecuteKernel::new(&kernel)
            .set_arg(&buffer)
            .set_global_work_size(4)
            .enqueue_nd_range(&queue)?;
        queue.enqueue_read_buffer(&buffer, CL_BLOCKING, 0, &mut numbers, &[])?;
    }
    println!("{numbers:?}, {}", program.report());
    Ok(())
}
