//! An `ocl` application keeps its `ProgramBuilder` and `ProQue`, and swaps only the build call.
//!
//!     cargo run --example with_ocl --features ocl-0_19

use ocl::{Context, ProQue, Program, Queue};
use opencl_cache::{ProgramCache, Request};

const SOURCE: &str =
    "kernel void count(global int *out) { int i = get_global_id(0); out[i] = i * STEP; }";

fn main() -> ocl::Result<()> {
    opencl_cache::init();
    let context = Context::builder().build()?;
    let queue = Queue::new(&context, context.devices()[0], None)?;
    let mut builder = Program::builder();
    builder.src(SOURCE).cmplr_def("STEP", 3);

    // Was: builder.build(&context)?
    let program =
        ProgramCache::new().build(&context, Request::from_ocl_0_19(&builder, &context)?)?;
    let report = program.report().to_string();
    let pro_que = ProQue::new(context, queue, program.into(), Some(4));

    let buffer = pro_que.create_buffer::<i32>()?;
    let kernel = pro_que.kernel_builder("count").arg(&buffer).build()?;
    // SAFETY: the buffer has an int for each work-item.
    unsafe { kernel.enq()? };
    let mut numbers = vec![0; 4];
    buffer.read(&mut numbers).enq()?;
    println!("{numbers:?}, {report}");
    Ok(())
}
