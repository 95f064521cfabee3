//! What the policy asks for, and what the executor answers. Targets are named by their index.

use std::time::Duration;

use crate::crash::{Change, CrashHistory, CrashKeys, Proof, Step};
use crate::digest::Key;
use crate::key::BinaryKind;
use crate::query::Differences;
use crate::worker::{News, Saving, Sharing};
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
    TryInWorker,
    /// Load those entries here, with a canary for `keys`. Without a `proof`, create and compare
    /// every kernel. `check` asks for the request's own check, on a program with these reports.
    Load {
        keys: Vec<CrashKeys>,
        proof: Option<Proof>,
        check: Option<Vec<TargetReport>>,
    },

    /// Wait until nobody else builds this target, nor saves it if `awaits_save`, and keep them out.
    TakeTurn {
        target: usize,
        awaits_save: bool,
    },
    CompileInWorker(Order),
    /// Wait for the save that the worker has begun, or leave it to finish after `patience`.
    AwaitSave {
        target: usize,
        patience: Duration,
        sharing: Sharing,
    },
    /// Have a worker compile again and save, with nobody waiting.
    QueueSave {
        order: Order,
        sharing: Sharing,
    },
    /// Compile here: one target in order to save it, or else the whole program.
    Compile {
        target: Option<usize>,
        cache_buster: Option<u64>,
        is_alone: bool,
        objects: Objects,
    },
    /// Save the binary of what was just compiled here.
    Save(usize),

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
    Tried(News),
    /// The error has the step that failed, and how.
    Loaded(Result<Differences, (Step, String)>),
    Turn(usize, EarlierSave),
    WorkerCompiled(Order, News),
    /// How a save in a worker has ended, if it has.
    WorkerSaved(usize, News),
    /// The error is the compiler's, or one that any build would meet.
    Compiled {
        target: Option<usize>,
        cache_buster: Option<u64>,
        result: Result<Compilation>,
    },
    Saved(usize, SaveResult),
}

#[derive(Clone, Copy)]
pub(crate) struct Compilation {
    pub time: Duration,
    pub kernels: usize,
}

#[derive(Debug)]
pub(crate) struct Search {
    pub target: usize,
    pub kind: BinaryKind,
    pub sources: Sources,
    /// The checksums of entries that have failed in this request.
    pub skip: Vec<u64>,
    /// Whether to work out why the folder has no entry.
    pub explains: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sources {
    None,
    Folder,
    FolderAndPrebuilt,
}

pub(crate) struct Lookup {
    pub history: CrashHistory,
    pub hit: Option<Hit>,
    /// Why the cache's own folder did not have the hit.
    pub miss: Option<Miss>,
}

pub(crate) enum Miss {
    Absent(Reason),
    Damaged(Reason),
    /// The entry, or the whole folder, could not be read. That says nothing about the entry.
    Unreadable(Reason),
}

/// An entry that has passed its checks. The executor holds its bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hit {
    pub kind: BinaryKind,
    pub origin: Origin,
    pub checksum: u64,
    pub compile_time: Duration,
    /// It is in the folder, and has not been saved again after the program's launches.
    pub is_unrefreshed: bool,
}

/// What was under way when a target's turn came.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum EarlierSave {
    #[default]
    None,
    UnderWay,
    /// Its worker died, and left its lock behind. It may have crashed, or only been interrupted.
    Unfinished,
}

/// A compile for a worker to do.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Order {
    pub target: usize,
    pub saving: Saving,
    /// Queue a save in the background once the application has the program.
    pub saves_later: bool,
    pub cache_buster: Option<u64>,
    pub uses_objects: bool,
    pub makes_native_code: bool,
}

/// What a link may do with the cached objects of its parts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Objects {
    Ignore,
    /// Load those that have been linked before, and save none.
    LoadProven,
    LoadAndSave,
}

/// A binary was stored, with the proof of its load if there was one.
pub(crate) type SaveResult = Result<Option<Proof>, SaveError>;

pub(crate) enum SaveError {
    /// The driver refused this step, or gave a reply that makes no sense.
    Refused(Step, String),
    TooLarge(u64, Reason),
    /// The binary holds a damaged file from the driver's own cache. A fresh compile would not.
    DriverCacheDamaged,
    Other(Reason),
}

/// One target's part of the request's report.
#[derive(Clone, Debug)]
pub(crate) struct TargetReport {
    pub origin: Origin,
    pub reason: Option<Reason>,
    pub save_status: Option<SaveStatus>,
    pub follow_up: Option<FollowUp>,
}

impl TargetReport {
    pub(super) fn new(origin: Origin, reason: Option<Reason>) -> Self {
        Self { origin, reason, save_status: None, follow_up: None }
    }
}

/// What is left to do for a target when its request is over.
#[derive(Clone, Copy, Debug)]
pub(crate) enum FollowUp {
    /// Queue this once the program is used.
    Refresh(Order),
    /// Build it again and save it, if the application calls `flush`.
    SaveOnFlush,
}
