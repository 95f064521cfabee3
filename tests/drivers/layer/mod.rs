//! The layer, under programs that know nothing of it.

mod caching;
mod differential;
pub mod guest;
mod late;
mod loaders;
mod own_binaries;
mod pocl;
mod tool;

use crate::support::*;

/// A sandbox that has `./plain`, an ordinary C program.
pub fn with_plain_program(driver: Driver) -> Sandbox {
    let sandbox = Sandbox::on(driver);
    sandbox.c_program("plain", include_str!("plain.c"));
    sandbox
}

/// Runs a command under the layer, with a report.
pub fn under_layer(sandbox: &Sandbox, command: &str) -> Run {
    sandbox.tool(&format!("run --report -- {command}"))
}

/// Checks that a run's one program was a hit or not, and what it computed.
#[track_caller]
fn assert_ran(run: &Run, is_hit: bool, result: i32) {
    assert_computes(&run.report(), result);
    assert_eq!(hits(run), usize::from(is_hit), "{run:#?}");
}

fn hits(run: &Run) -> usize {
    run.stderr.matches(": loaded from disk").count()
}
