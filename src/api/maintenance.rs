//! Looking at the folder and tidying it. None of this is needed to keep it bounded.

use std::time::{Duration, SystemTime};

use crate::base::clock;
use crate::crash::CrashLog;
use crate::store::{Bucket, CacheDir, ReadError, Totals};
use crate::{EntryInfo, Mode, ProgramCache, Removed, Result, Stats, VerdictInfo};

/// These methods look after the cache's folder. They are safe while other processes use it, and they
/// concern only this cache's [namespace](crate::Builder::namespace). [`Stats`] has an example.
impl ProgramCache {
    /// Counts what is in the folder.
    ///
    /// # Errors
    /// The folder cannot be used.
    pub fn stats(&self) -> Result<Stats> {
        let (dir, crash_log) = (self.shared.dir()?, self.crash_log()?);
        let (mut entries, mut size, mut verdicts) = (0, 0, 0);
        for bucket in Bucket::COUNTED {
            for file in dir.list(bucket) {
                size += file.size;
                entries += u64::from(bucket == Bucket::Entries);
                verdicts += u64::from(
                    bucket == Bucket::Records && crash_log.with_verdict(file.key).is_some(),
                );
            }
        }
        let Totals { hits, misses, time_saved } = dir.totals();
        Ok(Stats {
            dir: dir.root().to_owned(),
            entries,
            size,
            max_size: dir.limit(),
            verdicts,
            hits,
            misses,
            time_saved,
        })
    }

    /// Describes the entries that are not damaged, the most recently used first.
    ///
    /// # Errors
    /// The folder cannot be used.
    pub fn entries(&self) -> Result<Vec<EntryInfo>> {
        let dir = self.shared.dir()?;
        let sound = dir.list(Bucket::Entries).filter_map(|file| {
            Some(EntryInfo::new(&dir.inspect_entry(file.key).ok()??, file.size, file.last_used))
        });
        let mut entries: Vec<_> = sound.collect();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.last_used()));
        Ok(entries)
    }

    /// Describes the verdicts that stand, in the order of their programs' names.
    ///
    /// # Errors
    /// The folder cannot be used.
    pub fn verdicts(&self) -> Result<Vec<VerdictInfo>> {
        let mut crash_log = self.crash_log()?;
        crash_log.sweep();
        let keys = self.shared.dir()?.list(Bucket::Records).map(|file| file.key);
        let records = keys.filter_map(|key| Some((key, crash_log.with_verdict(key)?)));
        let mut verdicts: Vec<_> = records
            .flat_map(|(key, record)| VerdictInfo::all_in(&record, key, clock::now()))
            .collect();
        verdicts.sort_by(|a, b| (a.name(), a.id()).cmp(&(b.name(), b.id())));
        Ok(verdicts)
    }

    /// Names the [namespaces](crate::Builder::namespace) in the folder that have something stored.
    /// One whose name is not a plain word is given by a hash, which serves as its name too.
    ///
    /// # Errors
    /// No folder is set, and the user has no home folder.
    pub fn namespaces(&self) -> Result<Vec<String>> {
        let buckets = Bucket::COUNTED;
        Ok(CacheDir::namespaces(self.shared.settings.root()?, &buckets)
            .into_iter()
            .flatten()
            .collect())
    }

    /// Checks every entry, and removes the damaged ones. It returns the number of those.
    ///
    /// # Errors
    /// The folder cannot be used.
    pub fn verify(&self) -> Result<u64> {
        let dir = self.shared.dir()?;
        let mut damaged = 0;
        for file in dir.list(Bucket::Entries) {
            match dir.inspect_entry(file.key) {
                Ok(_) => {}
                Err(ReadError::Damaged(_)) => {
                    dir.remove(Bucket::Entries, file.key);
                    damaged += 1;
                }
                Err(ReadError::Unreadable(error)) => log::warn!("an entry is not checked: {error}"),
            }
        }
        Ok(damaged)
    }

    /// Removes what dead processes left, what has not been used for `max_age`, and then the least
    /// recently used until the folder is within its limit.
    ///
    /// # Errors
    /// The folder cannot be used.
    pub fn prune(&self, max_age: Option<Duration>) -> Result<Removed> {
        let cutoff = max_age.and_then(|age| SystemTime::now().checked_sub(age));
        let dir = self.shared.dir()?;
        let removed = dir.writer().evict(dir.limit_for_pruning(), cutoff);
        self.crash_log()?.sweep();
        Ok(removed)
    }

    /// Removes all entries, recipes, verdicts and statistics, and what killed builds have left behind. Other
    /// namespaces stay, and so do files that the cache did not make.
    ///
    /// # Errors
    /// The folder cannot be used.
    pub fn clear(&self) -> Result<Removed> {
        self.forget_verdicts()?;
        let dir = self.shared.dir()?;
        dir.reset_counters();
        Ok(dir.writer().evict(0, Some(SystemTime::now())))
    }

    /// Forgets every crash and rejection, so that each step is tried again. It returns the number
    /// of programs and drivers that had any.
    ///
    /// # Errors
    /// The folder cannot be used, or a file in it cannot be read.
    pub fn forget_verdicts(&self) -> Result<u64> {
        self.crash_log()?.forget_failures()
    }

    /// Signs and uploads the entries that the remote store lacks. It returns the number of those.
    ///
    /// This needs the feature `remote`.
    ///
    /// # Errors
    /// The folder cannot be used, the store fails, or there is no signing key.
    #[cfg(feature = "remote")]
    pub fn push(&self) -> Result<u64> {
        let unset = "pushing needs OPENCL_CACHE_REMOTE and OPENCL_CACHE_REMOTE_SIGNING_KEY_FILE";
        let remote = self.shared.remote().ok_or_else(|| crate::Error::unavailable(unset))?;
        self.shared.dir()?.sound_entries().map(|entry| remote.push(&entry?).map(u64::from)).sum()
    }

    fn crash_log(&self) -> Result<CrashLog<'_>> {
        let mode = if self.mode() == Mode::ReadOnly { Mode::ReadOnly } else { Mode::On };
        Ok(CrashLog::new(Some(self.shared.dir()?), &self.shared.memory, mode))
    }
}
