//! Intel's and AMD's GPU drivers, which compile and load without a GPU. They launch nothing, so a
//! program shows what it was built with by the name of its kernel.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::layer::{under_layer, with_plain_program};
use crate::support::*;

const DRIVERS: [Driver; 2] = [Driver::IntelGpu, Driver::Amd];

/// With no layer, which might answer for the driver.
fn sandbox(driver: Driver) -> Sandbox {
    let mut sandbox = Sandbox::on(driver);
    sandbox.unset("OPENCL_LAYERS");
    sandbox.write(
        "k.cl",
        "#ifndef NAME\n#define NAME usual\n#endif\nkernel void NAME(global int *out) { *out = 1; }",
    );
    sandbox
}

fn build(sandbox: &Sandbox, arguments: &str) -> Value {
    let device = if sandbox.driver == Driver::Amd { "--offline gfx1030" } else { "" };
    sandbox.app(&format!("k.cl --no-launch {device} {arguments}"))
}

#[track_caller]
fn assert_has(report: &Value, origin: &str, kernel: &str) {
    assert_eq!(
        (&report["origin"], &report["kernels"]),
        (&json!(origin), &json!([kernel])),
        "{report}"
    );
}

#[test]
fn a_program_is_saved_and_loaded_and_a_damaged_entry_is_replaced() {
    for driver in DRIVERS {
        for worker in ["", "--worker --require-worker"] {
            let sandbox = sandbox(driver);
            assert_eq!(build(&sandbox, worker)["saved"], "saved", "{driver:?} {worker}");
            assert_has(&build(&sandbox, worker), "disk", "usual");

            let entry = &sandbox.entries()[0];
            let mut bytes = fs::read(entry).unwrap();
            bytes[500] ^= 1;
            fs::write(entry, bytes).unwrap();
            assert_eq!(build(&sandbox, worker)["kind"], "damaged");
            assert_has(&build(&sandbox, worker), "disk", "usual");
        }
    }
}

#[test]
fn a_compiler_crash_ends_only_the_worker() {
    for driver in DRIVERS {
        let mut sandbox = Sandbox::on(driver);
        let report = build(sandbox.set("FAULT", "compile:segfault"), "--worker");
        assert_eq!(report["error"], "CompilerCrashed", "{driver:?}");
    }
}

#[test]
fn another_model_is_a_miss() {
    let (mut intel, amd) = (sandbox(Driver::IntelGpu), sandbox(Driver::Amd));
    for origin in ["source", "disk"] {
        for model in ["tgllp", "skl"] {
            assert_has(&build(intel.set("ProductFamilyOverride", model), ""), origin, "usual");
        }
        for model in ["gfx1030", "gfx906"] {
            assert_has(&amd.app(&format!("k.cl --no-launch --offline {model}")), origin, "usual");
        }
    }
    let three = amd.app("k.cl --no-launch --offline gfx906,gfx1030,gfx1100 --worker");
    assert_eq!(three["origins"], json!(["disk", "disk", "source"]), "{three}");
}

#[test]
fn options_in_variables_and_configuration_count() {
    for (driver, variable) in [
        (Driver::IntelGpu, "InjectInternalBuildOptions"),
        (Driver::Amd, "AMD_OCL_BUILD_OPTIONS_APPEND"),
    ] {
        let mut sandbox = sandbox(driver);
        assert_has(&build(&sandbox, ""), "source", "usual");
        assert_has(&build(sandbox.set(variable, "-DNAME=other"), ""), "source", "other");
    }

    let stubbed = build(sandbox(Driver::Amd).set("OCL_STUB_PROGRAMS", "1"), "");
    assert_says(&stubbed["reason"], "OCL_STUB_PROGRAMS");
}

#[test]
fn intels_configuration_counts_whichever_library_has_the_platform() {
    for library in ["libigdrcl.so", "libze_intel_gpu.so.1"] {
        let mut sandbox = sandbox(Driver::IntelGpu);
        let copy = sandbox.path(library);
        fs::copy(Driver::IntelGpu.library(), &copy).unwrap();
        sandbox.set("OCL_ICD_VENDORS", copy);
        // The file replaces the variables.
        let needed = "SetCommandStreamReceiver = 1\nProductFamilyOverride = tgllp\nAUBDumpCaptureFileName = /dev/null\n";
        for origin in ["source", "disk"] {
            for name in ["one", "two"] {
                let setting = format!("InjectInternalBuildOptions = -DNAME={name}\n");
                sandbox.write("igdrcl.config", format!("{needed}{setting}"));
                assert_has(&build(&sandbox, ""), origin, name);
            }
        }
    }
}

#[test]
fn a_link_on_intels_gpu_takes_uneven_groups_just_as_from_source() {
    let mut sandbox = with_plain_program(Driver::IntelGpu);
    sandbox.unset("OPENCL_LAYERS");
    for (of_part, of_link, status) in [("-cl-std=CL2.0", "-w", 0), ("-w", "-cl-std=CL2.0", -54)] {
        let command = format!("./plain uneven k.cl {of_part} {of_link}");
        let plain = Running::start(&mut sandbox.command("env", &command)).finish().report();
        assert_eq!(plain["status"], status);
        for is_warm in [false, true] {
            let run = under_layer(&sandbox, &command);
            assert_eq!(run.report(), plain);
            assert_eq!(run.stderr.contains("1 more kernel: loaded"), is_warm, "{run:#?}");
        }
    }
}

#[test]
fn intels_older_gpu_driver_caches_no_specialization_constants() {
    let sandbox = sandbox(Driver::IntelGpu);
    sandbox.write_spir_v();
    assert_eq!(sandbox.app("k.spv --no-launch")["saved"], "saved");
    let specialized = sandbox.app("k.spv --no-launch --specialize 7 --worker");
    assert_says(&specialized["reason"], "may lose specialization constants");
}

#[test]
fn an_application_that_intels_driver_knows_by_name_compiles_for_itself() {
    let mut sandbox = sandbox(Driver::IntelGpu);
    sandbox.set("OPENCL_CACHE_WORKER", TOOL).set("OPENCL_LAYERS", library("fixture_layer"));
    build(&sandbox, "");
    fs::copy(fixture("fixture-app"), sandbox.work("FAHBench-cmd")).unwrap();
    sandbox.calls();
    let app = Running::start(&mut sandbox.command("env", "./FAHBench-cmd k.cl --no-launch"));
    let id = app.id();
    assert_eq!(app.finish().report()["saved"], "saved");
    assert_eq!(sandbox.calls().processes("compile"), [id]);
}

#[test]
fn the_folders_that_rocm_searches_unasked_are_tracked() {
    for folder in ["a", "b", "include/gpu-none-llvm", "lib/clang/17/include"] {
        let mut sandbox = sandbox(Driver::Amd);
        sandbox.set("CPATH", "none:a").set("C_INCLUDE_PATH", "b");
        sandbox.write("k.cl", "#include <name.h>\nkernel void NAME(void) {}");
        for (name, origin) in [("one", "source"), ("one", "disk"), ("two", "source")] {
            sandbox.write(format!("{folder}/name.h"), format!("#define NAME {name}"));
            assert_has(&build(&sandbox, ""), origin, name);
        }
    }
}

#[test]
fn the_file_of_flags_for_intels_compiler_counts() {
    let sandbox = sandbox(Driver::IntelGpu);
    build(&sandbox, "");
    sandbox.write("igc/debugFlags/Options.txt", "DisableLLVMGenericOptimizations=1\n");
    let run = sandbox.run_with_mounts("mount --bind igc /tmp/IntelIGC", &["k.cl", "--no-launch"]);
    assert_says(&run.report()["reason"], "Options.txt");
}

#[test]
fn an_upgrade_of_a_library_behind_the_compiler_is_a_miss() {
    let mut sandbox = sandbox(Driver::IntelGpu);
    let (original, copy) = (Driver::IntelGpu.library().with_file_name(".."), sandbox.path("lib"));
    fs::create_dir(&copy).unwrap();
    for file in fs::read_dir(original).unwrap().flatten() {
        symlink(file.path(), copy.join(file.file_name())).unwrap();
    }
    assert_has(&build(sandbox.set("LD_LIBRARY_PATH", &copy), ""), "source", "usual");
    for name in ["libopencl-clang.so.14", "libLLVMSPIRVLib.so.14"] {
        assert_has(&build(&sandbox, ""), "disk", "usual");
        let bytes = fs::read(copy.join(name)).unwrap();
        fs::remove_file(copy.join(name)).unwrap();
        fs::File::create(copy.join(name))
            .unwrap()
            .write_all(&[&bytes[..], b"newer"].concat())
            .unwrap();
        assert_says(&build(&sandbox, "")["reason"], name);
    }
}

#[test]
fn a_compiler_that_only_the_linkers_own_list_leads_to_counts() {
    let mut sandbox = sandbox(Driver::IntelGpu);
    let libraries = Driver::IntelGpu.library().with_file_name("..");
    sandbox.unset("LD_LIBRARY_PATH").write("ld.so.conf", libraries.as_os_str().as_encoded_bytes());
    let mut list = sandbox.command("/sbin/ldconfig", "-X -f ld.so.conf -C ld.so.cache");
    assert!(list.status().unwrap().success());
    let mount = "mount --bind ld.so.cache /etc/ld.so.cache";
    assert_eq!(sandbox.run_with_mounts(mount, &["k.cl", "--no-launch"]).report()["saved"], "saved");

    // The key is the same only if the same libraries are in it.
    assert_has(&build(sandbox.set("LD_LIBRARY_PATH", libraries), ""), "disk", "usual");
}
