//! What builds without the cache builds with it, and costs no more compiles.

use std::fs::File;
use std::time::{Duration, SystemTime};

use crate::support::*;

#[test]
fn what_only_the_host_includes_is_no_input() {
    for driver in Driver::all() {
        let sandbox = Sandbox::on(driver);
        sandbox.write("k.cl", including("\"shared.h\""));
        let host_side = "#ifndef __OPENCL_VERSION__\n#include <boost/compute.hpp>\n#endif";
        sandbox.write("shared.h", format!("{host_side}\n#define V 42"));
        for (origin, compiles) in [("source", 1), ("disk", 0)] {
            assert_built(&sandbox.app("k.cl"), origin, 42);
            assert_eq!(sandbox.calls().count("compile"), compiles);
        }
    }
}

#[test]
fn a_bundle_hits_on_an_image_with_no_c_headers() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    let host_side = "#if !defined(__OPENCL_VERSION__)\n#include <stdint.h>\n#endif";
    sandbox.write("k.cl", format!("{host_side}\n{}", kernel(42)));
    sandbox.app("k.cl");
    assert!(sandbox.tool("bundle --output k.bundle").status.success());
    sandbox.set("OPENCL_CACHE_PREBUILT", "k.bundle").empty_cache();
    let hide = "mount -t tmpfs none /usr/include";
    assert_built(&sandbox.run_with_mounts(hide, &["k.cl"]).report(), "prebuilt", 42);
}

#[test]
fn past_a_limit_a_program_is_built_once_and_not_cached() {
    let sandbox = Sandbox::on(Driver::Intel);
    let chain: String = (0..300).map(|n| format!("#define M{n} M{}\n", n + 1)).collect();
    sandbox.write("v.h", "#define V 42");
    for source in [
        format!("{}{}", kernel(42), " ".repeat(65 << 20)),
        format!("{chain}#define M300 \"v.h\"\n{}", including("M0")),
        format!("#ifdef NEVER\n#include \"/dev/null\"\n#endif\n{}", kernel(42)),
    ] {
        sandbox.write("k.cl", source);
        let report = sandbox.app("k.cl");
        assert_built(&report, "source", 42);
        assert_eq!(report["kind"], "uncacheable", "{report}");
        assert_eq!(sandbox.calls().count("compile"), 1);
    }
}

#[test]
fn a_worker_that_sees_other_files_does_not_hand_its_binary_over() {
    let sandbox = Sandbox::on(Driver::Intel);
    sandbox.write("v.h", "#define V 42\n");
    for (header, redirection) in [("/dev/fd/5", "5< v.h"), ("/dev/stdin", "")] {
        sandbox.write("k.cl", format!("#include \"{header}\"\n{}", kernel_of_optional("V")));
        let start = format!("cat v.h | \"$0\" \"$@\" {redirection}");
        let run = sandbox.start_through(&["sh", "-c", &start], "k.cl --worker").finish();
        assert_built(&run.report(), "source", 42);
    }
}

#[test]
fn a_program_to_which_a_layer_adds_options_gets_a_worker_only_once() {
    let mut sandbox = Sandbox::new();
    let appending = sandbox.c_layer("appending", include_str!("support/appending_layer.c"));
    let layers = std::env::join_paths([library("fixture_layer"), appending]).unwrap();
    sandbox.set("OPENCL_LAYERS", layers).write("k.cl", kernel("V"));
    sandbox.write("more-options", "-DV=42");
    for _ in 0..3 {
        sandbox.calls();
        let report = sandbox.app("k.cl --worker");
        assert_built(&report, "source", 42);
        assert_says(&report["saved"], "layer added the option -DV=42");
    }
    assert_eq!((sandbox.calls().count("open"), sandbox.entries().len()), (1, 0));
}

#[test]
fn on_pocl_what_cannot_be_stored_goes_on_using_its_own_cache() {
    let sandbox = Sandbox::new();
    sandbox.write("k.cl", format!("constant char built[] = __DATE__;\n{}", kernel(42)));
    for _ in 0..2 {
        assert_built(&sandbox.app("k.cl --worker"), "source", 42);
    }
    let mut programs = files_under(&sandbox.path("pocl"));
    programs.retain(|file| file.ends_with("program.bc"));
    assert!(programs.len() == 1 && sandbox.calls().count("sizes") == 0, "{programs:?}");
}

#[test]
fn a_program_without_kernels_is_compiled_at_most_once() {
    for driver in Driver::all() {
        for worker in ["", "--worker"] {
            let sandbox = Sandbox::on(driver);
            let arguments = format!("none.cl --no-launch {worker}");
            sandbox.write("none.cl", format!("#ifdef NEVER\n{}#endif\n", kernel(1)));
            for start in 0..4 {
                assert_eq!(sandbox.app(&arguments)["kernels"].as_array().map(Vec::len), Some(0));
                let compiles = sandbox.calls().count("compile");
                assert!(start == 0 || compiles <= 1, "{driver:?} {worker}: start {start}");
            }
            assert_eq!(sandbox.verdicts(), 0, "{driver:?} {worker}");
        }
    }
}

#[test]
fn a_folder_with_a_space_needs_nowhere_to_write() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    sandbox.unset("OPENCL_LAYERS").write("my kernels/plain.cl", kernel(42));
    sandbox.write("my kernels/k.cl", including("\"v.h\""));
    sandbox.write("my kernels/v.h", "#define V 42");
    let lock = "mount --rbind /tmp /tmp && mount -o remount,bind,ro /tmp && cd \"$PWD\"";
    for file in ["my kernels/plain.cl", "my kernels/k.cl"] {
        assert_built(&sandbox.run_with_mounts(lock, &[file]).report(), "source", 42);
    }
}

#[test]
fn files_from_a_clock_that_ran_ahead_do_not_push_out_programs_in_use() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    sandbox.set("OPENCL_CACHE_MAX_SIZE", "128 KiB");
    let build = |number: i32| {
        sandbox.write(format!("{number}.cl"), kernel(number));
        sandbox.app(&format!("{number}.cl"))
    };
    (0..8).for_each(|number| drop(build(number)));
    let next_year = SystemTime::now() + Duration::from_secs(365 * 24 * 3600);
    for file in ["entries", "records", "history"].into_iter().flat_map(|area| sandbox.stored(area))
    {
        File::open(file).unwrap().set_modified(next_year).unwrap();
    }
    assert_built(&build(7), "disk", 7);
    build(100);
    for number in 10..18 {
        build(number);
        assert_built(&build(7), "disk", 7);
        assert_built(&build(100), "disk", 100);
    }
}

mod quick {
    use super::*;

    #[test]
    fn with_a_worker_what_cannot_be_stored_is_compiled_once() {
        let dated = format!("constant char built[] = __DATE__;\n{}", kernel(42));
        for (source, folder) in [(&dated, "cache"), (&kernel(42), "k.cl/no folder")] {
            let mut sandbox = Sandbox::preferring(Driver::Intel);
            // While its own cache is on, PoCL goes on using that instead.
            sandbox.set("POCL_KERNEL_CACHE", "0");
            sandbox.set("OPENCL_CACHE_DIR", folder).write("k.cl", source);
            for _ in 0..2 {
                let report = sandbox.app("k.cl --worker");
                assert_built(&report, "source", 42);
                assert_says(&report["saved"], "not saved");
                assert_eq!(sandbox.calls().count("compile"), 1, "{folder}");
            }
            assert!(files_under(&sandbox.work("cache/opencl-cache-v1/entries")).is_empty());
        }
    }
}
