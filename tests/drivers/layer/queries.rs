//! A program asks for binaries that no entry has, or compiles where the layer steps aside.

use serde_json::json;

use super::*;

/// A way for `./plain` to come by a program, with a source for it.
fn ways() -> [(&'static str, String); 4] {
    let uncacheable = kernel("42 + 0 * sizeof __TIME__");
    [("built", uncacheable), ("aside", kernel(42)), ("linked", kernel(42)), ("loaded", kernel(42))]
}

fn with_binary(driver: Driver) -> Sandbox {
    let sandbox = with_plain_program(driver);
    Running::start(&mut sandbox.command("./plain", "own-cache k.cl")).finish().report();
    sandbox
}

fn survives_crashes_in_queries(driver: Driver, faults: &[&str]) {
    let mut sandbox = with_binary(driver);
    for (way, source) in ways() {
        sandbox.write("k.cl", source);
        for fault in faults {
            sandbox.empty_cache();
            sandbox.set("FAULT", fault);
            assert!(
                Running::start(&mut sandbox.command("./plain", &format!("ask k.cl {way}")))
                    .finish()
                    .died()
            );
            for _ in 0..2 {
                let report = under_layer(&sandbox, &format!("./plain ask k.cl {way}")).report();
                assert_eq!(
                    report,
                    json!({"status": -5, "has_size": 0, "results": [42]}),
                    "{way} {fault}"
                );
            }
        }
    }
}

#[test]
fn a_query_that_would_crash_is_refused_on_intel() {
    survives_crashes_in_queries(Driver::Intel, &["sizes:segfault", "binaries:abort"]);
}

#[test]
fn a_sound_driver_answers_every_query_and_only_the_first_start_has_a_worker() {
    for driver in [Driver::Pocl, Driver::Intel] {
        let sandbox = with_binary(driver);
        for (way, source) in ways() {
            sandbox.write("k.cl", source);
            for _ in 0..2 {
                sandbox.calls();
                let report = under_layer(&sandbox, &format!("./plain ask k.cl {way}")).report();
                assert_eq!(report, json!({"status": 0, "has_size": 1, "results": [42]}), "{way}");
            }
            let mut askers = sandbox.calls().processes("sizes");
            askers.dedup();
            assert_eq!(askers.len(), 1, "{driver:?} {way}");
        }
    }
}

#[test]
fn a_death_in_a_query_has_a_worker_go_first_again_and_refuses_nothing_by_itself() {
    let mut sandbox = with_plain_program(Driver::Intel);
    let ask = |sandbox: &Sandbox| under_layer(sandbox, "./plain ask k.cl aside");
    sandbox.set("FAULT", "sizes:kill").set("FAULT_IN", "application");
    for _ in 0..3 {
        assert!(ask(&sandbox).died());
    }
    assert_eq!(ask(sandbox.unset("FAULT")).report()["status"], 0);

    sandbox.unset("FAULT_IN").set("FAULT", "sizes:segfault");
    assert!(ask(&sandbox).died());
    assert_eq!(ask(&sandbox).report()["status"], -5);
}

#[test]
fn a_compile_that_is_left_to_the_driver_is_tried_in_a_worker() {
    let mut sandbox = with_plain_program(Driver::Intel);
    sandbox.set("FAULT", "compile:segfault").set("FAULT_FOR", "-DBAD");
    assert_computes(&under_layer(&sandbox, "./plain again k.cl -DGOOD").report(), 42);
    assert_eq!(under_layer(&sandbox, "./plain again k.cl -DBAD").report()["status"], -11);
}

mod quick {
    use super::*;

    #[test]
    fn a_query_that_would_crash_is_refused_for_several_devices() {
        survives_crashes_in_queries(Driver::Pocl, &["sizes:segfault"]);
    }
}
