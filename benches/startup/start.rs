//! Cold against warm, beside the floor and the peers.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use crate::kernels::Program;
use crate::rig::{Rig, Samples, Table};
use crate::{Result, chart};

/// A case that has taken this long stops at three samples.
const SLOW: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Warm,
    /// The contender's cache is filled and the driver's is empty, as on a fresh machine.
    Fresh,
    Cold,
}

/// Its name, how its cache is filled, how it is measured, and in which states.
type Contender = (&'static str, &'static str, &'static str, &'static [State]);

const FILLED: &[State] = &[State::Warm, State::Fresh];
const CONTENDERS: [Contender; 10] = [
    ("no cache", "", "source", &[State::Cold]),
    ("the driver's own cache", "source", "source", &[State::Warm]),
    ("floor", "save-for-floor", "floor", FILLED),
    ("Boost.Compute", "boost", "boost", FILLED),
    ("PyOpenCL", "python", "python", FILLED),
    ("opencl-cache", "flush", "cached", FILLED),
    ("opencl-cache, saved after launch", "flush after-launch", "cached", &[State::Fresh]),
    ("opencl-cache, native code", "flush native", "native", &[State::Fresh]),
    ("opencl-cache, miss with a worker", "", "cached", &[State::Cold]),
    ("opencl-cache, miss and save in process", "", "in-process", &[State::Cold]),
];

struct Case {
    name: &'static str,
    way: &'static str,
    state: State,
    own: PathBuf,
    drivers: PathBuf,
    spent: Duration,
    /// Ready, first result, peak memory, context.
    samples: [Samples; 4],
}

pub fn run(rig: &Rig<'_>, programs: &[Program]) -> Result<Table> {
    let peers = Peers::find(rig)?;
    let mut rows = Vec::new();
    for program in programs {
        eprintln!("measuring {}", program.name);
        let measure = |way: &str, own: &Path, drivers: &Path| {
            rig.measure(peers.command(rig, way)?, &[&program.file], program.launches, own, drivers)
        };

        let mut cases = Vec::new();
        for &(name, filling, way, states) in
            CONTENDERS.iter().filter(|contender| applies(contender, rig, &peers, program))
        {
            let (own, drivers) = (rig.folder()?, rig.folder()?);
            if !filling.is_empty() {
                measure(filling, &own, &drivers)?;
                measure(way, &own, &drivers)?;
            }
            let case = |&state| Case {
                name,
                way,
                state,
                own: own.clone(),
                drivers: drivers.clone(),
                spent: Duration::ZERO,
                samples: Default::default(),
            };
            cases.extend(states.iter().map(case));
        }

        // In turns, so that a slow moment of the machine falls on all alike.
        let mut expected = None;
        for state in [State::Warm, State::Fresh, State::Cold] {
            for round in 0..rig.arguments.samples {
                let allowance = if state == State::Warm { 5 * SLOW } else { SLOW };
                for case in cases
                    .iter_mut()
                    .filter(|case| case.state == state && (round < 3 || case.spent < allowance))
                {
                    let (empty_own, empty_drivers, started) =
                        (rig.folder()?, rig.folder()?, Instant::now());
                    let own = if state == State::Cold { &empty_own } else { &case.own };
                    let sample = measure(
                        case.way,
                        own,
                        if state == State::Warm { &case.drivers } else { &empty_drivers },
                    )?;
                    case.spent += started.elapsed();

                    let value = sample["value"].as_f64().map(|value| value as f32);
                    if *expected.get_or_insert(value) != value
                        || (state != State::Cold && sample["origin"] == "source")
                    {
                        return Err(format!(
                            "{} missed, or computed another result: {sample}",
                            case.name
                        )
                        .into());
                    }
                    for (samples, field) in
                        case.samples.iter_mut().zip(["ready", "result", "memory", "context"])
                    {
                        samples.add(&sample[field]);
                    }
                }
            }
        }

        cases.sort_by_key(|case| case.state as u8);
        let charted =
            cases.iter().filter(|case| case.state == State::Warm || case.name == "no cache");
        let mut bars: Vec<_> =
            charted.filter_map(|case| Some((case.name, case.samples[0].median()?))).collect();
        bars.sort_by(|a, b| b.1.total_cmp(&a.1));
        fs::write(
            rig.arguments.out.join(format!("{}.svg", program.name)),
            chart::draw(&program.name, &rig.title, &bars),
        )?;
        for case in cases {
            let drivers = if case.state == State::Warm { "warm" } else { "empty" };
            rows.push((
                vec![program.name.clone(), case.name.to_owned(), drivers.to_owned()],
                case.samples.into(),
            ));
        }
    }
    Ok(Table {
        headings: &[
            "program",
            "way",
            "driver's cache",
            "ready, ms",
            "first result, ms",
            "peak memory, MiB",
            "context, ms",
        ],
        rows,
    })
}

/// Needs the feature `remote`, and a store and a signing key in the environment.
pub fn remote(rig: &Rig<'_>, programs: &[Program]) -> Result<Table> {
    let mut rows = Vec::new();
    for program in programs {
        let drivers = rig.folder()?;
        let ready = |way: &str, own: &Path, is_online: bool, origin: Option<&str>| -> Result<_> {
            let mut command = rig.own(way)?;
            if !is_online {
                command.env_remove("OPENCL_CACHE_REMOTE");
            }
            let sample = rig.measure(command, &[&program.file], false, own, &drivers)?;
            if origin.is_some_and(|origin| sample["origin"] != origin) {
                return Err(format!("expected a hit from {origin:?}: {sample}").into());
            }
            Ok(sample["ready"].clone())
        };
        let filled = rig.folder()?;
        ready("in-process flush", &filled, true, None)?;
        for (name, way) in [("in process", "in-process"), ("with a worker", "cached")] {
            let [mut local, mut remote] = [Samples::default(), Samples::default()];
            for _ in 0..rig.arguments.samples {
                // Without its proof, an entry is loaded as for the first time.
                let _ = fs::remove_dir_all(filled.join("opencl-cache-v1/records"));
                local.add(&ready(way, &filled, false, Some("disk"))?);
                remote.add(&ready(way, &rig.folder()?, true, Some("remote"))?);
            }
            rows.push((vec![program.name.clone(), name.to_owned()], vec![local, remote]));
        }
    }
    Ok(Table {
        headings: &["program", "proof", "first load from disk, ms", "remote hit, ms"],
        rows,
    })
}

fn applies(
    &(name, filling, way, _): &Contender,
    rig: &Rig<'_>,
    peers: &Peers,
    program: &Program,
) -> bool {
    let is_wanted = !rig.arguments.skip.iter().any(|skipped| name.contains(skipped));
    is_wanted
        && match (filling, way) {
            (_, "boost") => peers.boost.is_some(),
            (_, "python") => peers.python.is_some(),
            (_, "native") => rig.platform.contains("NVIDIA"),
            ("flush after-launch", _) => program.launches && rig.platform.contains("Portable"),
            _ => true,
        }
}

struct Peers {
    boost: Option<PathBuf>,
    python: Option<PathBuf>,
}

impl Peers {
    fn find(rig: &Rig<'_>) -> Result<Self> {
        let works = |name: &str, command: &mut Command| {
            let works = command.output().is_ok_and(|output| output.status.success());
            if !works {
                eprintln!("{name} is left out; scripts/with-opencl cargo bench installs it");
            }
            works
        };
        let folder = rig.folder()?;
        fs::write(folder.join("boost.cpp"), include_str!("peers/boost.cpp"))?;
        let flags = "-O2 -w boost.cpp -o boost -lOpenCL -lboost_filesystem".split(' ');
        let build = || {
            works("Boost.Compute", Command::new("c++").args(flags).current_dir(&folder))
                .then(|| folder.join("boost"))
        };

        let installed = env::var_os("OPENCL_CACHE_DEV_TOOLS")
            .map(|tools| Path::new(&tools).join("python/bin/python"));
        let python = rig.arguments.python.clone().or(installed).unwrap_or_else(|| "python3".into());
        let has_pyopencl = works("PyOpenCL", Command::new(&python).args(["-c", "import pyopencl"]));
        Ok(Self {
            boost: rig.arguments.boost.clone().or_else(build),
            python: has_pyopencl.then_some(python),
        })
    }

    fn command(&self, rig: &Rig<'_>, way: &str) -> Result<Command> {
        match (way, &self.boost, &self.python) {
            ("boost", Some(boost), _) => Ok(Command::new(boost)),
            ("python", _, Some(python)) => {
                let mut command = Command::new(python);
                command.args(["-c", include_str!("peers/with_pyopencl.py")]);
                Ok(command)
            }
            _ => rig.own(way),
        }
    }
}
