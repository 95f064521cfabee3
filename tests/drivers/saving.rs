//! When a save happens, and what is in it.

use crate::support::*;

#[test]
fn a_deferred_save_waits_for_the_application() {
    for (arguments, status) in [("", "saved"), ("--worker", "pending"), ("--context 0,1", "saved")]
    {
        let sandbox = Sandbox::new();
        assert_says(&sandbox.app(&format!("k.cl --defer {arguments}"))["saved"], "defers");
        assert_eq!(sandbox.calls().count("sizes"), 0);
        assert_eq!(sandbox.app(&format!("k.cl --defer --save {arguments}"))["saved_later"], status);
        assert_built(&sandbox.app(&format!("k.cl {arguments}")), "disk", 42);
    }
}

#[test]
fn binaries_follow_the_drivers_order_of_devices() {
    let mut sandbox = Sandbox::new();
    sandbox.set("FAULT", "sizes:reordered").app("k.cl --context 0,1 --defer --save");
    sandbox.unset("FAULT");
    assert_built(&sandbox.app("k.cl --context 0"), "disk", 42);
    assert_built(&sandbox.app("k.cl --context 1"), "disk", 42);
}

#[test]
fn a_reply_for_fewer_devices_than_listed_is_not_saved() {
    let sandbox = Sandbox::new();
    assert_says(
        &sandbox.app("k.cl --context 0,1 --only 1 --defer --save")["saved_later"],
        "1 sizes for 2 devices",
    );
    assert!(sandbox.entries().is_empty());
}

#[test]
fn saving_after_a_launch_keeps_the_launchs_code() {
    for worker in ["", "--worker"] {
        let sandbox = Sandbox::new();
        sandbox.app(&format!("k.cl --defer --save {worker}"));
        let load = || assert_eq!(sandbox.app("k.cl --no-launch")["origin"], "disk");
        assert!(sandbox.unpacks_launch_code(load), "{worker}");
        assert_built(&sandbox.app("k.cl"), "disk", 42);
    }
}

#[test]
fn without_a_worker_a_slow_save_waits_for_more_builds_or_for_flush() {
    for (arguments, builds) in [("k.cl --no-flush", 2), ("k.cl", 1)] {
        let sandbox = Sandbox::new();
        let others = (0..8).map(|number| format!("kernel void k{number}(void) {{}}\n"));
        sandbox.write("k.cl", kernel(42) + &others.collect::<String>());
        assert_says(&sandbox.app(arguments)["saved"], "saving 9 kernels is slow");
        for _ in 1..builds {
            assert_eq!(sandbox.calls().count("sizes"), 0);
            assert_eq!(sandbox.app(arguments)["saved"], "saved");
        }
        assert_built(&sandbox.app(arguments), "disk", 42);
    }
}

#[test]
fn without_a_worker_a_loaded_program_says_that_it_cannot_be_saved() {
    let sandbox = Sandbox::on(Driver::Intel);
    sandbox.app("k.cl");
    assert_says(&sandbox.app("k.cl --save")["saved_later"], "only a program built from source");
}

#[test]
fn quick_compiles_can_be_left_out() {
    for worker in ["", "--worker"] {
        let sandbox = Sandbox::on(Driver::Intel);
        assert_says(
            &sandbox.app(&format!("k.cl --min-compile-ms 3600000 {worker}"))["saved"],
            "minimum time",
        );
        assert_eq!(sandbox.calls().count("sizes"), 0);
    }
}

#[test]
fn saves_that_queue_up_survive_the_application() {
    let mut sandbox = Sandbox::new();
    (1..=4).for_each(|number| sandbox.write(format!("{number}.cl"), kernel(number)));
    sandbox.hold("sizes:hang");
    // On one core there is room for one worker in the background.
    let arguments = "1.cl 2.cl 3.cl 4.cl --worker --no-flush --no-launch";
    let run = sandbox.start_through(&["taskset", "--cpu-list", "0"], arguments).finish();
    assert!(
        run.reports().len() == 4 && run.reports().iter().all(|report| report["saved"] == "pending"),
        "{run:?}"
    );

    sandbox.release();
    wait_until("all four saves", || sandbox.entries().len() == 4);
    let savers = sandbox.calls().processes("binaries");
    assert!(savers.iter().all(|saver| *saver == savers[0]), "{savers:?}");
}

#[test]
fn a_binary_over_the_limit_is_asked_for_once() {
    let mut sandbox = Sandbox::new();
    sandbox.set("OPENCL_CACHE_MAX_SIZE", "20K");
    for _ in 0..2 {
        assert_says(&sandbox.app("k.cl")["saved"], "over the cache's limit");
    }
    assert_eq!(sandbox.calls().count("binaries"), 1);
    assert_eq!(sandbox.unset("OPENCL_CACHE_MAX_SIZE").app("k.cl")["saved"], "saved");
}
