//! An application cannot tell that it has workers, and nothing of ours outlives it.

use std::collections::HashSet;
use std::fs;

use super::*;

/// A container's command is its first process, whose end kills all the others.
const CONTAINER: &str = "--map-root-user --pid --fork";

#[test]
fn the_second_container_hits_and_has_the_launch_code() {
    let sandbox = with_plain_program(Driver::Pocl);
    let run = |task: &str| {
        let mut command = sandbox.command("unshare", CONTAINER);
        Running::start(command.args([TOOL, "run", "./plain", task, "k.cl"])).finish()
    };
    assert_computes(&run("build").report(), 42);
    sandbox.calls();
    assert!(sandbox.unpacks_launch_code(1, || drop(run("type"))));
    assert_eq!(sandbox.calls().count("compile"), 0);
    assert_eq!(files_under(&sandbox.path("tmp")), Vec::<std::path::PathBuf>::new());
}

#[test]
fn a_worker_goes_with_the_application_although_a_forked_child_holds_its_pipe() {
    let mut sandbox = with_plain_program(Driver::Intel);
    sandbox.set("FAULT", "compile:hang").set("FAULT_FOR", "-DV=2").write("k.cl", kernel("V"));
    let mut app = Running::start(&mut sandbox.command(TOOL, "run ./plain fork-server k.cl"));
    let compilers = || sandbox.peek_calls().processes("compile");
    let worker = wait_for("the second compile", || compilers().get(1).copied());
    signal(app.id(), libc::SIGKILL);
    wait_until("the worker to leave", || app.has_ended() && !is_running(worker));
    wait_until("only the child to be left", || sandbox.processes().len() == 1);
}

#[test]
fn eight_threads_have_no_more_workers_than_cores() {
    let sandbox = with_plain_program(Driver::Intel);
    sandbox.write("k.cl", kernel("V"));
    let mut command = sandbox.command("taskset", "--cpu-list 0");
    let run =
        Running::start(command.args([TOOL, "run", "./plain", "jobs-at-once", "k.cl"])).finish();
    let mut results: Vec<_> = run.reports().iter().map(|one| one["results"][0].as_i64()).collect();
    results.sort();
    assert!(results.into_iter().flatten().eq(0..8), "{run:#?}");
    assert_eq!(HashSet::<u32>::from_iter(sandbox.calls().processes("compile")).len(), 1);
}

/// Runs a program that builds, closes every descriptor, opens its own files, and builds again.
#[track_caller]
pub fn assert_files_survive_closefrom(sandbox: &Sandbox) {
    sandbox.write("k.cl", kernel("V"));
    let run = under_layer(sandbox, "./plain closefrom k.cl");
    let [before, after, files] = &run.reports()[..] else { panic!("{run:#?}") };
    assert_computes(before, 1);
    assert_computes(after, 2);
    assert!(files["open"] == 32 && run.stderr.matches(", and saved").count() == 2, "{run:#?}");
    for number in 0..32 {
        assert_eq!(fs::read(sandbox.work(format!("own-{number}"))).unwrap(), b"mine");
    }
}

#[test]
fn a_crash_is_told_from_a_kill_although_the_application_ignores_its_children() {
    let mut sandbox = with_plain_program(Driver::Intel);
    sandbox.set("FAULT", "compile:segfault");
    let mut command = sandbox.command(TOOL, "run -- env --ignore-signal=CHLD ./plain build k.cl");
    assert!(Running::start(&mut command).finish().stderr.contains("SIGSEGV"));
}

#[test]
fn a_child_that_is_forked_while_another_thread_uses_the_layer_can_use_it_too() {
    let mut sandbox = with_plain_program(Driver::Pocl);
    let run = under_layer(sandbox.unset("OPENCL_LAYERS"), "./plain fork-beside-thread k.cl");
    assert_eq!(run.report()["served"], 100);
}

#[test]
fn a_program_that_is_clean_under_address_sanitizer_stays_clean() {
    let mut sandbox = Sandbox::on(Driver::Pocl);
    sandbox.unset("OPENCL_LAYERS").write("tidy.c", include_str!("tidy.c"));
    let mut compiler = sandbox.command("cc", "-fsanitize=address tidy.c -o tidy -lOpenCL");
    assert!(compiler.status().unwrap().success());
    let plain = Running::start(&mut sandbox.command("./tidy", "")).finish();
    for run in [plain, sandbox.tool("run ./tidy"), sandbox.tool("run ./tidy")] {
        assert!(run.status.success() && run.stderr.is_empty(), "{run:#?}");
    }
    assert_eq!(sandbox.entries().len(), 1);
}

#[test]
fn a_preloaded_tracer_keeps_its_log_and_sees_the_programs_own_calls() {
    let mut sandbox = with_plain_program(Driver::Intel);
    sandbox.set("LD_PRELOAD", sandbox.c_library("tracer", include_str!("tracer.c")));
    for is_warm in [false, true] {
        let run = under_layer(&sandbox, "./plain build k.cl");
        assert_ran(&run, is_warm, 42);
        assert!(run.stderr.contains("A worker protected"), "{run:#?}");
        assert_eq!(fs::read_to_string(sandbox.work("trace")).unwrap(), "start\nbuild\n");
    }
}

#[test]
fn a_preloaded_allocator_works_as_ever() {
    let mut sandbox = with_plain_program(Driver::Pocl);
    sandbox.set("LD_PRELOAD", system_library("libjemalloc.so.2"));
    assert_ran(&under_layer(&sandbox, "./plain build k.cl"), false, 42);
}

mod quick {
    use super::*;

    #[test]
    fn no_process_and_no_file_is_left_after_the_end() {
        let sandbox = with_plain_program(Driver::Pocl);
        let others = (0..39).map(|number| format!("kernel void k{number}(void) {{}}\n"));
        sandbox.write("k.cl", kernel("V") + &others.collect::<String>());
        for value in 0..2 {
            assert_ran(
                &under_layer(&sandbox, &format!("./plain build k.cl -DV={value}")),
                false,
                value,
            );
            assert_eq!(sandbox.processes(), [0; 0]);
            assert_eq!(fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
        }
        assert_eq!(sandbox.entries().len(), 2);
    }

    #[test]
    fn a_worker_goes_with_an_application_that_is_killed_and_writes_nothing() {
        for step in ["compile", "sizes"] {
            let mut sandbox = with_plain_program(Driver::Pocl);
            sandbox.set("FAULT", format!("{step}:hang")).set("OPENCL_CACHE_MODE", "rebuild");
            let app = Running::start(&mut sandbox.command(TOOL, "run ./plain build k.cl"));
            sandbox.await_call(step);
            drop(app);
            sandbox.empty_cache();
            wait_until("the worker to leave", || sandbox.processes().is_empty());
            assert!(!sandbox.path("cache").exists());
            assert_eq!(fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
        }
    }

    #[test]
    fn files_that_take_the_numbers_of_closed_descriptors_are_untouched() {
        assert_files_survive_closefrom(&with_plain_program(Driver::Pocl));
    }

    #[test]
    fn an_application_that_waits_for_all_its_children_finds_only_its_own() {
        let run = under_layer(&with_plain_program(Driver::Pocl), "./plain wait k.cl");
        assert_eq!(run.reports()[1]["others"], 0, "{run:#?}");
    }

    #[test]
    fn a_forked_child_has_its_own_worker_and_leaves_its_parents_alone() {
        let mut sandbox = with_plain_program(Driver::Pocl);
        // The other devices run their kernels on threads, which a forked child does not have.
        sandbox.set("POCL_DEVICES", "basic").write("k.cl", kernel("V"));
        let run = under_layer(&sandbox, "./plain fork k.cl");
        let results = run.reports().into_iter().map(|report| report["results"][0].as_i64());
        assert!(results.flatten().eq([1, 2, 3]), "{run:#?}");
        let compilers = sandbox.calls().processes("compile");
        assert!(compilers.len() == 3 && compilers[0] != compilers[1], "{compilers:?}");
    }

    #[test]
    fn one_worker_follows_the_application_from_folder_to_folder() {
        for driver in Driver::all() {
            let sandbox = with_plain_program(driver);
            sandbox.write("k.cl", format!("#include \"w.h\"\n{}", kernel("V + W")));
            for depth in 1..=4 {
                sandbox.write("job/".repeat(depth) + "w.h", format!("#define W {depth}0"));
            }
            let run = under_layer(&sandbox, "./plain jobs-in-folders k.cl");
            let results = run.reports().into_iter().map(|report| report["results"][0].as_i64());
            assert!(results.flatten().eq([10, 21, 32, 43]), "{run:#?}");
            let compilers = sandbox.calls().processes("compile");
            assert_eq!(compilers, [compilers[0]; 4], "{driver:?}");
        }
    }
}
