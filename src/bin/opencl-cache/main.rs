//! The `opencl-cache` tool, on the library's public API alone.

mod arguments;
mod bundles;
mod devices;
mod flags;
mod layer;
mod maintenance;
mod output;
mod programs;
#[cfg(feature = "remote")]
mod remote;
mod requests;
mod warm;
#[cfg(windows)]
mod wildcards;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use log::LevelFilter;
use opencl_cache::{Builder, ProgramCache};

use crate::arguments::{Arguments, Common, Verb};
use crate::output::{Output, complain, plain, print};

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
    let folder = |builder: Builder| {
        let cache = builder.build();
        maintenance::point_out_namespaces(&cache, common.namespace.as_deref());
        cache
    };
    match verb {
        // The layer prints nothing, so it is this cache that warns about the settings.
        Verb::Run { report, command } => layer::run(&command, report, common, cache().mode()),
        Verb::Env => layer::env(common, cache().mode(), output),
        Verb::Build { programs, jobs, in_process, require_saved } => {
            let builder = || {
                let builder = jobs
                    .into_iter()
                    .fold(builder(common), |builder, jobs| builder.jobs(jobs.get()));
                if in_process { builder.no_worker() } else { builder }
            };
            programs::build(builder, &programs, require_saved, output)
        }
        Verb::Warm { bundles, device } => {
            warm::warm(&folder(builder(common)), &bundles, device.as_deref(), output)
        }
        Verb::Explain(programs) => programs::explain(&cache(), &programs, output),
        Verb::Devices => devices::list(output),
        Verb::List { bundle: None } => maintenance::list(&folder(builder(common)), output),
        Verb::List { bundle: Some(file) } => bundles::list(&file, output),
        Verb::Verdicts => maintenance::verdicts(&folder(builder(common)), output),
        Verb::Stats => maintenance::stats(&folder(builder(common)), output),
        Verb::Verify { bundle: None } => maintenance::verify(&folder(builder(common)), output),
        Verb::Verify { bundle: Some(file) } => bundles::verify(&file, output),
        Verb::Prune { max_size, older_than } => {
            let builder = max_size
                .into_iter()
                .fold(builder(common), |builder, size| builder.max_size(size.0));
            maintenance::prune(&folder(builder), older_than, output)
        }
        Verb::Clear => maintenance::clear(&cache(), output),
        Verb::Retry => maintenance::retry(&folder(builder(common)), output),
        Verb::Bundle { output: file, sources, inputs } => {
            bundles::make(&cache(), common.namespace.as_deref(), &inputs, sources, &file, output)
        }
        Verb::Completions { shell } => Ok(print(completions(shell).as_bytes()).map(|()| true)?),
        #[cfg(feature = "remote")]
        Verb::Keygen { name, output: file } => remote::keygen(&name, &file, output),
        #[cfg(feature = "remote")]
        Verb::Push => remote::push(&cache(), output),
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

fn completions(shell: Shell) -> String {
    // With a hyphen in the name, clap's script for Bash completes nothing after the verb.
    let name = if shell == Shell::Bash { "opencl_cache" } else { "opencl-cache" };
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), name, &mut script);
    String::from_utf8_lossy(&script).replace(" opencl_cache\n", " opencl-cache\n")
}

/// Shows only our own log, because the storage clients' logs may show credentials.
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
