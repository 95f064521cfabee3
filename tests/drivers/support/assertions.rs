//! Checks on the reports that the fixture application prints.

use serde_json::Value;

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
