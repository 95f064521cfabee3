//! A worker protects the application, and a worker's misfortune convicts no driver.

use std::fs;

use crate::support::*;

#[test]
fn a_compile_that_only_the_application_dies_of_ends_in_a_hit_or_a_refusal() {
    let mut sandbox = Sandbox::new();
    sandbox.set("FAULT", "compile:segfault").set("FAULT_IN", "application");
    assert_built(&sandbox.app("k.cl --worker"), "source", 42);
    assert_built(&sandbox.app("k.cl --worker"), "disk", 42);

    // What cannot be stored on PoCL is built from the driver's own cache.
    sandbox.set("OPENCL_CACHE_MODE", "read-only").write("unsaved.cl", kernel(7));
    let runs = [(); 6].map(|()| sandbox.run("unsaved.cl --worker"));
    assert_eq!(runs.each_ref().map(Run::died), [true, true, false, false, false, false]);
    assert_eq!(runs[5].report()["error"], "CompilerCrashed");
}

#[test]
fn what_kills_every_worker_is_not_tried_by_the_application() {
    for step in ["compile", "create", "sizes"] {
        let mut sandbox = Sandbox::on(Driver::Intel);
        if step == "create" {
            sandbox.app("k.cl");
        }
        let report = sandbox.set("FAULT", format!("{step}:kill")).app("k.cl --worker");
        match step {
            "compile" => assert_says(&report["message"], "killed from outside"),
            _ => assert_built(&report, "source", 42),
        }
        assert_computes(&sandbox.unset("FAULT").app("k.cl --worker"), 42);
        assert_built(&sandbox.app("k.cl --worker"), "disk", 42);
    }
}

#[test]
fn a_worker_that_is_slow_to_start_is_waited_for() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    sandbox.before_each_worker("[ -e slept ] || { touch slept; sleep 6; }");
    assert_eq!(sandbox.set("FAULT", "compile:abort").app("k.cl")["error"], "CompilerCrashed");
}

#[test]
fn an_application_that_the_dynamic_linker_starts_has_a_worker() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    let linker = files_under("/lib64".as_ref()).into_iter().next().unwrap();
    let wrapper = [linker.to_str().unwrap(), "--inhibit-cache"];
    let app = sandbox.set("FAULT", "compile:abort").start_through(&wrapper, "k.cl --worker");
    assert_eq!(app.finish().report()["error"], "CompilerCrashed");
}

#[test]
fn a_repaired_linker_is_given_another_try() {
    let mut sandbox = Sandbox::new();
    // PoCL links when it is asked for a binary, and looks for the linker here first. With this
    // variable it does so in a quick save too.
    sandbox.set("POCL_BINARY_SPECIALIZE_WG", "8-1-1");
    let linker = sandbox.work("ld");
    std::os::unix::fs::symlink("/bin/false", &linker).unwrap();
    sandbox.set("COMPILER_PATH", sandbox.work("")).app("k.cl --worker --no-launch");
    assert_eq!((sandbox.entries().len(), sandbox.verdicts()), (0, 1));

    fs::remove_file(linker).unwrap();
    sandbox.let_time_pass("+61");
    sandbox.app("k.cl --worker");
    assert_built(&sandbox.app("k.cl"), "disk", 42);
    assert_eq!(sandbox.verdicts(), 0);
}

/// Makes `getauxval(AT_SECURE)` say that the process is set-uid, which only root could arrange.
const SET_UID: &str = r#"
unsigned long __getauxval(unsigned long);
unsigned long getauxval(unsigned long type) { return type == 23 ? 1 : __getauxval(type); }"#;
const INTRUDER: &str = r#"
#include <stdio.h>
__attribute__((constructor)) static void intrude(void) { fopen("intruded", "w"); }"#;

#[test]
fn a_set_uid_process_loads_no_library_that_its_caller_names() {
    let mut sandbox = Sandbox::new();
    let (set_uid, intruder) =
        (sandbox.c_library("set_uid", SET_UID), sandbox.c_library("intruder", INTRUDER));
    sandbox.set("OPENCL_DYLIB_PATH", intruder).run("k.cl");
    fs::remove_file(sandbox.work("intruded")).expect("an ordinary process obeys");

    // Without a launch, because the application's own `opencl3` would obey.
    let report = sandbox.set("LD_PRELOAD", set_uid).app("k.cl --no-launch");
    assert_eq!((&report["origin"], sandbox.work("intruded").exists()), (&"source".into(), false));
}

mod quick {
    use super::*;

    #[test]
    fn one_signal_to_all_the_ranks_of_a_job_is_no_failure_twice_in_a_row() {
        let cases = [(Driver::Intel, "--worker"), (Driver::Pocl, "--worker"), (Driver::Intel, "")];
        for (driver, worker) in cases.into_iter().filter(|(driver, _)| driver.is_in_use()) {
            let mut sandbox = Sandbox::on(driver);
            sandbox.write("k.cl", format!("constant char built[] = __DATE__;\n{}", kernel(42)));
            // Each rank is stopped in its last compile, which on Intel with a worker is the worker's.
            let is_last_in_worker = driver == Driver::Intel && !worker.is_empty();
            sandbox.set("FAULT_IN", if is_last_in_worker { "worker" } else { "application" });
            let arguments = format!("k.cl {worker}");
            let ranks = [(); 2].map(|()| sandbox.set("FAULT", "compile:hang").start(&arguments));
            let compiles = if driver == Driver::Pocl { 4 } else { 2 };
            wait_until("both ranks", || sandbox.peek_calls().count("compile") == compiles);
            ranks.iter().for_each(|rank| signal(rank.id(), libc::SIGTERM));
            ranks.into_iter().for_each(|rank| assert!(rank.finish().died()));

            let ranks = [(); 2].map(|()| sandbox.unset("FAULT").start(&arguments));
            ranks.into_iter().for_each(|rank| assert_built(&rank.finish().report(), "source", 42));
        }
    }
}
