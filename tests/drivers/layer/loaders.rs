//! Programs whose OpenCL loader is not the system's, or has no layers.

use std::fs;

use super::*;

#[test]
fn the_worker_opens_the_programs_own_loader() {
    let libraries = installed("pocl7/lib");
    let mut sandbox = with_plain_program(Driver::Pocl7);
    let linking = format!("plain.c -o in-conda -lOpenCL -Wl,-rpath,{}", libraries.display());
    assert!(sandbox.command("cc", &linking).status().unwrap().success());
    sandbox.unset("OCL_ICD_VENDORS").unset("OCL_ICD_FILENAMES");
    assert_hits_when_warm(&sandbox, "./in-conda build k.cl");

    sandbox.empty_cache();
    sandbox.set("FAULT", "compile:segfault");
    assert_eq!(under_layer(&sandbox, "./in-conda build k.cl").report()["status"], -11);
}

/// Debian's loader, changed so that it never sees the variable that names layers.
fn loader_without_layers() -> Vec<u8> {
    let mut loader = fs::read(system_library("libOpenCL.so.1")).unwrap();
    while let Some(at) = memchr::memmem::find(&loader, b"OPENCL_LAYERS") {
        loader[at] = b'X';
    }
    loader
}

#[test]
fn a_loader_without_layers_is_replaced() {
    let mut sandbox = with_plain_program(Driver::Intel);
    sandbox.c_program("two", include_str!("two_loaders.c"));
    for name in ["libOpenCL.so", "libOpenCL.so.1"] {
        sandbox.write(format!("cuda/{name}"), loader_without_layers());
    }
    sandbox.set("LD_LIBRARY_PATH", "cuda");
    assert_hits_when_warm(&sandbox, "./plain build k.cl");
    assert_hits_when_warm(&sandbox, "./two libOpenCL.so");
}

#[test]
fn the_replacement_of_nvidias_loader_finds_the_same_platforms_in_the_same_order() {
    let mut sandbox = with_plain_program(Driver::Intel);
    let nvidias =
        fs::read(installed("nvidia-loader/targets/x86_64-linux/lib/libOpenCL.so.1")).unwrap();
    for name in ["libOpenCL.so", "libOpenCL.so.1"] {
        sandbox.write(format!("cuda/{name}"), &nvidias);
    }
    sandbox.set("LD_LIBRARY_PATH", "cuda");
    sandbox.unset("OPENCL_LAYERS").set("OCL_ICD_VENDORS", "vendors/");
    let mut drivers = [Driver::Pocl, Driver::Rusticl, Driver::Oclgrind].map(Driver::library);
    for _ in 0..3 {
        sandbox.set("OCL_ICD_FILENAMES", std::env::join_paths(&drivers[..2]).unwrap());
        sandbox.write("vendors/again.icd", drivers[0].to_str().unwrap());
        sandbox.write("vendors/last.icd", drivers[2].to_str().unwrap());
        let plain = sandbox.tool("devices --json").reports();
        assert_eq!(plain.len(), 5);
        assert_eq!(sandbox.tool(&format!("run {TOOL} devices --json")).reports(), plain);
        drivers.rotate_left(1);
    }
    assert!(sandbox.tool("run --report ./plain build k.cl").stderr.contains("compiled in"));
}

#[track_caller]
fn assert_hits_when_warm(sandbox: &Sandbox, command: &str) {
    let [cold, warm] = [(); 2].map(|()| under_layer(sandbox, command));
    assert_eq!((hits(&cold), hits(&warm)), (0, 1), "{warm:#?}");
    assert_eq!(warm.stderr.lines().count(), 2, "{warm:#?}");
}

#[test]
fn with_no_loader_that_has_layers_the_command_runs_all_the_same() {
    let sandbox = with_plain_program(Driver::Intel);
    sandbox.write("loader", loader_without_layers());
    let mounts = format!("mount --bind loader {:?}", system_library("libOpenCL.so.1"));
    let mut command = sandbox.with_mounts(&mounts, TOOL.as_ref());
    let run = Running::start(command.args(["run", "./plain", "build", "k.cl"])).finish();
    assert_computes(&run.report(), 42);
    assert!(run.stderr.contains("not cached") && run.stderr.contains("ocl-icd"), "{run:#?}");
    assert_eq!(run.stderr.lines().count(), 1);
}
