//! What a worker is asked to do, and what it says back. Plain data.

use std::ffi::OsString;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::query::Differences;
use crate::base::spec::ProgramSpec;
use crate::config::Settings;
use crate::crash::{CrashKeys, Step};

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    /// The cache's settings, with the request's mode and time limit.
    pub settings: Settings,
    /// The platform's name, which spares the worker from waking other drivers.
    pub platform: String,
    pub devices: Vec<DeviceId>,
    /// The application's working directory, if it has a path that leads there.
    pub directory: Option<OsString>,
    pub stack_size: usize,
    pub allowance: Allowance,
    pub task: Task,
}

/// What a job's time limit depends on, besides the setting.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Allowance {
    /// How long the program took to compile, if it has been compiled.
    pub compile_time: Duration,
    /// How long each step of a save may take before it is given up.
    pub budget: Option<Duration>,
}

/// How a worker finds the application's device.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct DeviceId {
    /// Its place in the platform's list, which tells equal devices apart.
    pub position: Option<usize>,
    /// `None` if the application could not work it out.
    pub identity: Option<Digest>,
}

/// A task is one fixed run of driver calls. What follows from it is for the application to decide.
#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    Compile(Box<CompileJob>),
    /// Take the binary of the last compile, and prove it.
    Save(CrashKeys),
    /// Load one entry per device, and create every kernel.
    Try {
        entries: Vec<SentEntry>,
        is_object: bool,
    },
    /// Make NVIDIA's machine code of an entry and prove it, after a test of the driver if that is due.
    MachineCode {
        from: SentEntry,
        keys: CrashKeys,
        tests_driver: bool,
    },
    /// Make PoCL's complete binary of an entry.
    Complete {
        from: SentEntry,
        keys: CrashKeys,
    },
}

/// Compile for one device.
#[derive(Serialize, Deserialize)]
pub(crate) struct CompileJob {
    pub spec: ProgramSpec,
    /// The state of the inputs when the application made the key.
    pub stamp: Digest,
    /// Whether a [`Task::Save`] follows.
    pub saves: bool,
    pub cache_buster: Option<u64>,
    /// Whether a link may use the cached objects of its parts.
    pub uses_objects: bool,
}

/// An entry on its way to or from a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SentEntry {
    pub keys: CrashKeys,
    pub bytes: Vec<u8>,
}

/// A compile that has succeeded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Compilation {
    pub time: Duration,
    pub kernels: usize,
    /// Why the request's inputs may not be those that were compiled. No save follows then.
    pub doubt: Option<String>,
    /// An option that another layer has added, for which the key does not stand.
    pub added_option: Option<String>,
}

/// Why there is no binary.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum SaveError {
    /// The driver refused this step, or gave a reply that makes no sense.
    Refused(Step, String),
    /// A quick save has met a format from which it cannot remove its stand-ins.
    UnknownFormat,
    /// The driver's machine code has failed its test.
    FailedTest,
}

/// How far a job has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    /// Sent several times a second, so that a worker which is stopped can be told from a slow one.
    Heartbeat,
    Step(Step, CrashKeys),
    /// The step has passed this time limit, and the worker ends itself.
    TimedOut(Duration),
    /// The step has passed the budget of a save, and the worker ends itself.
    OverBudget,
    Done(Reply),
    /// Something in the worker has called `exit`. Only Windows needs to say so.
    Exiting,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Compiled(Compilation),
    /// An entry, with the outcome of its proof if it has had one.
    Made(Result<(SentEntry, Option<Differences>), SaveError>),
    DoesNotCompile {
        code: i32,
        options: String,
        log: String,
    },
    /// The error says why the load failed.
    Tried(Result<Differences, String>),
    /// The request failed with some other error, which the application would meet too.
    Failed,
    /// The worker cannot do the job. The text completes "the worker ...".
    Unable(String),
}
