//! PoCL's quick save, and the code that it generates at launches.

use std::fs;

use super::*;

const POCLS: [Driver; 2] = [Driver::Pocl, Driver::Pocl7];

fn generic_libraries(binary: &[u8]) -> usize {
    memchr::memmem::find_iter(binary, "/0-0-0/").count()
}

/// As in a new container: our folder stays, and PoCL's cache is empty.
fn run_afresh(sandbox: &mut Sandbox, group: usize, arguments: &str) -> Run {
    let _ = fs::remove_dir_all(sandbox.path("pocl"));
    under_layer(sandbox.set("GROUP", group.to_string()), &format!("./plain {arguments}"))
}

/// Whether a hit has the code for a launch in groups of this size.
#[track_caller]
fn has_launch_code(sandbox: &Sandbox, group: usize) -> bool {
    let load = || assert_eq!(hits(&under_layer(sandbox, "./plain type k.cl")), 1);
    sandbox.unpacks_launch_code(group, load)
}

#[test]
fn a_large_program_is_saved_by_its_first_run_with_no_generated_code() {
    for driver in POCLS {
        let mut sandbox = with_plain_program(driver);
        let long_name = format!("kernel void {}(void) {{}}\n", "long".repeat(30));
        sandbox.write("k.cl", format!("#include \"basic.cl\"\n{long_name}{}", kernel(42)));
        let darktable = installed("darktable/usr/share/darktable/kernels");
        let arguments = format!("build k.cl -I{}", darktable.display());
        assert_ran(&run_afresh(&mut sandbox, 1, &arguments), false, 42);

        assert_eq!(generic_libraries(&fs::read(&sandbox.entries()[0]).unwrap()), 0, "{driver:?}");
        let files = files_under(&sandbox.path("pocl"));
        assert!(files.iter().all(|file| !file.to_string_lossy().contains("0-0-0")), "{files:?}");
        assert_ran(&run_afresh(&mut sandbox, 1, &arguments), true, 42);
        assert_eq!(sandbox.calls().count("compile"), 1);
    }
}

#[test]
fn a_format_that_is_not_known_gets_the_usual_save() {
    let mut sandbox = with_plain_program(Driver::Pocl);
    sandbox.set("FAULT", "binaries:newer").write("k.cl", kernel("V"));
    // Only the first program tries the quick one.
    for (value, compiles) in [(1, 2), (2, 1)] {
        let arguments = format!("build k.cl -DV={value}");
        assert_ran(&run_afresh(&mut sandbox, 1, &arguments), false, value);
        assert_ran(&run_afresh(&mut sandbox, 1, &arguments), true, value);
        assert_eq!(sandbox.calls().count("compile"), compiles);
        let files = files_under(&sandbox.path("pocl"));
        let bitcode: Vec<_> = files.iter().filter(|file| file.ends_with("program.bc")).collect();
        assert!(bitcode.len() == 1 && bitcode[0].starts_with(sandbox.path("pocl/oc")), "{files:?}");
    }
    for entry in sandbox.entries() {
        let entry = fs::read(entry).unwrap();
        let has = |text| memchr::memmem::find(&entry, text).is_some();
        assert!(has(b"/run/0-0-0/run.so".as_slice()) && !has(b"pocl.gvar.init"));
    }
}

#[test]
fn a_temporary_folder_that_cannot_be_used_or_executed_does_not_slow_the_save() {
    for options in ["noexec", "ro", "size=16k"] {
        let sandbox = with_plain_program(Driver::Pocl);
        let mount = format!("mount -t tmpfs -o {options} none \"$TMPDIR\"");
        let mut command = sandbox.with_mounts(&mount, TOOL.as_ref());
        assert!(Running::start(command.args(["build", "k.cl"])).finish().status.success());
        assert_eq!(generic_libraries(&fs::read(&sandbox.entries()[0]).unwrap()), 0, "{options}");
    }
}

#[test]
fn a_compile_that_crashes_with_the_private_cache_is_tried_with_the_users_own() {
    let mut sandbox = Sandbox::new();
    let crash = "case $POCL_CACHE_DIR in $TMPDIR/*) export FAULT=compile:abort; esac";
    assert_built(&sandbox.before_each_worker(crash).app("k.cl"), "source", 42);
    assert_built(&sandbox.app("k.cl"), "disk", 42);
}

#[test]
fn two_compiles_of_one_source_never_share_their_code() {
    let mut sandbox = with_plain_program(Driver::Pocl7);
    let variables = (1..=12).map(|n| format!("global int v{n} = {n};\n")).collect::<String>();
    let sum = (1..=12).map(|n| format!("{n} * v{n}")).collect::<Vec<_>>().join(" + ");
    sandbox.write("k.cl", variables + &kernel(sum));
    let arguments = "build k.cl -cl-std=CL3.0";
    assert_ran(&run_afresh(&mut sandbox, 16, arguments), false, 650);

    // Another machine has its own compile, which was launched with another size.
    fs::remove_dir_all(sandbox.path("pocl")).unwrap();
    let plain =
        |sandbox: &Sandbox| Running::start(&mut sandbox.command("./plain", arguments)).finish();
    assert_computes(&plain(sandbox.set("GROUP", "64")).report(), 650);
    let files = files_under(&sandbox.path("pocl"));
    let folder = files.iter().find(|file| file.ends_with("program.bc")).unwrap().with_file_name("");
    let before = files_under(&folder);
    for group in ["16", "64"] {
        assert_ran(
            &under_layer(sandbox.set("GROUP", group), &format!("./plain {arguments}")),
            true,
            650,
        );
    }
    assert_eq!(files_under(&folder), before);
    assert_computes(&plain(sandbox.set("GROUP", "16")).report(), 650);
}

mod quick {
    use super::*;

    #[test]
    fn the_code_of_every_new_work_group_size_is_kept_with_no_worker_and_no_new_proof() {
        for driver in POCLS.into_iter().filter(|driver| driver.is_in_use()) {
            let mut sandbox = with_plain_program(driver);
            // Its library has a sector of zeros, as one has after a power cut.
            sandbox.write(
                "k.cl",
                format!("constant int t[1024] = {{1}};\n{}", kernel("t[get_group_id(0)] + 41")),
            );
            assert_ran(&run_afresh(&mut sandbox, 16, "build k.cl"), false, 42);
            assert!(has_launch_code(&sandbox, 16) && !has_launch_code(&sandbox, 64));

            sandbox.calls();
            assert_ran(&run_afresh(&mut sandbox, 64, "build k.cl"), true, 42);
            assert_ran(&run_afresh(&mut sandbox, 64, "build k.cl"), true, 42);
            assert_eq!(sandbox.calls().count("open"), 2, "a worker was started");
            assert!(has_launch_code(&sandbox, 16) && has_launch_code(&sandbox, 64));
        }
    }

    #[test]
    fn a_server_that_is_killed_keeps_its_launch_code() {
        let sandbox = with_plain_program(Driver::Pocl);
        let mut server = Running::start(&mut sandbox.command(TOOL, "run ./plain serve k.cl"));
        assert_computes(&server.next_report(), 42);
        wait_until("the entry to get the code", || {
            let entry = fs::read(&sandbox.entries()[0]).unwrap();
            memchr::memmem::find(&entry, b"/run/1-1-1").is_some()
        });
        drop(server);
        assert!(has_launch_code(&sandbox, 1));
    }

    #[test]
    fn a_cache_that_the_application_has_removed_stays_removed() {
        let sandbox = with_plain_program(Driver::Pocl);
        let mut app = Running::start(&mut sandbox.command(TOOL, "run ./plain serve k.cl"));
        assert_computes(&app.next_report(), 42);
        sandbox.empty_cache();
        assert!(app.finish().status.success() && !sandbox.path("cache").exists());
    }

    #[test]
    fn a_program_that_asks_for_its_binary_gets_a_complete_one_that_is_made_once() {
        let cases = [(Driver::Pocl, true), (Driver::Pocl7, true), (Driver::Pocl, false)];
        for (driver, has_worker) in cases.into_iter().filter(|(driver, _)| driver.is_in_use()) {
            let mut sandbox = with_plain_program(driver);
            assert_ran(&run_afresh(&mut sandbox, 1, "build k.cl"), false, 42);
            let prefix = if has_worker { "" } else { "env -u OPENCL_CACHE_WORKER" };
            for is_first in [true, false] {
                fs::remove_dir_all(sandbox.path("pocl")).unwrap();
                sandbox.calls();
                let run = under_layer(&sandbox, &format!("{prefix} ./plain binaries k.cl"));
                assert_eq!(run.reports().len(), 2, "{run:#?}");
                run.reports().iter().for_each(|report| assert_computes(report, 42));
                assert_eq!(generic_libraries(&fs::read(sandbox.work("binary")).unwrap()), 2);
                let calls = sandbox.calls();
                assert_eq!((calls.count("compile"), calls.count("sizes") > 0), (0, is_first));
            }
        }
    }

    #[test]
    fn the_next_hit_keeps_the_code_of_a_process_that_ran_no_exit_hook() {
        let sandbox = with_plain_program(Driver::Pocl);
        assert_ran(&under_layer(&sandbox, "./plain vanish k.cl"), false, 42);
        assert_ran(&under_layer(&sandbox, "./plain vanish k.cl"), true, 42);
        assert!(has_launch_code(&sandbox, 1));
    }
}
