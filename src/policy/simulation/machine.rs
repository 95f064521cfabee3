//! What lasts from one start to the next: the cache's folder, the clock, and the truth about what
//! has been tried, which the policy cannot see.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::faults::{Faults, Plan};
use crate::Mode;
use crate::base::digest::Key;
use crate::base::keys::CrashKeys;
use crate::base::rules::Rules;
use crate::base::step::Step;
use crate::crash::{Change, CrashHistory, Failure, Record};

/// A binary is known by its checksum.
pub type Binary = u64;

#[derive(Clone, Default, PartialEq)]
pub struct Folder {
    /// The entries, of which `None` is a damaged one.
    pub entries: BTreeMap<Key, Option<Binary>>,
    pub records: BTreeMap<Key, Record>,
    /// The markers that a dead process has left, each with its id.
    pub markers: Vec<(Step, CrashKeys, u64)>,
}

pub struct Machine {
    pub folder: Folder,
    pub prebuilt: BTreeMap<Key, Binary>,
    pub remote: BTreeMap<Key, Binary>,
    /// The time in seconds.
    pub now: u64,
    pub faults: Faults,
    /// The binaries that have been loaded together, with every kernel created and compared.
    pub verified: BTreeSet<Vec<Binary>>,
    /// The keys whose compile a worker has survived.
    pub compiled_in_worker: BTreeSet<Key>,
    /// The keys whose turn is taken.
    pub turns: BTreeSet<Key>,
    /// Whether two applications run at once.
    pub is_shared: bool,
    /// How long the driver takes to hand over a binary.
    pub save_time: Duration,
    last_number: u64,
}

impl Machine {
    pub fn new() -> Self {
        Self {
            folder: Folder::default(),
            prebuilt: BTreeMap::new(),
            remote: BTreeMap::new(),
            now: 1_800_000_000,
            faults: Faults { plan: Plan::Lasting(Vec::new()), calls: Vec::new() },
            verified: BTreeSet::new(),
            compiled_in_worker: BTreeSet::new(),
            turns: BTreeSet::new(),
            is_shared: false,
            save_time: Duration::ZERO,
            last_number: 0,
        }
    }

    /// A number for a process, a cache buster or a binary. No two sums of such numbers are equal
    /// either.
    pub fn fresh_number(&mut self) -> u64 {
        self.last_number += 1;
        xxhash_rust::xxh3::xxh3_64(&self.last_number.to_le_bytes())
    }

    pub fn begin_process(&mut self, rules: &mut Rules) {
        (rules.process, rules.fresh_cache_buster) = (self.fresh_number(), self.fresh_number());
        self.sweep(rules.mode);
    }

    pub fn history(&self, keys: CrashKeys) -> CrashHistory {
        let read = |key| self.folder.records.get(&key).cloned().unwrap_or_default();
        CrashHistory { keys, own: read(keys.key), driver: read(keys.driver), now: self.now }
    }

    /// Records a change as `CrashLog::record` does.
    pub fn record(&mut self, mode: Mode, keys: CrashKeys, change: &Change) {
        if mode == Mode::Off {
            return;
        }
        if change.condemns_entry() && mode != Mode::ReadOnly {
            self.folder.entries.remove(&keys.key);
        }
        let mut history = self.history(keys);
        history.apply(change);
        self.folder.records.insert(keys.key, history.own);
        self.folder.records.insert(keys.driver, history.driver);
    }

    /// Counts the markers as `CrashLog::sweep` does.
    pub fn sweep(&mut self, mode: Mode) {
        for (step, keys, process) in std::mem::take(&mut self.folder.markers) {
            self.record(mode, keys, &Change::Failed(step, Failure::of_marker(process)));
        }
    }
}
