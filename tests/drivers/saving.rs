//! When a save happens, and what is in it.

use crate::support::*;

#[test]
fn without_a_worker_a_slow_save_waits_for_more_builds_or_until_it_is_asked_for() {
    for (arguments, builds) in [("k.cl", 2), ("k.cl --flush", 1), ("k.cl --save", 1)] {
        let sandbox = Sandbox::new();
        let others = (0..8).map(|number| format!("kernel void k{number}(void) {{}}\n"));
        sandbox.write("k.cl", kernel(42) + &others.collect::<String>());
        assert_says(&sandbox.app(arguments)["saved"], "saving 9 kernels is slow");
        for _ in 1..builds {
            assert_eq!(sandbox.calls().count("sizes"), 0);
            assert_eq!(sandbox.app(arguments)["saved"], "saved");
        }
        let load = || assert_eq!(sandbox.app("k.cl --no-launch")["origin"], "disk");
        assert!(sandbox.unpacks_launch_code(1, load), "{arguments}");
    }
}

#[test]
fn a_program_whose_size_was_asked_for_is_never_launched() {
    let mut sandbox = Sandbox::on(Driver::Pocl7);
    sandbox.write("k.cl", format!("global int v = 41;\n{}", kernel("++v")));
    for fault in ["", "binaries:error"] {
        sandbox.set("FAULT", fault).empty_cache();
        assert_built(&sandbox.app("k.cl --options -cl-std=CL3.0"), "source", 42);
        assert!(sandbox.calls().count("sizes") > 0);
    }
}

#[test]
fn a_slow_driver_hits_in_the_end_or_at_once_for_those_who_wait() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    sandbox.set("FAULT", "compile:sleep-300 binaries:sleep-3000");
    let reports = (0..20).map(|_| sandbox.app("k.cl --worker"));
    assert!(
        reports.inspect(|report| assert_computes(report, 42)).any(|one| one["origin"] == "disk")
    );
    assert!(sandbox.calls().count("binaries") <= 2);

    sandbox.empty_cache();
    assert!(sandbox.tool("build k.cl --require-saved").status.success());
}

#[test]
fn quick_compiles_can_be_left_out_and_are_made_once() {
    for worker in ["", "--worker"] {
        let sandbox = Sandbox::on(Driver::Intel);
        for _ in 0..2 {
            let report = sandbox.app(&format!("k.cl --min-compile-ms 3600000 {worker}"));
            assert_says(&report["saved"], "minimum time");
            assert_eq!((sandbox.calls().count("compile"), sandbox.entries().len()), (1, 0));
        }
    }
}

#[test]
fn a_binary_over_the_limit_is_asked_for_once() {
    let mut sandbox = Sandbox::new();
    sandbox.set("OPENCL_CACHE_MAX_SIZE", "8K");
    for _ in 0..2 {
        assert_says(&sandbox.app("k.cl")["saved"], "over the cache's limit");
    }
    assert_eq!(sandbox.calls().count("binaries"), 1);
    assert_eq!(sandbox.unset("OPENCL_CACHE_MAX_SIZE").app("k.cl")["saved"], "saved");
}

mod quick {
    use super::*;

    #[test]
    fn a_save_that_hangs_is_given_up_once_and_remembered() {
        let mut sandbox = Sandbox::preferring(Driver::Intel);
        sandbox.set("FAULT", "sizes:hang");
        let first = sandbox.app("k.cl --worker");
        assert_built(&first, "source", 42);
        assert_says(&first["saved"], "saving was given up after");
        assert_eq!(sandbox.processes(), [0; 0]);

        sandbox.calls();
        assert_says(&sandbox.app("k.cl --worker")["saved"], "saving took too long before");
        let calls = sandbox.calls();
        assert_eq!([calls.count("open"), calls.count("compile"), calls.count("sizes")], [1, 1, 0]);
        assert_eq!(sandbox.unset("FAULT").app("k.cl --worker --save")["saved_later"], "saved");
    }
}
