//! The layer, under programs that know nothing of it.

mod caching;
mod differential;
pub mod guest;
mod late;
mod loaders;
mod mesa;
mod ordinary;
mod own_binaries;
mod pocl;
mod queries;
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

/// Runs `./plain` with no layer, cold and warm, and returns the one report that all must give.
#[track_caller]
fn assert_as_plain(sandbox: &Sandbox, arguments: &[&str]) -> serde_json::Value {
    let run = |program: &str, first| {
        Running::start(sandbox.command(program, first).args(arguments)).finish()
    };
    let plain = run("./plain", "").report();
    let [cold, warm] = [(); 2].map(|()| run(TOOL, "run --report ./plain"));
    assert_eq!([cold.report(), warm.report()], [plain.clone(), plain.clone()], "{arguments:?}");
    assert!(hits(&warm) > 0 && warm.stderr.contains(" 0 compiles"), "{arguments:?}: {warm:#?}");
    plain
}
