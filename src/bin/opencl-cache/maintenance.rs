//! The verbs that work on the folder alone.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytesize::ByteSize;
use indicatif::HumanDuration;
use opencl_cache::{EntryInfo, ProgramCache, Removed, VerdictInfo};
use serde_json::{Map, Value, json};

use crate::Outcome;
use crate::output::{Output, complain, entries, milliseconds};

/// A verb sees one namespace, and a user may not know that a library has chosen another.
pub fn point_out_namespaces(cache: &ProgramCache, chosen: Option<&str>) {
    let names = cache.namespaces().unwrap_or_default();
    let is_empty = || cache.stats().is_ok_and(|stats| stats.entries() == 0);
    let problem = match chosen {
        _ if names.is_empty() => return,
        None => "This leaves out the folder's namespaces",
        Some(chosen) if names.iter().all(|name| name != chosen) && is_empty() => {
            "That namespace has no entries"
        }
        Some(_) => return,
    };
    complain(format!("{problem}. Try --namespace with one of these: {}", names.join(", ")));
}

pub fn list(cache: &ProgramCache, output: Output) -> Outcome {
    print_entries(&cache.entries()?, output)
}

pub fn print_entries(entries: &[EntryInfo], output: Output) -> Outcome {
    let records = entries.iter().map(|entry| {
        let last_used = Some(entry.last_used()).filter(|time| *time != UNIX_EPOCH);
        let object = json!({
            "id": entry.id(),
            "name": entry.name(),
            "device": entry.device(),
            "driver": entry.driver_version(),
            "kernels": entry.kernel_names(),
            "bytes": entry.size(),
            "compile_ms": milliseconds(entry.compile_time()),
            "last_used": unix_time(entry.last_used()),
            "options": entry.options(),
            "variables": entry.variables(),
        });
        let name = entry.name().or(entry.kernel_names().first().map(String::as_str)).unwrap_or("-");
        let age =
            |time: SystemTime| format!("{} ago", HumanDuration(time.elapsed().unwrap_or_default()));
        let row = [
            name.to_owned(),
            entry.kernel_names().len().to_string(),
            ByteSize(entry.size()).to_string(),
            last_used.map_or("-".to_owned(), age),
            entry.device().to_owned(),
            match entry.variables() {
                [] => entry.driver_version().to_owned(),
                names => format!("{} with {}", entry.driver_version(), names.join(", ")),
            },
            entry.options().unwrap_or("(not recorded)").to_owned(),
        ];
        (object, row)
    });
    output
        .records(["PROGRAM", "KERNELS", "SIZE", "USED", "DEVICE", "DRIVER", "OPTIONS"], records)?;
    Ok(true)
}

pub fn verdicts(cache: &ProgramCache, output: Output) -> Outcome {
    let verdicts = cache.verdicts()?;
    let end = |wait: Option<Duration>| Some(unix_time(SystemTime::now().checked_add(wait?)?));
    let records = verdicts.iter().map(|verdict| {
        let object = json!({
            "id": verdict.id(),
            "name": verdict.name(),
            "whole_driver": verdict.is_for_driver(),
            "device": verdict.device(),
            "step": verdict.step(),
            "cause": verdict.cause(),
            "ends": end(verdict.ends_in()),
            "ends_for_workers": end(verdict.ends_for_workers_in()),
        });
        let unnamed = if verdict.is_for_driver() { "(all)" } else { &verdict.id()[..16] };
        let row = [
            verdict.name().unwrap_or(unnamed).to_owned(),
            verdict.device().unwrap_or("-").to_owned(),
            verdict.step().to_owned(),
            describe_end(verdict),
            verdict.cause().lines().next().unwrap_or_default().to_owned(),
        ];
        (object, row)
    });
    output.records(["PROGRAM", "DEVICE", "STEP", "ENDS", "CAUSE"], records)?;
    Ok(true)
}

fn describe_end(verdict: &VerdictInfo) -> String {
    match (verdict.ends_in(), verdict.ends_for_workers_in()) {
        (Some(wait), _) => format!("in {}", HumanDuration(wait)),
        (None, Some(Duration::ZERO)) => "when a worker succeeds".to_owned(),
        (None, Some(wait)) => {
            format!("when a worker succeeds (next try in {})", HumanDuration(wait))
        }
        (None, None) => "with `retry`, or a new driver".to_owned(),
    }
}

fn unix_time(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

pub fn stats(cache: &ProgramCache, output: Output) -> Outcome {
    let stats = cache.stats()?;
    let reasons = stats.misses_by_reason().iter().map(|(kind, count)| (kind.name(), count));
    let object = json!({
        "dir": stats.dir().to_string_lossy(),
        "entries": stats.entries(),
        "bytes": stats.size(),
        "max_bytes": stats.max_size(),
        "verdicts": stats.verdicts(),
        "hits": stats.hits(),
        "misses": stats.misses(),
        "misses_by_reason": reasons.clone().map(|(name, count)| (name.to_owned(), json!(count))).collect::<Map<_, _>>(),
        "saved_ms": milliseconds(stats.time_saved()),
    });
    let saved = Duration::from_millis(stats.time_saved().as_millis() as u64);
    let rows = [
        ("Folder", stats.dir().display().to_string()),
        ("Entries", stats.entries().to_string()),
        ("Size", format!("{} of {}", ByteSize(stats.size()), ByteSize(stats.max_size()))),
        ("Verdicts", stats.verdicts().to_string()),
        ("Time saved", humantime::format_duration(saved).to_string()),
        ("Hits", stats.hits().to_string()),
        ("Misses", stats.misses().to_string()),
    ];
    let rows = rows.into_iter().map(|(label, value)| [label.to_owned(), value]);
    output.summary(
        object,
        rows.chain(reasons.map(|(name, count)| [format!("  {name}"), count.to_string()])),
    )?;
    Ok(true)
}

pub fn verify(cache: &ProgramCache, output: Output) -> Outcome {
    let (damaged, sound) = (cache.verify()?, cache.stats()?.entries());
    output.sentence(
        json!({ "sound": sound, "damaged": damaged }),
        format!("{} sound, {damaged} damaged and removed", entries(sound)),
    )?;
    Ok(damaged == 0)
}

pub fn prune(cache: &ProgramCache, max_age: Option<Duration>, output: Output) -> Outcome {
    let (object, text) = describe_removed(cache.prune(max_age)?);
    output.sentence(object, text)?;
    Ok(true)
}

pub fn clear(cache: &ProgramCache, output: Output) -> Outcome {
    let (mut object, mut text) = describe_removed(cache.clear()?);
    let others = cache.namespaces()?;
    if !others.is_empty() {
        text += &format!(". These namespaces remain, and need --namespace: {}", others.join(", "));
    }
    object["namespaces"] = json!(others);
    output.sentence(object, text)?;
    Ok(true)
}

fn describe_removed(removed: Removed) -> (Value, String) {
    let text = format!("Removed {}, {}", entries(removed.entries()), ByteSize(removed.bytes()));
    (json!({ "entries": removed.entries(), "bytes": removed.bytes() }), text)
}

pub fn retry(cache: &ProgramCache, output: Output) -> Outcome {
    let forgotten = cache.forget_verdicts()?;
    output.sentence(
        json!({ "forgotten": forgotten }),
        format!("Records of failures forgotten: {forgotten}"),
    )?;
    Ok(true)
}
