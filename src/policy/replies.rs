//! What a worker says back to the application. Plain data.

use crate::base::keys::CrashKeys;
use crate::base::query::Differences;
use crate::base::step::{Compilation, Refusal, SaveError, Step};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a job's time limit depends on, besides the setting.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Allowance {
    /// How long the program took to compile, if it has been compiled.
    pub compile_time: Duration,
    /// How long each step of a save may take before it is given up.
    pub budget: Option<Duration>,
}

/// An entry on its way to or from a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SentEntry {
    pub keys: CrashKeys,
    pub bytes: Vec<u8>,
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
    Tried(Result<Differences, Refusal>),
    /// The request failed with some other error, which the application would meet too.
    Failed,
    Unable(WorkerError),
}

/// Why a worker cannot do a job. The driver is not to blame.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum WorkerError {
    #[error("the worker is not set up")]
    NotSetUp,
    #[error("the worker {executable} {cause}")]
    NotStarted { executable: String, cause: StartError },
    #[error("the worker has gone")]
    Gone,
    /// The text is the [`Death`](super::supervisor::Death)'s.
    #[error("the worker {0}")]
    Died(String),
    #[error("the worker cannot enter the working directory: {0}")]
    WorkingDirectory(String),
    #[error("the worker has {0}")]
    NoPlatform(String),
    #[error("the worker does not see the application's device")]
    NoDevice,
    #[error("the worker has no context: {0}")]
    NoContext(String),
    #[error("the worker got a job that does not fit its last one, or a damaged entry")]
    BadJob,
}

/// Why an executable has not become a worker.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum StartError {
    #[error("cannot be started: {0}")]
    Spawn(String),
    #[error("did not greet; does it call opencl_cache::init()?")]
    NoGreeting,
    #[error("did not greet within {0:?}; does it call opencl_cache::init() first?")]
    LateGreeting(Duration),
    #[error("greeted oddly")]
    OddGreeting,
    #[error("comes from a release with another protocol or key version")]
    OtherRelease,
}
