//! Several workers, and what they share with the application.

use std::fs;

use crate::support::*;

#[test]
fn a_worker_that_is_starting_holds_up_no_other_thread() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    sandbox.write("other.cl", kernel(7));
    sandbox.write("hold", "");
    let stall = "! mkdir first || while [ -e hold ]; do sleep 0.1; done";
    let app = sandbox.before_each_worker(stall).start("k.cl other.cl --threads 1 --jobs 2");
    wait_until("one thread's build", || sandbox.entries().len() == 1);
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
