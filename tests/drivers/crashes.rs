//! Canaries and verdicts.

#[cfg(target_os = "linux")]
use std::fs;

use crate::support::*;

#[test]
fn a_verdict_shows_the_workers_last_words_and_can_be_lifted() {
    let mut sandbox = Sandbox::preferring(Driver::Intel);
    let first = sandbox.set("FAULT", "sizes:abort").app("k.cl --worker");
    let how = if cfg!(windows) { "exit code: 0xc0000409" } else { "signal: 6" };
    assert_says(&first["saved"], &format!("saving a binary crashed ({how}"));
    assert_says(&first["saved"], "injected abort in sizes");

    assert_says(&sandbox.unset("FAULT").app("k.cl --worker")["saved"], "injected abort in sizes");
    assert_eq!(sandbox.verdicts(), 1);
    assert!(sandbox.tool("retry").status.success());
    assert_eq!(sandbox.app("k.cl --worker")["saved"], "saved");
}

#[cfg(target_os = "linux")]
#[test]
fn rebuild_and_another_driver_get_a_fresh_try() {
    let mut sandbox = Sandbox::new();
    assert_eq!(
        sandbox.set("FAULT", "compile:abort").app("k.cl --worker")["error"],
        "CompilerCrashed"
    );
    assert_eq!(sandbox.unset("FAULT").app("k.cl --worker")["error"], "CompilerCrashed");

    sandbox.set("OCL_ICD_VENDORS", Driver::Intel.library());
    assert_built(&sandbox.app("k.cl --worker"), "source", 42);

    sandbox.set("OCL_ICD_VENDORS", Driver::Pocl.library()).set("OPENCL_CACHE_MODE", "rebuild");
    assert_built(&sandbox.app("k.cl --worker"), "source", 42);
    assert_built(&sandbox.unset("OPENCL_CACHE_MODE").app("k.cl"), "disk", 42);
}

#[cfg(target_os = "linux")]
#[test]
fn a_verdict_from_markers_lapses_later_each_time() {
    let mut sandbox = Sandbox::new();
    sandbox.set("FAULT", "sizes:abort");
    let mut deaths_after = |time| {
        sandbox.let_time_pass(time);
        [(); 3].map(|()| sandbox.run("k.cl").died())
    };
    assert_eq!(deaths_after("+0"), [true, true, false]);
    assert_eq!(deaths_after("+23h"), [false; 3]);
    assert_eq!(deaths_after("+25h"), [true, false, false]);
    assert_eq!(deaths_after("+60h"), [false; 3]);
    assert_eq!(deaths_after("+75h"), [true, false, false]);
}

#[cfg(target_os = "linux")]
#[test]
fn five_interruptions_leave_no_lasting_refusal() {
    for interruption in [libc::SIGINT, libc::SIGKILL] {
        for worker in ["", "--worker"] {
            let mut sandbox = Sandbox::new();
            sandbox.set("FAULT", "compile:hang");
            for _ in 0..5 {
                // A shell starts its background jobs, and so perhaps us, with SIGINT ignored.
                let mut command = sandbox.command("env", "--default-signal=INT");
                command.arg(fixture("fixture-app")).arg("k.cl").args(worker.split_whitespace());
                let mut app = Running::start(&mut command);
                wait_until("a compile or a refusal", || {
                    sandbox.peek_calls().count("compile") > 0 || app.has_ended()
                });
                if let Some(&compiler) = sandbox.calls().processes("compile").first() {
                    signal(app.id(), interruption);
                    assert!(app.finish().died());
                    wait_until("the compile to end with its application", || !is_running(compiler));
                } else {
                    assert_eq!(
                        (worker, &app.finish().report()["error"]),
                        ("", &"CompilerCrashed".into())
                    );
                }
            }
            if worker.is_empty() {
                sandbox.let_time_pass("+61");
            }
            assert_built(&sandbox.unset("FAULT").app(&format!("k.cl {worker}")), "source", 42);
        }
    }
}

#[test]
fn markers_never_refuse_a_compile_to_a_worker() {
    let mut sandbox = Sandbox::preferring(Driver::Pocl);
    sandbox.set("FAULT", "compile:abort");
    assert_eq!([(); 3].map(|()| sandbox.run("k.cl").died()), [true, true, false]);
    assert_built(&sandbox.unset("FAULT").app("k.cl --worker"), "source", 42);
}

#[test]
fn a_live_canary_is_no_crash() {
    let mut sandbox = Sandbox::preferring(Driver::Pocl);
    sandbox.app("k.cl");
    sandbox.hold("create:hang");
    let held = [(); 2].map(|()| sandbox.start("k.cl"));
    wait_until("both loads", || sandbox.peek_calls().count("create") == 2);

    sandbox.unset("FAULT");
    for _ in 0..3 {
        let run = sandbox.run("k.cl");
        assert_built(&run.report(), "disk", 42);
        assert_eq!(run.warnings(), 0);
    }
    sandbox.release();
    held.into_iter().for_each(|app| assert_built(&app.finish().report(), "disk", 42));
}

#[test]
fn one_death_among_many_loading_threads_is_no_verdict() {
    let mut sandbox = Sandbox::preferring(Driver::Intel);
    (1..=4).for_each(|number| sandbox.write(format!("{number}.cl"), kernel(number)));
    sandbox.run("k.cl 1.cl 2.cl 3.cl 4.cl");

    let app = sandbox.set("FAULT", "create:hang").start("1.cl 2.cl 3.cl 4.cl --threads 2");
    wait_until("eight loads", || sandbox.peek_calls().count("create") == 8);
    drop(app);

    assert_built(&sandbox.unset("FAULT").app("k.cl"), "disk", 42);
    assert_eq!(sandbox.verdicts(), 0);
}

#[test]
fn three_keys_in_three_processes_give_a_verdict_on_the_driver() {
    let mut sandbox = Sandbox::preferring(Driver::Intel);
    sandbox.set("FAULT", "sizes:abort");
    let deaths = [1, 2, 3, 4].map(|number| {
        sandbox.write("k.cl", kernel(number));
        sandbox.run("k.cl").died()
    });
    assert_eq!(deaths, [true, true, true, false]);
    assert_says(&sandbox.app("k.cl")["saved"], "three programs in a row");
}

#[cfg(target_os = "linux")]
#[test]
fn a_poisoned_driver_cache_is_got_around() {
    for worker in ["--worker", ""] {
        let mut sandbox = Sandbox::new();
        sandbox.app("k.cl");
        sandbox.empty_cache();
        // What PoCL is left with after it has unpacked a half-zeroed binary.
        for file in
            files_under(&sandbox.path("pocl")).iter().filter(|file| file.ends_with("program.bc"))
        {
            let mut bytes = fs::read(file).unwrap();
            let half = bytes.len() / 2;
            bytes[half..].fill(0);
            fs::write(file, bytes).unwrap();
        }
        if worker.is_empty() {
            assert!(sandbox.run("k.cl").died());
        } else {
            // A worker uses the driver's own cache only for what is not stored.
            assert_built(
                &sandbox.set("OPENCL_CACHE_MODE", "read-only").app("k.cl --worker"),
                "source",
                42,
            );
            sandbox.unset("OPENCL_CACHE_MODE");
        }
        assert_built(&sandbox.app(&format!("k.cl {worker}")), "source", 42);
        assert!(sandbox.calls().details("compile").last().unwrap().contains("OPENCL_CACHE_RETRY"));
        assert_built(&sandbox.app(&format!("k.cl {worker}")), "disk", 42);
    }
}

#[test]
fn the_applications_own_judgement_counts_toward_a_verdict() {
    for judgement in ["--expect 41", "--reject", "--expect 41 --worker"] {
        let sandbox = Sandbox::preferring(Driver::Pocl);
        sandbox.app("k.cl");
        assert_built(&sandbox.app("k.cl --expect 42"), "disk", 42);
        let rejected = sandbox.app(&format!("k.cl {judgement}"));
        assert_built(&rejected, "source", 42);
        assert_eq!(rejected["kind"], "rejected", "{judgement}");

        sandbox.app("k.cl");
        sandbox.app(&format!("k.cl {judgement}"));
        sandbox.calls();
        assert_eq!(sandbox.app("k.cl")["kind"], "verdict", "{judgement}");
        assert_eq!((sandbox.calls().count("create"), sandbox.entries().len()), (0, 0));
    }
}

#[test]
fn a_check_leaves_no_trace_in_program_scope_variables() {
    let sandbox = Sandbox::on(Driver::Intel);
    sandbox.write("k.cl", format!("global int launches = 0;\n{}", kernel("++launches")));
    sandbox.app("k.cl --options -cl-std=CL2.0");
    let run = sandbox.run("k.cl k.cl --options -cl-std=CL2.0 --expect 1");
    assert_eq!(run.reports().len(), 2);
    run.reports().iter().for_each(|report| assert_built(report, "disk", 1));
}

#[test]
fn a_compiler_that_crashes_at_kernel_creation_is_caught_too() {
    let mut sandbox = Sandbox::preferring(Driver::Pocl);
    sandbox.set("FAULT", "source-kernel:segfault");
    assert_eq!([(); 4].map(|()| sandbox.run("k.cl").died()), [true, true, false, false]);
}

#[test]
fn an_uncacheable_program_goes_through_the_worker_every_time() {
    let mut sandbox = Sandbox::preferring(Driver::Intel);
    sandbox.write("k.cl", format!("constant char built[] = __DATE__;\n{}", kernel(42)));
    assert_built(&sandbox.app("k.cl --worker"), "source", 42);
    assert_says(
        &sandbox.set("FAULT", "compile:abort").app("k.cl --worker")["message"],
        "tried again in ",
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_passing_shortage_is_no_lasting_verdict() {
    let mut sandbox = Sandbox::new();
    let mut limited = sandbox.command("sh", "-c");
    limited.arg("ulimit -f 8; exec \"$0\" k.cl --worker").arg(fixture("fixture-app"));
    assert_eq!(Running::start(&mut limited).finish().report()["error"], "CompilerCrashed");
    sandbox.let_time_pass("+61");
    assert_built(&sandbox.app("k.cl --worker"), "source", 42);
}

#[test]
fn a_crash_convicts_no_compile_on_another_thread() {
    let mut sandbox = Sandbox::preferring(Driver::Pocl);
    sandbox.write("bad.cl", "#pragma clang __debug crash");
    let app = sandbox.set("FAULT", "compile:hang").start("k.cl bad.cl --threads 1");
    wait_until("both compiles", || sandbox.peek_calls().count("compile") == 2);
    drop(app);

    assert!(sandbox.unset("FAULT").run("k.cl bad.cl --threads 1").died());
    assert_eq!(sandbox.app("bad.cl")["error"], "CompilerCrashed");
    assert_computes(&sandbox.app("k.cl"), 42);
}

#[test]
fn a_link_that_crashes_on_loaded_objects_is_made_of_fresh_ones() {
    let mut sandbox = Sandbox::preferring(Driver::Intel);
    assert_built(
        &sandbox.set("FAULT", "link-loaded:segfault").app("--link k.cl --worker"),
        "source",
        42,
    );
    assert_eq!(sandbox.calls().count("link-loaded"), 1);
}

#[test]
fn a_verdict_in_use_is_not_evicted() {
    let mut sandbox = Sandbox::preferring(Driver::Intel);
    sandbox
        .set("OPENCL_CACHE_MAX_SIZE", "48 KiB")
        .set("FAULT", "compile:abort")
        .app("k.cl --worker");
    sandbox.unset("FAULT");
    for number in 0..6 {
        sandbox.write("other.cl", kernel(number));
        assert_eq!(sandbox.run("other.cl k.cl").reports()[1]["error"], "CompilerCrashed");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_marker_that_cannot_be_counted_stands_for_a_verdict_that_lapses() {
    for remedy in ["wait", "retry"] {
        let mut sandbox = Sandbox::on(Driver::Intel);
        assert!(sandbox.set("FAULT", "compile:abort").run("k.cl").died());
        let temporary = sandbox.path("cache/opencl-cache-v1/tmp");
        fs::remove_dir(&temporary).unwrap();
        fs::write(temporary, "no record can be written").unwrap();
        assert_eq!(sandbox.app("k.cl")["error"], "CompilerCrashed");
        if remedy == "wait" {
            sandbox.let_time_pass("+61")
        } else {
            drop(sandbox.tool("retry"))
        }
        assert_built(&sandbox.unset("FAULT").app("k.cl"), "source", 42);
    }
}

mod quick {
    use super::*;

    #[test]
    fn each_founding_crash_kills_two_runs_of_seven() {
        let several = if Driver::only().is_none() { "0,1" } else { "0" };
        for (fault, context) in
            [("create:abort", "0"), ("sizes:abort", several), ("compile:segfault", "0")]
        {
            let mut sandbox = Sandbox::preferring(Driver::Pocl);
            let device = sandbox.tool("devices --json").reports().remove(0);
            sandbox.set("FAULT", fault);
            let runs = [(); 7].map(|()| sandbox.run(&format!("k.cl --context {context}")));
            assert_eq!(runs.iter().filter(|run| run.died()).count(), 2, "{fault}");
            for report in runs.iter().filter(|run| !run.died()).map(Run::report) {
                if fault.starts_with("compile") {
                    assert_eq!(report["error"], "CompilerCrashed");
                    for words in [
                        device["name"].as_str().unwrap(),
                        "crashed or was interrupted",
                        "tried again in ",
                        "OPENCL_CACHE_MODE=rebuild",
                    ] {
                        assert_says(&report["message"], words);
                    }
                } else {
                    assert_computes(&report, 42);
                }
            }
        }
    }

    #[test]
    fn with_a_worker_no_founding_crash_kills_any_run() {
        for fault in ["create:abort", "sizes:exit", "compile:segfault"] {
            let mut sandbox = Sandbox::preferring(Driver::Intel);
            for report in [(); 2].map(|()| sandbox.set("FAULT", fault).app("k.cl --worker")) {
                if fault.starts_with("compile") {
                    assert_eq!(report["error"], "CompilerCrashed");
                } else {
                    assert_built(&report, "source", 42);
                }
            }
            assert_eq!(sandbox.verdicts(), 1, "{fault}");
        }
    }

    #[test]
    fn a_real_compiler_crash_is_survived() {
        let sandbox = Sandbox::preferring(Driver::Pocl);
        sandbox.write("k.cl", format!("#pragma clang __debug crash\n{}", kernel(42)));
        assert_eq!([(); 3].map(|()| sandbox.run("k.cl").died()), [true, true, false]);

        sandbox.empty_cache();
        assert_eq!(sandbox.app("k.cl --worker")["error"], "CompilerCrashed");
        sandbox.calls();
        assert_eq!(sandbox.app("k.cl")["error"], "CompilerCrashed");
        assert_eq!(sandbox.calls().count("compile"), 0);
    }
}
