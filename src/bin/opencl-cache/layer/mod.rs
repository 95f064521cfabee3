//! `run` and `env`: the cache for programs that know nothing of it.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod preload;
#[cfg_attr(windows, path = "process_windows.rs")]
mod process;
mod report;
mod variables;

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::process::{Command, exit};

use opencl_cache::Mode;
use serde_json::Value;
use tempfile::NamedTempFile;

use self::variables::{Scope, variables};
use crate::Outcome;
use crate::arguments::Common;
use crate::output::{Output, complain, print};

/// Runs a command under the layer. Like `env`, the tool has the streams, signals and exit status of
/// what it runs.
pub fn run(words: &[OsString], wants_report: bool, common: &Common, mode: Mode) -> Outcome {
    let (program, arguments) = words.split_first().ok_or("there is no command to run")?;
    let mut command = Command::new(program);
    command.args(arguments);
    match variables(common, mode, Scope::Command) {
        Ok(variables) => _ = command.envs(variables),
        Err(error) => log::warn!("nothing is cached, because {error}"),
    }
    let report = wants_report.then(NamedTempFile::new).and_then(|file| {
        file.inspect_err(|error| log::warn!("there will be no report: {error}")).ok()
    });
    let error = match report {
        None => process::replace_this(command),
        Some(report) => run_and_report(command, report),
    };
    complain(format!("error: cannot run {}: {error}", program.display()));
    exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

/// Prints what `run` sets, as lines for a POSIX shell.
pub fn env(common: &Common, mode: Mode, output: Output) -> Outcome {
    let variables = variables(common, mode, Scope::Session)?;
    if output.is_json {
        let fields = variables.iter().map(|(name, value)| (*name, value.to_string_lossy()));
        output.summary(Value::from_iter(fields), [])?;
        return Ok(true);
    }
    for (name, value) in variables {
        let pieces: Vec<_> = value.as_encoded_bytes().split(|&byte| byte == b'\'').collect();
        print(&[b"export ", name.as_bytes(), b"='", &pieces.join(&br"'\''"[..]), b"'\n"].concat())?;
    }
    Ok(true)
}

/// Returns only if the command cannot be started.
fn run_and_report(mut command: Command, report: NamedTempFile) -> io::Error {
    command.env("OPENCL_CACHE_LAYER_REPORT", report.path());
    let status = match process::run_to_its_end(command) {
        Ok(status) => status,
        Err(error) => return error,
    };
    let written = fs::read(report.into_temp_path()).unwrap_or_default();
    for line in report::lines(&String::from_utf8_lossy(&written), status) {
        complain(format!("opencl-cache: {line}"));
    }
    process::end_with(status)
}
