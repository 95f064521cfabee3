//! The driver behind its version strings.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::*;

#[test]
fn two_versions_of_pocl_never_get_each_others_binary() {
    let mut sandbox = Sandbox::new();
    let mut saved = Vec::new();
    for (driver, devices) in [(Driver::Pocl, "pthread"), (Driver::Pocl7, "cpu")] {
        let report = sandbox
            .set("OCL_ICD_VENDORS", driver.library())
            .set("POCL_DEVICES", devices)
            .app("k.cl --no-launch");
        let calls = sandbox.calls();
        assert!(report["origin"] == "source" && !calls.has_loaded_stored_binary());
        saved.push((
            driver,
            devices,
            calls.details("create")[0].to_owned(),
            report["reason"].clone(),
        ));
    }
    assert_says(&saved[1].3, "driver changed: ");
    assert_says(&saved[1].3, " to 7.1");
    for (driver, devices, binary, _) in saved {
        assert_built(
            &sandbox
                .set("OCL_ICD_VENDORS", driver.library())
                .set("POCL_DEVICES", devices)
                .app("k.cl"),
            "disk",
            42,
        );
        assert_eq!(sandbox.calls().details("create"), [binary]);
    }
}

#[test]
fn the_same_files_elsewhere_hit_and_a_changed_compiler_or_configuration_misses() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    sandbox.app("k.cl");

    let (original, copy) =
        (Driver::Intel.library().parent().unwrap().to_owned(), sandbox.path("intel/lib/cpu"));
    fs::create_dir_all(&copy).unwrap();
    for (from, to) in [(original.join(".."), copy.join("..")), (original.clone(), copy.clone())] {
        for file in fs::read_dir(from).unwrap().flatten() {
            let name = file.file_name().into_string().unwrap();
            if name == "cl.cfg"
                || name.starts_with("libintelocl.so.")
                || name.starts_with("libcommon_clang.so.")
            {
                fs::copy(file.path(), to.join(name)).unwrap();
            } else {
                symlink(file.path(), to.join(name)).unwrap();
            }
        }
    }
    let named = |start: &str| {
        files_under(&copy)
            .into_iter()
            .find(|file| file.file_name().unwrap().to_str().unwrap().starts_with(start))
            .unwrap()
    };
    assert_built(&sandbox.set("OCL_ICD_VENDORS", named("libintelocl.so.")).app("k.cl"), "disk", 42);

    for name in ["cl.cfg", "libcommon_clang.so."] {
        std::io::Write::write_all(
            &mut fs::File::options().append(true).open(named(name)).unwrap(),
            b"\n#\n",
        )
        .unwrap();
        let report = sandbox.app("k.cl");
        assert_built(&report, "source", 42);
        assert_says(&report["reason"], &format!("driver changed: {name}"));
    }
}

#[test]
fn intels_configuration_in_the_working_directory_counts() {
    let sandbox = Sandbox::on(Driver::Intel);
    sandbox.write("k.cl", kernel_of_optional("__FAST_RELAXED_MATH__"));
    assert_built(&sandbox.app("k.cl"), "source", 0);
    sandbox.write("cl.cfg", "CL_CONFIG_USE_FAST_RELAXED_MATH = True\n");
    assert_built(&sandbox.app("k.cl"), "source", 1);
}

#[test]
fn an_edit_to_one_of_the_drivers_own_headers_is_a_miss_and_a_copy_is_not() {
    for (driver, header) in [
        (Driver::Pocl, "/usr/share/pocl/include/_kernel.h"),
        (Driver::Rusticl, "/usr/lib/clang/15/include/opencl-c-base.h"),
    ] {
        let mut sandbox = Sandbox::on(driver);
        sandbox.set("MESA_SHADER_CACHE_DISABLE", "true").write("k.cl", kernel_of_optional("V"));
        assert_built(&sandbox.app("k.cl --worker"), "source", 0);
        let (text, mount) =
            (fs::read_to_string(header).unwrap(), format!("mount --bind copy {header}"));
        for (edit, origin, value) in
            [("", "disk", 0), ("#define V 1\n", "source", 1), ("#define V 1\n", "disk", 1)]
        {
            sandbox.write("copy", format!("{text}{edit}"));
            assert_built(&sandbox.run_with_mounts(&mount, &["k.cl"]).report(), origin, value);
        }
        assert_says(&sandbox.app("k.cl")["reason"], "one of its own headers");
    }
}

#[test]
fn clvks_configuration_and_compiler_count() {
    let mut sandbox = Sandbox::on_platform("clvk");
    let path = std::env::join_paths([sandbox.work("bin"), "/usr/bin".into()]).unwrap();
    sandbox.set("PATH", path).app("k.cl");
    for file in ["clvk.conf", "bin/clspv"] {
        for (content, origin) in [("a = 1", "source"), ("a = 1", "disk"), ("a = 2", "source")] {
            sandbox.write(file, content);
            assert_built(&sandbox.app("k.cl"), origin, 42);
        }
    }
}

#[test]
fn specialization_constants_survive_on_a_driver_whose_binaries_lose_them() {
    let sandbox = Sandbox::on(Driver::Mesa25);
    sandbox.write_spir_v();
    for (origin, worker) in [("source", "--worker"), ("disk", ""), ("disk", "--worker")] {
        assert_built(&sandbox.app(&format!("k.spv {worker}")), origin, 42);
        let specialized = sandbox.app(&format!("k.spv --specialize 7 {worker}"));
        assert_built(&specialized, "source", 7);
        assert_says(&specialized["reason"], "may lose specialization constants");
    }
}

#[test]
fn an_opencl_1_2_driver_takes_spir_v_through_its_extension_and_no_constants() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    let layer = sandbox.c_layer("old", include_str!("support/old_driver_layer.c"));
    sandbox.set("OPENCL_LAYERS", layer).write_spir_v();
    for worker in ["", "--worker"] {
        sandbox.empty_cache();
        assert_built(&sandbox.app(&format!("k.spv {worker}")), "source", 42);
        let specialized = sandbox.app(&format!("k.spv --specialize 7 {worker}"));
        assert_says(&specialized["message"], "does not take specialization constants");
    }
    assert_built(&sandbox.app("k.cl"), "source", 42);
}

#[test]
fn another_layer_is_an_input() {
    for worker in ["", "--worker"] {
        let mut sandbox = Sandbox::on(Driver::Intel);
        sandbox.write("k.cl", kernel_of_optional("V"));
        let layer = sandbox.c_layer("appending", include_str!("support/appending_layer.c"));
        let arguments = format!("k.cl {worker}");
        for origin in ["source", "disk"] {
            sandbox.set("OPENCL_LAYERS", &layer);
            for value in [5, 6] {
                // Where the layer gets its options from is beyond us.
                sandbox.write("more-options", format!("-DV={value}"));
                assert_computes(&sandbox.app(&arguments), value);
            }
            assert_built(&sandbox.unset("OPENCL_LAYERS").app(&arguments), origin, 0);
        }
    }
}

mod quick {
    use super::*;

    #[test]
    fn chips_of_one_name_have_a_binary_each() {
        let mut sandbox = Sandbox::new();
        let layer = sandbox.c_layer("chips", include_str!("support/chips_layer.c"));
        sandbox.set("OPENCL_LAYERS", layer);
        for origin in ["source", "disk"] {
            for machine in ["100", "200"] {
                sandbox.write("chip", machine);
                assert_built(&sandbox.app("k.cl --context 1,2 --worker"), origin, 42);
            }
        }
        assert_eq!(sandbox.entries().len(), 4);
    }
}
