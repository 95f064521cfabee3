//! What all suites share: the device, scratch folders, new processes, and tables of medians.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fmt, fs};

use opencl_cache::Device;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::kernels::Application;
use crate::{Arguments, Result, cpu_time, sample, work};

const DRIVER_LIST: &str = "OCL_ICD_FILENAMES";

pub struct Rig<'a> {
    pub arguments: &'a Arguments,
    pub device: Device,
    pub platform: String,
    pub title: String,
    scratch: TempDir,
    /// As it was before NVIDIA's loader cut it short.
    drivers: Option<OsString>,
}

impl<'a> Rig<'a> {
    pub fn new(arguments: &'a Arguments) -> Result<Self> {
        let drivers = env::var_os(DRIVER_LIST);
        let device = sample::device(&arguments.device)?;
        let platform = device.platform()?.name();
        let cores = std::thread::available_parallelism()?;
        let title =
            format!("{} ({platform} {}), {cores} cores", device.name(), device.driver_version());
        eprintln!("{title}");
        fs::create_dir_all(&arguments.out)?;
        cpu_time::adopt_orphans()?;
        Ok(Self { arguments, device, platform, title, scratch: TempDir::new()?, drivers })
    }

    /// A new, empty folder.
    pub fn folder(&self) -> Result<PathBuf> {
        Ok(TempDir::new_in(&self.scratch)?.keep())
    }

    /// A sample of our own executable. `way` is one that `sample::take` knows.
    pub fn own(&self, way: &str) -> Result<Command> {
        let mut command = Command::new(env::current_exe()?);
        command.args([sample::ARGUMENT, way]);
        Ok(command)
    }

    /// The variable that a new process needs to find the same drivers, if any.
    pub fn driver_list(&self) -> Option<(&str, &OsString)> {
        self.drivers.as_ref().map(|list| (DRIVER_LIST, list))
    }

    /// Runs one sample, with the contender's cache in `own` and the driver's in `drivers`. To its
    /// line it adds `whole`, the time from starting the process until that line arrived, and `cpu`,
    /// the processor time of all its processes until the last has ended.
    pub fn measure(
        &self,
        mut command: Command,
        application: &Application,
        own: &Path,
        drivers: &Path,
    ) -> Result<Value> {
        command.arg(self.device.name()).arg(application.work).args(&application.files);
        command.envs(["OPENCL_CACHE_DIR", "HOME", "XDG_CACHE_HOME"].map(|name| (name, own)));
        command.envs(
            ["POCL_CACHE_DIR", "CUDA_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "NEO_CACHE_DIR"]
                .map(|name| (name, drivers)),
        );
        command.env("SAMPLE_STAGES", work::STAGES);
        command.envs(self.driver_list());
        command.envs(self.arguments.jobs.map(|jobs| (sample::JOBS, jobs.to_string())));
        let errors = self.scratch.path().join("errors");
        command.stdout(Stdio::piped()).stderr(fs::File::create(&errors)?);

        let (cpu_before, started) = (cpu_time::of_children(), Instant::now());
        let mut child = command.spawn()?;
        let (mut sample, mut printed) = (None, Vec::new());
        for line in BufReader::new(child.stdout.take().ok_or("no output")?).lines() {
            let (line, whole) = (line?, sample::milliseconds(started));
            match serde_json::from_str::<Value>(&line) {
                Ok(value) => sample.insert(value)["whole"] = json!(whole),
                Err(_) => printed.push(line),
            }
        }
        child.wait()?;
        let failure =
            || format!("a sample failed: {}", fs::read_to_string(errors).unwrap_or_default());
        let mut sample = sample.ok_or_else(failure)?;
        sample["cpu"] =
            json!(cpu_time::of_children().zip(cpu_before).map(|(now, then)| now - then));
        sample["printed"] = json!(printed.join("\n"));
        Ok(sample)
    }
}

#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn add(&mut self, value: &Value) {
        self.0.extend(value.as_f64());
    }

    pub fn quantile(&self, fraction: f64) -> Option<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted.get(((sorted.len().max(1) - 1) as f64 * fraction).round() as usize).copied()
    }

    pub fn median(&self) -> Option<f64> {
        self.quantile(0.5)
    }
}

/// The median, and half the distance between the quartiles.
impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [Some(low), Some(median), Some(high)] =
            [0.25, 0.5, 0.75].map(|fraction| self.quantile(fraction))
        else {
            return Ok(());
        };
        let digits = usize::from(median.abs() < 100.0) + usize::from(median.abs() < 10.0);
        write!(f, "{median:.digits$}")?;
        if self.0.len() > 1 { write!(f, " ± {:.digits$}", (high - low) / 2.0) } else { Ok(()) }
    }
}

pub struct Table {
    /// Those of the labels, then those of the samples.
    pub headings: &'static [&'static str],
    pub rows: Vec<(Vec<String>, Vec<Samples>)>,
}

impl Table {
    pub fn markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let rows = self.rows.iter().map(|(labels, samples)| {
            line(labels.iter().cloned().chain(samples.iter().map(Samples::to_string)).collect())
        });
        format!(
            "| {} |\n|{}\n{}",
            self.headings.join(" | "),
            "---|".repeat(self.headings.len()),
            rows.collect::<String>()
        )
    }

    pub fn json(&self) -> Value {
        let row = |(labels, samples): &(Vec<String>, Vec<Samples>)| {
            let samples = samples
                .iter()
                .map(|samples| json!({ "median": samples.median(), "samples": samples.0 }));
            let cells = labels.iter().map(|label| json!(label)).chain(samples);
            Value::Object(
                self.headings.iter().map(|heading| (*heading).to_owned()).zip(cells).collect(),
            )
        };
        self.rows.iter().map(row).collect()
    }
}
