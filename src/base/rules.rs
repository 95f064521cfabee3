//! What a request and its settings allow, as plain data. `policy/rules.rs` draws the conclusions.

use std::time::Duration;

use super::keys::{BinaryKind, CrashKeys};
use super::limits::disk_size;
use super::mode::Mode;
use super::reason::{Reason, ReasonKind};

/// All that the policy knows of a request and its settings.
#[derive(Clone)]
pub(crate) struct Rules {
    pub mode: Mode,
    pub limit: TimeLimit,
    /// The request's targets, of which there is at least one.
    pub targets: Vec<TargetRules>,
    /// The context has one device only, so a program that is built in it can be saved from.
    pub has_lone_device: bool,
    pub has_worker: bool,
    pub requires_worker: bool,
    pub goal: Goal,
    /// Whether a slow save is given up. It is not if the caller waits for a save however long it
    /// takes.
    pub has_save_budget: bool,
    /// Whether a slow save may wait for later builds. It may not if other machines want the entry.
    pub may_put_off_save: bool,
    pub has_check: bool,
    pub needs_argument_names: bool,
    pub needs_exact_answers: bool,
    /// Asking for the binary takes long and leaves the program unfit for launches, while a second
    /// compile is quick.
    pub saves_slowly: bool,
    /// A worker with a private driver cache can get round that.
    pub has_quick_save: bool,
    pub min_compile_time: Duration,
    pub max_size: u64,
    pub file_size_limit: u64,
    /// The id by which failures name this process.
    pub process: u64,
    /// A random number, for a cache buster that has never been used.
    pub fresh_cache_buster: u64,
}

/// What the caller wants of a request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Goal {
    Program,
    /// The program's binaries from its entries. Nothing is compiled.
    Binaries,
    /// Entries for a later build. Nothing is loaded here, and with a worker nothing is compiled here.
    Entries,
    /// The same, for a program that the application may ask for soon. Such a request waits for nobody,
    /// and its failures are not recorded, because the application might not have met them.
    Guess,
}

/// A *target* is a group of equal devices, which share one entry.
#[derive(Clone)]
pub(crate) struct TargetRules {
    pub keys: CrashKeys,
    /// The kind and the keys of a binary that is made from the driver's own, and is wanted before it.
    pub derived: Option<(BinaryKind, CrashKeys)>,
    pub device_name: String,
    pub device_count: usize,
    /// Why the key cannot stand for the program.
    pub uncacheable_reason: Option<Reason>,
    /// Whether a binary that cannot be stored is still worth taking from the worker, to spare the
    /// application a compile of its own.
    pub hands_over: bool,
}

impl TargetRules {
    /// The kind of binary to look for first.
    pub fn best_kind(&self) -> BinaryKind {
        self.derived.map_or(BinaryKind::Executable, |(kind, _)| kind)
    }

    pub fn keys_of(&self, kind: BinaryKind) -> CrashKeys {
        self.derived.filter(|(own, _)| *own == kind).map_or(self.keys, |(_, keys)| keys)
    }

    pub fn all_keys(&self) -> impl Iterator<Item = CrashKeys> {
        self.derived.map(|(_, keys)| keys).into_iter().chain([self.keys])
    }

    pub fn cacheable(&self) -> Result<(), Reason> {
        self.uncacheable_reason.clone().map_or(Ok(()), Err)
    }
}

impl Rules {
    pub fn wants_entries_only(&self) -> bool {
        matches!(self.goal, Goal::Entries | Goal::Guess)
    }

    /// Why an entry of this size cannot be kept.
    pub fn too_large(&self, size: u64) -> Option<Reason> {
        let limit = if disk_size(size) > self.max_size {
            format!("the cache's limit of {}", self.max_size)
        } else if size > self.file_size_limit {
            format!("this process's file size limit of {}", self.file_size_limit)
        } else {
            return None;
        };
        Some(Reason::new(ReasonKind::Setting, format!("its {size} bytes are over {limit}")))
    }
}

/// How long a worker may spend in one step.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum TimeLimit {
    /// Ten minutes, and more for a compile that is still at work and for the steps after it.
    Default,
    Fixed(Duration),
}

impl TimeLimit {
    pub fn new(setting: Option<Duration>) -> Self {
        setting.map_or(Self::Default, Self::Fixed)
    }

    pub fn setting(self) -> Option<Duration> {
        if let Self::Fixed(limit) = self { Some(limit) } else { None }
    }

    pub fn duration(self) -> Duration {
        match self {
            Self::Default => Duration::from_secs(600),
            Self::Fixed(limit) => limit,
        }
    }
}
