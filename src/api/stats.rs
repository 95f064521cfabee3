use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::ReasonKind;

/// Says what is in the cache's folder, and how it has served all the processes that use it.
///
/// ```
/// # use opencl_cache::{Context, Device, ProgramCache};
/// # let context = Context::new(&[Device::first()?])?;
/// # let folder = tempfile::tempdir()?;
/// # let cache = ProgramCache::builder().dir(folder.path()).build();
/// cache.build(&context, "kernel void k() {}")?;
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
    pub(super) dir: PathBuf,
    pub(super) entries: u64,
    pub(super) size: u64,
    pub(super) max_size: u64,
    pub(super) verdicts: u64,
    pub(super) hits: u64,
    pub(super) misses: Vec<(ReasonKind, u64)>,
    pub(super) time_saved: Duration,
}

impl Stats {
    /// The cache's folder.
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

    /// The limit on the disk space, in bytes.
    pub fn max_size(&self) -> u64 {
        self.max_size
    }

    /// The number of programs and drivers with a verdict against them.
    pub fn verdicts(&self) -> u64 {
        self.verdicts
    }

    /// The number of builds that needed no compile.
    pub fn hits(&self) -> u64 {
        self.hits
    }

    /// The number of builds that needed a compile.
    pub fn misses(&self) -> u64 {
        self.misses.iter().fold(0, |sum, (_, count)| count.saturating_add(sum))
    }

    /// The number of misses for each kind of reason that has occurred.
    pub fn misses_by_reason(&self) -> &[(ReasonKind, u64)] {
        &self.misses
    }

    /// The compile time that the hits have saved.
    pub fn time_saved(&self) -> Duration {
        self.time_saved
    }
}
