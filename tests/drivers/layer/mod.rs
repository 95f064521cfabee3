//! The layer, under programs that know nothing of it.

mod caching;
mod differential;
mod tool;

use crate::support::*;

/// A sandbox that has `./plain`, an ordinary C program.
fn with_plain_program(driver: Driver) -> Sandbox {
    let sandbox = Sandbox::on(driver);
    sandbox.c_program("plain", include_str!("plain.c"));
    sandbox
}

/// Runs a command under the layer, with a report, and waits for the saves that it leaves to workers.
fn under_layer(sandbox: &Sandbox, command: &str) -> Run {
    let run = sandbox.tool(&format!("run --report -- {command}"));
    sandbox.await_workers();
    run
}

fn hits(run: &Run) -> usize {
    run.stderr.matches(": loaded from disk").count()
}
