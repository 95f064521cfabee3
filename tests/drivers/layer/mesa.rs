//! Mesa's machine code travels with the cache's folder and with bundles.

use std::fs;
use std::path::PathBuf;

use super::*;

/// Runs `./plain` under the layer, with the driver's own C library if it needs that.
fn run(sandbox: &Sandbox, task: &str) -> Run {
    let mut command = sandbox.command(TOOL, "run --");
    Running::start(command.args(sandbox.driver.launcher()).args(["./plain", task, "k.cl"])).finish()
}

fn items(sandbox: &Sandbox) -> Vec<PathBuf> {
    let mut files = files_under(&sandbox.path("home/.cache/mesa_shader_cache"));
    files.retain(|file| file.file_name().unwrap().len() == 38);
    files
}

/// Whether a start in a new home, which builds and launches nothing, gets these items.
fn restores(sandbox: &Sandbox, expected: &[PathBuf]) -> bool {
    fs::remove_dir_all(sandbox.path("home/.cache")).unwrap();
    run(sandbox, "nothing");
    let found = items(sandbox);
    expected.iter().all(|item| found.contains(item))
}

fn is_carried(driver: Driver) {
    let mut sandbox = with_plain_program(driver);
    // Mesa writes its items late, so the first run may end before the last is there.
    for _ in 0..2 {
        assert_computes(&run(&sandbox, "build").report(), 42);
    }
    let made = items(&sandbox);
    assert!(made.len() > 1 && restores(&sandbox, &made), "{made:?}");
    assert_computes(&run(&sandbox, "build").report(), 42);

    sandbox.tool("bundle --output k.bundle");
    sandbox.empty_cache();
    assert!(restores(sandbox.set("OPENCL_CACHE_PREBUILT", "k.bundle"), &made));
    // Mesa's own key lacks this variable.
    assert!(!restores(sandbox.set("LP_NATIVE_VECTOR_WIDTH", "128"), &made));
}

#[test]
fn machine_code_is_carried_on_mesa_22() {
    is_carried(Driver::Rusticl);
}

#[test]
fn machine_code_is_carried_on_mesa_25() {
    is_carried(Driver::Mesa25);
}

#[test]
fn only_run_moves_mesas_cache_and_only_for_its_driver() {
    let mut sandbox = with_plain_program(Driver::Intel);
    assert!(!sandbox.tool("env").stdout.contains("MESA"));
    let mut command =
        sandbox.set("MESA_SHADER_CACHE_DIR", "/mine").command(TOOL, "run ./plain then k.cl");
    assert_eq!(
        Running::start(command.arg("printenv MESA_SHADER_CACHE_DIR")).finish().stdout,
        "/mine\n"
    );
}
