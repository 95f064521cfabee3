//! What a worker is asked to do. Plain data.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::keys::{BinaryKind, CrashKeys};
use crate::base::spec::ProgramSpec;
use crate::base::step::Step;
use crate::policy::{Allowance, SentEntry};
use crate::steps::Settings;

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

/// How a worker finds the application's device.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct DeviceId {
    /// The device's place in the platform's list, which tells equal devices apart.
    pub position: Option<usize>,
    /// The digest of the device's identity, or `None` if the application could not work it out.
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
    /// Load one of the application's own binaries per device, and create every kernel.
    TryOwn {
        keys: CrashKeys,
        binaries: Vec<Vec<u8>>,
        options: String,
    },
    /// Build a program for all of the devices, as the application will. For the step *save*, then ask for
    /// its binaries.
    Rehearse {
        spec: Box<ProgramSpec>,
        step: Step,
        keys: CrashKeys,
    },
    /// Make a derived binary of an entry, after a test of the driver if that is due.
    Derive {
        kind: BinaryKind,
        from: SentEntry,
        keys: CrashKeys,
        tests_driver: bool,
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
