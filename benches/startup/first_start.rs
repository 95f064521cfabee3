//! First starts of an unchanged program under `opencl-cache run`: after a driver update, from a bundle of
//! sources, and with Mesa's own cache empty.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::kernels::Application;
use crate::rig::{Rig, Samples, Table};
use crate::work::BUILD;
use crate::{Result, sample};

const CASES: [&str; 6] = [
    "no cache",
    "cold, with no recipes",
    "after a driver update",
    "from a bundle of sources",
    "`warm` after a driver update",
    "the start after `warm`",
];

/// Each sample has the driver's own cache empty. An update is imitated by removing the entries and records.
pub fn recipes(rig: &Rig<'_>, mut files: Vec<PathBuf>) -> Result<Table> {
    files.truncate(rig.arguments.programs.unwrap_or(usize::MAX));
    let application = Application { name: files.len().to_string(), files, work: BUILD };
    let (tool, program) = (tool(rig)?, c_program(rig)?);
    let under_layer = || {
        let mut command = Command::new(&tool);
        command.arg("run").arg(&program);
        command
    };
    let measure = |command, own: &Path| rig.measure(command, &application, own, &rig.folder()?);

    let mut cases = CASES.map(|_| [Samples::default(), Samples::default()]);
    for _ in 0..rig.arguments.samples.min(3) {
        let (own, bundle) = (rig.folder()?, rig.folder()?.join("sources.bundle"));
        let use_tool = |words: &[&OsStr]| {
            succeed(Command::new(&tool).args(words).arg("--dir").arg(&own).envs(rig.driver_list()))
        };
        let update = || {
            let remove = |part| fs::remove_dir_all(own.join("opencl-cache-v1").join(part));
            remove("entries").and(remove("records"))
        };
        let plain = measure(Command::new(&program), &rig.folder()?)?;
        let cold = measure(under_layer(), &own)?;
        update()?;
        let updated = measure(under_layer(), &own)?;
        update()?;
        use_tool(&["bundle".as_ref(), "--sources".as_ref(), "--output".as_ref(), bundle.as_ref()])?;
        let mut with_bundle = under_layer();
        with_bundle.env("OPENCL_CACHE_PREBUILT", &bundle);
        let bundled = measure(with_bundle, &rig.folder()?)?;

        let started = Instant::now();
        use_tool(&["warm".as_ref(), "--device".as_ref(), rig.device.name().as_ref()])?;
        let warming =
            serde_json::json!({ "whole": sample::milliseconds(started), "value": plain["value"] });
        let stored = || fs::read_dir(own.join("opencl-cache-v1/entries")).map(Iterator::count);
        let (before, warmed) = (stored()?, measure(under_layer(), &own)?);
        assert_eq!(stored()?, before, "the start after `warm` has compiled");

        for (sample, [whole, cpu]) in
            [&plain, &cold, &updated, &bundled, &warming, &warmed].iter().zip(&mut cases)
        {
            assert_eq!(sample["value"], plain["value"]);
            whole.add(&sample["whole"]);
            cpu.add(&sample["cpu"]);
        }
    }
    let plain = cases[0][0].median().unwrap_or(f64::NAN);
    let row = |(name, [whole, cpu]): (&str, [Samples; 2])| {
        let ratio = Samples(whole.median().map(|own| own / plain).into_iter().collect());
        (vec![application.name.clone(), name.to_owned()], vec![whole, cpu, ratio])
    };
    let headings = &["programs", "case", "whole start, ms", "CPU, ms", "against no cache"];
    Ok(Table { headings, rows: CASES.into_iter().zip(cases).map(row).collect() })
}

/// A start with our folder full and the driver's cache empty, against one with both full.
pub fn carried(rig: &Rig<'_>, applications: &[Application]) -> Result<Table> {
    let (tool, mut rows) = (tool(rig)?, Vec::new());
    for application in applications {
        let under_layer = || -> Result<Command> {
            let (own, mut command) = (rig.own("source")?, Command::new(&tool));
            command
                .args(["run", "--"])
                .args(&rig.arguments.launcher)
                .args(rig.arguments.launcher.is_empty().then(|| own.get_program()))
                .args(own.get_args());
            Ok(command)
        };
        let (own, drivers) = (rig.folder()?, rig.folder()?);
        let cold = rig.measure(under_layer()?, application, &own, &drivers)?;
        let [mut warm, mut fresh] = <[Samples; 2]>::default();
        for _ in 0..rig.arguments.samples {
            for (samples, drivers) in [(&mut fresh, &rig.folder()?), (&mut warm, &drivers)] {
                let sample = rig.measure(under_layer()?, application, &own, drivers)?;
                assert_eq!(sample["value"], cold["value"]);
                samples.add(&sample["cpu"]);
            }
        }
        let ratio = fresh.median().zip(warm.median()).map(|(fresh, warm)| fresh / warm);
        let [cold, ratio] =
            [cold["cpu"].as_f64(), ratio].map(|one| Samples(one.into_iter().collect()));
        rows.push((vec![application.name.clone()], vec![cold, warm, fresh, ratio]));
    }
    Ok(Table {
        headings: &["application", "cold, CPU ms", "warm", "fresh", "fresh against warm"],
        rows,
    })
}

fn tool(rig: &Rig<'_>) -> Result<PathBuf> {
    if let Some(tool) = &rig.arguments.tool {
        return Ok(std::path::absolute(tool)?);
    }
    let prefix = rig.folder()?;
    succeed(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/install")).arg(&prefix))?;
    Ok(prefix.join("bin/opencl-cache"))
}

fn c_program(rig: &Rig<'_>) -> Result<PathBuf> {
    if let Some(program) = &rig.arguments.in_turn {
        return Ok(std::path::absolute(program)?);
    }
    let (source, program) = (rig.folder()?.join("in_turn.c"), rig.folder()?.join("in_turn"));
    fs::write(&source, include_str!("in_turn.c"))?;
    succeed(Command::new("cc").arg(source).arg("-o").arg(&program).arg("-lOpenCL"))?;
    Ok(program)
}

fn succeed(command: &mut Command) -> Result<()> {
    let status = command.stdout(Stdio::null()).status()?;
    if status.success() { Ok(()) } else { Err(format!("{command:?}: {status}").into()) }
}
