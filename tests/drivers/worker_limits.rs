//! A worker has the room and the time that a plain build would have.

use std::thread;
use std::time::Duration;

use crate::support::*;

#[test]
fn a_worker_has_the_callers_stack() {
    let sandbox = Sandbox::new();
    sandbox.write("k.cl", kernel(format!("0{}", " + (out != 0)".repeat(100_000))));
    assert_eq!(sandbox.app("k.cl --worker --stack 1")["error"], "CompilerCrashed");
    sandbox.empty_cache();
    assert_built(&sandbox.app("k.cl --worker --stack 1024"), "source", 100_000);
}

/// A worker counts time in sleeps of 250 ms. With this, its ten minutes pass in ten seconds.
const SHORT_SLEEPS: &str = r#"
#include <time.h>
int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time, struct timespec *left) {
    return nanosleep(time->tv_nsec == 250000000 ? &(struct timespec){0, 4000000} : time, left);
}"#;

#[test]
fn by_default_only_an_idle_compile_is_cut_short() {
    let start = |fault| {
        let mut sandbox = Sandbox::on(Driver::Intel);
        let fast_clock = format!("export LD_PRELOAD={:?}", sandbox.c_library("fast", SHORT_SLEEPS));
        let app = sandbox.before_each_worker(&fast_clock).hold(fault).start("k.cl");
        sandbox.await_call("compile");
        (sandbox, app)
    };
    let (busy_sandbox, mut busy) = start("compile:spin");
    let (_sandbox, idle) = start("compile:hang");
    assert_says(&idle.finish().report()["message"], "the time limit of 600s");

    assert!(!busy.has_ended());
    busy_sandbox.release();
    assert_built(&busy.finish().report(), "source", 42);
}

#[test]
fn time_spent_suspended_does_not_count() {
    // Ctrl-Z stops the application alone. A batch system stops its worker too.
    let suspended = [false, true].map(|stops_worker| {
        let mut sandbox = Sandbox::on(Driver::Intel);
        sandbox.hold("compile:hang").set("OPENCL_CACHE_TIMEOUT", "10");
        let app = sandbox.start("k.cl --worker");
        let worker = sandbox.await_call("compile");
        let stopped = if stops_worker { vec![app.id(), worker] } else { vec![app.id()] };
        stopped.iter().for_each(|&process| signal(process, libc::SIGSTOP));
        sandbox.release();
        (sandbox, app, stopped)
    });
    thread::sleep(Duration::from_secs(12));
    for (sandbox, app, stopped) in suspended {
        stopped.iter().for_each(|&process| signal(process, libc::SIGCONT));
        let run = app.finish();
        assert_eq!((&run.report()["saved"], run.warnings()), (&"saved".into(), 0));
        assert_eq!(sandbox.calls().count("compile"), 1);
    }
}
