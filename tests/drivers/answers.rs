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

/// Intel's runtime, made into a driver whose binaries lose the names and types of arguments.
fn forgetful_driver() -> Sandbox {
    let mut sandbox = Sandbox::on(Driver::Intel);
    let layer = sandbox.c_layer("forgetful", include_str!("support/forgetful_layer.c"));
    sandbox.set("OPENCL_LAYERS", layer);
    sandbox
}

#[test]
fn a_request_that_needs_argument_names_always_has_them() {
    let sandboxes = [Sandbox::new(), Sandbox::on(Driver::Intel), forgetful_driver()];
    for (sandbox, origin) in sandboxes.iter().zip(["disk", "disk", "source"]) {
        for need in [
            "--options -cl-kernel-arg-info",
            "--options -cl-kernel-arg-info --worker",
            "--needs-names",
        ] {
            sandbox.empty_cache();
            let reports = [(); 3].map(|()| sandbox.app(&format!("k.cl {need}")));
            assert!(reports.iter().all(|report| report["signature"][1] == "out"), "{reports:?}");
            assert_built(&reports[2], origin, 42);
            assert_eq!(reports[2]["kind"] == "argument-names", origin == "source");
        }
    }
}

#[cfg(feature = "ocl-0_19")]
#[test]
fn ocl_checks_the_types_of_arguments_unless_the_caller_gives_that_up() {
    let outcome = |sandbox: &Sandbox, arguments: &str| {
        let report = sandbox.app(&format!("k.cl --ocl {arguments}"));
        assert_computes(&report, 42);
        (report["origin"].as_str().unwrap().to_owned(), report["ocl_checks"] == true)
    };
    let sandboxes = [(Sandbox::on(Driver::Intel), "disk"), (forgetful_driver(), "source")];
    for way in ["", "--worker", "--ocl-builder src", "--ocl-builder src --worker"] {
        for (sandbox, warm) in &sandboxes {
            sandbox.empty_cache();
            for origin in ["source", warm, warm] {
                assert_eq!(outcome(sandbox, way), (origin.to_owned(), true), "{way}");
            }
        }
        let quick = format!("{way} --may-lose-types");
        assert_eq!(outcome(&sandboxes[1].0, &quick), ("disk".to_owned(), false), "{way}");
    }

    // The second link takes its part from the cache.
    for options in ["", "--options=-cl-denorms-are-zero"] {
        assert!(outcome(&sandboxes[0].0, &format!("--link {options}")).1);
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
        assert_eq!(loads, [format!("{} -x spir", compiles[0])]);
    }
}
