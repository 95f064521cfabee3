//! NVIDIA's machine code, on a driver that imitates it. The benchmark `native` and
//! `scripts/check-piglit` check the real one.

use crate::support::*;

fn nvidia() -> Sandbox {
    let mut sandbox = Sandbox::on(Driver::Intel);
    sandbox.imitate_nvidia();
    sandbox
}

#[track_caller]
fn assert_hit(sandbox: &Sandbox, arguments: &str, is_native: bool) {
    let report = sandbox.app(arguments);
    assert_built(&report, "disk", 42);
    assert_eq!(report["native"], is_native, "{report}");
}

#[test]
fn it_is_kept_by_default_after_one_test_of_the_driver() {
    let sandbox = nvidia();
    sandbox.write("other.cl", kernel(42));
    sandbox.write("part.cl", "int unused(void) { return 1; }");
    // The test kernel adds one compile, the first time.
    for (program, compiles) in [("k.cl", 2), ("other.cl", 1), ("k.cl part.cl --link", 2)] {
        assert_built(&sandbox.app(&format!("{program} --worker")), "source", 42);
        assert_eq!(sandbox.calls().count("compile"), compiles, "{program}");
        assert_hit(&sandbox, program, true);
    }
}

#[test]
fn any_surprise_means_ptx() {
    for surprise in ["result", "answer", "crash", "refusal", "format"] {
        let mut sandbox = nvidia();
        assert_built(&sandbox.set("SURPRISE", surprise).app("k.cl --worker"), "source", 42);
        (0..2).for_each(|_| assert_hit(&sandbox, "k.cl --worker", false));

        // By now it is not even tried.
        sandbox.calls();
        assert_hit(&sandbox, "k.cl --worker", false);
        assert_eq!(sandbox.calls().count("compile"), 0, "{surprise}");
    }
}

#[test]
fn a_driver_that_failed_its_test_gets_no_machine_code_until_a_retry() {
    let (maker, mut user) = (nvidia(), nvidia());
    maker.app("k.cl --worker");
    user.set("OPENCL_LAYERS", maker.variable("OPENCL_LAYERS").unwrap());
    user.set("OPENCL_CACHE_PREBUILT", maker.path("cache")).write("other.cl", kernel(42));
    user.set("SURPRISE", "result").app("other.cl --worker");
    assert_eq!(user.app("k.cl --worker")["native"], false);

    assert!(user.unset("SURPRISE").tool("retry").status.success());
    let report = user.app("k.cl --worker");
    assert_built(&report, "prebuilt", 42);
    assert_eq!(report["native"], true);
}

#[test]
fn it_can_be_switched_off_and_is_added_to_an_older_entry() {
    let mut sandbox = nvidia();
    sandbox.set("OPENCL_CACHE_NATIVE", "0").app("k.cl --worker");
    assert_eq!(sandbox.entries().len(), 1);
    assert_hit(sandbox.unset("OPENCL_CACHE_NATIVE"), "k.cl", false);

    // It is made from the entry, and only the driver's test is compiled.
    sandbox.calls();
    assert_hit(&sandbox, "k.cl --worker", true);
    assert_eq!(sandbox.calls().count("compile"), 1);
    assert_hit(&sandbox, "k.cl", true);
    assert_hit(sandbox.set("OPENCL_CACHE_NATIVE", "0"), "k.cl --worker", false);
}
