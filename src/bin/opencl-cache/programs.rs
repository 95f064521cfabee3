//! The verbs `build` and `explain`.

use std::time::Instant;

use opencl_cache::{
    Builder, DeviceReport, Mode, Origin, Program, ProgramCache, Request, SaveStatus,
};
use serde_json::json;

use crate::Outcome;
use crate::arguments::Programs;
use crate::devices::contexts;
use crate::output::{Output, complain_of, milliseconds, progress_bar};

pub fn build(
    builder: impl FnOnce() -> Builder,
    programs: &Programs,
    requires_saved: bool,
    output: Output,
) -> Outcome {
    let contexts = contexts(programs.device.as_deref())?;
    let started = Instant::now();
    let cache = builder().build();
    let opening = started.elapsed();

    let requests = programs.requests.readable()?;
    let mut is_success = requests.len() == programs.requests.files.len();
    let total = requests.len() * contexts.len();
    let bar = progress_bar("building {bar:30} {pos}/{len} {elapsed}", total);
    let mut built = Vec::new();
    for context in &contexts {
        let each = requests.iter().map(|(_, request)| request.clone().wait_for_save());
        let results = cache.build_all_with_progress(context, each, |progress| {
            if let Err(error) = progress.result() {
                bar.suspend(|| complain_of(requests[progress.index()].0, error));
                is_success = false;
            }
            bar.inc(1);
        });
        built.extend(
            requests.iter().zip(results).filter_map(|(own, result)| Some((own, result.ok()?))),
        );
    }
    bar.finish_and_clear();

    let mut records = Vec::new();
    for ((file, request), program) in &built {
        let not_saved = why_not_saved(&cache, request, program);
        if let Some(why) = not_saved.as_ref().filter(|_| requires_saved) {
            complain_of(file, &format!("it is not saved: {why}"));
            is_success = false;
        }
        let (file, report, kernels) =
            (file.to_string_lossy(), program.report(), program.kernel_names());
        let object = json!({
            "file": file,
            "origin": report.origin().name(),
            "reason": report.reason().map(ToString::to_string),
            "kernels": kernels,
            "ms": milliseconds(opening + report.elapsed()),
            "saved": not_saved.is_none(),
            "not_saved_reason": not_saved,
        });
        records.push((object, [file.into_owned(), kernels.len().to_string(), report.to_string()]));
    }
    output.records(["FILE", "KERNELS", "RESULT"], records)?;
    Ok(is_success)
}

/// A save can succeed and its entry be evicted by the next, so this looks as a later build would.
fn why_not_saved(cache: &ProgramCache, request: &Request, program: &Program) -> Option<String> {
    // In the mode `rebuild`, every look would be a miss.
    let outlooks = match cache.explain(program.context(), request.clone().mode(Mode::ReadOnly)) {
        Ok(outlooks) => outlooks,
        Err(error) => return Some(error.to_string()),
    };
    let is_here =
        |outlook: &DeviceReport| matches!(outlook.origin(), Origin::Disk | Origin::Prebuilt);
    let report = program.report();
    let (outlook, built) = outlooks.iter().zip(report.devices()).find(|(own, _)| !is_here(own))?;
    Some(match (built.save_status(), outlook.reason()) {
        (Some(SaveStatus::NotSaved { reason, .. }), _) | (_, Some(reason)) => reason.to_string(),
        _ => "it is only in the remote store".to_owned(),
    })
}

pub fn explain(cache: &ProgramCache, programs: &Programs, output: Output) -> Outcome {
    let requests = programs.requests.readable()?;
    let mut is_success = requests.len() == programs.requests.files.len();
    let mut records = Vec::new();
    for context in contexts(programs.device.as_deref())? {
        for (file, request) in &requests {
            let outlooks = cache.explain(&context, request.clone()).unwrap_or_else(|error| {
                complain_of(file, &error);
                is_success = false;
                Vec::new()
            });
            for outlook in outlooks {
                let (file, device, origin) =
                    (file.to_string_lossy(), outlook.device().name(), outlook.origin());
                let reason = outlook.reason().map(ToString::to_string);
                let object = json!({
                    "file": file,
                    "device": device,
                    "origin": origin.name(),
                    "reason": reason,
                    "reason_kind": outlook.reason().map(|reason| reason.kind().name()),
                });
                let text = match origin {
                    Origin::Source => format!("miss: {}", reason.unwrap_or_default()),
                    _ => format!("hit: {}", origin.name()),
                };
                records.push((object, [file.into_owned(), device, text]));
            }
        }
    }
    output.records(["FILE", "DEVICE", "OUTLOOK"], records)?;
    Ok(is_success)
}
