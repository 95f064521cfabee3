//! The verbs that work on the folder alone.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use indicatif::HumanDuration;
use opencl_cache::{Bundle, ProgramCache, Removed};
use serde_json::{Map, json};

use crate::Outcome;
use crate::output::{Output, milliseconds};

pub fn list(cache: &ProgramCache, output: Output) -> Outcome {
    let entries = cache.entries()?;
    let records = entries.iter().map(|entry| {
        let object = json!({
            "id": entry.id(),
            "name": entry.name(),
            "device": entry.device(),
            "driver": entry.driver_version(),
            "kernels": entry.kernel_names(),
            "bytes": entry.size(),
            "compile_ms": milliseconds(entry.compile_time()),
            "last_used": entry.last_used().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        });
        let name = entry.name().or(entry.kernel_names().first().map(String::as_str)).unwrap_or("-");
        let row = [
            name.to_owned(),
            entry.kernel_names().len().to_string(),
            ByteSize(entry.size()).to_string(),
            format!("{} ago", HumanDuration(entry.last_used().elapsed().unwrap_or_default())),
            entry.device().to_owned(),
            entry.driver_version().to_owned(),
        ];
        (object, row)
    });
    output.records(["PROGRAM", "KERNELS", "SIZE", "USED", "DEVICE", "DRIVER"], records)?;
    Ok(true)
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

pub fn removed(removed: Removed, output: Output) -> Outcome {
    let text = format!("Removed {}, {}", entries(removed.entries()), ByteSize(removed.bytes()));
    output.sentence(json!({ "entries": removed.entries(), "bytes": removed.bytes() }), text)?;
    Ok(true)
}

pub fn retry(cache: &ProgramCache, output: Output) -> Outcome {
    let forgotten = cache.forget_verdicts()?;
    output.sentence(
        json!({ "forgotten": forgotten }),
        format!("Records of failures forgotten: {forgotten}"),
    )?;
    Ok(true)
}

pub fn bundle(cache: &ProgramCache, inputs: &[PathBuf], file: &Path, output: Output) -> Outcome {
    let mut bundle = Bundle::new();
    if inputs.is_empty() {
        bundle.add_cache(cache)?;
    }
    for input in inputs {
        bundle.add_path(input)?;
    }
    if bundle.is_empty() {
        return Err("there are no entries to bundle; build the programs first".into());
    }
    bundle.write(file)?;
    let text = format!("Wrote {} to {}", entries(bundle.len() as u64), file.display());
    output.sentence(json!({ "file": file.to_string_lossy(), "entries": bundle.len() }), text)?;
    Ok(true)
}

#[cfg(feature = "remote")]
pub fn keygen(name: &str, file: &Path, output: Output) -> Outcome {
    use std::io::Write;

    let key = opencl_cache::SigningKey::generate(name)?;
    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let written = options
        .write(true)
        .create_new(true)
        .open(file)
        .and_then(|mut file| writeln!(file, "{}", key.reveal()));
    written.map_err(|error| format!("{}: {error}", file.display()))?;

    let public_key = key.public_key().to_string();
    output.sentence(
        json!({ "file": file.to_string_lossy(), "public_key": public_key }),
        &public_key,
    )?;
    Ok(true)
}

#[cfg(feature = "remote")]
pub fn push(cache: &ProgramCache, output: Output) -> Outcome {
    let uploaded = cache.push()?;
    output.sentence(json!({ "uploaded": uploaded }), format!("Uploaded {}", entries(uploaded)))?;
    Ok(true)
}

fn entries(count: u64) -> String {
    format!("{count} {}", if count == 1 { "entry" } else { "entries" })
}
