//! What a worker is asked to do, and what it says back. Plain data.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::Settings;
use crate::crash::{CrashKeys, Step};
use crate::digest::Digest;
use crate::query::Differences;
use crate::reason::SentReason;
use crate::spec::ProgramSpec;

/// How long a refresh waits for a program's launches, unless the application ends or flushes first.
const TIME_FOR_LAUNCHES: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    /// The cache's settings, with the request's mode and time limit.
    pub settings: Settings,
    /// The platform's name, which spares the worker from waking other drivers.
    pub platform: String,
    pub devices: Vec<DeviceId>,
    pub stack_size: usize,
    pub task: Task,
}

/// How a worker finds the application's device.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct DeviceId {
    /// Its place in the platform's list, which tells equal devices apart.
    pub position: Option<usize>,
    /// `None` if the application could not work it out.
    pub identity: Option<Digest>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Task {
    Compile(Box<CompileJob>),
    /// Load one entry per device, and create every kernel.
    Try {
        entries: Vec<(CrashKeys, Vec<u8>)>,
        is_object: bool,
    },
}

/// Compile for one device, and perhaps save the binary.
#[derive(Serialize, Deserialize)]
pub(crate) struct CompileJob {
    pub spec: ProgramSpec,
    /// The state of the inputs when the application made the key.
    pub stamp: Digest,
    pub saving: Saving,
    pub cache_buster: Option<u64>,
    /// Whether a link may use the cached objects of its parts.
    pub uses_objects: bool,
    /// Whether to save NVIDIA's machine code too.
    pub makes_native_code: bool,
}

/// A save in the background compiles again, which the driver's own cache makes quick. The time
/// that the first compile took comes along, to be stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Saving {
    No,
    /// While the application waits.
    Now,
    /// In the background, unless another process has saved it by then.
    IfMissing(Duration),
    /// In the background, after any save that is under way.
    Replace(Duration),
    /// In the background, once the program has been launched, to add PoCL's code for those launches
    /// to an entry that exists.
    Refresh,
}

/// A worker does only one kind of job, so that none waits behind a less urgent one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    /// The application waits for it.
    Foreground,
    Saver,
    Refresher,
}

/// Whether other saves may queue up behind one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sharing {
    Shared,
    /// For a save that may crash after the application has gone, and take the queue with it.
    Alone,
}

/// How far a job has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    /// Sent several times a second, so that a worker which is stopped can be told from a slow one.
    Heartbeat,
    /// The job has begun, with the search for its devices.
    Begun,
    Step(Step, CrashKeys),
    /// The compile has succeeded, in this time, and the save comes next.
    Compiled(Duration),
    /// The driver has handed over the binary, so the slow part of saving is over.
    Extracted,
    /// The step has passed this time limit, and the worker ends itself.
    TimedOut(Duration),
    Done(Reply),
    /// Something in the worker has called `exit`. Only Windows needs to say so.
    Exiting,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    /// It compiled, in this time, and saving was no part of this job.
    Compiled(Duration),
    Saved,
    NotSaved(SentReason),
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

impl Job {
    pub fn role(&self) -> Role {
        match &self.task {
            Task::Compile(job) => job.saving.role(),
            Task::Try { .. } => Role::Foreground,
        }
    }

    /// How long the worker waits before it begins.
    pub fn delay(&self) -> Duration {
        if self.role() == Role::Refresher { TIME_FOR_LAUNCHES } else { Duration::ZERO }
    }

    pub fn makes_native_code(&self) -> bool {
        matches!(&self.task, Task::Compile(job) if job.makes_native_code)
    }
}

impl Saving {
    pub fn role(self) -> Role {
        match self {
            Self::No | Self::Now => Role::Foreground,
            Self::IfMissing(_) | Self::Replace(_) => Role::Saver,
            Self::Refresh => Role::Refresher,
        }
    }

    pub fn first_compile_time(self) -> Option<Duration> {
        if let Self::IfMissing(time) | Self::Replace(time) = self { Some(time) } else { None }
    }
}
