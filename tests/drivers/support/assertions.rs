//! Checks on the reports that the fixture application prints.

use std::fs;

use serde_json::Value;

use super::{Run, Sandbox, set_modified};

/// Checks a report's origin, and the result on every device.
#[track_caller]
pub fn assert_built(report: &Value, origin: &str, result: i32) {
    assert_eq!(report["origin"], origin, "{report}");
    assert_computes(report, result);
}

#[track_caller]
pub fn assert_computes(report: &Value, result: i32) {
    let results = report["results"].as_array().filter(|results| !results.is_empty());
    assert!(
        results.is_some_and(|results| results.iter().all(|each| *each == result)),
        "expected {result}: {report}"
    );
}

#[track_caller]
pub fn assert_says(text: &Value, wanted: &str) {
    assert!(
        text.as_str().is_some_and(|text| text.contains(wanted)),
        "expected {wanted:?} in {text}"
    );
}

/// Cold, warm, and again after the header at `path` has changed.
#[track_caller]
pub fn assert_tracked(sandbox: &Sandbox, path: &str, run: impl Fn() -> Value) {
    sandbox.write(path, "#define V 1\n");
    assert_built(&run(), "source", 1);
    assert_built(&run(), "disk", 1);

    // The same size and the same time.
    let modified = fs::metadata(sandbox.work(path)).unwrap().modified().unwrap();
    sandbox.write(path, "#define V 2\n");
    set_modified(&sandbox.work(path), modified);
    assert_built(&run(), "source", 2);
}

/// For an application that has built two programs.
#[track_caller]
pub fn assert_built_with_one_warning(run: &Run, cause: &str) {
    assert!(
        run.reports().len() == 2 && run.warnings() == 1 && run.stderr.contains(cause),
        "{run:#?}"
    );
    run.reports().iter().for_each(|report| assert_built(report, "source", 42));
}
