//! `explain`, and the reasons that it shares with a build.

use std::fs;
use std::time::UNIX_EPOCH;

use serde_json::Value;

use crate::support::*;

/// What `explain` says, after a check that it has changed no file.
#[track_caller]
fn explain(sandbox: &Sandbox, arguments: &str) -> Value {
    let before = sandbox.snapshot();
    let report = sandbox.tool(&format!("explain --json {arguments}")).report();
    assert_eq!(sandbox.snapshot(), before);
    report
}

#[test]
fn explain_foresees_what_a_build_makes_of_a_canary() {
    let mut sandbox = Sandbox::preferring(Driver::Intel);
    sandbox.app("k.cl");
    assert!(sandbox.set("FAULT", "create:abort").run("k.cl").died());
    let foreseen = explain(sandbox.unset("FAULT"), "k.cl");
    assert_says(&foreseen["reason"], "last time, loading a binary crashed");
    assert_eq!(sandbox.app("k.cl")["reason"], foreseen["reason"]);

    sandbox.empty_cache();
    sandbox.set("FAULT", "compile:segfault").tool("build k.cl");
    assert_says(&explain(&sandbox, "k.cl")["reason"], "the build would fail, because compiling");
}

#[test]
fn another_working_directory_is_not_a_changed_header() {
    let sandbox = Sandbox::preferring(Driver::Intel);
    sandbox.write("src/k.cl", including("\"v.h\""));
    sandbox.write("src/v.h", "#define V 1");
    sandbox.write("other/v.h", "#define V 2");
    sandbox.write("empty/nothing", "");
    let from = |folder: &str, arguments: &str| {
        let mut command = sandbox.opencl_command(TOOL.as_ref(), arguments);
        Running::start(command.current_dir(sandbox.work(folder))).finish().report()
    };
    from("src", "build --json k.cl");
    for (folder, wanted) in [
        ("empty", "the working directory changed, and v.h is no longer in it"),
        ("other", "the working directory changed, and v.h differs"),
    ] {
        let report = from(folder, "explain --json ../src/k.cl");
        assert_eq!([&report["reason"], &report["reason_kind"]], [wanted, "folders-changed"]);
    }

    from("empty", "build --json ../src/k.cl --options=-g");
    let report = from(".", "explain --json src/k.cl --options=-g");
    assert_says(&report["reason"], "the working directory changed, which a program with");
}

#[cfg(target_os = "linux")]
#[test]
fn another_driver_is_not_a_changed_header() {
    let mut sandbox = Sandbox::new();
    sandbox.write("k.cl", including("\"v.h\""));
    sandbox.write("v.h", "#define V 1");
    sandbox.set("POCL_EXTRA_BUILD_FLAGS", "-w").app("k.cl");
    for driver in [Driver::Intel, Driver::Rusticl, Driver::Pocl7] {
        sandbox.set("OCL_ICD_VENDORS", driver.library()).unset("POCL_DEVICES");
        let report = explain(&sandbox, "k.cl");
        let reason = report["reason"].as_str().unwrap();
        assert!(reason.starts_with("driver changed: 3.1") && !reason.contains(';'), "{reason}");
        assert_eq!(report["reason_kind"], "driver-changed");
    }
}

#[test]
fn a_miss_against_a_bundle_names_the_input_that_differs() {
    let mut sandbox = Sandbox::preferring(Driver::Intel);
    let source = including("\"v.h\"");
    sandbox.write("src/k.cl", &source);
    sandbox.write("src/v.h", "#define V 1");
    sandbox.write("src/other.cl", "kernel void unrelated(void) {}");
    sandbox.tool("build src/k.cl src/other.cl -D N=1");
    sandbox.tool("bundle -o k.bundle");
    fs::rename(sandbox.path("cache"), sandbox.work("folder")).unwrap();

    sandbox.write("moved/k.cl", &source);
    sandbox.write("moved/v.h", "#define V 2");
    sandbox.write("src/renamed.cl", source + "// edited");
    sandbox.write("src/new.cl", "kernel void novel(void) {}");
    for name in ["k.bundle", "folder"] {
        sandbox.set("OPENCL_CACHE_PREBUILT", name);
        assert_eq!(explain(&sandbox, "src/k.cl -D N=1")["origin"], "prebuilt");
        for (arguments, wanted) in [
            ("src/k.cl -D N=2", "options changed: -DN=1 to -DN=2"),
            ("moved/k.cl -D N=1", "v.h changed"),
            ("src/renamed.cl -D N=1", "source changed"),
            (
                "src/k.cl -I src --options=-DN=1 --as ocl-src",
                "source changed, but only in white space",
            ),
        ] {
            let wanted = format!("{wanted}, compared with src/k.cl in {name}");
            assert_eq!(explain(&sandbox, arguments)["reason"], wanted);
        }
        assert_eq!(
            explain(&sandbox, "src/new.cl")["reason"],
            format!("not in the cache, nor in {name}")
        );
    }

    sandbox.set("OPENCL_CACHE_PREBUILT", "none.bundle");
    assert_says(&explain(&sandbox, "src/k.cl")["reason"], "none.bundle: ");
    // With no folder to write to, as in many containers.
    sandbox.set("OPENCL_CACHE_PREBUILT", "k.bundle").set("OPENCL_CACHE_DIR", "k.cl");
    assert_says(&sandbox.app("src/k.cl --define N=2")["reason"], "-DN=1 to -DN=2, compared with");
}

mod quick {
    use super::*;

    #[test]
    fn explain_changes_nothing() {
        let sandbox = Sandbox::preferring(Driver::Intel);
        assert_eq!(explain(&sandbox, "k.cl")["reason"], "not in the cache");
        assert!(!sandbox.path("cache").exists());

        sandbox.app("k.cl");
        set_modified(&sandbox.entries()[0], UNIX_EPOCH);
        assert_eq!(explain(&sandbox, "k.cl")["origin"], "disk");
        fs::write(&sandbox.entries()[0], "damaged").unwrap();
        assert_eq!(explain(&sandbox, "k.cl")["reason_kind"], "damaged");
    }

    #[test]
    fn an_entry_names_a_variable_that_differs_and_does_not_hold_its_value() {
        let mut sandbox = Sandbox::preferring(Driver::Intel);
        sandbox.set("FLAVOUR", "confidential").app("k.cl --key-variable FLAVOUR");
        sandbox.tool("bundle -o k.bundle");
        let bundle = fs::read(sandbox.work("k.bundle")).unwrap();
        assert!(!String::from_utf8_lossy(&bundle).contains("confidential"));
        assert_says(
            &sandbox.tool("list k.bundle --json").report()["variables"].to_string().into(),
            "FLAVOUR",
        );
        assert!(sandbox.tool("list k.bundle").stdout.contains(" with FLAVOUR"));

        sandbox.set("OPENCL_CACHE_PREBUILT", "k.bundle").set("FLAVOUR", "sweet").empty_cache();
        let report = sandbox.app("k.cl --key-variable FLAVOUR");
        assert_eq!(report["reason"], "FLAVOUR changed, compared with k.cl in k.bundle");
    }
}
