//! The save step, in this process.

use std::time::Duration;

use super::compile::Compiled;
use super::plan::{Plan, Target};
use crate::cl::ProgramHandle;
use crate::crash::{CrashHistory, Step};
use crate::key::BinaryKind;
use crate::store::entry::Metadata;
use crate::store::{Bucket, CacheDir, Entry};
use crate::{Reason, ReasonKind, SaveStatus};

impl Plan {
    /// Saves the binary of `target`, whose device has `index` among those of `compiled`.
    pub fn save_here(&self, compiled: &Compiled, index: usize, target: &Target) -> SaveStatus {
        let standing = self.standing(target, BinaryKind::Executable);
        let saved = self.may_save(target, &standing).and_then(|folder| {
            self.keep(folder, &self.prepare_entry(compiled, index, target, &standing, folder)?)
        });
        if saved.is_ok() {
            self.shared.upload(standing.subject.key);
        }
        saved.map_or_else(SaveStatus::from, |()| SaveStatus::Saved)
    }

    pub fn is_worth_saving(&self, compile_time: Duration) -> Result<(), Reason> {
        if compile_time < self.shared.settings.min_compile_time {
            return Err(Reason::new(
                ReasonKind::Setting,
                "it compiles faster than the minimum time",
            ));
        }
        Ok(())
    }

    pub fn prepare_entry(
        &self,
        compiled: &Compiled,
        index: usize,
        target: &Target,
        standing: &CrashHistory,
        folder: &CacheDir,
    ) -> Result<Entry, Reason> {
        let metadata = compiled.metadata(index, &self.spec, target)?;
        self.note_inputs(target, folder)?;
        self.extract(&compiled.handle, target, standing, &metadata)
    }

    /// Asks the driver for the binary.
    pub fn extract(
        &self,
        handle: &ProgramHandle,
        target: &Target,
        standing: &CrashHistory,
        metadata: &Metadata,
    ) -> Result<Entry, Reason> {
        let subject = standing.subject;
        let canary = self.guard().watch(Step::Save, &[subject]);
        let binaries = handle.binaries(std::slice::from_ref(&target.device));
        drop(canary);

        let refuse = |why: &dyn std::fmt::Display| {
            self.refuse(Step::Save, &[subject], &format!("failed: {why}"))
        };
        let binary = binaries.map_err(|why| refuse(&why))?.pop().unwrap_or_default();
        self.guard().succeeded(Step::Save, standing);
        Entry::new(subject.key, &binary, metadata).map_err(|why| refuse(&why))
    }

    pub fn keep(&self, folder: &CacheDir, entry: &Entry) -> Result<(), Reason> {
        let size = entry.bytes().len() as u64;
        self.fits(size)
            .inspect_err(|_| _ = self.guard().update(entry.key, |record| record.oversize = size))?;
        let stored = folder.writer().put(Bucket::Entries, entry.key, entry.bytes());
        stored.map_err(|error| self.shared.folder_trouble(&error))
    }

    pub fn fits(&self, size: u64) -> Result<(), Reason> {
        let limit = self.shared.settings.max_size;
        if crate::store::disk_size(size) > limit {
            return Err(Reason::new(
                ReasonKind::Setting,
                format!("its {size} bytes are over the cache's limit of {limit}"),
            ));
        }
        Ok(())
    }
}
