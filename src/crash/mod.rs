//! Protection from drivers that crash: canaries notice, verdicts remember, workers go first.

mod canary;
mod record;

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::canary::Marker;
pub(crate) use self::canary::{Canary, process_id};
pub(crate) use self::record::{Evidence, Failure, Proof, Record, Verdict};
use crate::digest::Key;
use crate::store::{Bucket, CacheDir, Slot, Slots};
use crate::sync::lock;
use crate::worker;

/// A place where a driver is known to kill a process. The order is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Step {
    Load,
    Save,
    Compile,
    /// The application's own judgement of a loaded program. Counted apart from `Load`, because a
    /// load that goes well says nothing of wrong numbers.
    Check,
}

/// Whom a failure is held against.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CrashKeys {
    pub key: Key,
    pub driver: Key,
}

/// What is known of a subject at one moment.
pub(crate) struct CrashHistory {
    pub subject: CrashKeys,
    pub own: Record,
    driver: Record,
}

impl CrashHistory {
    /// The verdict that forbids `step` to a request with this time limit.
    pub fn verdict(&self, step: Step, limit: Duration) -> Option<&Verdict> {
        let check = (step == Step::Load).then(|| self.own.verdict(Step::Check, limit)).flatten();
        self.own.verdict(step, limit).or(check).or_else(|| self.driver.verdict(step, limit))
    }
}

/// What a cache knows beyond its folder.
#[derive(Default)]
pub(crate) struct Memory {
    /// The records that the folder could not take.
    records: Mutex<HashMap<Key, Record>>,
    canary_failed: AtomicBool,
}

#[derive(Clone, Copy)]
pub(crate) struct CrashLog<'a> {
    folder: Option<&'a CacheDir>,
    memory: &'a Memory,
    may_drop_entries: bool,
}

impl<'a> CrashLog<'a> {
    pub fn new(folder: Option<&'a CacheDir>, memory: &'a Memory, may_drop_entries: bool) -> Self {
        Self { folder, memory, may_drop_entries }
    }

    /// Whether the last canary could be raised.
    pub fn has_canaries(&self) -> bool {
        self.folder.is_some() && !self.memory.canary_failed.load(Ordering::Relaxed)
    }

    /// Marks `step` as under way until the canary is dropped.
    pub fn watch(&self, step: Step, subjects: &[CrashKeys]) -> Canary {
        if let Some(&subject) = subjects.first() {
            worker::announce(worker::Event::Step(step, subject));
        }
        let Some(folder) = self.folder.filter(|_| !worker::is_witnessed()) else {
            return Canary::default();
        };
        let raised = Canary::raise(folder, step, subjects, |slot| self.bury(slot, None));
        if let Err(error) = &raised {
            log::debug!("no canary in {}: {error}", folder.root().display());
        }
        self.memory.canary_failed.store(raised.is_err(), Ordering::Relaxed);
        raised.unwrap_or_default()
    }

    /// Counts the deaths that markers show, except that of `excused`, whose cause is known.
    pub fn sweep(&self, excused: Option<u64>) {
        self.slots().filter(|slot| self.bury(slot, excused)).for_each(Slot::discard);
    }

    fn slots(&self) -> impl Iterator<Item = Slot> {
        self.folder.iter().flat_map(|folder| Slots::new(folder, folder.running()).unclaimed())
    }

    pub fn standing(&self, subject: CrashKeys) -> CrashHistory {
        let consult = |key| {
            let record = self.record(key);
            // A verdict has no entry whose use would keep it from eviction.
            self.folder
                .filter(|_| record.has_verdict())
                .inspect(|folder| folder.touch(Bucket::Records, key));
            record
        };
        CrashHistory { subject, own: consult(subject.key), driver: consult(subject.driver) }
    }

    pub fn record(&self, key: Key) -> Record {
        let remembered = lock(&self.memory.records).get(&key).cloned();
        remembered.or_else(|| self.folder?.read(Bucket::Records, key).ok()?).unwrap_or_default()
    }

    /// Counts a failure. Returns whether other processes will know of it.
    pub fn failed(&self, step: Step, subject: CrashKeys, failure: &Failure) -> bool {
        if matches!(step, Step::Load | Step::Check) && self.may_drop_entries {
            self.folder.iter().for_each(|folder| folder.remove(Bucket::Entries, subject.key));
        }
        if matches!(step, Step::Load | Step::Save) {
            self.update(subject.driver, |record| record.fail_driver(step, subject.key, failure));
        }
        self.update(subject.key, |record| record.fail(step, subject.key, failure))
    }

    pub fn succeeded(&self, step: Step, standing: &CrashHistory) {
        if standing.own.suspicion(step).is_some() {
            self.update(standing.subject.key, |record| record.clear(step));
        }
        self.driver_succeeded(step, standing);
    }

    /// For a success in a worker, which does not show that the application will have one.
    pub fn driver_succeeded(&self, step: Step, standing: &CrashHistory) {
        if standing.driver.suspicion(step).is_some() {
            self.update(standing.subject.driver, |record| record.clear(step));
        }
    }

    /// Changes a record. Returns whether the change is on disk.
    pub fn update(&self, key: Key, change: impl FnOnce(&mut Record)) -> bool {
        let writer = self.folder.map(CacheDir::writer);
        let before = self.record(key);
        let mut record = before.clone();
        change(&mut record);
        if record == before {
            return !lock(&self.memory.records).contains_key(&key);
        }
        let is_stored = writer
            .as_ref()
            .is_some_and(|writer| writer.put_value(Bucket::Records, key, &record).is_ok());
        let mut remembered = lock(&self.memory.records);
        if is_stored {
            remembered.remove(&key)
        } else {
            remembered.insert(key, record)
        };
        is_stored
    }

    /// Forgets every failure. Returns the number of records that had any.
    pub fn forget_failures(&self) -> u64 {
        self.sweep(None);
        self.slots().for_each(|slot| _ = Marker::erase(&slot));
        let stored =
            self.folder.iter().flat_map(|folder| folder.list(Bucket::Records)).map(|file| file.key);
        let mut keys: Vec<_> = stored.chain(lock(&self.memory.records).keys().copied()).collect();
        keys.retain(|&key| self.record(key).has_failures());
        for &key in &keys {
            self.update(key, Record::forget_failures);
        }
        keys.len() as u64
    }

    /// Counts the death that a free slot shows, if any. Returns whether the slot is now empty.
    fn bury(&self, slot: &Slot, excused: Option<u64>) -> bool {
        let Some(marker) = Marker::read(slot) else { return true };
        if Some(marker.process) != excused {
            log::warn!(
                "an earlier process crashed or was interrupted while {}",
                marker.step.activity()
            );
            let mut failure = Failure {
                evidence: Evidence::Marker,
                process: marker.process,
                detail: "crashed or was interrupted".to_owned(),
            };
            let is_counted = self.failed(marker.step, marker.subject, &failure);
            if !is_counted
                && slot.file.age().is_some_and(|age| age < record::first_term(marker.step))
            {
                // On a full disk the marker is all that is left, and a second death could never
                // be counted. It stays, and stands for a verdict until that would lapse.
                failure.process = !failure.process;
                self.failed(marker.step, marker.subject, &failure);
                return false;
            }
        }
        Marker::erase(slot).is_ok()
    }
}

impl Step {
    pub fn activity(self) -> &'static str {
        match self {
            Self::Load => "loading a binary",
            Self::Save => "saving a binary",
            Self::Compile => "compiling",
            Self::Check => "checking a binary",
        }
    }
}
