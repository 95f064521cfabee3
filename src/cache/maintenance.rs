//! Looking at the folder and tidying it. None of this is needed to keep it bounded.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::crash::CrashLog;
use crate::store::{Bucket, ReadError, Totals};
use crate::{Mode, ProgramCache, ReasonKind, Removed, Result};

/// What is in the folder, and how it has served all who use it.
///
/// ```
/// # use opencl_cache::{Context, Device, ProgramCache};
/// # let context = Context::new(&[Device::first()?])?;
/// # let folder = tempfile::tempdir()?;
/// # let cache = ProgramCache::builder().dir(folder.path()).build();
/// cache.build(&context, "kernel void k() {}")?;
/// cache.flush(); // A worker may still be saving it.
/// cache.build(&context, "kernel void k() {}")?;
///
/// let stats = cache.stats()?;
/// assert_eq!((stats.entries(), stats.hits(), stats.misses()), (1, 1, 1));
/// assert_eq!(cache.entries()?[0].kernel_names(), ["k"]);
/// assert_eq!(cache.verify()?, 0);
/// assert_eq!(cache.clear()?.entries(), 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Stats {
    dir: PathBuf,
    entries: u64,
    size: u64,
    max_size: u64,
    verdicts: u64,
    hits: u64,
    misses: Vec<(ReasonKind, u64)>,
    time_saved: Duration,
}

impl Stats {
    /// The folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The number of binaries.
    pub fn entries(&self) -> u64 {
        self.entries
    }

    /// The disk space used, in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The limit on that.
    pub fn max_size(&self) -> u64 {
        self.max_size
    }

    /// The number of programs and drivers with a verdict against them.
    pub fn verdicts(&self) -> u64 {
        self.verdicts
    }

    /// The builds that compiled nothing.
    pub fn hits(&self) -> u64 {
        self.hits
    }

    /// The builds that compiled.
    pub fn misses(&self) -> u64 {
        self.misses.iter().fold(0, |sum, (_, count)| count.saturating_add(sum))
    }

    /// The same by reason, for the reasons that occurred.
    pub fn misses_by_reason(&self) -> &[(ReasonKind, u64)] {
        &self.misses
    }

    /// The compile time that the hits spared.
    pub fn time_saved(&self) -> Duration {
        self.time_saved
    }
}

/// One binary in the folder, from [`ProgramCache::entries`].
#[derive(Clone, Debug)]
pub struct EntryInfo {
    id: String,
    name: Option<String>,
    device: String,
    driver_version: String,
    kernel_names: Vec<String>,
    size: u64,
    compile_time: Duration,
    last_used: SystemTime,
}

impl EntryInfo {
    /// Text that tells it from every other entry.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its file, or the [name](crate::Request::name) that its request gave.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The name of its device.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// The version of its driver.
    pub fn driver_version(&self) -> &str {
        &self.driver_version
    }

    /// Its kernels. A part of a link lists none.
    pub fn kernel_names(&self) -> &[String] {
        &self.kernel_names
    }

    /// Its disk space, in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// How long it took to compile.
    pub fn compile_time(&self) -> Duration {
        self.compile_time
    }

    /// When it was last saved or loaded.
    pub fn last_used(&self) -> SystemTime {
        self.last_used
    }
}

/// Maintenance. It is safe while other processes use the folder, and fails only if there is no usable
/// folder. [`Stats`] has an example.
impl ProgramCache {
    /// Counts what is in the folder.
    pub fn stats(&self) -> Result<Stats> {
        let (dir, crash_log) = (self.shared.dir()?, self.crash_log()?);
        let (mut entries, mut size, mut verdicts) = (0, 0, 0);
        for bucket in [Bucket::Entries, Bucket::Records, Bucket::History] {
            for file in dir.list(bucket) {
                size += file.size;
                entries += u64::from(bucket == Bucket::Entries);
                verdicts += u64::from(bucket == Bucket::Records && crash_log.has_verdict(file.key));
            }
        }
        let Totals { hits, misses, time_saved } = dir.totals();
        Ok(Stats {
            dir: dir.root().to_owned(),
            entries,
            size,
            max_size: self.shared.settings.max_size,
            verdicts,
            hits,
            misses,
            time_saved,
        })
    }

    /// The sound entries, the most recently used first.
    pub fn entries(&self) -> Result<Vec<EntryInfo>> {
        let dir = self.shared.dir()?;
        let mut entries = Vec::new();
        for file in dir.list(Bucket::Entries) {
            let Ok(Some(entry)) = dir.inspect_entry(file.key) else { continue };
            let metadata = entry.metadata;
            entries.push(EntryInfo {
                id: file.key.to_string(),
                name: Some(metadata.name).filter(|name| !name.is_empty()),
                device: metadata.device,
                driver_version: metadata.driver,
                kernel_names: metadata.kernels.into_iter().map(|kernel| kernel.name).collect(),
                size: file.size,
                compile_time: metadata.compile_time,
                last_used: file.last_used,
            });
        }
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.last_used));
        Ok(entries)
    }

    /// Checks every entry, and removes the damaged ones. Returns how many those were.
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
    pub fn prune(&self, max_age: Option<Duration>) -> Result<Removed> {
        let cutoff = max_age.and_then(|age| SystemTime::now().checked_sub(age));
        let removed = self.shared.dir()?.writer().evict(self.shared.settings.max_size, cutoff);
        self.crash_log()?.sweep();
        Ok(removed)
    }

    /// Removes all entries, verdicts and statistics. Files that are not ours stay.
    pub fn clear(&self) -> Result<Removed> {
        self.forget_verdicts()?;
        let dir = self.shared.dir()?;
        dir.reset_counters();
        Ok(dir.writer().evict(0, Some(SystemTime::now())))
    }

    /// Forgets every crash and rejection, so that each step is tried again. Returns for how many
    /// programs and drivers there were any.
    pub fn forget_verdicts(&self) -> Result<u64> {
        self.crash_log()?.forget_failures()
    }

    /// Signs and uploads the entries that the remote store lacks. Returns how many those were.
    ///
    /// # Errors
    /// Unlike a build, this fails if the store does, or if there is no signing key.
    #[cfg(feature = "remote")]
    pub fn push(&self) -> Result<u64> {
        let unset = "pushing needs OPENCL_CACHE_REMOTE and OPENCL_CACHE_REMOTE_SIGNING_KEY_FILE";
        let remote = self.shared.remote().ok_or_else(|| crate::Error::unavailable(unset))?;
        self.shared.dir()?.sound_entries().map(|entry| remote.push(&entry?).map(u64::from)).sum()
    }

    fn crash_log(&self) -> Result<CrashLog<'_>> {
        Ok(CrashLog::new(Some(self.shared.dir()?), &self.shared.memory, Mode::On))
    }
}
