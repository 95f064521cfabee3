//! Multiplies two matrices with a cached kernel. Run it twice: the second start is a hit.
//!
//!     cargo run --example cached_kernel [-- PART_OF_A_DEVICE_NAME]

use std::error::Error;
use std::process::ExitCode;
use std::ptr;

use opencl_cache::{Context, Device, ProgramCache, Request};
use opencl3::command_queue::CommandQueue;
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use opencl3::types::CL_BLOCKING;

const SIZE: usize = 128;
const TILE: usize = 8;

fn main() -> ExitCode {
    opencl_cache::init();
    run()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Result<(), Box<dyn Error>> {
    let wanted = std::env::args().nth(1).unwrap_or_default();
    let device = Device::all()?.into_iter().find(|device| device.name().contains(&wanted));
    let device = device.ok_or(format!("no device's name contains {wanted:?}"))?;
    let context = Context::new(std::slice::from_ref(&device))?;

    let cache = ProgramCache::new();
    let program =
        cache.build(&context, Request::source(include_str!("gemm.cl")).define("TILE", TILE))?;
    let kernel: Kernel = program.kernel("gemm")?.into();

    // Small whole numbers, so that the product is exact on any device.
    let a: Vec<_> = (0..SIZE * SIZE).map(|i| (i % 7) as f32).collect();
    let b: Vec<_> = (0..SIZE * SIZE).map(|i| (i % 5) as f32).collect();
    let on_cpu = (0..SIZE * SIZE)
        .map(|i| (0..SIZE).map(|k| a[i / SIZE * SIZE + k] * b[k * SIZE + i % SIZE]).sum::<f32>());
    if !on_cpu.eq(multiply(&(&context).try_into()?, &kernel, &a, &b)?) {
        return Err("the device and the CPU disagree".into());
    }

    let report = program.report();
    println!("Device:  {}", device.name());
    println!("Program: {report}");
    match report.reason() {
        None => println!("Result:  matches the CPU; the cache saved {:.1?}", report.time_saved()),
        Some(_) => println!("Result:  matches the CPU; run it again for a warm start"),
    }
    Ok(())
}

fn multiply(
    context: &opencl3::context::Context,
    kernel: &Kernel,
    a: &[f32],
    b: &[f32],
) -> opencl3::Result<Vec<f32>> {
    let mut product = vec![0.0; SIZE * SIZE];
    let queue = CommandQueue::create_default(context, 0)?;
    // SAFETY: the arguments match the kernel's, and every buffer holds SIZE x SIZE floats.
    unsafe {
        let matrix =
            || Buffer::<f32>::create(context, CL_MEM_READ_WRITE, SIZE * SIZE, ptr::null_mut());
        let (mut left, mut right, result) = (matrix()?, matrix()?, matrix()?);
        queue.enqueue_write_buffer(&mut left, CL_BLOCKING, 0, a, &[])?;
        queue.enqueue_write_buffer(&mut right, CL_BLOCKING, 0, b, &[])?;
        ExecuteKernel::new(kernel)
            .set_arg(&left)
            .set_arg(&right)
            .set_arg(&result)
            .set_arg(&(SIZE as i32))
            .set_global_work_sizes(&[SIZE, SIZE])
            .set_local_work_sizes(&[TILE, TILE])
            .enqueue_nd_range(&queue)?;
        queue.enqueue_read_buffer(&result, CL_BLOCKING, 0, &mut product, &[])?;
    }
    Ok(product)
}
