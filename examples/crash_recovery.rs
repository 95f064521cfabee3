//! Crashes the driver's compiler for real, and carries on.
//!
//!     cargo run --example crash_recovery

use opencl_cache::{Context, Device, Error, ProgramCache};

/// Clang's own way to test crashes, which most OpenCL compilers inherit.
const CRASHES_THE_COMPILER: &str = "#pragma clang __debug crash\nkernel void fast_path() {}";
const FALLBACK: &str = "kernel void safe_path() {}";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Without this line the first two runs die, and the third gets the error.
    opencl_cache::init();

    let context = Context::new(&[Device::first()?])?;
    // A folder of its own, so that every run sees the crash and not the verdict of the last.
    let folder = tempfile::tempdir()?;
    let cache = ProgramCache::builder().dir(folder.path()).build();

    match cache.build(&context, CRASHES_THE_COMPILER) {
        Err(error @ Error::CompilerCrashed { .. }) => println!("Survived: {error}\n"),
        Err(error) => println!("This compiler refuses the crash: {error}\n"),
        Ok(_) => println!("This compiler ignores the crash.\n"),
    }
    let program = cache.build(&context, FALLBACK)?;
    println!("Still running, with {:?}: {}", program.kernel_names(), program.report());
    Ok(())
}
