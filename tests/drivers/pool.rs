//! Several workers, and what they share with the application.

use std::fs;

use crate::support::*;

/// On one core there is room for one worker in the background.
const ONE_CORE: [&str; 3] = ["taskset", "--cpu-list", "0"];

/// Four programs, of which the first hangs in its save.
fn with_a_stuck_save() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.write("1.cl", kernel(1) + "kernel void stuck(void) {}");
    (2..=4).for_each(|number| sandbox.write(format!("{number}.cl"), kernel(number)));
    sandbox.hold("sizes:hang").set("FAULT_FOR", "stuck");
    sandbox
}

#[test]
fn saves_that_queue_up_behind_a_crash_go_to_a_new_worker() {
    let sandbox = with_a_stuck_save();
    let mut app = sandbox.start_through(&ONE_CORE, "1.cl 2.cl 3.cl 4.cl --worker");
    (0..4).for_each(|_| assert_eq!(app.next_report()["saved"], "pending"));
    crash(sandbox.await_call("sizes"));
    assert!(app.finish().status.success());
    assert_eq!((sandbox.entries().len(), sandbox.verdicts()), (3, 1));
}

#[test]
fn a_queued_save_is_the_reason_of_a_miss_and_not_a_sibling_with_other_options() {
    let mut sandbox = Sandbox::new();
    sandbox.app("k.cl --define A=1");
    sandbox.write("1.cl", kernel(1));
    sandbox.calls();
    sandbox.hold("sizes:hang");
    sandbox.start_through(&ONE_CORE, "1.cl k.cl --define A=2 --worker --no-flush").finish();
    let worker = sandbox.await_call("sizes");

    let forecast = sandbox.tool("explain k.cl -D A=2 --json").report();
    assert_says(&forecast["reason"], "has not been saved");
    crash(worker);
}

#[test]
fn a_save_that_died_after_its_application_holds_up_no_other_again() {
    let sandbox = with_a_stuck_save();
    let run =
        || sandbox.start_through(&ONE_CORE, "1.cl 2.cl 3.cl 4.cl --worker --no-flush").finish();
    run();
    crash(sandbox.await_call("sizes"));
    assert!(sandbox.entries().is_empty());

    sandbox.calls();
    run();
    wait_until("the three other saves", || sandbox.entries().len() == 3);
    crash(sandbox.await_call("sizes"));
}

#[test]
fn a_worker_that_is_starting_holds_up_no_other_thread() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    sandbox.write("late.cl", kernel(7));
    // This process keeps the application's second thread waiting for its turn.
    let other_builder = sandbox.hold("compile:hang").start("late.cl");
    sandbox.await_call("compile");

    // The second worker, which the first thread starts for `save`, never gets to greet.
    let stall =
        "[ $(wc -l < starts) != 2 ] || { echo $$ > id; while [ -e hold ]; do sleep 0.1; done; }";
    let app =
        sandbox.unset("FAULT").before_each_worker(stall).start("k.cl late.cl --threads 1 --save");
    let stalled =
        wait_for("it", || fs::read_to_string(sandbox.work("id")).ok()?.trim().parse().ok());
    drop(other_builder);
    wait_until("the second thread's build", || sandbox.entries().len() == 2);
    assert!(is_running(stalled));
    sandbox.release();
    assert_eq!(app.finish().reports().len(), 2);
}

#[test]
fn a_worker_lets_go_of_the_applications_descriptors_and_keeps_its_own() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    sandbox.before_each_worker("exec 7> own 9> own").hold("compile:hang");
    let app = sandbox.start_through(&["sh", "-c", "exec \"$0\" \"$@\" 7> app 8> app"], "k.cl");
    let worker = sandbox.await_call("compile");
    let open =
        [7, 8, 9].map(|number| fs::read_link(format!("/proc/{worker}/fd/{number}")).unwrap());
    assert_eq!(open, [sandbox.work("own"), "/dev/null".into(), sandbox.work("own")]);
    sandbox.release();
    assert_built(&app.finish().report(), "source", 42);
}

#[test]
fn a_worker_opens_the_callers_own_device_among_equals() {
    let opened = [1, 2].map(|device| {
        let sandbox = Sandbox::new();
        sandbox.app(&format!("k.cl --worker --context {device}"));
        let calls = sandbox.calls();
        let [application, workers @ ..] = &calls.details("device")[..] else { panic!() };
        assert!(!workers.is_empty() && workers.iter().all(|own| own == application), "{calls:?}");
        application.to_string()
    });
    assert_ne!(opened[0], opened[1]);
}
