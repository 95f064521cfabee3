//! Programs whose OpenCL loader is not the system's, or has no layers.

use std::fs;

use super::*;

#[test]
fn the_worker_opens_the_programs_own_loader() {
    let libraries = installed("pocl7/lib");
    let mut sandbox = with_plain_program(Driver::Pocl7);
    let linking = format!("plain.c -o in-conda -lOpenCL -Wl,-rpath,{}", libraries.display());
    assert!(sandbox.command("cc", &linking).status().unwrap().success());
    sandbox.unset("OCL_ICD_VENDORS").unset("OCL_ICD_FILENAMES");
    assert_hits_when_warm(&sandbox, "./in-conda build k.cl");

    sandbox.empty_cache();
    sandbox.set("FAULT", "compile:segfault");
    assert_eq!(under_layer(&sandbox, "./in-conda build k.cl").report()["status"], -11);
}

#[test]
fn pyopencls_wheel_hits_and_has_a_worker_with_its_private_loader() {
    let mut sandbox = Sandbox::on(Driver::Pocl);
    sandbox.unset("OCL_ICD_VENDORS").write("launch.py", include_str!("launch.py"));
    let python = installed("python-arrays/bin/python");
    let command = format!("{} launch.py", python.display());
    assert_hits_when_warm(&sandbox, &command);

    // The system's loader has no say in which drivers the wheel's finds.
    let platforms = |run: Run| run.report()["platforms"].clone();
    use_nvidias_loader(&mut sandbox);
    let plain = platforms(Running::start(&mut sandbox.command(&python, "launch.py")).finish());
    let warm = under_layer(&sandbox, &command);
    assert_eq!((hits(&warm), platforms(warm)), (1, plain));

    sandbox.empty_cache();
    let run = under_layer(sandbox.set("FAULT", "compile:segfault"), &command);
    assert!(
        run.status.code() == Some(1) && run.stderr.contains("BUILD_PROGRAM_FAILURE"),
        "{run:#?}"
    );
}

/// Makes NVIDIA's loader, which has no layers, the one that programs find.
fn use_nvidias_loader(sandbox: &mut Sandbox) {
    let folder = installed("nvidia-loader/targets/x86_64-linux/lib");
    sandbox.write("cuda/libOpenCL.so.1", fs::read(folder.join("libOpenCL.so.1")).unwrap());
    std::os::unix::fs::symlink("libOpenCL.so.1", sandbox.work("cuda/libOpenCL.so")).unwrap();
    sandbox.set("LD_LIBRARY_PATH", sandbox.work("cuda"));
}

/// Has NVIDIA's loader find the sandbox's driver alone.
fn on_nvidias_loader(driver: Driver) -> Sandbox {
    let mut sandbox = with_plain_program(driver);
    sandbox.c_program("two", include_str!("two_loaders.c"));
    sandbox.write("vendors/only.icd", driver.library().as_os_str().as_encoded_bytes());
    sandbox.unset("OPENCL_LAYERS").set("OCL_ICD_VENDORS", "vendors/");
    use_nvidias_loader(&mut sandbox);
    sandbox
}

#[test]
fn a_loader_without_layers_is_reached_however_the_program_finds_it() {
    let mut sandbox = on_nvidias_loader(Driver::Intel);
    let cuda = sandbox.work("cuda");
    let compile = |arguments: String| {
        assert!(sandbox.command("cc", &arguments).status().unwrap().success());
    };
    compile(format!("plain.c -o by-rpath -fno-plt -lOpenCL -Wl,-rpath,{}", cuda.display()));
    compile("plain.c -o module.so -shared -fPIC -lOpenCL".to_owned());
    sandbox.c_program("host", include_str!("module_host.c"));
    for command in ["./plain build k.cl", "./two libOpenCL.so", "./host ./module.so build k.cl"] {
        sandbox.empty_cache();
        assert_hits_when_warm(&sandbox, command);
    }
    sandbox.unset("LD_LIBRARY_PATH");
    for command in ["./by-rpath build k.cl", "./two cuda/libOpenCL.so.1"] {
        sandbox.empty_cache();
        assert_hits_when_warm(&sandbox, command);
    }
}

#[test]
fn with_no_other_loader_installed_a_program_hits_and_survives_a_crash() {
    let sandbox = on_nvidias_loader(Driver::Pocl);
    let mounts = format!("mount --bind cuda/libOpenCL.so.1 {:?}", system_library("libOpenCL.so.1"));
    let run = |script: &str| {
        Running::start(sandbox.with_mounts(&mounts, "sh".as_ref()).args(["-c", script, TOOL]))
            .finish()
    };
    assert_computes(&run(r#"eval "$("$0" env)"; ./plain build k.cl"#).report(), 42);
    assert_ran(&run(r#""$0" run --report ./plain build k.cl"#), true, 42);

    sandbox.write("k.cl", format!("#pragma clang __debug crash\n{}", kernel(42)));
    assert_eq!(run(r#""$0" run ./plain build k.cl"#).report()["status"], -11);
}

#[test]
fn a_loader_without_layers_may_be_closed_and_opened_again() {
    let sandbox = on_nvidias_loader(Driver::Intel);
    let run = under_layer(&sandbox, "./two libOpenCL.so.1 libOpenCL.so libOpenCL.so.1");
    assert_eq!((hits(&run), run.stdout), (2, "{\"status\": 0}\n".repeat(3)));
}

#[test]
fn behind_a_loader_without_layers_a_variable_counts_as_the_driver_saw_it() {
    let mut sandbox = on_nvidias_loader(Driver::Pocl);
    sandbox.set("SET_FIRST", "POCL_EXTRA_BUILD_FLAGS=-DV=5").write("k.cl", kernel("V"));
    assert_hits_when_warm(&sandbox, "./plain build k.cl");
}

#[test]
fn nvidias_loader_finds_the_same_platforms_in_the_same_order() {
    let mut sandbox = on_nvidias_loader(Driver::Intel);
    let mut drivers = [Driver::Pocl, Driver::Rusticl, Driver::Oclgrind].map(Driver::library);
    for _ in 0..2 {
        sandbox.set("OCL_ICD_FILENAMES", std::env::join_paths(&drivers[..2]).unwrap());
        sandbox.write("vendors/only.icd", drivers[2].to_str().unwrap());
        let plain = sandbox.tool("devices --json").reports();
        assert_eq!(plain.len(), 5);
        assert_eq!(sandbox.tool(&format!("run {TOOL} devices --json")).reports(), plain);
        drivers.rotate_left(1);
    }
}

#[test]
fn a_library_that_is_itself_a_driver_stays_the_programs_driver() {
    let mut sandbox = with_plain_program(Driver::Pocl);
    let oclgrind = fs::read_dir(Driver::Oclgrind.library().with_file_name("")).unwrap();
    let runtime = oclgrind.flatten().find(|file| file.file_name() == "liboclgrind-rt.so").unwrap();
    sandbox.write("own/libOpenCL.so.1", fs::read(runtime.path()).unwrap());
    sandbox.set("LD_LIBRARY_PATH", sandbox.work("own")).unset("OPENCL_LAYERS");
    let run = under_layer(&sandbox, "./plain build k.cl");
    assert_ran(&run, false, 42);
    assert!(run.stderr.contains("A worker protected"), "{run:#?}");
    assert_says(&sandbox.tool("list --json").report()["device"], "Oclgrind");
    assert_ran(&under_layer(&sandbox, "./plain build k.cl"), true, 42);
}

#[test]
fn a_loader_that_is_built_in_is_left_alone_and_named() {
    let sandbox = Sandbox::on(Driver::Pocl);
    sandbox.c_program("static", include_str!("static_loader.c"));
    let run = under_layer(&sandbox, &format!("./static {}", Driver::Pocl.library().display()));
    assert_eq!(run.report()["status"], 0);
    assert!(run.stderr.contains("./static has an OpenCL loader built in"), "{run:#?}");
}

#[track_caller]
fn assert_hits_when_warm(sandbox: &Sandbox, command: &str) {
    let [cold, warm] = [(); 2].map(|()| under_layer(sandbox, command));
    assert_eq!((hits(&cold), hits(&warm)), (0, 1), "{cold:#?} {warm:#?}");
    assert!(cold.stderr.contains("A worker protected"), "{cold:#?}");
    assert!(warm.status.success() && warm.stderr.lines().count() == 2, "{warm:#?}");
}
