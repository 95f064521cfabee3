//! A program answers the same, hit or miss, or the report says where it does not.

use serde_json::{Value, json};

use crate::support::*;

const SOURCE: &str = "kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(float4)))
void run(global volatile int *restrict out) {
    local volatile int shared[10];
    shared[get_local_id(0)] = 42;
    *out = shared[0];
}";

const STORED: usize = 0;
const ASKED: usize = 1;

/// Each query's name, with one of its two answers.
fn answers(report: &Value, which: usize) -> Vec<(&str, &Value)> {
    let all = report["answers"].as_object().unwrap();
    all.iter().map(|(query, pair)| (query.as_str(), &pair[which])).collect()
}

#[test]
fn the_source_builds_answers_are_kept_and_each_difference_is_named() {
    let mut differences = 0;
    for driver in Driver::all() {
        let mut sandbox = Sandbox::on(driver);
        sandbox.write("k.cl", SOURCE);
        let plain = sandbox.set("OPENCL_CACHE_MODE", "off").app("k.cl --answers");
        let expected = answers(&plain, ASKED);
        sandbox.unset("OPENCL_CACHE_MODE");
        for worker in ["", "--worker"] {
            sandbox.empty_cache();
            for origin in ["source", "disk", "disk"] {
                let report = sandbox.app(&format!("k.cl --answers {worker}"));
                assert_built(&report, origin, 42);
                assert_eq!(answers(&report, STORED), expected, "{driver:?}");
                for (asked, expected) in answers(&report, ASKED).iter().zip(&expected) {
                    let is_named =
                        report["differing"].as_array().unwrap().contains(&json!(asked.0));
                    assert_eq!(is_named, asked != expected, "{driver:?}: {asked:?} in {report}");
                    differences += usize::from(is_named);
                }
            }
        }
    }
    assert!(differences > 0);
}

#[test]
fn a_request_can_insist_on_exact_answers() {
    for (driver, worker) in [(Driver::Intel, ""), (Driver::Intel, "--worker"), (Driver::Pocl7, "")]
    {
        let sandbox = Sandbox::on(driver);
        sandbox.write("k.cl", SOURCE);
        let arguments = format!("k.cl --answers --needs-exact {worker}");
        let reports = [(); 3].map(|()| sandbox.app(&arguments));
        for report in &reports {
            assert_built(report, "source", 42);
            assert_eq!(answers(report, ASKED), answers(report, STORED), "{driver:?}");
            assert_eq!(report["differing"], json!([]));
        }
        assert_says(&reports[2]["reason"], "other answers to CL_");

        sandbox.calls();
        sandbox.app(&arguments);
        let calls = sandbox.calls();
        assert_eq!((calls.count("compile"), calls.count("create")), (1, 0));
        assert_built(&sandbox.app("k.cl"), "disk", 42);
    }
}

#[cfg(feature = "ocl-0_19")]
#[test]
fn there_is_a_warning_when_ocl_loses_its_type_checks() {
    for (driver, warnings) in [(Driver::Intel, 1), (Driver::Rusticl, 0)] {
        let sandbox = Sandbox::on(driver);
        assert_eq!(sandbox.run("k.cl --ocl").warnings(), 0);
        let run = sandbox.run("k.cl k.cl --ocl");
        assert_eq!(run.stderr.matches("ocl no longer checks").count(), warnings, "{run:?}");
    }
}

#[test]
fn a_binary_is_loaded_with_the_options_that_built_it() {
    for worker in ["", "--worker"] {
        let sandbox = Sandbox::on(Driver::Intel);
        sandbox.write("src/k.cl", including("<v.h>"));
        sandbox.write("inc/v.h", "#define V 42");
        let arguments = format!("src/k.cl --include-dir inc --options=-w {worker}");
        sandbox.app(&arguments);
        assert_built(&sandbox.app(&arguments), "disk", 42);
        let calls = sandbox.calls();
        let (compiles, mut loads) = (calls.details("compile"), calls.details("build"));
        loads.dedup();
        assert!(compiles[0].contains("-w -I inc -D"), "{calls:?}");
        assert_eq!(loads, compiles);
    }
}
