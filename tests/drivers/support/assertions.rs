//! Checks on the reports that the fixture application prints.

use std::fs;

use serde_json::Value;

use super::Sandbox;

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
    fs::File::open(sandbox.work(path)).unwrap().set_modified(modified).unwrap();
    assert_built(&run(), "source", 2);
}
