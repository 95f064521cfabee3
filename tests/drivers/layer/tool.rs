//! `opencl-cache run` and `opencl-cache env`.

use std::os::unix::process::ExitStatusExt;

use super::*;

const LAYER: &str = "libopencl_cache_layer.so";

fn shell(sandbox: &Sandbox, verb: &str, script: &str) -> Running {
    Running::start(sandbox.command(TOOL, verb).args(["sh", "-c", script]))
}

#[test]
fn signals_reach_the_command() {
    let sandbox = Sandbox::new();
    let script = "trap 'exit 9' TERM INT HUP USR1; echo $$; while sleep 0.01; do :; done";
    // A shell cannot trap a signal that was ignored at its start, as under `nohup`.
    for verb in ["run env --default-signal", "run --report env --default-signal"] {
        for number in [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGUSR1, libc::SIGKILL] {
            let mut command = shell(&sandbox, verb, script);
            command.next_report();
            signal(command.id(), number);
            // This also waits until the command has closed its streams.
            assert_eq!(command.finish().status.code(), (number != libc::SIGKILL).then_some(9));
        }
    }
}

#[test]
fn the_command_ignores_the_signals_that_the_tools_parent_does() {
    let sandbox = Sandbox::new();
    let ignored = |signals: &str, tool: &str| {
        let command =
            format!("--default-signal {signals} {tool} grep SigIgn -h /proc/self/status missing");
        // The missing file gives `grep` a status of its own.
        let run = Running::start(&mut sandbox.command("env", &command)).finish();
        (run.stdout, run.status.code())
    };
    for signals in ["", "--ignore-signal=PIPE,CHLD,INT,HUP,URG"] {
        let plain = ignored(signals, "");
        assert!(plain.0.starts_with("SigIgn") && plain.1 == Some(2), "{plain:?}");
        for verb in ["run --", "run --report --"] {
            assert_eq!(ignored(signals, &format!("{TOOL} {verb}")), plain, "{verb} {signals}");
        }
    }
}

#[test]
fn a_child_keeps_the_layer_beside_another() {
    let sandbox = with_plain_program(Driver::Intel);
    for is_warm in [false, true] {
        let mut command = sandbox.command(TOOL, "run --report ./plain then k.cl");
        assert_ran(&Running::start(command.arg("./plain build k.cl")).finish(), is_warm, 42);
        assert!(sandbox.calls().count("create") > 0);
    }
}

#[test]
fn the_layer_alone_finds_its_worker() {
    let mut sandbox = with_plain_program(Driver::Intel);
    let layers = std::env::join_paths(["libfixture_layer.so", LAYER].map(fixture)).unwrap();
    sandbox.set("OPENCL_LAYERS", layers).set("FAULT", "compile:segfault");
    let run = Running::start(&mut sandbox.command("./plain", "build k.cl")).finish();
    assert_eq!(run.report()["status"], -11);
}

#[test]
fn the_report_ends_with_what_the_cache_did_or_why_it_did_nothing() {
    let mut sandbox = with_plain_program(Driver::Intel);
    let ends = |sandbox: &Sandbox, task: &str, words: &[&str]| {
        let run = under_layer(sandbox, &format!("./plain {task} k.cl"));
        let last = run.stderr.lines().last().unwrap();
        assert!(words.iter().all(|words| last.contains(words)), "{run:#?}");
    };
    ends(&sandbox, "own-cache", &["0 hits, 1 compile, 0.00 s saved. A worker protected"]);
    ends(&sandbox, "own-cache", &["0 hits, 0 compiles", "1 own binary guarded"]);
    ends(&sandbox, "build", &["1 hit, 0 compiles"]);
    ends(&sandbox, "nothing", &["built and loaded no program"]);
    sandbox.empty_cache();
    sandbox.set("OPENCL_CACHE_WORKER", "./missing");
    ends(&sandbox, "own-cache", &["1 own binary not guarded", "cannot be started"]);
    sandbox.set("FAULT", "open:segfault");
    ends(&sandbox, "build", &["was ended before", "SIGSEGV"]);
}

#[test]
fn warnings_are_in_the_report_and_are_not_printed_without_it() {
    let mut sandbox = with_plain_program(Driver::Intel);
    sandbox.set("OPENCL_CACHE_PREBUILT", "mistyped.bundle");
    let run = under_layer(&sandbox, "./plain build k.cl");
    assert!(run.stderr.contains("warning: a prebuilt cache is passed over"), "{run:#?}");
    assert_eq!(sandbox.tool("run ./plain build k.cl -DOTHER").stderr, "");
}

#[test]
fn pyopencls_cache_is_switched_off_unless_the_user_has_chosen() {
    let mut sandbox = Sandbox::new();
    let setting = |sandbox: &Sandbox| sandbox.tool("run printenv PYOPENCL_NO_CACHE").stdout;
    assert_eq!(setting(&sandbox), "1\n");
    assert_eq!(setting(sandbox.set("OPENCL_CACHE_MODE", "off")), "");
    assert_eq!(setting(sandbox.unset("OPENCL_CACHE_MODE").set("PYOPENCL_NO_CACHE", "0")), "0\n");
}

#[test]
fn env_prints_what_run_sets() {
    let sandbox = with_plain_program(Driver::Intel);
    let layers = std::env::join_paths(["libfixture_layer.so", LAYER].map(fixture)).unwrap();
    let set = sandbox.tool("env --json").report();
    assert_eq!(set["OPENCL_LAYERS"], layers.to_str().unwrap());
    assert_eq!(set["OPENCL_CACHE_WORKER"], TOOL);
    assert_eq!(sandbox.tool(&format!("run {TOOL} env --json")).report(), set);
    // The system's loader has layers, so the session's programs need nothing preloaded.
    assert!(set.get("LD_PRELOAD").is_none());

    let script = r#"eval "$("$0" env --dir "it's \$here" --namespace app)"; cd ..; work/plain build work/k.cl"#;
    let run = Running::start(sandbox.command("sh", "-c").args([script, TOOL])).finish();
    assert_computes(&run.report(), 42);
    let mut list = sandbox.command(TOOL, "list --json --namespace app --dir");
    list.arg("it's $here");
    wait_until("the save", || Running::start(&mut list).finish().reports().len() == 1);
}

#[test]
fn the_layer_is_found_or_asked_for() {
    let mut sandbox = with_plain_program(Driver::Intel);
    let install = "mkdir bin lib && cp \"$0\" bin/ && ln -s bin/opencl-cache linked";
    assert!(sandbox.command("sh", "-c").args([install, TOOL]).status().unwrap().success());
    let tool = |sandbox: &Sandbox, arguments| {
        Running::start(&mut sandbox.command("./linked", arguments)).finish()
    };

    let (run, env) = (tool(&sandbox, "run ./plain build k.cl"), tool(&sandbox, "env"));
    assert_computes(&run.report(), 42);
    assert_eq!((env.status.code(), env.stdout.as_str()), (Some(1), ""));
    assert!([run, env].iter().all(|run| run.stderr.contains("scripts/install")));

    for place in ["lib", "bin", "elsewhere"] {
        let layer = format!("{place}/{LAYER}");
        sandbox.write(&layer, "");
        if place == "elsewhere" {
            sandbox.set("OPENCL_CACHE_LAYER", &layer);
        }
        let layers = &tool(&sandbox, "env --json").report()["OPENCL_LAYERS"];
        assert_says(layers, sandbox.work(layer).to_str().unwrap());
    }
}

mod quick {
    use super::*;

    #[test]
    fn run_has_the_streams_and_the_status_of_its_command() {
        let sandbox = Sandbox::new();
        for verb in ["run", "run --report --"] {
            let mut command = shell(&sandbox, verb, "cat; echo oops >&2; exit 7");
            command.tell("hello");
            let run = command.finish();
            assert_eq!((run.status.code(), run.stdout.as_str()), (Some(7), "hello\n"));
            assert!(run.stderr.starts_with("oops\n"));
            assert_eq!(run.stderr.contains("never reached the layer"), verb.contains("--report"));

            for signal in [libc::SIGSEGV, libc::SIGPIPE, libc::SIGKILL] {
                let run = shell(&sandbox, verb, &format!("kill -{signal} $$")).finish();
                assert_eq!(run.status.signal(), Some(signal));
            }
            assert_eq!(sandbox.tool(&format!("{verb} ./missing")).status.code(), Some(127));
            assert_eq!(sandbox.tool(&format!("{verb} ./k.cl")).status.code(), Some(126));
            assert_eq!(sandbox.tool(&format!("{verb} echo -v --json")).stdout, "-v --json\n");
        }
        assert!(files_under(&sandbox.path("tmp")).is_empty());
    }
}
