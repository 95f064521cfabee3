//! The verb `warm`.

use std::path::PathBuf;
use std::time::Instant;

use opencl_cache::{Device, ProgramCache, Replay, WarmOptions};
use serde_json::json;

use crate::output::{Output, complain, progress_bar};
use crate::{Outcome, devices};

pub fn warm(
    cache: &ProgramCache,
    bundles: &[PathBuf],
    device: Option<&str>,
    output: Output,
) -> Outcome {
    let mut options = bundles.iter().fold(WarmOptions::new(), WarmOptions::bundle);
    if let Some(choice) = device {
        options = options.devices(devices::named(choice)?);
    }
    let (started, bar) =
        (Instant::now(), progress_bar("warming {bar:30} {pos}/{len} {elapsed}", 0));
    let replays = cache.warm_with(&options, |done, total| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    });
    bar.finish_and_clear();
    let replays = replays?;

    for replay in &replays {
        let (name, device) = (replay.name(), replay.device().map(Device::name));
        let error = replay.error().map(ToString::to_string);
        if output.is_json {
            let object = json!({ "name": name, "device": device, "outcome": outcome(replay), "error": error });
            output.sentence(object, "")?;
        } else if let Some(error) = error {
            let on = device.map(|device| format!(" on {device}")).unwrap_or_default();
            complain(format!("error: {name}{on} cannot be replayed: {error}"));
        }
    }
    let [compiled, cached, failed] = ["compiled", "cached", "failed"]
        .map(|wanted| replays.iter().filter(|replay| outcome(replay) == wanted).count());
    if replays.is_empty() {
        complain(
            "There are no recipes of the last 30 days. They are kept as programs are built through the cache.",
        );
    } else if !output.is_json {
        let seconds = started.elapsed().as_secs_f64();
        let text = format!(
            "{compiled} compiled, {cached} cached already, {failed} not replayed, in {seconds:.1} s"
        );
        output.sentence(json!(null), text)?;
    }
    Ok(failed == 0)
}

fn outcome(replay: &Replay) -> &'static str {
    match (replay.error(), replay.was_compiled()) {
        (Some(_), _) => "failed",
        (None, true) => "compiled",
        (None, false) => "cached",
    }
}
