//! The life of a worker.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use crate::support::*;

#[test]
fn all_that_is_unproven_happens_in_the_worker_and_a_warm_start_has_none() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    let app = sandbox.start("k.cl --worker");
    let id = app.id();
    assert_built(&app.finish().report(), "source", 42);
    let calls = sandbox.calls();
    assert!(
        ["compile", "sizes", "binaries"]
            .iter()
            .all(|event| calls.count(event) > 0 && !calls.processes(event).contains(&id))
    );
    assert!(matches!(calls.processes("create")[..], [worker, app] if worker != id && app == id));

    let worker = sandbox.worker_script("");
    let run = sandbox.set("OPENCL_CACHE_WORKER", worker).run("k.cl");
    assert_built(&run.report(), "disk", 42);
    assert!(!sandbox.work("starts").exists());
}

#[test]
fn an_entry_saved_in_process_is_tried_in_a_worker_first() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    sandbox.app("k.cl");
    let report = sandbox.set("FAULT", "kernel:segfault").app("k.cl --worker");
    assert_built(&report, "source", 42);
    assert_says(&report["reason"], "loading a binary crashed");
}

#[test]
fn a_worker_is_reused_until_the_surroundings_change_and_then_goes_without_a_zombie() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    sandbox.set("TURN", "0");
    let source = |value| format!("#include \"v.h\"\n{}", kernel(format!("V + {value}")));
    sandbox.write("src/k.cl", source(0));
    sandbox.write("v.h", "#define V 10");
    sandbox.write("elsewhere/v.h", "#define V 20");
    let mut app =
        sandbox.start(&format!("{} --worker --interactive", sandbox.work("src/k.cl").display()));
    assert_built(&app.next_report(), "source", 10);

    for (value, command, result) in
        [(1, "again", 11), (1, "cd elsewhere\nagain", 21), (2, "set TURN=1\nagain", 22)]
    {
        sandbox.write("src/k.cl", source(value));
        app.tell(command);
        assert_built(&app.next_report(), "source", result);
    }
    let workers = sandbox.calls().processes("compile");
    assert!(matches!(workers[..], [a, b, c, d] if a == b && b == c && c != d), "{workers:?}");
    wait_until("idle workers to go and be reaped", || {
        workers.iter().all(|&worker| process_status(worker, "State").is_none())
    });

    sandbox.write("src/k.cl", source(3));
    app.tell("again");
    assert_built(&app.next_report(), "source", 23);
}

#[test]
fn a_worker_serves_only_a_process_of_its_own_user() {
    let mut sandbox = Sandbox::new();
    let app = sandbox.open_to_all();
    let greets = |input: Stdio, is_other_user: bool| {
        let mut command = sandbox.command(&app, "--opencl-cache-worker");
        if is_other_user {
            command.uid(54321);
        }
        String::from_utf8(command.stdin(input).output().unwrap().stdout).unwrap().contains("worker")
    };
    let socket = || Stdio::from(OwnedFd::from(UnixStream::pair().unwrap().0));
    assert!(greets(socket(), false));
    // A pipe does not tell who writes to it, and `sudo` may have made it.
    assert!(!greets(Stdio::piped(), false));
    // Only root can start a process as another user.
    assert!(!is_root() || !greets(socket(), true));
}

#[test]
fn a_worker_has_neither_the_applications_signal_mask_nor_its_group_or_pipes() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    sandbox.hold("compile:hang");
    let (inherited, kept_open) = std::io::pipe().unwrap();
    let descriptor = kept_open.as_raw_fd();
    let mut command = sandbox.app_command("k.cl --worker");
    // SAFETY: these calls are safe between fork and exec.
    unsafe {
        command.pre_exec(move || {
            let mut blocked = std::mem::zeroed();
            libc::sigaddset(&raw mut blocked, libc::SIGUSR1);
            libc::sigprocmask(libc::SIG_BLOCK, &raw const blocked, std::ptr::null_mut());
            libc::fcntl(descriptor, libc::F_SETFD, 0);
            Ok(())
        });
    }
    let app = Running::start(&mut command);
    let worker = sandbox.await_call("compile");
    assert_eq!(process_status(worker, "SigBlk").unwrap(), "0000000000000000");
    assert_ne!(process_status(worker, "NSpgid"), process_status(app.id(), "NSpgid"));

    let pipe = fs::read_link(format!("/proc/self/fd/{}", inherited.as_raw_fd())).unwrap();
    let holds_it = |process: &u32| {
        let files = fs::read_dir(format!("/proc/{process}/fd")).unwrap().flatten();
        files.flat_map(|file| fs::read_link(file.path())).any(|file| file == pipe)
    };
    assert_eq!(sandbox.processes().into_iter().filter(holds_it).collect::<Vec<_>>(), [app.id()]);
    sandbox.release();
    assert_built(&app.finish().report(), "source", 42);
}

#[test]
fn a_worker_killed_from_outside_proves_nothing() {
    for step in ["compile", "sizes"] {
        let mut sandbox = Sandbox::on(Driver::Intel);
        let app = sandbox.hold(&format!("{step}:hang")).start("k.cl --worker");
        signal(sandbox.await_call(step), libc::SIGKILL);
        sandbox.release();
        assert_built(&app.finish().report(), "source", 42);
        assert_eq!(sandbox.tool("retry --json").report()["forgotten"], 0);
    }
}

#[test]
fn a_workers_crash_is_seen_although_another_process_holds_its_pipe() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    sandbox.before_each_worker("(while [ -e hold ]; do sleep 0.1; done) &").hold("sizes:abort");
    assert_built(&sandbox.app("k.cl"), "source", 42);
    assert_eq!(sandbox.verdicts(), 1);
    sandbox.release();
}

#[test]
fn a_stopped_worker_is_given_up_on() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    let app = sandbox
        .set("FAULT", "compile:hang")
        .set("OPENCL_CACHE_TIMEOUT", "3")
        .start("k.cl --worker");
    let worker = sandbox.await_call("compile");
    signal(worker, libc::SIGSTOP);
    assert_says(&app.finish().report()["message"], "time limit");
    assert!(!is_running(worker));
}

#[test]
fn a_driver_that_prints_does_not_break_the_protocol() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    let run = sandbox.set("FAULT", "compile:chatter").run("k.cl --worker");
    assert_eq!(
        (&run.report()["saved"], run.stdout.lines().count(), &*run.stderr),
        (&"saved".into(), 1, "")
    );
}

#[test]
fn an_unfit_worker_is_ended_and_not_tried_again() {
    for (body, complaint) in [
        ("exit 0", "did not greet"),
        ("echo $$ > id; exec sleep 1000", "did not greet within"),
        (
            "echo 'opencl-cache worker 0.0 1'; echo $$ > id; exec sleep 1000",
            "another protocol or key version",
        ),
    ] {
        let mut sandbox = Sandbox::on(Driver::Intel);
        sandbox.write("seven.cl", kernel(7));
        let worker = sandbox.worker_script(body);
        sandbox.set("OPENCL_CACHE_WORKER", worker).set("OPENCL_CACHE_TIMEOUT", "1");
        let run = sandbox.run("k.cl seven.cl");
        assert!(
            run.reports().len() == 2
                && run.reports().iter().all(|report| report["saved"] == "saved"),
            "{run:?}"
        );
        assert!(run.stderr.contains(complaint) && run.warnings() == 1, "{run:?}");
        assert_eq!(fs::read_to_string(sandbox.work("starts")).unwrap(), "\n");
        let id = fs::read_to_string(sandbox.work("id")).unwrap_or_default();
        assert!(!id.trim().parse().is_ok_and(is_running));
    }
}

#[test]
fn an_application_can_insist_on_a_worker() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    assert_says(&sandbox.app("k.cl --require-worker")["message"], "call opencl_cache::init()");
    assert_eq!(
        sandbox.set("OPENCL_CACHE_WORKER", "/no/such/worker").app("k.cl --require-worker")["error"],
        "NoWorker"
    );
    assert_eq!(sandbox.calls().count("compile"), 0);
    assert_built(
        &sandbox.set("OPENCL_CACHE_WORKER", TOOL).app("k.cl --require-worker"),
        "source",
        42,
    );
}
