//! The builds that real programs make all hit.

use std::fs;

use super::*;

/// Builds with these options under the layer, and checks that the program reports them as a plain one does.
#[track_caller]
fn build_with(sandbox: &Sandbox, options: &str) -> Run {
    let run = |program: &str, first| {
        let run = Running::start(sandbox.command(program, first).arg(options)).finish();
        (fs::read_to_string(sandbox.work("options")).unwrap(), run.report(), run)
    };
    let (plain, cached) =
        (run("./plain", "options k.cl"), run(TOOL, "run --report ./plain options k.cl"));
    assert_eq!((cached.0, cached.1), (plain.0, plain.1));
    cached.2
}

#[test]
fn a_renamed_folder_is_a_miss_if_its_name_can_reach_the_code() {
    let sandbox = with_plain_program(Driver::Pocl);
    sandbox.write("k.cl", including("<v.h>"));
    for folder in ["a", "bb"] {
        sandbox.write(
            format!("{folder}/v.h"),
            "constant char path[] = __FILE__;\n#define V sizeof path",
        );
        assert_eq!(hits(&build_with(&sandbox, &format!("-I {folder}"))), 0);
    }
    for folder in ["c", "d"] {
        sandbox.write(format!("{folder}/v.h"), "#define V 1");
        assert_eq!(hits(&build_with(&sandbox, &format!("-g -I {folder}"))), 0);
    }
}

#[test]
fn the_order_of_renamed_folders_counts() {
    let sandbox = with_plain_program(Driver::Intel);
    sandbox.write("k.cl", including("<v.h>"));
    sandbox.write("a/v.h", "#define V 1");
    sandbox.write("b/v.h", "#define V 2");
    assert_ran(&build_with(&sandbox, "-Ia -Ib"), false, 1);
    assert_ran(&build_with(&sandbox, "-Ib -Ia"), false, 2);
}

#[test]
fn options_with_tabs_and_line_ends_do_what_they_do_with_no_layer() {
    for driver in [Driver::Pocl, Driver::Pocl7, Driver::Intel] {
        let sandbox = with_plain_program(driver);
        sandbox.write("k.cl", kernel("V + W"));
        assert_computes(&assert_as_plain(&sandbox, &["build", "k.cl", "-DV=1\t-DW=2\r\n"]), 3);
        // PoCL refuses this one.
        build_with(&sandbox, "-cl-mad-enable\n-DV=1 -DW=2");
    }
}

#[test]
fn the_options_of_intels_gpu_driver_hit() {
    let sandbox = with_plain_program(Driver::IntelGpu);
    let options =
        "-igc_opts 'PartitionUnit=1,SubroutineThreshold=50000' -ze-opt-large-register-file";
    let built = [(); 2]
        .map(|()| sandbox.app_with(&["k.cl", "--no-launch", &format!("--options={options}")]));
    assert_eq!(built.map(|report| report["origin"].clone()), ["source", "disk"]);
}

#[test]
fn a_build_for_a_sub_device_hits() {
    for driver in [Driver::Pocl, Driver::Pocl7, Driver::Intel] {
        let mut sandbox = with_plain_program(driver);
        if driver == Driver::Pocl {
            sandbox.set("POCL_DEVICES", "pthread");
        }
        assert_computes(&assert_as_plain(&sandbox, &["sub-device", "k.cl"]), 42);
    }
}

#[test]
fn a_library_and_the_link_that_takes_it_hit() {
    for driver in [Driver::Pocl, Driver::Pocl7, Driver::Intel] {
        let sandbox = with_plain_program(driver);
        for value in [5, 6] {
            sandbox.write("k.cl", format!("int helper(void) {{ return {value}; }}"));
            assert_computes(&assert_as_plain(&sandbox, &["library", "k.cl"]), value);
            sandbox.calls();
            assert_eq!(hits(&under_layer(&sandbox, "./plain library k.cl")), 4);
            let calls = sandbox.calls();
            assert_eq!(["compile", "link", "link-loaded"].map(|call| calls.count(call)), [0; 3]);
        }
    }
}

#[test]
fn a_module_from_the_extensions_function_hits_on_an_old_driver_too() {
    let mut sandbox = with_plain_program(Driver::Intel);
    sandbox.write_spir_v();
    assert_computes(&assert_as_plain(&sandbox, &["il-by-extension", "k.spv"]), 42);
    let layer = sandbox.c_layer("old", include_str!("../support/old_driver_layer.c"));
    assert_computes(
        &assert_as_plain(sandbox.set("OPENCL_LAYERS", layer), &["il-by-extension", "k.spv"]),
        42,
    );
}

mod quick {
    use super::*;

    #[test]
    fn a_folder_with_a_new_name_hits_if_its_headers_are_the_same() {
        for driver in Driver::all() {
            let sandbox = with_plain_program(driver);
            sandbox.write("k.cl", including("<v.h>"));
            for (name, value, is_hit) in
                [("a1", 1, false), ("longer/b2", 1, true), ("c3", 2, false)]
            {
                let folder = sandbox.work(format!(".mount_{name}"));
                sandbox.write(folder.join("v.h"), format!("#define V {value}"));
                assert_ran(
                    &build_with(&sandbox, &format!("-w -I {}", folder.display())),
                    is_hit,
                    value,
                );
                fs::remove_dir_all(folder).unwrap();
            }
        }
    }
}
