//! One sample, in a process of its own: `WAY DEVICE launch|build FILE...`.
//!
//! The clock starts when the context exists. The peers in `peers/` follow the same plan.

use std::path::Path;
use std::time::Instant;
use std::{env, fs, ptr};

use opencl_cache::{Builder, Context, Device, ProgramCache, Request};
use opencl3::command_queue::CommandQueue;
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use opencl3::program::Program;
use serde_json::json;

use crate::Result;

pub const ARGUMENT: &str = "--sample";

pub const JOBS: &str = "SAMPLE_JOBS";

pub fn device(name: &str) -> Result<Device> {
    Ok(Device::all()?
        .into_iter()
        .find(|device| device.name().contains(name))
        .ok_or(format!("no device is named {name}"))?)
}

pub fn milliseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e3
}

pub fn take(arguments: &[String]) -> Result<()> {
    let [way, name, launch, files @ ..] = arguments else { return Err("too few arguments".into()) };
    let started = Instant::now();
    let context = Context::new(&[device(name)?])?;
    let mut sample = json!({ "context": milliseconds(started) });
    let bare_context = opencl3::context::Context::try_from(&context)?;
    let queue = CommandQueue::create_default(&bare_context, 0)?;

    let file = Path::new(&files[0]);
    if let Some(way) = way.strip_prefix("features ") {
        return crate::native::sample(&context, &queue, file, way);
    }
    let options = |file: &Path| format!("-I {}", file.parent().unwrap_or(file).display());
    let from_source = |file: &Path| -> Result<Program> {
        Ok(Program::create_and_build_from_source(
            &bare_context,
            &String::from_utf8_lossy(&fs::read(file)?),
            &options(file),
        )?)
    };
    let saved = Path::new(&env::var_os("HOME").ok_or("no HOME")?).join("binary");
    let binary = if way == "floor" { fs::read(&saved)? } else { Vec::new() };

    let started = Instant::now();
    let mut finish = |kernel: &dyn Fn() -> Result<Kernel>| -> Result<()> {
        sample["ready"] = json!(milliseconds(started));
        sample["memory"] = json!(peak_memory());
        if launch == "launch" {
            let kernel = kernel()?;
            sample["value"] = json!(run(&bare_context, &queue, &kernel, 256)?);
            sample["result"] = json!(milliseconds(started));
        }
        Ok(())
    };
    match way.as_str() {
        "source" | "floor" | "save-for-floor" => {
            let programs = match way.as_str() {
                "floor" => vec![Program::create_and_build_from_binary(
                    &bare_context,
                    &[&binary],
                    &options(file),
                )?],
                _ => files.iter().map(|file| from_source(file.as_ref())).collect::<Result<_>>()?,
            };
            if way == "save-for-floor" {
                fs::write(saved, &programs[0].get_binaries()?[0])?;
            }
            finish(&|| Ok(Kernel::create(&programs[0], "run")?))?;
        }
        _ => {
            // A save in the background would disturb the next sample.
            let builder = ProgramCache::builder()
                .native_code(way.contains("native"))
                .worker_may_outlive(false);
            let builder = env::var(JOBS)
                .into_iter()
                .flat_map(|jobs| jobs.parse())
                .fold(builder, Builder::jobs);
            let cache =
                if way.contains("in-process") { builder.no_worker() } else { builder }.build();
            let request = |file| {
                if way.contains("unsaved") {
                    Request::file(file).defer_save()
                } else {
                    Request::file(file)
                }
            };
            let programs = match files {
                [_, _, ..] if !way.contains("serial") => {
                    cache.build_all(&context, files.iter().map(request))
                }
                _ => files.iter().map(|file| cache.build(&context, request(file))).collect(),
            };
            let programs = programs.into_iter().collect::<opencl_cache::Result<Vec<_>>>()?;
            finish(&|| Ok(programs[0].kernel("run")?.into()))?;
            sample["origin"] = json!(programs[0].report().origin().name());
            if way.contains("flush") {
                cache.flush();
                if way.contains("after-launch") {
                    programs[0].save();
                    cache.flush();
                }
            }
        }
    }
    println!("{sample}");
    Ok(())
}

fn run(
    context: &opencl3::context::Context,
    queue: &CommandQueue,
    kernel: &Kernel,
    items: usize,
) -> Result<f32> {
    let mut values = vec![0.0; items];
    // SAFETY: the kernel's one argument is a buffer with a float for each work-item.
    unsafe {
        let buffer = Buffer::<f32>::create(context, CL_MEM_READ_WRITE, items, ptr::null_mut())?;
        ExecuteKernel::new(kernel)
            .set_arg(&buffer)
            .set_global_work_size(items)
            .set_local_work_size(64)
            .enqueue_nd_range(queue)?;
        queue.enqueue_read_buffer(&buffer, opencl3::types::CL_BLOCKING, 0, &mut values, &[])?;
    }
    Ok(values[items - 1])
}

/// In MiB, on Linux.
fn peak_memory() -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: f64 = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()?;
    Some(kibibytes / 1024.0)
}
