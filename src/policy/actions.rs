//! What the policy asks for, and what the executor answers. Targets are named by their index.

use super::replies::Allowance;
use super::supervisor::WorkerStatus;
use crate::base::digest::Key;
use crate::base::keys::CrashKeys;
use crate::base::query::Differences;
use crate::base::search::{Hit, Miss, Objects, Search};
use crate::base::step::{Compilation, Place, Refusal, SaveError, Step};
use crate::crash::{Change, CrashHistory, Proof};
use crate::{Origin, Reason, Result, SaveStatus};

#[derive(Debug)]
pub(crate) enum Action {
    /// Read a target's crash history, and look for an entry.
    LookUp(Search),
    /// Ask the remote store for an entry, and keep a copy in the folder if `keeps`.
    Fetch {
        search: Search,
        keeps: bool,
    },
    /// Read the record that says whether several devices' entries have been loaded together.
    ReadJointHistory(CrashKeys),
    /// Have a worker load the entries that were found.
    LoadInWorker,
    /// Load those entries here, with a canary for `keys`. Without a `proof`, create and compare
    /// every kernel. `check` asks for the request's own check, on a program with these reports.
    Load {
        keys: Vec<CrashKeys>,
        proof: Option<Proof>,
        check: Option<Vec<TargetReport>>,
    },

    /// Wait until nobody else builds this target, and keep them out.
    TakeTurn(usize),
    CompileInWorker(CompileOrder),
    /// Compile here: one target in order to save it, or else the whole program.
    Compile {
        target: Option<usize>,
        cache_buster: Option<u64>,
        is_alone: bool,
        objects: Objects,
    },
    /// Take the binary of what was just compiled in `place`. A worker also proves it.
    Save {
        target: usize,
        place: Place,
        allowance: Allowance,
    },
    /// Make the target's derived binary from the entry that was found.
    Derive {
        target: usize,
        place: Place,
        tests_driver: bool,
    },
    /// Put the entry that was just made into the folder, and upload it.
    Store(usize),

    /// Let go of the turn and of the worker.
    EndTurn,
    Record(CrashKeys, Change),
    RemoveEntry(Key),
    /// The request is over. The program is the one that was loaded or compiled last.
    Finish(Result<Vec<TargetReport>>),
}

pub(crate) enum Outcome {
    /// The action has nothing to report.
    Nothing,
    /// The error says why the crash history could not be read.
    LookedUp(usize, Result<Box<Lookup>, Reason>),
    Fetched(usize, Option<Hit>),
    JointHistory(Box<CrashHistory>),
    Tried(WorkerStatus),
    /// The error has the step that failed, and how.
    Loaded(Result<Differences, (Step, Refusal)>),
    /// The error says why no entry could be written.
    Turn(usize, Result<(), Reason>),
    WorkerCompiled(CompileOrder, WorkerStatus),
    /// The error is the compiler's, or one that any build would meet.
    Compiled {
        target: Option<usize>,
        cache_buster: Option<u64>,
        result: Result<Compilation>,
    },
    Saved(usize, Made),
    Derived(usize, Made),
    Stored(usize, Result<(), Reason>),
}

/// A new entry, with the outcome of its proof if it has had one.
pub(crate) type Made = Result<(Hit, Option<Differences>), NotMade>;

pub(crate) enum NotMade {
    Error(SaveError),
    /// The worker has ended without an answer, or has given one that does not fit.
    Unfinished(WorkerStatus),
}

pub(crate) struct Lookup {
    pub history: CrashHistory,
    pub hit: Option<Hit>,
    /// Why the cache's own folder did not have the hit.
    pub miss: Option<Miss>,
}

/// A compile for a worker to do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CompileOrder {
    pub target: usize,
    /// Whether the binary will be taken.
    pub saves: bool,
    /// Whether the driver gets an empty cache, as a quick save and machine code need.
    pub has_private_cache: bool,
    pub cache_buster: Option<u64>,
    pub uses_objects: bool,
}

/// One target's part of the request's report.
#[derive(Clone, Debug)]
pub(crate) struct TargetReport {
    pub origin: Origin,
    pub reason: Option<Reason>,
    pub save_status: Option<SaveStatus>,
    /// Whether `flush` is to build the program again and save it.
    pub is_save_put_off: bool,
    /// Whether asking for the binary, or loading it, is known to end a process.
    pub has_fatal_binary: bool,
}

impl TargetReport {
    pub(super) fn new(origin: Origin, reason: Option<Reason>) -> Self {
        Self { origin, reason, save_status: None, is_save_put_off: false, has_fatal_binary: false }
    }
}
