//! Every step, crossed with every fault that can occur in it, on one device and on two.

use serde_json::Value;

use crate::support::*;

const DEATHS: [&str; 3] = ["segfault", "abort", "exit"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Setting {
    /// With a worker, and the fault there from the start.
    Worker,
    InProcess,
    /// With a worker, and the fault beginning after the entry was proven.
    Later,
}

fn cross(step: &str, further_faults: &[&str]) {
    // Faults strike before the driver is reached, so the cases can share its cache.
    let mut sandbox = Sandbox::new();
    let is_load = matches!(step, "create" | "build" | "kernel");
    let faults = DEATHS.iter().chain(&["error", "hang"]).chain(further_faults);
    for &fault in faults {
        let settings = [Setting::Worker, Setting::InProcess, Setting::Later].into_iter();
        // Only a worker can end a hang, and a proven entry is only ever loaded.
        let applies = |&setting: &Setting| {
            (fault != "hang" || setting == Setting::Worker)
                && (is_load || setting != Setting::Later)
        };
        for way in settings.filter(applies) {
            for context in ["0,1", "0"] {
                check(&mut sandbox, step, fault, context, way);
            }
        }
    }
}

fn check(sandbox: &mut Sandbox, step: &str, fault: &str, context: &str, setting: Setting) {
    let case = format!("{step}:{fault} on {context}, {setting:?}");
    let arguments = format!(
        "k.cl --context {context} {}",
        if setting == Setting::InProcess { "" } else { "--worker" }
    );
    sandbox.empty_cache();
    // A hang in any other step ends with the save's budget.
    let limit = if (step, fault) == ("compile", "hang") { "3" } else { "600" };
    sandbox.unset("FAULT").set("OPENCL_CACHE_TIMEOUT", limit);
    if setting == Setting::Later {
        sandbox.app(&arguments);
        assert_built(&sandbox.app(&arguments), "disk", 42);
    }
    sandbox.set("FAULT", format!("{step}:{fault}"));

    let mut deaths = 0;
    for _ in 0..7 {
        sandbox.calls();
        let run = sandbox.run(&arguments);
        if run.died() {
            deaths += 1;
            continue;
        }
        let report = run.report();
        match (step, fault) {
            ("compile", "error") => return assert_eq!(report["error"], "Build", "{case}"),
            ("compile", _) => assert_eq!(report["error"], "CompilerCrashed", "{case}"),
            _ => assert_computes(&report, 42),
        }
        // The faulty call is no longer made, or it does no harm.
        let is_harmless = fault == "reordered" && report["origin"] == "disk";
        if is_harmless || (is_barred(&report) && sandbox.calls().count(step) == 0) {
            let allowed =
                if setting != Setting::Worker && DEATHS.contains(&fault) { 1..=2 } else { 0..=0 };
            return assert!(allowed.contains(&deaths), "{case}: {deaths} deaths");
        }
    }
    panic!("{case}: no verdict in seven runs, of which {deaths} died");
}

fn is_barred(report: &Value) -> bool {
    report["error"] == "CompilerCrashed"
        || report["saved"].as_str().is_some_and(|status| status.starts_with("not saved"))
}

#[test]
fn creating_from_a_binary() {
    cross("create", &[]);
}

#[test]
fn building_a_binary() {
    cross("build", &["missing"]);
}

#[test]
fn creating_a_kernel() {
    cross("kernel", &[]);
}

#[test]
fn asking_for_sizes() {
    cross("sizes", &["zero", "huge", "unwritten", "few", "changing", "overrun", "reordered"]);
}

#[test]
fn asking_for_binaries() {
    cross("binaries", &["unwritten", "few", "overrun"]);
}

#[test]
fn compiling() {
    cross("compile", &[]);
}
