//! The `opencl-cache` tool, on the library's public API alone.

mod arguments;
mod layer;
mod maintenance;
mod output;
mod programs;
#[cfg(windows)]
mod wildcards;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use log::LevelFilter;
use opencl_cache::{Builder, ProgramCache};

use crate::arguments::{Arguments, Common, Verb};
use crate::output::{Output, complain, plain};

/// `Ok(false)` is a failure that has been reported already.
type Outcome = Result<bool, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    opencl_cache::init();
    let Arguments { verb, common } = Arguments::parse();
    #[cfg(windows)]
    let verb = wildcards::expanded(verb);
    start_log(common.verbose);
    let is_success = run(verb, &common).unwrap_or_else(|error| {
        complain(format!("error: {error}"));
        false
    });
    if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(verb: Verb, common: &Common) -> Outcome {
    let output = Output { is_json: common.json };
    let cache = || builder(common).build();
    match verb {
        Verb::Run { report, command } => {
            // The layer prints nothing, so warnings about the settings have to come from here.
            drop(cache());
            layer::run(&command, report, common)
        }
        Verb::Env => layer::env(common, output),
        Verb::Build { programs, jobs, in_process } => {
            let builder = || {
                let builder = jobs
                    .into_iter()
                    .fold(builder(common), |builder, jobs| builder.jobs(jobs.get()));
                if in_process { builder.no_worker() } else { builder }
            };
            programs::build(builder, &programs, output)
        }
        Verb::Explain(programs) => programs::explain(&cache(), &programs, output),
        Verb::Devices => programs::devices(output),
        Verb::List => maintenance::list(&cache(), output),
        Verb::Stats => maintenance::stats(&cache(), output),
        Verb::Verify => maintenance::verify(&cache(), output),
        Verb::Prune { max_size, older_than } => {
            let builder = max_size
                .into_iter()
                .fold(builder(common), |builder, size| builder.max_size(size.0));
            maintenance::removed(builder.build().prune(older_than)?, output)
        }
        Verb::Clear => maintenance::removed(cache().clear()?, output),
        Verb::Retry => maintenance::retry(&cache(), output),
        Verb::Bundle { output: file, inputs } => {
            maintenance::bundle(&cache(), &inputs, &file, output)
        }
        #[cfg(feature = "remote")]
        Verb::Keygen { name, output: file } => maintenance::keygen(&name, &file, output),
        #[cfg(feature = "remote")]
        Verb::Push => maintenance::push(&cache(), output),
    }
}

fn builder(common: &Common) -> Builder {
    let mut builder = ProgramCache::builder().allow_shared_dir(common.shared);
    if let Some(dir) = &common.dir {
        builder = builder.dir(dir);
    }
    if let Some(namespace) = &common.namespace {
        builder = builder.namespace(namespace);
    }
    builder
}

/// Only our own log: that of the storage clients may show credentials.
fn start_log(verbosity: u8) {
    let level = match verbosity {
        0 => LevelFilter::Warn,
        1 => LevelFilter::Debug,
        _ => LevelFilter::Trace,
    };
    env_logger::Builder::new()
        .filter_module("opencl_cache", level)
        .format(|line, record| {
            let label = if record.level() == log::Level::Warn { "warning" } else { "log" };
            writeln!(line, "{label}: {}", plain(&record.args().to_string(), &['\n']))
        })
        .init();
}
