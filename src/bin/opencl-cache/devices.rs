//! Listing the devices, and choosing among them.

use opencl_cache::{Context, Device};
use serde_json::json;

use crate::Outcome;
use crate::output::Output;

pub fn list(output: Output) -> Outcome {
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

/// One context per platform, for the devices that `choice` names.
pub fn contexts(choice: Option<&str>) -> Result<Vec<Context>, Box<dyn std::error::Error>> {
    let devices = choice.map_or_else(|| Ok(vec![Device::first()?]), named)?;
    let platforms = devices.chunk_by(|a, b| a.platform().ok() == b.platform().ok());
    Ok(platforms.map(Context::new).collect::<Result<_, _>>()?)
}

pub fn named(choice: &str) -> Result<Vec<Device>, Box<dyn std::error::Error>> {
    let (all, choice) = (Device::all()?, choice.trim());
    Ok(if choice.eq_ignore_ascii_case("all") { all } else { vec![choose(&all, choice)?] })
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
