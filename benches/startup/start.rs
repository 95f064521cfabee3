//! Whole starts on a cold, a warm and a fresh machine, beside the floor and the peers.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use opencl_cache::Bundle;
use serde_json::Value;

use self::Machine::{Cold, Fresh, FreshWithBundle, Warm};
use crate::kernels::Application;
use crate::peers::Peers;
use crate::rig::{Rig, Samples, Table};
use crate::{Result, chart};

/// A case that has taken this long stops at five samples.
const SLOW: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Machine {
    /// Every cache is empty.
    Cold,
    /// The application has run here before.
    Warm,
    /// The contender's cache is filled and the driver's is empty, as in a new container.
    Fresh,
    /// Every cache is empty, and there is a bundle from one run on another machine.
    FreshWithBundle,
}

/// Its name, how it is measured, how its cache is filled, and on which machines it is measured.
type Contender = (&'static str, &'static str, &'static str, &'static [Machine]);

const CONTENDERS: [Contender; 14] = [
    ("no cache", "source", "", &[Cold]),
    ("the driver's own cache", "source", "source", &[Warm]),
    ("floor", "floor", "save-for-floor", &[Warm, Fresh]),
    ("Boost.Compute", "boost", "boost", &[Cold, Warm, Fresh]),
    ("PyOpenCL", "python", "python", &[Cold, Warm, Fresh]),
    ("opencl-cache", "cached", "cached", &[Cold, Warm, Fresh]),
    ("baseline", "baseline", "baseline flush", &[Cold, Warm, Fresh]),
    ("baseline, a bundle", "baseline", "baseline flush", &[FreshWithBundle]),
    ("opencl-cache, a bundle", "cached", "cached", &[FreshWithBundle]),
    ("opencl-cache, a bundle, no worker", "in-process", "cached", &[FreshWithBundle]),
    ("opencl-cache, PTX only", "ptx", "ptx", &[Cold, Fresh]),
    ("opencl-cache, a cache each", "cache-each", "", &[Cold]),
    ("opencl-cache, auto-init", "library", "", &[Cold]),
    ("opencl-cache, no worker", "in-process", "", &[Cold]),
];

struct Case {
    name: &'static str,
    way: &'static str,
    machine: Machine,
    /// The contender's cache and the driver's, as they are after two runs.
    filled: (PathBuf, PathBuf),
    spent: Duration,
    /// Those of [`FIELDS`].
    samples: [Samples; 4],
}

const FIELDS: [&str; 4] = ["whole", "cpu", "ready", "memory"];

pub fn run(rig: &Rig<'_>, applications: &[Application]) -> Result<Table> {
    let peers = Peers::find(rig)?;
    let mut rows = Vec::new();
    for application in applications {
        eprintln!("measuring {}", application.name);
        let mut cases = prepare(rig, &peers, application)?;
        let mut expected = None;
        for machine in ["cold", "warm", "fresh"] {
            // In turns, so that a slow moment of the machine falls on all alike.
            for round in 0..rig.arguments.samples {
                let is_due = |case: &&mut Case| {
                    case.machine.name() == machine && (round < 5 || case.spent < SLOW)
                };
                for case in cases.iter_mut().filter(is_due) {
                    let sample = case.measure(rig, &peers, application)?;
                    let value = sample["value"].as_f64().ok_or("no result")? as f32;
                    let has_missed = case.machine != Cold && sample["origin"] == "source";
                    if *expected.get_or_insert(value) != value || has_missed {
                        let problem = "missed, or computed another result";
                        return Err(format!("{} {problem}: {sample}", case.name).into());
                    }
                }
            }
        }

        cases.sort_by_key(|case| case.machine as u8);
        let bar = |case: &Case| Some((case.machine.name(), case.name, case.samples[0].median()?));
        let is_drawn =
            |case: &&Case| !matches!(case.way, "floor" | "baseline" | "ptx" | "cache-each");
        let bars: Vec<_> = cases.iter().filter(is_drawn).flat_map(bar).collect();
        let svg = chart::draw(&application.name, &rig.title, &bars);
        fs::write(rig.arguments.out.join(format!("{}.svg", application.name)), svg)?;
        for case in cases {
            let labels = [application.name.as_str(), case.machine.name(), case.name];
            rows.push((labels.map(str::to_owned).into(), case.samples.into()));
        }
    }
    let headings = &[
        "application",
        "machine",
        "way",
        "whole start, ms",
        "CPU time, ms",
        "building, ms",
        "peak memory, MiB",
    ];
    Ok(Table { headings, rows })
}

/// Fills the cache of each contender that applies.
fn prepare(rig: &Rig<'_>, peers: &Peers, application: &Application) -> Result<Vec<Case>> {
    let mut cases = Vec::<Case>::new();
    let mut known = Vec::<(&str, (PathBuf, PathBuf))>::new();
    for (name, way, filling, machines) in CONTENDERS {
        let is_wanted = |machine: &&Machine| {
            let label = format!("{} {name}", machine.name());
            !rig.arguments.skip.iter().any(|skipped| label.contains(skipped))
        };
        let machines = machines.iter().filter(|_| applies(way, rig, peers, application));
        for &machine in machines.filter(is_wanted) {
            let filling = if machine == Cold { "" } else { filling };
            let earlier = known.iter().find(|(known, _)| *known == filling);
            let filled = match earlier {
                Some((_, filled)) => filled.clone(),
                None => fill(rig, peers, application, [filling, way])?,
            };
            known.push((filling, filled.clone()));
            let (spent, samples) = Default::default();
            cases.push(Case { name, way, machine, filled, spent, samples });
        }
    }
    Ok(cases)
}

fn fill(
    rig: &Rig<'_>,
    peers: &Peers,
    application: &Application,
    [filling, way]: [&str; 2],
) -> Result<(PathBuf, PathBuf)> {
    let (own, drivers) = (rig.folder()?, rig.folder()?);
    if !filling.is_empty() {
        rig.measure(peers.command(rig, filling)?, application, &own, &drivers)?;
        if matches!(filling, "cached" | "baseline flush") {
            Bundle::new().add_path(&own)?.write(own.with_extension("bundle"))?;
        }
        rig.measure(peers.command(rig, way)?, application, &own, &drivers)?;
    }
    Ok((own, drivers))
}

fn applies(way: &str, rig: &Rig<'_>, peers: &Peers, application: &Application) -> bool {
    match way {
        "boost" => peers.boost.is_some(),
        "python" => peers.python.is_some(),
        "baseline" => rig.arguments.baseline.is_some(),
        "ptx" => rig.platform.contains("NVIDIA"),
        "cache-each" => application.files.len() > 1,
        "library" => cfg!(feature = "auto-init"),
        _ => true,
    }
}

impl Case {
    fn measure(
        &mut self,
        rig: &Rig<'_>,
        peers: &Peers,
        application: &Application,
    ) -> Result<Value> {
        let (started, empty) = (Instant::now(), (rig.folder()?, rig.folder()?));
        let own = if matches!(self.machine, Warm | Fresh) { &self.filled.0 } else { &empty.0 };
        let drivers = if self.machine == Warm { &self.filled.1 } else { &empty.1 };
        let mut command = peers.command(rig, self.way)?;
        if self.machine == FreshWithBundle {
            command.env("OPENCL_CACHE_PREBUILT", self.filled.0.with_extension("bundle"));
        }
        let sample = rig.measure(command, application, own, drivers)?;
        self.spent += started.elapsed();
        for (samples, field) in self.samples.iter_mut().zip(FIELDS) {
            samples.add(&sample[field]);
        }
        Ok(sample)
    }
}

impl Machine {
    fn name(self) -> &'static str {
        match self {
            Cold => "cold",
            Warm => "warm",
            Fresh | FreshWithBundle => "fresh",
        }
    }
}
