//! Compiling ahead, and `warm` after a real change of driver.

use std::collections::HashSet;
use std::fs;

use super::layer::{under_layer, with_plain_program};
use crate::support::*;

/// A sandbox that has built `0.cl` to `5.cl` in turn, each of which computes its number, and has then lost the entries.
fn after_update(driver: Driver) -> Sandbox {
    let sandbox = Sandbox::preferring(driver);
    for number in 0..6 {
        sandbox.write(format!("{number}.h"), format!("#define V {number}"));
        sandbox.write(format!("{number}.cl"), including(&format!("\"{number}.h\"")));
    }
    sandbox.run(&format!("{ALL} --no-launch --worker"));
    sandbox.lose_entries();
    sandbox.calls();
    sandbox
}

const ALL: &str = "0.cl 1.cl 2.cl 3.cl 4.cl 5.cl";
const AHEAD: &str = "--worker --jobs 2";

/// Runs `./plain` under the layer, on a machine where this many threads seem to be running.
fn with_load(sandbox: &Sandbox, running: u32, arguments: &str) -> Running {
    sandbox.write("load", format!("0.00 0.00 0.00 {running}/100 1\n"));
    let mut command = sandbox.with_mounts("mount --bind load /proc/loadavg", TOOL.as_ref());
    Running::start(command.args(["run", "--report", "./plain"]).args(arguments.split(' ')))
}

fn compilers(sandbox: &Sandbox) -> Vec<u32> {
    sandbox.peek_calls().processes("compile")
}

#[test]
fn wrong_guesses_stop_after_three() {
    let sandbox = after_update(Driver::Intel);
    let mut app = sandbox.start("0.cl --worker --jobs 8 --interactive");
    app.next_report();
    wait_until("the guesses", || sandbox.entries().len() == 4);
    app.tell("again");
    app.next_report();
    app.finish();
    assert_eq!(compilers(&sandbox).len(), 4);
}

#[test]
fn a_guess_that_crashes_leaves_no_verdict_and_a_guess_that_hangs_delays_no_other_build() {
    for fault in ["compile:segfault", "compile:hang"] {
        let mut sandbox = with_plain_program(Driver::Intel);
        sandbox.write("k.cl", kernel("V"));
        under_layer(&sandbox, "./plain in-turn k.cl -DV=1 -DV=2");
        sandbox.lose_entries();
        sandbox.set("FAULT", fault).set("FAULT_FOR", "-DV=2").calls();
        let run = with_load(&sandbox, 1, "in-turn k.cl -DV=1 -DV=3 -DV=4").finish();
        assert_eq!((run.reports().len(), sandbox.verdicts()), (3, 0), "{run:#?}");
        assert!(sandbox.calls().details("compile").contains(&"-DV=2"));
        assert_eq!(sandbox.processes(), [0; 0]);
    }
}

#[test]
fn a_program_that_was_compiled_ahead_is_reported_as_a_miss_once() {
    let sandbox = with_plain_program(Driver::Intel);
    sandbox.write("k.cl", kernel("V"));
    under_layer(&sandbox, "./plain in-turn k.cl -DV=1 -DV=2");
    sandbox.lose_entries();
    let run = with_load(&sandbox, 1, "in-turn k.cl -DV=1 -DV=2 -DV=2").finish();
    assert_eq!(run.stderr.matches("compiled ahead in").count(), 1, "{run:#?}");
    assert!(run.stderr.contains("1 hit, 2 compiles"), "{run:#?}");
}

#[test]
fn a_busy_machine_makes_no_guess() {
    let mut sandbox = with_plain_program(Driver::Intel);
    sandbox.write("k.cl", kernel("V"));
    under_layer(&sandbox, "./plain in-turn k.cl -DV=1 -DV=2");
    sandbox.lose_entries();
    sandbox.set("THEN_WAIT", "1").calls();
    let mut app = with_load(&sandbox, 9999, "in-turn k.cl -DV=1");
    app.next_report();
    assert_eq!(compilers(&sandbox).len(), 1);
    sandbox.write("load", "0.00 0.00 0.00 1/100 1\n");
    wait_until("the guess", || sandbox.entries().len() == 2);
}

#[test]
fn a_bundle_of_another_driver_feeds_an_application_that_is_installed_elsewhere() {
    let (theirs, mut ours) = (with_plain_program(Driver::Pocl), with_plain_program(Driver::Intel));
    let task = |sandbox: &Sandbox, values: &[i32]| {
        sandbox.write("k.cl", including("<v.h>"));
        sandbox.write("headers/v.h", "#define V (N + 10)");
        let options =
            values.iter().map(|n| format!("-I{} -DN={n}", sandbox.work("headers").display()));
        Vec::from_iter(options)
    };
    Running::start(
        theirs.command(TOOL, "run ./plain in-turn k.cl").args(task(&theirs, &[1, 2, 3])),
    )
    .finish();
    theirs.tool("bundle --sources --output k.bundle");
    fs::copy(theirs.work("k.bundle"), ours.work("k.bundle")).unwrap();
    drop(theirs);

    ours.set("OPENCL_CACHE_PREBUILT", "k.bundle")
        .set("THEN_WAIT", "1")
        .write("load", "0 0 0 1/9 1");
    let mut command = ours.with_mounts("mount --bind load /proc/loadavg", TOOL.as_ref());
    let app =
        Running::start(command.args(["run", "./plain", "in-turn", "k.cl"]).args(task(&ours, &[1])));
    wait_until("the guesses", || ours.entries().len() == 3);
    app.finish();
    let run =
        Running::start(ours.command(TOOL, "run ./plain in-turn k.cl").args(task(&ours, &[3])))
            .finish();
    assert_computes(&run.report(), 13);
    assert_eq!(compilers(&ours).len(), 3);
}

#[test]
fn an_application_may_close_every_descriptor_while_a_guess_is_at_work() {
    let mut sandbox = with_plain_program(Driver::Intel);
    sandbox.write("k.cl", kernel("V"));
    under_layer(&sandbox, "./plain in-turn k.cl -DV=1 -DV=9");
    sandbox.lose_entries();
    sandbox.set("FAULT", "compile:hang").set("FAULT_FOR", "-DV=9").calls();
    let run = with_load(&sandbox, 1, "closefrom k.cl").finish();
    assert_eq!(run.reports()[2]["open"], 32, "{run:#?}");
    assert!(sandbox.calls().details("compile").contains(&"-DV=9"));
    for number in 0..32 {
        assert_eq!(fs::read(sandbox.work(format!("own-{number}"))).unwrap(), b"mine");
    }
}

#[test]
fn warm_takes_the_new_version_of_the_same_vendor_and_another_only_when_told() {
    let old = with_plain_program(Driver::Pocl);
    under_layer(&old, "./plain build k.cl");
    for (driver, arguments) in [(Driver::Pocl7, "warm"), (Driver::Intel, "warm --device all")] {
        let mut new = with_plain_program(driver);
        new.set("OPENCL_CACHE_DIR", old.path("cache"));
        if driver == Driver::Intel {
            assert!(
                new.tool("warm").stderr.contains("it was used with PoCL, which has no device here")
            );
        }
        assert!(new.tool(arguments).stdout.starts_with("1 compiled"));
        assert!(under_layer(&new, "./plain build k.cl").stderr.contains("1 hit, 0 compiles"));
    }
}

mod quick {
    use super::*;

    #[test]
    fn after_an_update_workers_share_the_compiles_and_none_is_made_twice() {
        let sandbox = after_update(Driver::Pocl);
        let run = sandbox.run(&format!("{ALL} {AHEAD}"));
        assert_eq!(run.reports().len(), 6);
        for (number, report) in (0..).zip(run.reports()) {
            assert_built(&report, "source", number);
            assert_eq!(report["reason"], "its entry was removed, or has not been saved");
        }
        let compilers = compilers(&sandbox);
        assert_eq!(compilers.len(), 6);
        assert!(HashSet::<u32>::from_iter(compilers).len() > 1);

        // An edit to one kernel, or to its header, costs one compile.
        for (file, text) in [("1.h", "#define V 7".to_owned()), ("3.cl", kernel(8))] {
            sandbox.write(file, text);
            sandbox.calls();
            sandbox.run(&format!("{ALL} {AHEAD} --no-launch"));
            assert_eq!(sandbox.calls().count("compile"), 1, "{file}");
        }
    }

    #[test]
    fn no_guess_outlives_the_application() {
        for is_killed in [false, true] {
            let mut sandbox = Sandbox::new();
            sandbox.write("slow.cl", "kernel void slow(void) {}");
            sandbox.run("k.cl slow.cl --no-launch");
            sandbox.lose_entries();
            sandbox.set("FAULT", "sizes:hang").set("FAULT_FOR", "slow").calls();
            let mut app = sandbox.start(&format!("k.cl {AHEAD} --interactive"));
            app.next_report();
            wait_until("the guess", || sandbox.peek_calls().details("sizes").contains(&"slow"));
            if is_killed {
                signal(app.id(), libc::SIGKILL);
                wait_until("the workers to leave", || {
                    app.has_ended() && sandbox.processes().is_empty()
                });
            } else {
                assert_eq!(app.finish().warnings(), 0);
                assert_eq!(sandbox.processes(), [0; 0]);
            }
            assert_eq!(fs::read_dir(sandbox.path("tmp")).unwrap().count(), 0);
        }
    }
}
