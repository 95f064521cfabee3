//! The verbs that need a driver.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use opencl_cache::{Builder, Context, Device, Origin, ProgramCache, Request};
use serde_json::json;

use crate::Outcome;
use crate::arguments::Programs;
use crate::output::{Output, complain, milliseconds, plain};

/// Enough of a module for the library to refuse it as too large.
const PAST_THE_LIMIT: u64 = (1 << 30) + 1;

pub fn devices(output: Output) -> Outcome {
    let mut records = Vec::new();
    for (index, device) in Device::all()?.iter().enumerate() {
        let (name, platform, driver) =
            (device.name(), device.platform()?.name(), device.driver_version());
        let object =
            json!({ "index": index, "name": name, "platform": platform, "driver": driver });
        records.push((object, [index.to_string(), name, platform, driver]));
    }
    output.records(["N", "DEVICE", "PLATFORM", "DRIVER"], records)?;
    Ok(true)
}

pub fn build(builder: impl FnOnce() -> Builder, programs: &Programs, output: Output) -> Outcome {
    let contexts = contexts(programs.device.as_deref())?;
    let started = Instant::now();
    let cache = builder().build();
    let opening = started.elapsed();

    let (files, requests, mut is_success) = requests(programs);
    let bar = progress_bar("building {bar:30} {pos}/{len} {elapsed}", files.len() * contexts.len());
    let mut built = Vec::new();
    for context in &contexts {
        let results = cache.build_all_with_progress(context, requests.clone(), |progress| {
            let file = files[progress.index()];
            if let Err(error) = progress.result() {
                bar.suspend(|| complain_of(file, error));
                is_success = false;
            }
            bar.inc(1);
        });
        built.extend(
            files
                .iter()
                .zip(results)
                .filter_map(|(file, result)| Some((file.to_string_lossy(), result.ok()?))),
        );
    }
    bar.finish_and_clear();

    let records = built.iter().map(|(file, program)| {
        let (report, kernels) = (program.report(), program.kernel_names());
        let object = json!({
            "file": file,
            "origin": report.origin().name(),
            "reason": report.reason().map(ToString::to_string),
            "kernels": kernels,
            "ms": milliseconds(opening + report.elapsed()),
        });
        (object, [file.to_string(), kernels.len().to_string(), report.to_string()])
    });
    let printed = output.records(["FILE", "KERNELS", "RESULT"], records);

    let bar = progress_bar("saving {spinner} {elapsed}", 0);
    cache.flush();
    bar.finish_and_clear();
    Ok(printed.map(|()| is_success)?)
}

pub fn explain(cache: &ProgramCache, programs: &Programs, output: Output) -> Outcome {
    let (files, requests, mut is_success) = requests(programs);
    let mut records = Vec::new();
    for context in contexts(programs.device.as_deref())? {
        for (file, request) in files.iter().zip(&requests) {
            let outlooks = cache.explain(&context, request.clone()).unwrap_or_else(|error| {
                complain_of(file, &error);
                is_success = false;
                Vec::new()
            });
            for outlook in outlooks {
                let (file, device, origin) =
                    (file.to_string_lossy(), outlook.device().name(), outlook.origin());
                let reason = outlook.reason().map(ToString::to_string);
                let kind = outlook.reason().map(|reason| reason.kind().name());
                let object = json!({ "file": file, "device": device, "origin": origin.name(), "reason": reason, "reason_kind": kind });
                let verdict = match origin {
                    Origin::Source => format!("miss: {}", reason.unwrap_or_default()),
                    _ => format!("hit: {}", origin.name()),
                };
                records.push((object, [file.into_owned(), device, verdict]));
            }
        }
    }
    output.records(["FILE", "DEVICE", "OUTLOOK"], records)?;
    Ok(is_success)
}

/// The files with their requests, and whether that is all of them.
fn requests(programs: &Programs) -> (Vec<&Path>, Vec<Request>, bool) {
    let request = |file: &Path| {
        // What is no regular file is left to `Request::file`, which says what it is.
        let request = if file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("spv"))
            && file.is_file()
        {
            let mut module = Vec::new();
            let read = File::open(file)
                .and_then(|file| file.take(PAST_THE_LIMIT).read_to_end(&mut module));
            read.inspect_err(|error| complain_of(file, error)).ok()?;
            Request::il(module).name(file.to_string_lossy())
        } else {
            Request::file(file)
        };
        Some(programs.options.iter().fold(request, Request::options))
    };
    let (files, requests): (Vec<_>, Vec<_>) =
        programs.files.iter().filter_map(|file| Some((file.as_path(), request(file)?))).unzip();
    let is_complete = files.len() == programs.files.len();
    (files, requests, is_complete)
}

fn complain_of(file: &Path, error: &dyn std::error::Error) {
    let (file, error) = (file.to_string_lossy(), error.to_string());
    let cause = error.strip_prefix(&*file).map_or_else(|| format!(": {error}"), str::to_owned);
    complain(format!("error: {}{cause}", plain(&file, &[])));
}

/// One context per platform, for the devices that `choice` names.
fn contexts(choice: Option<&str>) -> Result<Vec<Context>, Box<dyn std::error::Error>> {
    let devices = match choice.map(str::trim) {
        None => vec![Device::first()?],
        Some(choice) if choice.eq_ignore_ascii_case("all") => Device::all()?,
        Some(choice) => vec![choose(&Device::all()?, choice)?],
    };
    let platforms = devices.chunk_by(|a, b| a.platform().ok() == b.platform().ok());
    Ok(platforms.map(Context::new).collect::<Result<_, _>>()?)
}

fn choose(devices: &[Device], choice: &str) -> Result<Device, String> {
    if let Some(device) = choice.parse().ok().and_then(|index: usize| devices.get(index)) {
        return Ok(device.clone());
    }
    let wanted = choice.to_lowercase();
    // A small number is an index out of range; a large one may be a model, such as 4090.
    let is_index = choice.len() < 3 && choice.parse::<u8>().is_ok();
    let names = |device: &Device| {
        [device.name(), device.platform().map(|platform| platform.name()).unwrap_or_default()]
    };
    let matching = |test: &dyn Fn(&[String; 2]) -> bool| {
        let found: Vec<_> = devices
            .iter()
            .filter(|device| !is_index && test(&names(device).map(|name| name.to_lowercase())))
            .collect();
        Some(found).filter(|found| !found.is_empty())
    };
    let found = (matching(&|[name, _]| *name == wanted))
        .or_else(|| matching(&|[name, _]| name.contains(&wanted)))
        .or_else(|| matching(&|[_, platform]| platform.contains(&wanted)));

    let problem = match found {
        Some(found) if found.iter().all(|device| device.name() == found[0].name()) => {
            return Ok(found[0].clone());
        }
        Some(_) => "several devices match",
        None => "no device matches",
    };
    let listing: String = devices
        .iter()
        .enumerate()
        .map(|(index, device)| format!("\n  {index}  {}", device.name()))
        .collect();
    Err(format!("{problem} {choice:?}; choose one of{listing}"))
}

/// It draws on a terminal only.
fn progress_bar(template: &str, length: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(length as u64).with_style(style);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}
