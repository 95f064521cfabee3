//! One sample, in a process of its own: `WAY DEVICE WORK FILE...`.
//!
//! It builds each file in turn and does the work with it, and then prints one line at once. The
//! peers in `peers/` follow the same plan.

use std::path::Path;
use std::time::Instant;
use std::{env, fs};

use opencl_cache::{Builder, Context, Device, Mode, ProgramCache, Request};
use opencl3::kernel::Kernel;
use opencl3::program::Program;
use serde_json::json;

use crate::Result;
use crate::work::Runner;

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
    let [way, name, work, files @ ..] = arguments else { return Err("too few arguments".into()) };
    if !way.contains("library") {
        opencl_cache::init();
    }
    let context = Context::new(&[device(name)?])?;
    let mut runner = Runner::new(&context, work)?;
    let files: Vec<_> = files.iter().map(Path::new).collect();
    match way.split_once(' ').unwrap_or((way, "")) {
        ("features", way) => crate::native::sample(&context, &runner.queue, files[0], way),
        ("source" | "floor" | "save-for-floor", _) => without_cache(way, &files, &mut runner),
        _ => with_cache(way, &context, &files, &mut runner),
    }
}

fn without_cache(way: &str, files: &[&Path], runner: &mut Runner) -> Result<()> {
    let (mut ready, mut programs) = (0.0, Vec::new());
    for (number, file) in files.iter().enumerate() {
        let saved = Path::new(&env::var_os("HOME").ok_or("no HOME")?).join(number.to_string());
        let binary = (way == "floor").then(|| fs::read(&saved)).transpose()?;
        let options = format!("-I {}", file.parent().unwrap_or(file).display());

        let started = Instant::now();
        let program = match &binary {
            Some(binary) => {
                Program::create_and_build_from_binary(&runner.context, &[binary], &options)?
            }
            None => {
                let source = fs::read(file)?;
                let source = String::from_utf8_lossy(&source);
                Program::create_and_build_from_source(&runner.context, &source, &options)?
            }
        };
        ready += milliseconds(started);
        if way == "save-for-floor" {
            fs::write(saved, &program.get_binaries()?[0])?;
        }
        runner.run(&|name| Ok(Kernel::create(&program, name)?))?;
        programs.push(program);
    }
    println!("{}", json!({ "ready": ready, "value": runner.value, "memory": peak_memory() }));
    Ok(())
}

fn with_cache(way: &str, context: &Context, files: &[&Path], runner: &mut Runner) -> Result<()> {
    let new_cache = || {
        let builder = ProgramCache::builder();
        let builder = if way.contains("unsaved") { builder.mode(Mode::ReadOnly) } else { builder };
        let jobs = env::var(JOBS).into_iter().flat_map(|jobs| jobs.parse());
        let builder = jobs.fold(builder, Builder::jobs);
        let builder = if way.contains("ptx") { builder.native_code(false) } else { builder };
        if way.contains("in-process") { builder.no_worker() } else { builder }.build()
    };

    let (mut ready, mut cache, mut programs) = (0.0, None, Vec::new());
    for batch in files.chunks(if way.contains("at-once") { files.len() } else { 1 }) {
        let started = Instant::now();
        cache.take_if(|_| way.contains("cache-each"));
        let cache = cache.get_or_insert_with(new_cache);
        let built = match batch {
            [file] => vec![cache.build(context, Request::file(file))],
            _ => cache.build_all(context, batch.iter().map(Request::file)),
        };
        ready += milliseconds(started);
        for program in built {
            let program = program?;
            runner.run(&|name| Ok(program.kernel(name)?.into()))?;
            programs.push(program);
        }
    }
    let origin = programs[0].report().origin().name();
    let (value, memory) = (runner.value, peak_memory());
    println!("{}", json!({ "ready": ready, "value": value, "memory": memory, "origin": origin }));
    Ok(())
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
