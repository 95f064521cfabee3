//! The `opencl-cache` tool.

use std::fs;

use serde_json::json;

use crate::support::*;

#[test]
fn build_prints_the_promised_fields_and_waits_for_its_saves() {
    let sandbox = Sandbox::preferring(Driver::Pocl);
    sandbox.write("k.cl", kernel(42));
    let cold = sandbox.tool("build k.cl --options=-DTILE=16 --json").report();
    assert_eq!(
        cold.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["file", "origin", "reason", "kernels", "ms", "saved", "not_saved_reason"]
    );
    assert_eq!(
        (&cold["file"], &cold["origin"], &cold["kernels"]),
        (&json!("k.cl"), &json!("source"), &json!(["run"]))
    );

    let warm = sandbox.tool("build k.cl --options -DTILE=16 --json --in-process --jobs 1").report();
    assert_eq!((&warm["origin"], &warm["reason"]), (&json!("disk"), &json!(null)));
    assert!(warm["ms"].as_f64().unwrap() > 0.0);

    let explained = sandbox.tool("explain k.cl --options=-DTILE=32");
    assert!(
        explained.stdout.contains("miss: options changed: -DTILE=16 to -DTILE=32"),
        "{explained:?}"
    );
    assert!(
        sandbox
            .tool("build k.cl --options=-DTILE=16 -vv")
            .stderr
            .contains("k.cl: loaded from disk")
    );
}

#[cfg(target_os = "linux")]
#[test]
fn devices_are_chosen_by_number_name_or_all() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.tool("devices --json").reports().len(), 3);
    for (device, origin) in [("PTHREAD", "source"), ("2", "disk"), ("all", "source"), ("0", "disk")]
    {
        assert_eq!(
            sandbox.tool(&format!("build k.cl --json --device {device}")).report()["origin"],
            origin
        );
    }
    for (device, complaint) in [
        ("3", "no device matches"),
        ("voodoo", "no device matches"),
        ("portable", "several devices"),
    ] {
        let run = sandbox.tool(&format!("build k.cl --device {device}"));
        assert!(run.status.code() == Some(1) && run.stderr.contains(complaint), "{run:?}");
    }
}

#[test]
fn failures_name_their_cause_and_set_the_exit_status() {
    let sandbox = Sandbox::preferring(Driver::Intel);
    sandbox.write("bad.cl", kernel("undeclared_name"));
    sandbox.write("empty.cl", "");
    sandbox.write("wide.cl", b"\xFF\xFEk\0e\0");
    let run = sandbox.tool("build --json bad.cl empty.cl wide.cl missing.cl k.cl");
    assert_eq!((run.status.code(), run.reports().len()), (Some(1), 1));
    for cause in ["undeclared_name", "empty.cl is empty", "may be UTF-16", "missing.cl: "] {
        assert!(run.stderr.contains(cause), "{cause}: {run:?}");
    }
    for usage in ["", "build", "build k.cl --jobs 0", "prune --max-size lots", "bundle"] {
        assert_eq!(sandbox.tool(usage).status.code(), Some(2), "{usage}");
    }
}

#[test]
fn verdicts_are_listed_with_their_cause_and_end() {
    let mut sandbox = Sandbox::preferring(Driver::Intel);
    assert_eq!(sandbox.tool("verdicts").stdout, "");
    sandbox.write("by-worker.cl", kernel(1));
    sandbox.set("FAULT", "compile:segfault").tool("build by-worker.cl");
    sandbox.set("FAULT", "sizes:abort");
    assert_eq!([(); 2].map(|()| sandbox.run("k.cl").died()), [true; 2]);

    let [crash, canary] = &sandbox.tool("verdicts --json").reports()[..] else { panic!() };
    let device = &sandbox.tool("devices --json").reports()[0]["name"];
    for (verdict, name, step) in [(crash, "by-worker.cl", "compile"), (canary, "k.cl", "save")] {
        assert_eq!([&verdict["name"], &verdict["step"]], [name, step]);
        assert_eq!((&verdict["device"], &verdict["whole_driver"]), (device, &json!(false)));
    }
    assert_says(&crash["cause"], "compiling crashed");
    assert!(crash["ends"].is_null() && crash["ends_for_workers"].is_u64(), "{crash}");
    let hours = canary["ends"].as_f64().unwrap() - canary["ends_for_workers"].as_f64().unwrap();
    assert_eq!((hours / 3600.0).round(), 24.0);
    assert_eq!(sandbox.tool("verdicts").stdout.lines().count(), 3);

    for number in [2, 3] {
        assert!(sandbox.run(&format!("k.cl --define N={number}")).died());
    }
    let all = sandbox.tool("verdicts --json").reports();
    assert_eq!((&all[0]["whole_driver"], &all[0]["device"]), (&json!(true), device));
    sandbox.tool("retry");
    assert_eq!(sandbox.tool("verdicts").stdout, "");
}

#[test]
fn clear_removes_what_killed_builds_left_and_spares_a_live_one() {
    let mut sandbox = Sandbox::preferring(Driver::Intel);
    sandbox.write("k.cl", including("\"v.h\""));
    let start = |sandbox: &Sandbox, header: &str| {
        sandbox.calls();
        let app = Running::start(sandbox.app_command("k.cl --header").arg(header));
        sandbox.await_call("compile");
        app
    };
    drop(start(sandbox.hold("compile:hang"), "v.h=#define V 1"));
    let left = sandbox.stored("tmp");
    let alive = start(&sandbox, "v.h=#define V 2");

    assert!(sandbox.tool("clear").status.success());
    assert!(!left.is_empty() && left.iter().all(|file| !file.exists()), "{left:?}");
    sandbox.release();
    assert_built(&alive.finish().report(), "source", 2);
    assert!(sandbox.stored("tmp").is_empty() && sandbox.stored("locks").is_empty());
}

#[test]
fn namespaces_are_pointed_out() {
    let sandbox = Sandbox::preferring(Driver::Intel);
    sandbox.tool("build k.cl --namespace one");
    sandbox.tool("build k.cl --namespace two");
    assert!(sandbox.tool("clear").stdout.contains("remain, and need --namespace: one, two"));
    for verb in ["list", "stats", "verify", "verdicts", "prune", "retry", "bundle -o k.bundle"] {
        for (flag, is_hinted) in [("", true), ("--namespace on", true), ("--namespace one", false)]
        {
            let run = sandbox.tool(&format!("{verb} {flag}"));
            assert_eq!(run.stderr.contains("one of these: one, two"), is_hinted, "{run:?}");
        }
    }
    assert_eq!(sandbox.tool("clear --json --namespace one").report()["namespaces"], json!(["two"]));
}

#[cfg(target_os = "linux")]
#[test]
fn a_shell_completes_verbs_and_options() {
    let sandbox = Sandbox::new();
    sandbox.write("complete", sandbox.tool("completions bash").stdout);
    for (words, wanted) in [("verd", "verdicts\n"), ("build --requ", "--require-saved\n")] {
        let script = format!(
            r#". ./complete; COMP_WORDS=(opencl-cache {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            $(complete -p opencl-cache | grep -o '_opencl[^ ]*') opencl-cache "${{COMP_WORDS[-1]}}" ""
            echo "${{COMPREPLY[@]}}""#
        );
        let run = Running::start(sandbox.command("bash", "-c").arg(script)).finish();
        assert_eq!(run.stdout, wanted, "{run:?}");
    }
    for shell in ["zsh", "fish", "powershell"] {
        assert!(sandbox.tool(&format!("completions {shell}")).stdout.contains("require-saved"));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn names_stay_text_and_a_closed_pipe_is_no_failure() {
    let sandbox = Sandbox::on(Driver::Intel);
    let name = "\u{1b}[31m\"red\"\n\t.cl";
    sandbox.write(name, kernel(1));
    let build = |arguments| Running::start(sandbox.command(TOOL, arguments).arg(name)).finish();
    assert_eq!(build("build --json").report()["file"], name);
    for run in [build("build -vv"), build("explain"), sandbox.tool("list")] {
        assert!(
            run.stdout.contains("\\u{1b}[31m\"red\"\\n\\t.cl") && !run.stderr.contains('\u{1b}'),
            "{run:?}"
        );
    }

    for verb in ["list", "stats --json", "devices", "build k.cl -v", "--help"] {
        let (_, closed) = std::io::pipe().unwrap();
        let status =
            sandbox.command(TOOL, verb).stdout(closed.try_clone().unwrap()).stderr(closed).status();
        assert!(status.unwrap().success(), "{verb}");
    }
}

mod quick {
    use super::*;

    #[test]
    fn upkeep_verbs_report_what_they_did() {
        let sandbox = Sandbox::preferring(Driver::Intel);
        (1..=3).for_each(|number| sandbox.write(format!("{number}.cl"), kernel(number)));
        sandbox.tool("build 1.cl 2.cl 3.cl");
        sandbox.tool("build 1.cl");
        let stats = sandbox.tool("stats --json").report();
        assert_eq!(
            (&stats["entries"], &stats["hits"], &stats["misses_by_reason"]),
            (&json!(3), &json!(1), &json!({ "not-cached": 3 }))
        );
        assert_eq!(sandbox.tool("list --json").reports()[0]["name"], "1.cl");

        fs::write(&sandbox.entries()[0], "damaged").unwrap();
        let verified = sandbox.tool("verify --json");
        assert_eq!(
            (verified.status.code(), verified.reports()),
            (Some(1), vec![json!({ "sound": 2, "damaged": 1 })])
        );

        set_modified(&sandbox.entries()[0], std::time::UNIX_EPOCH);
        sandbox.stored("records").iter().for_each(|record| fs::remove_file(record).unwrap());
        assert_eq!(sandbox.tool("prune --older-than 30d --json").report()["entries"], 1);
        assert_eq!(sandbox.tool("clear --json").report()["entries"], 1);
        let stats = sandbox.tool("stats --json").report();
        assert_eq!((&stats["bytes"], &stats["hits"]), (&json!(0), &json!(0)));
    }
}
