//! What the layer caches, and what it protects from.

use std::fs;

use super::*;

const BUILD_PROGRAM_FAILURE: i32 = -11;

/// Runs `./plain` cold and warm. Warm, nothing may be compiled or linked.
#[track_caller]
fn assert_cached(sandbox: &Sandbox, arguments: &str, results: &[i32]) {
    for is_warm in [false, true] {
        sandbox.calls();
        let run = under_layer(sandbox, &format!("./plain {arguments}"));
        assert!(run.status.success() && run.reports().len() == results.len(), "{run:#?}");
        run.reports()
            .iter()
            .zip(results)
            .for_each(|(report, &result)| assert_computes(report, result));
        let calls = sandbox.calls();
        let made = calls.count("compile") + calls.count("link") + calls.count("link-loaded");
        assert_eq!((hits(&run) > 0, made == 0), (is_warm, is_warm), "{run:#?} {calls:?}");
    }
}

#[test]
fn another_embedded_header_is_a_miss() {
    let sandbox = with_plain_program(Driver::Intel);
    sandbox.write("k.cl", including("\"v.h\""));
    for value in [5, 6] {
        assert_cached(&sandbox, &format!("link k.cl {value}"), &[value]);
    }
}

#[test]
fn a_cold_link_compiles_its_part_once() {
    let sandbox = with_plain_program(Driver::Intel);
    assert_computes(&under_layer(&sandbox, "./plain link k.cl 5").report(), 42);
    let calls = sandbox.calls();
    assert_eq!((calls.count("compile"), calls.count("link")), (1, 1), "{calls:?}");
}

#[test]
fn a_link_can_be_built_as_drivers_allow() {
    let sandbox = with_plain_program(Driver::Pocl);
    sandbox.write("k.cl", including("\"v.h\""));
    assert_cached(&sandbox, "link k.cl 5 -w", &[5]);
}

#[test]
fn a_program_may_set_a_variable_before_its_first_call() {
    let mut sandbox = with_plain_program(Driver::Pocl);
    sandbox.set("SET_FIRST", "POCL_EXTRA_BUILD_FLAGS=-DV=5").write("k.cl", kernel("V"));
    assert_cached(&sandbox, "build k.cl", &[5]);
}

#[test]
fn spir_v_is_cached_with_its_constants() {
    let sandbox = with_plain_program(Driver::Intel);
    sandbox.write_spir_v();
    assert_cached(&sandbox, "il k.spv", &[42]);
    assert_cached(&sandbox, "il k.spv 7", &[7]);
    assert_cached(&sandbox, "il k.spv 8 by-address", &[8]);
}

#[test]
fn an_extension_function_sees_the_program_that_runs() {
    let sandbox = with_plain_program(Driver::Intel);
    sandbox.write("k.cl", format!("global int variable = 8;\n{}", kernel("variable")));
    assert_cached(&sandbox, "variable k.cl", &[8, 9]);
}

#[test]
fn an_entry_that_crashes_the_driver_costs_a_source_build() {
    let mut sandbox = with_plain_program(Driver::Intel);
    assert_cached(&sandbox, "build k.cl", &[42]);
    sandbox.tool("bundle --output k.bundle");
    sandbox.empty_cache();
    sandbox.set("OPENCL_CACHE_PREBUILT", "k.bundle").set("FAULT", "create:segfault");
    assert_computes(&under_layer(&sandbox, "./plain build k.cl").report(), 42);
    assert!(sandbox.calls().count("create") > 0);
}

#[test]
fn binaries_that_would_crash_the_application_are_refused() {
    let mut sandbox = with_plain_program(Driver::Intel);
    sandbox.set("FAULT", "sizes:segfault");
    for _ in 0..2 {
        let run = under_layer(&sandbox, "./plain binaries k.cl");
        assert!(run.status.success(), "{run:#?}");
        assert_eq!(run.reports()[1]["status"], -5);
    }
}

#[test]
fn an_application_may_reap_the_worker() {
    let mut sandbox = with_plain_program(Driver::Intel);
    assert_cached(&sandbox, "reaping k.cl", &[42]);
    sandbox.empty_cache();
    sandbox.set("FAULT", "compile:segfault");
    let run = under_layer(&sandbox, "./plain reaping k.cl");
    assert_eq!(run.report()["status"], BUILD_PROGRAM_FAILURE);
}

#[test]
fn an_application_with_its_own_copy_of_the_library_is_left_alone() {
    for arguments in ["k.cl", "k.cl --worker", "k.cl --link"] {
        let sandbox = Sandbox::on(Driver::Intel);
        let command = format!("{} {arguments}", fixture("fixture-app").display());
        let cold = under_layer(&sandbox, &command);
        assert_built(&cold.report(), "source", 42);
        assert!(cold.stderr.contains("has opencl-cache built in"), "{cold:#?}");
        let entries = sandbox.entries();
        assert_built(&under_layer(&sandbox, &command).report(), "disk", 42);
        assert_built(&sandbox.app(arguments), "disk", 42);

        sandbox.empty_cache();
        sandbox.app(arguments);
        assert_eq!(sandbox.entries(), entries);
    }
}

#[test]
fn argument_types_that_a_binary_loses_are_still_known() {
    let sandbox = with_plain_program(Driver::Intel);
    for is_warm in [false, true] {
        let run = under_layer(&sandbox, "./plain type k.cl");
        assert_eq!(run.report()["type"], "int*");
        assert_eq!(hits(&run) > 0, is_warm);
    }
}

#[test]
fn threads_build_and_launch_at_once() {
    let sandbox = with_plain_program(Driver::Intel);
    sandbox.write("k.cl", kernel("V"));
    under_layer(&sandbox, "./plain threads k.cl").report();
    let warm = under_layer(&sandbox, "./plain threads k.cl");
    warm.report();
    assert_eq!((hits(&warm), sandbox.entries().len()), (40, 3));
}

#[test]
fn released_programs_leave_nothing_behind() {
    let mut sandbox = with_plain_program(Driver::Pocl);
    // The layer that logs calls has a table of its own.
    sandbox.unset("OPENCL_LAYERS").tool("build k.cl");
    let run = sandbox.tool("run --report ./plain many k.cl 1000");
    assert_eq!(hits(&run), 120);
    // A table of 100,000 handles alone would take eight times as much.
    assert!(run.report()["growth"].as_i64().unwrap() < 100_000, "{}", run.stdout);
}

#[test]
fn a_process_may_have_two_loaders_and_close_them() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    sandbox.c_program("two", include_str!("two_loaders.c"));
    sandbox.write("vendors/intel.icd", Driver::Intel.library().as_os_str().as_encoded_bytes());
    sandbox.unset("OPENCL_LAYERS").set("OCL_ICD_VENDORS", "vendors/");
    let (debian, khronos) =
        (system_library("libOpenCL.so.1"), installed("intel/lib/libOpenCL.so.1"));
    let loaders = [&debian, &khronos, &debian].map(|path| path.display().to_string()).join(" ");
    let run = under_layer(&sandbox, &format!("./two {loaders}"));
    assert_eq!(run.stdout, "{\"status\": 0}\n".repeat(3), "{run:#?}");
    assert_eq!(run.stderr.matches("opencl-cache: run: ").count(), 3, "{run:#?}");
    assert_eq!(hits(&under_layer(&sandbox, &format!("./two {loaders}"))), 3);
}

#[test]
fn the_layer_prints_and_writes_only_when_asked() {
    let mut sandbox = with_plain_program(Driver::Intel);
    assert_eq!(sandbox.tool("run ./plain build k.cl").stderr, "");
    assert!(sandbox.tool("run -vv ./plain build k.cl").stderr.starts_with("opencl-cache: "));

    sandbox.set("OPENCL_CACHE_DIR", "elsewhere").set("OPENCL_CACHE_MODE", "off");
    let run = under_layer(&sandbox, "./plain build k.cl");
    assert_computes(&run.report(), 42);
    assert!(run.stderr.starts_with("opencl-cache: the cache is off;"), "{run:#?}");
    assert!(!fs::exists(sandbox.work("elsewhere")).unwrap());
}

#[test]
fn a_program_from_machine_code_gives_the_usual_binary() {
    let mut sandbox = with_plain_program(Driver::Intel);
    assert_cached(sandbox.imitate_nvidia(), "binaries k.cl", &[42, 42]);
    assert!(under_layer(&sandbox, "./plain build k.cl").stderr.contains("as machine code"));
}

#[test]
fn a_program_without_a_name_goes_by_its_kernel_in_reasons_and_listings() {
    let mut sandbox = with_plain_program(Driver::Intel);
    let log = |sandbox: &Sandbox, task| sandbox.tool(&format!("run -vv ./plain {task}")).stderr;
    assert!(log(&sandbox, "build k.cl -DN=1").starts_with("opencl-cache: run: compiled in"));
    let explain = |sandbox: &Sandbox, options| {
        let run = sandbox.tool(&format!("explain --json k.cl --as source --options={options}"));
        run.report()["reason"].clone()
    };
    assert_eq!(explain(&sandbox, "-DN=2"), "options changed: -DN=1 to -DN=2");

    sandbox.write("k.cl", kernel(7));
    let edited = "source changed, compared with an earlier program with the kernel run";
    assert_eq!(explain(&sandbox, "-DN=1"), edited);
    assert!(log(&sandbox, "build k.cl -DN=1").contains(edited));
    assert_eq!(sandbox.tool("warm --json").reports()[0]["name"], "run");

    log(&sandbox, "own-cache k.cl");
    assert!(log(&sandbox, "own-cache k.cl").contains("own binary: checked, and safe"));

    log(sandbox.set("FAULT", "compile:segfault"), "build k.cl -DN=3");
    assert_eq!(sandbox.tool("verdicts --json").report()["name"], "run");
}

mod quick {
    use super::*;

    #[test]
    fn source_links_and_binaries_are_cached_on_every_driver() {
        for driver in Driver::all() {
            let sandbox = with_plain_program(driver);
            assert_cached(&sandbox, "binaries k.cl", &[42, 42]);
            sandbox.write("k.cl", including("\"v.h\""));
            assert_cached(&sandbox, "link k.cl 5", &[5]);
        }
    }

    #[test]
    fn a_compiler_crash_is_a_build_failure() {
        let sandbox = with_plain_program(Driver::Pocl);
        sandbox.write("k.cl", format!("#pragma clang __debug crash\n{}", kernel(42)));
        assert!(Running::start(&mut sandbox.command("./plain", "build k.cl")).finish().died());

        for _ in 0..2 {
            let run = sandbox.tool("run ./plain build k.cl");
            assert_eq!(run.report()["status"], BUILD_PROGRAM_FAILURE);
            assert!(run.stderr.contains("crashed"), "{run:#?}");
        }
    }

    #[test]
    fn a_crash_in_a_load_or_a_save_costs_a_source_build() {
        for fault in ["create:segfault", "build:abort", "sizes:segfault", "binaries:abort"] {
            let mut sandbox = with_plain_program(Driver::Intel.or_only());
            sandbox.set("FAULT", fault);
            for _ in 0..2 {
                let run = under_layer(&sandbox, "./plain build k.cl");
                assert_computes(&run.report(), 42);
                assert_eq!(hits(&run), 0);
            }
            assert!(sandbox.calls().count(fault.split(':').next().unwrap()) > 0);
        }
    }

    #[test]
    fn an_edited_header_is_a_miss() {
        let sandbox = with_plain_program(Driver::Intel.or_only());
        sandbox.write("k.cl", including("<v.h>"));
        for value in [1, 2] {
            sandbox.write("include/v.h", format!("#define V {value}\n"));
            assert_cached(&sandbox, "build k.cl -Iinclude", &[value]);
        }
    }
}
