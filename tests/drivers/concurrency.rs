//! One builder per key.

use crate::support::*;

#[test]
fn many_cold_processes_or_threads_cause_one_save() {
    // Wine takes a second to start each process.
    let crowd = if cfg!(windows) { 12 } else { 32 };
    for driver in Driver::among([Driver::Intel, Driver::Pocl]) {
        for worker in ["", "--worker"] {
            for (processes, threads) in [(crowd, 1), (1, crowd)] {
                let sandbox = Sandbox::on(driver);
                let apps: Vec<_> = (0..processes)
                    .map(|_| sandbox.start(&format!("k.cl --threads {threads} {worker}")))
                    .collect();
                let reports: Vec<_> =
                    apps.into_iter().flat_map(|app| app.finish().reports()).collect();
                let (calls, case) =
                    (sandbox.calls(), format!("{driver:?} {worker} {processes}x{threads}"));
                assert_eq!(reports.len(), crowd, "{case}");
                reports.iter().for_each(|report| assert_computes(report, 42));
                assert_eq!((calls.count("compile"), calls.count("binaries")), (1, 1), "{case}");
            }
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_builder_that_dies_frees_the_others_and_a_stopped_one_is_not_waited_for_long() {
    for (misfortune, patience) in [(libc::SIGKILL, "600"), (libc::SIGSTOP, "1")] {
        let mut sandbox = Sandbox::on(Driver::Intel);
        let builder = sandbox.set("FAULT", "compile:hang").start("k.cl");
        sandbox.await_call("compile");
        let waiter = sandbox.unset("FAULT").set("OPENCL_CACHE_TIMEOUT", patience).start("k.cl");
        wait_until("the waiter to start", || {
            sandbox.peek_calls().processes("+context").contains(&waiter.id())
        });
        signal(builder.id(), misfortune);
        assert_built(&waiter.finish().report(), "source", 42);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn without_file_locks_builds_are_still_right() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    let source = "#include <errno.h>\nint flock(int file, int how) { errno = ENOLCK; return -1; }";
    let library = sandbox.c_library("nolock", source);
    sandbox.set("LD_PRELOAD", library);

    let apps =
        ["", "--worker", "", "--worker"].map(|worker| sandbox.start(&format!("k.cl {worker}")));
    apps.into_iter().for_each(|app| assert_computes(&app.finish().report(), 42));
    let warm = sandbox.app("k.cl");
    assert_built(&warm, "disk", 42);
    assert_eq!(warm["canaries"], false);
}
