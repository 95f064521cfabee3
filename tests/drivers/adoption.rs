//! The examples, and the handles that cross over to other crates.

use crate::support::*;

#[track_caller]
fn run_example(sandbox: &Sandbox, name: &str) -> String {
    let run = Running::start(&mut sandbox.command(example(name), "")).finish();
    assert!(run.status.success(), "{run:?}");
    run.stdout
}

/// Each reference that the application's own process took, it gave back, and none twice.
#[track_caller]
fn assert_balanced(calls: &Calls) {
    let application = calls.0[0].0;
    for kind in ["context", "program", "kernel"] {
        let mut references = 0;
        for (_, event, _) in
            calls.0.iter().filter(|call| call.0 == application && call.1[1..] == *kind)
        {
            references += if event.starts_with('+') { 1 } else { -1 };
            assert!(references >= 0, "a {kind} was released twice");
        }
        assert_eq!(references, 0, "a {kind} leaked");
    }
}

#[test]
fn the_example_runs_cold_then_warm_on_every_driver() {
    for driver in Driver::all() {
        let sandbox = Sandbox::on(driver);
        for origin in ["compiled in", "loaded from disk in"] {
            let output = run_example(&sandbox, "cached_kernel");
            assert!(
                output.contains(origin)
                    && output.contains("matches the CPU")
                    && output.lines().count() == 3,
                "{output}"
            );
        }
    }
}

#[test]
fn applications_on_other_crates_work_and_leak_nothing() {
    for name in ["with_opencl3"].into_iter().chain(cfg!(feature = "ocl-0_19").then_some("with_ocl"))
    {
        let sandbox = Sandbox::on(Driver::Intel);
        for origin in ["compiled", "loaded from disk"] {
            assert!(run_example(&sandbox, name).starts_with(&format!("[0, 3, 6, 9], {origin}")));
            assert_balanced(&sandbox.calls());
        }
    }
}

#[test]
fn no_path_through_a_build_leaks_a_handle() {
    let mut sandbox = Sandbox::new();
    sandbox.write("bad.cl", "not OpenCL");
    for arguments in [
        "k.cl --context 0,1",
        "k.cl --expect 42",
        "k.cl --reject",
        "bad.cl",
        "--link k.cl",
        "--link k.cl k.cl",
    ] {
        sandbox.app(arguments);
        assert_balanced(&sandbox.calls());
    }
    for fault in ["kernel:error", "build:error"] {
        sandbox.unset("FAULT").empty_cache();
        sandbox.run("k.cl k.cl");
        assert_built(&sandbox.set("FAULT", fault).app("k.cl"), "source", 42);
        assert_balanced(&sandbox.calls());
    }
}

#[test]
fn handles_may_cross_threads() {
    fn shared<T: Clone + Send + Sync>() {}
    fn sent<T: Send>() {}
    use opencl_cache::*;
    shared::<(ProgramCache, Program, Request, Report, Error, Context, Device, Platform)>();
    sent::<Kernel>();
    assert!(Context::new(&[]).unwrap_err().to_string().contains("at least one device"));
}

mod quick {
    use super::*;

    #[test]
    fn the_crash_example_survives() {
        let output = run_example(&Sandbox::new(), "crash_recovery");
        assert!(output.starts_with("Survived: ") && output.contains("Still running"), "{output}");
    }

    #[test]
    fn with_no_driver_the_example_says_what_to_install() {
        let mut sandbox = Sandbox::new();
        let empty = sandbox.path("home");
        let run = Running::start(
            &mut sandbox.set("OCL_ICD_VENDORS", empty).command(example("cached_kernel"), ""),
        )
        .finish();
        assert!(
            run.status.code() == Some(1) && run.stderr.contains("apt install pocl-opencl-icd"),
            "{run:?}"
        );
    }
}
