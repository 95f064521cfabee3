//! The variables of drivers and layers: which count, when they are certain, and what is kept of them.

use crate::support::*;

#[test]
fn options_in_the_environment_count_on_known_and_unknown_drivers() {
    for (driver, variable, options, name) in [
        (
            Driver::Intel,
            "OPENCL_PROGRAM_COMPILE_OPTIONS",
            "-cl-fast-relaxed-math",
            "__FAST_RELAXED_MATH__",
        ),
        (Driver::Oclgrind, "OCLGRIND_BUILD_OPTIONS", "-DV=1", "V"),
    ] {
        let mut sandbox = Sandbox::on(driver);
        sandbox.unset("OPENCL_LAYERS").write("k.cl", kernel_of_optional(name));
        for origin in ["source", "disk"] {
            assert_built(&sandbox.set(variable, options).app("k.cl"), origin, 1);
            assert_built(&sandbox.unset(variable).app("k.cl"), origin, 0);
        }
    }
}

#[test]
fn a_file_that_a_variable_names_counts_by_its_content() {
    let mut sandbox = Sandbox::on(Driver::Oclgrind);
    sandbox.set("OCLGRIND_TUNING", "tuning.txt");
    for (content, origin) in [("a", "source"), ("a", "disk"), ("b", "source")] {
        sandbox.write("tuning.txt", content);
        assert_built(&sandbox.app("k.cl"), origin, 42);
    }
}

#[test]
fn a_variable_that_is_set_before_the_driver_is_loaded_is_certain_and_a_later_one_is_not() {
    let sandbox = Sandbox::on(Driver::Intel);
    sandbox.write("k.cl", kernel_of_optional("__FAST_RELAXED_MATH__"));
    let variable = "CL_CONFIG_USE_FAST_RELAXED_MATH=True";
    for origin in ["source", "disk"] {
        assert_built(&sandbox.app(&format!("k.cl --worker --set-early {variable}")), origin, 1);
    }
    let late = sandbox.app(&format!("k.cl --worker --set-late {variable}"));
    assert_eq!(late["reason"], "CL_CONFIG_USE_FAST_RELAXED_MATH changed inside this process");
}

#[test]
fn the_variables_of_another_layer_and_of_newer_drivers_count() {
    let mut sandbox = Sandbox::new();
    sandbox.app("k.cl --no-launch");
    for name in ["FIXTURE_SCALE", "MY_LAYER_MODE", "POCL_DEBUG_LLVM_OPTS", "POCL_LEVEL0_JIT"] {
        let reason = &sandbox.set(name, "1").tool("explain --json k.cl").report()["reason"];
        assert_eq!(*reason, format!("{name} is now set"));
        sandbox.unset(name);
    }
}

#[test]
fn signing_variables_do_not_spoil_a_bundle() {
    let mut sandbox = Sandbox::on_platform("Apple");
    sandbox.set("APPLE_ID", "me").set("APPLE_PASSWORD", "hunter").app("k.cl");
    sandbox.tool("bundle --output k.bundle");
    sandbox.empty_cache();
    sandbox.unset("APPLE_ID").unset("APPLE_PASSWORD").set("OPENCL_CACHE_PREBUILT", "k.bundle");
    assert_built(&sandbox.app("k.cl"), "prebuilt", 42);
}

/// Naming the variable gives the key that version 0.2.0 had.
#[test]
fn what_is_stored_under_a_former_key_is_found_and_filed_anew() {
    let mut sandbox = Sandbox::on_platform("Apple");
    sandbox.write("crash.cl", "#pragma clang __debug crash");
    sandbox.set("APPLE_PASSWORD", "hunter").run("k.cl crash.cl --worker --key-variable APPLE_*");
    sandbox.tool("bundle --output k.bundle");
    let old = sandbox.entries();

    assert_built(&sandbox.set("OPENCL_CACHE_MODE", "read-only").app("k.cl"), "disk", 42);
    assert_eq!(sandbox.entries(), old);
    assert_built(&sandbox.unset("OPENCL_CACHE_MODE").app("k.cl --worker"), "disk", 42);
    assert_eq!(sandbox.entries().len(), 2);
    sandbox.app("k.cl --reject");
    assert_built(&sandbox.app("k.cl"), "source", 42);
    assert_eq!(sandbox.app("crash.cl")["error"], "CompilerCrashed");

    sandbox.set("OPENCL_CACHE_PREBUILT", "k.bundle").empty_cache();
    assert_built(&sandbox.app("k.cl"), "prebuilt", 42);
}

#[test]
fn no_value_of_a_variable_is_stored_or_shown() {
    for (name, start) in [
        ("VOLCANO_API_KEY", ""),
        ("JAVA_TOOL_OPTIONS", "-Dpassword="),
        ("MY_LAYER_FILE", ""),
        ("MY_LAYER_OPTIONS", "--"),
    ] {
        let mut sandbox = Sandbox::on(Driver::Intel);
        sandbox.app("k.cl");
        for secret in ["hunter1", "hunter2"] {
            sandbox.write(secret, "");
            let run = sandbox.set(name, format!("{start}{secret}")).run("k.cl --worker");
            assert_says(&run.report()["reason"], name);
            let shown = [run.stdout, run.stderr, sandbox.tool("list --json").stdout];
            let stored = sandbox.snapshot().into_iter().map(|(.., bytes)| bytes);
            for bytes in stored.chain(shown.map(String::into_bytes)) {
                assert!(!String::from_utf8_lossy(&bytes).contains("hunter"), "{name}");
            }
        }
    }
}

mod quick {
    use super::*;

    #[test]
    fn after_a_change_inside_the_process_every_start_gives_what_source_builds_give() {
        const FLAGS: &str = "POCL_EXTRA_BUILD_FLAGS";
        for (first, changes) in [
            (Some("-DV=1"), format!("unset {FLAGS}\nagain")),
            (Some("-DV=1"), format!("set {FLAGS}=-DV=2\nagain")),
            (None, format!("set {FLAGS}=-DV=2\nagain\nunset {FLAGS}\nagain")),
        ] {
            let mut sandbox = Sandbox::new();
            sandbox.write("k.cl", kernel_of_optional("V"));
            for value in [1, 2] {
                assert_computes(&sandbox.set(FLAGS, format!("-DV={value}")).app("k.cl"), value);
            }
            assert_computes(&sandbox.unset(FLAGS).app("k.cl"), 0);
            if let Some(first) = first {
                sandbox.set(FLAGS, first);
            }
            let mut results = |mode, worker| {
                sandbox.set("OPENCL_CACHE_MODE", mode);
                let mut app = sandbox.start(&format!("k.cl --interactive {worker}"));
                app.tell(&changes);
                Vec::from_iter(
                    app.finish().reports().iter().map(|report| report["results"].clone()),
                )
            };
            let plain = results("off", "");
            assert_eq!([results("on", ""), results("on", "--worker")], [plain.clone(), plain]);
        }
    }

    #[test]
    fn only_variables_that_change_code_cause_a_miss() {
        let mut sandbox = Sandbox::new();
        sandbox.write("k.cl", kernel("V"));
        sandbox.set("POCL_EXTRA_BUILD_FLAGS", "-DV=1").app("k.cl --context 1");

        let elsewhere = sandbox.path("home");
        sandbox
            .set("SLURM_JOB_ID", "17")
            .set("HOSTNAME", "node17")
            .set("TMPDIR", &elsewhere)
            .set("POCL_CACHE_DIR", &elsewhere);
        sandbox
            .set("POCL_MAX_PTHREAD_COUNT", "1")
            .set("POCL_MEMORY_LIMIT", "1")
            .set("MY_FLAVOUR", "sweet");
        assert_built(&sandbox.app("k.cl --context 1"), "disk", 1);
        assert_eq!(
            sandbox.app("k.cl --context 1 --key-variable MY_*")["reason"],
            "MY_FLAVOUR is now set"
        );

        let changed = sandbox.set("POCL_EXTRA_BUILD_FLAGS", "-DV=5").app("k.cl --context 1");
        assert_built(&changed, "source", 5);
        assert_eq!(changed["reason"], "POCL_EXTRA_BUILD_FLAGS changed");
    }
}
