//! Reads and writes the records in the cache's folder, and counts the deaths that canaries show.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};

use super::canary::{Canary, Marker};
use super::history::{Change, CrashHistory};
use super::record::{Failure, Record};
use crate::base::clock;
use crate::base::digest::Key;
use crate::base::keys::CrashKeys;
use crate::base::step::Step;
use crate::base::sync::{PerProcess, lock};
use crate::store::{Bucket, CacheDir, Slot, Slots, Writer};
use crate::{Mode, Result};

/// What a cache knows beyond its folder.
#[derive(Default)]
pub(crate) struct Memory {
    /// The records that the folder could not take.
    records: PerProcess<Mutex<HashMap<Key, Record>>>,
    canary_failed: AtomicBool,
}

pub(crate) struct CrashLog<'a> {
    dir: Option<&'a CacheDir>,
    memory: &'a Memory,
    mode: Mode,
    /// The markers that the last sweep found, and could not or must not write down.
    uncounted: Vec<Marker>,
}

impl<'a> CrashLog<'a> {
    pub fn new(dir: Option<&'a CacheDir>, memory: &'a Memory, mode: Mode) -> Self {
        Self { dir, memory, mode, uncounted: Vec::new() }
    }

    /// Marks `step` as under way until the canary is dropped.
    pub fn watch(&self, step: Step, keys: &[CrashKeys]) -> Option<Canary> {
        let dir = self.dir?;
        let raised = Canary::raise(&Slots::new(dir, dir.running()), step, keys);
        self.memory.canary_failed.store(raised.is_err(), Ordering::Relaxed);
        raised
            .inspect_err(|error| log::debug!("no canary in {}: {error}", dir.root().display()))
            .ok()
    }

    /// Whether the last canary could be raised.
    pub fn has_canaries(&self) -> bool {
        self.dir.is_some() && !self.memory.canary_failed.load(Ordering::Relaxed)
    }

    /// Counts a failure for each marker that a dead process left.
    pub fn sweep(&mut self) {
        self.uncounted.clear();
        if self.is_read_only() {
            self.uncounted.extend(self.slots().filter_map(|slot| Marker::read(&slot).ok()?));
            return;
        }
        for slot in self.slots() {
            let Ok(marker) = Marker::read(&slot) else { continue };
            if let Some(marker) = marker {
                let activity = marker.step.activity();
                log::warn!("an earlier process crashed or was interrupted while {activity}");
                let death = Change::Failed(marker.step, Failure::of_marker(marker.process));
                let is_recent = || {
                    slot.file
                        .written()
                        .and_then(|time| time.elapsed().ok())
                        .is_some_and(|age| age < marker.step.first_term())
                };
                let writer = self.writer();
                let is_counted = self.is_counted_with_another(&marker, &slot)
                    || (self.write(writer.as_ref(), marker.keys, &death))
                        .is_ok_and(|left| left.is_empty());
                if !is_counted && is_recent() {
                    self.uncounted.push(marker);
                    continue;
                }
                let _ = Marker::erase(&slot);
            }
            slot.discard();
        }
    }

    /// Whether a death in the same step was counted after this marker was written. The two processes
    /// were then at work together, and one signal to all ranks of a job is no failure twice in a row.
    fn is_counted_with_another(&self, marker: &Marker, slot: &Slot) -> bool {
        let key = marker.keys.key;
        let counted = self.dir.and_then(|dir| dir.stat(Bucket::Records, key));
        self.read(key).is_ok_and(|record| record.last_failure(marker.step).is_some())
            && counted.zip(slot.file.written()).is_some_and(|(file, time)| file.last_used > time)
    }

    pub fn history(&self, keys: CrashKeys) -> Result<CrashHistory> {
        let mut history = self.read_both(keys)?;
        for (key, record) in [(keys.key, &history.own), (keys.driver, &history.driver)] {
            // A verdict has no entry whose use would keep it from eviction.
            if let Some(dir) = self.dir.filter(|_| record.has_verdict(history.now)) {
                dir.touch(Bucket::Records, key);
            }
        }
        // On a full disk a second death could never be counted, so one marker stands for two.
        let deaths = if self.is_read_only() { 1 } else { 2 };
        let mut markers: Vec<_> = self.uncounted.iter().filter(|own| own.keys == keys).collect();
        markers.dedup_by_key(|marker| marker.step);
        for marker in markers {
            for process in [marker.process, !marker.process].into_iter().take(deaths) {
                history.apply(&Change::Failed(marker.step, Failure::of_marker(process)));
            }
        }
        Ok(history)
    }

    /// Whether the entry is still there only because the sweep was not allowed to delete it.
    pub fn has_spared(&self, keys: CrashKeys) -> bool {
        let condemns = |marker: &Marker| marker.keys == keys && marker.step == Step::Load;
        self.is_read_only() && self.mode != Mode::ReadOnly && self.uncounted.iter().any(condemns)
    }

    /// Writes a change down, and deletes the entry that it condemns. If the folder cannot take the
    /// change, this process at least remembers it.
    pub fn record(&self, keys: CrashKeys, change: &Change) {
        if self.is_read_only() {
            return;
        }
        match self.write(self.writer().as_ref(), keys, change) {
            Ok(unwritten) => self.remembered().extend(unwritten),
            Err(error) => log::debug!("a record is left as it is: {error}"),
        }
    }

    /// Gives a key that has no record the failures of another, until its own record is written.
    pub fn inherit(&self, from: Key, to: Key) {
        if let Ok(record) = self.read(from)
            && record.has_failures()
            && self.read(to).is_ok_and(|own| own == Record::default())
        {
            self.remembered().insert(to, record);
        }
    }

    /// The record of `key`, if a verdict in it stands.
    pub fn with_verdict(&self, key: Key) -> Option<Record> {
        self.read(key).ok().filter(|record| record.has_verdict(clock::now()))
    }

    /// Forgets every failure. Returns the number of records that had any.
    pub fn forget_failures(&mut self) -> Result<u64> {
        self.sweep();
        // The markers that a full disk kept from being counted.
        for slot in self.slots() {
            let _ = Marker::erase(&slot);
        }
        let Some(dir) = self.dir else { return Ok(0) };
        let mut keys: Vec<_> = dir.list(Bucket::Records).map(|file| file.key).collect();
        keys.extend(self.remembered().keys());
        let mut forgotten = 0;
        for key in keys {
            let writer = dir.writer().removing_nothing();
            let mut record = self.read(key)?;
            if record.has_failures() {
                record.forget_failures();
                self.remembered().remove(&key);
                // With no room to write the record, deleting it forgets the failures too.
                if writer.put_value(Bucket::Records, key, &record).is_err() {
                    dir.remove(Bucket::Records, key);
                }
                forgotten += 1;
            }
        }
        Ok(forgotten)
    }

    /// Returns the changed records that could not be written. A record that cannot be read is an
    /// error, and is left alone: it may hold a verdict.
    fn write(
        &self,
        writer: Option<&Writer<'_>>,
        keys: CrashKeys,
        change: &Change,
    ) -> Result<Vec<(Key, Record)>> {
        if let Some(dir) =
            self.dir.filter(|_| change.condemns_entry() && self.mode != Mode::ReadOnly)
        {
            dir.remove(Bucket::Entries, keys.key);
        }
        let before = self.read_both(keys)?;
        let mut after = before.clone();
        after.apply(change);

        let mut unwritten = Vec::new();
        for (key, old, new) in
            [(keys.driver, before.driver, after.driver), (keys.key, before.own, after.own)]
        {
            if new == old && !self.remembered().contains_key(&key) {
                continue;
            }
            match writer.map(|writer| writer.put_value(Bucket::Records, key, &new)) {
                Some(Ok(())) => drop(self.remembered().remove(&key)),
                _ => unwritten.push((key, new)),
            }
        }
        Ok(unwritten)
    }

    fn read_both(&self, keys: CrashKeys) -> Result<CrashHistory> {
        let (own, driver) = (self.read(keys.key)?, self.read(keys.driver)?);
        Ok(CrashHistory { keys, own, driver, now: clock::now() })
    }

    fn read(&self, key: Key) -> Result<Record> {
        let remembered = self.remembered().get(&key).cloned();
        match (remembered, self.dir) {
            (None, Some(dir)) => Ok(dir.read(Bucket::Records, key)?.unwrap_or_default()),
            (remembered, _) => Ok(remembered.unwrap_or_default()),
        }
    }

    fn remembered(&self) -> MutexGuard<'_, HashMap<Key, Record>> {
        lock(self.memory.records.get())
    }

    fn writer(&self) -> Option<Writer<'a>> {
        let writer = self.dir?.writer();
        Some(if self.mode == Mode::ReadOnly { writer.removing_nothing() } else { writer })
    }

    fn is_read_only(&self) -> bool {
        self.dir.is_some_and(|dir| dir.is_read_only)
    }

    fn slots(&self) -> impl Iterator<Item = Slot> + use<'a> {
        self.dir.into_iter().flat_map(|dir| Slots::new(dir, dir.running()).unclaimed())
    }
}
