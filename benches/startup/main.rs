//! Start-up time, each sample in a new process. `docs/performance.md` has method and results.

mod chart;
mod cpu_time;
mod first_start;
mod folder;
mod kernels;
mod native;
mod parallel;
mod peers;
mod remote;
mod rig;
mod sample;
mod start;
mod work;

use std::path::PathBuf;
use std::{env, fs};

use clap::{Parser, ValueEnum};
use serde_json::json;

use crate::rig::Rig;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Parser)]
struct Arguments {
    #[arg(default_values = ["start", "parallel", "update", "carried", "recipes", "scale"])]
    suites: Vec<Suite>,
    /// Part of the device's name [default: the first device]
    #[arg(long, default_value = "")]
    device: String,
    /// Our applications to measure. There is also `medium`
    #[arg(long, value_delimiter = ',', default_value = "tiny,twelve,large,darktable")]
    only: Vec<String>,
    /// A .cl file or a folder of them, to build instead. May be repeated
    #[arg(long, value_name = "PATH")]
    kernels: Vec<PathBuf>,
    /// The folder of darktable's kernels [default: the one from scripts/with-opencl]
    #[arg(long)]
    darktable: Option<PathBuf>,
    /// Per case. A slow case stops at five
    #[arg(long, default_value_t = 21)]
    samples: usize,
    /// Leave out the cases whose name has this in it. May be repeated
    #[arg(long)]
    skip: Vec<String>,
    /// How many programs `build_all` builds at once [default: its own choice]
    #[arg(long)]
    jobs: Option<usize>,
    /// The folder for the table, the JSON and the chart
    #[arg(long, default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/startup"))]
    out: PathBuf,
    /// A build of peers/boost.cpp [default: built with c++]
    #[arg(long)]
    boost: Option<PathBuf>,
    /// A Python that has PyOpenCL [default: the one from scripts/with-opencl]
    #[arg(long)]
    python: Option<PathBuf>,
    /// How many of the programs `update` builds [default: all]
    #[arg(long)]
    programs: Option<usize>,
    /// The tool, with its layer installed [default: built with scripts/install]
    #[arg(long)]
    tool: Option<PathBuf>,
    /// A build of in_turn.c [default: built with cc]
    #[arg(long)]
    in_turn: Option<PathBuf>,
    /// The words that start this benchmark for `carried`, if the driver needs another C library
    #[arg(long, value_delimiter = ' ', allow_hyphen_values = true)]
    launcher: Vec<String>,
    /// Another version's build of this benchmark, to measure side by side
    #[arg(long)]
    baseline: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Suite {
    /// Cold, warm and fresh machines, beside the floor and the peers
    Start,
    /// Many programs, one after another and at once
    Parallel,
    /// Many programs under the layer: after a driver update, from a bundle of sources, and after `warm`
    Update,
    /// A start under the layer with the driver's own cache empty, which matters most on Mesa
    Carried,
    /// Hits and misses with no recipes, and among 100 and among 10,000
    Recipes,
    /// What a miss costs beyond the driver's own work
    Misses,
    /// Hits and stores among 100 and among 100,000 entries
    Scale,
    /// Following the includes of --kernels, once and ten times over
    Scan,
    /// A hit in the store that the environment names, against a first load from disk
    Remote,
    /// NVIDIA's machine code against the source build: results and run time
    Native,
}

fn main() -> Result<()> {
    if env::args_os().nth(1).is_some_and(|argument| argument == sample::ARGUMENT) {
        return sample::take(&env::args().skip(2).collect::<Vec<_>>());
    }
    opencl_cache::init();
    let arguments = Arguments::parse();
    let rig = Rig::new(&arguments)?;

    let mut text = format!("# {}\n", rig.title);
    let mut results = serde_json::Map::new();
    for suite in &arguments.suites {
        let table = match suite {
            Suite::Start => start::run(&rig, &kernels::applications(&rig)?)?,
            Suite::Parallel => parallel::run(&rig, kernels::real_files(&rig)?)?,
            Suite::Update => first_start::recipes(&rig, kernels::real_files(&rig)?)?,
            Suite::Carried => first_start::carried(&rig, &kernels::applications(&rig)?)?,
            Suite::Recipes => folder::recipes(&rig)?,
            Suite::Misses => folder::misses(&rig)?,
            Suite::Scale => folder::scale(&rig)?,
            Suite::Scan => folder::scan(&rig, &kernels::real_files(&rig)?)?,
            Suite::Native => native::run(&rig)?,
            Suite::Remote => remote::run(&rig, &kernels::applications(&rig)?)?,
        };
        let name =
            suite.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        text += &format!("\n## {name}\n\n{}", table.markdown());
        results.insert(name, table.json());
    }
    fs::write(arguments.out.join("results.md"), &text)?;
    fs::write(
        arguments.out.join("results.json"),
        format!("{:#}\n", json!({ "device": rig.title, "suites": results })),
    )?;
    println!("{text}\nWritten to {}", arguments.out.display());
    Ok(())
}
