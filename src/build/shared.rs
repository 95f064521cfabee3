//! What all builds of one cache share. Each part is made when it is first needed.

use std::collections::HashSet;
use std::fmt::Display;
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use crate::config::Settings;
use crate::crash::Memory;
use crate::digest::Key;
use crate::store::{CacheDir, Entry};
use crate::sync::{get_or_try_init, lock};
use crate::worker::Pool;
use crate::{Error, Reason, ReasonKind, Result, os};

/// What a compiler may need for a large program.
const MEMORY_PER_JOB: u64 = 768 << 20;

pub(crate) struct Shared {
    pub settings: Settings,
    pub memory: Memory,
    /// Empty until the folder could be opened, so that a passing error does not last.
    dir: OnceLock<Arc<CacheDir>>,
    pool: OnceLock<Arc<Pool>>,
    #[cfg(feature = "remote")]
    remote: OnceLock<Option<crate::store::remote::Remote>>,
    has_warned_of_storage: AtomicBool,
    prebuilt_warned_of: Mutex<HashSet<usize>>,
}

impl Shared {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            memory: Memory::default(),
            dir: OnceLock::new(),
            pool: OnceLock::new(),
            #[cfg(feature = "remote")]
            remote: OnceLock::new(),
            has_warned_of_storage: AtomicBool::new(false),
            prebuilt_warned_of: Mutex::default(),
        }
    }

    pub fn dir(&self) -> Result<&Arc<CacheDir>> {
        let Settings { dir, namespace, max_size, allows_shared_dir, .. } = &self.settings;
        get_or_try_init(&self.dir, || {
            let no_home = || Error::unavailable("there is no home folder; set OPENCL_CACHE_DIR");
            let root = dir.as_ref().ok_or_else(no_home)?.as_ref();
            CacheDir::open(root, namespace.as_deref(), *max_size, *allows_shared_dir).map(Arc::new)
        })
    }

    /// Words trouble with the folder as a reason, and warns the first time.
    pub fn storage_trouble(&self, trouble: &impl Display) -> Reason {
        if !self.has_warned_of_storage.swap(true, Ordering::Relaxed) {
            log::warn!("compiled programs cannot be saved: {trouble}");
        }
        Reason::new(ReasonKind::Storage, trouble)
    }

    pub fn pool(&self) -> &Arc<Pool> {
        // Half, so that saves in the background leave room for the compiles that someone waits for.
        self.pool.get_or_init(|| Arc::new(Pool::new(machine_jobs().div_ceil(2))))
    }

    /// Whether workers are saving in the background.
    pub fn is_saving(&self) -> bool {
        self.pool.get().is_some_and(|pool| pool.is_saving())
    }

    /// The entries for `key` in the prebuilt sources, in their order.
    pub fn prebuilt(&self, key: Key) -> impl Iterator<Item = Entry> {
        let Settings { prebuilt, namespace, allows_shared_dir, .. } = &self.settings;
        prebuilt.iter().enumerate().filter_map(move |(index, source)| {
            source.find(key, namespace.as_deref(), *allows_shared_dir).unwrap_or_else(|error| {
                if lock(&self.prebuilt_warned_of).insert(index) {
                    log::warn!("a prebuilt cache is passed over: {error}");
                }
                None
            })
        })
    }

    pub fn flush(&self) {
        if let Some(pool) = self.pool.get() {
            pool.flush();
        }
        #[cfg(feature = "remote")]
        if let Some(Some(remote)) = self.remote.get() {
            remote.flush();
        }
    }
}

#[cfg(feature = "remote")]
impl Shared {
    pub fn remote(&self) -> Option<&crate::store::remote::Remote> {
        let open =
            || crate::store::remote::Remote::new(&self.settings.remote, self.dir().ok().cloned());
        self.remote.get_or_init(open).as_ref()
    }

    pub fn fetch(&self, key: Key) -> Option<Entry> {
        self.remote()?.fetch(key)
    }

    /// Shares an entry that has just been saved.
    pub fn upload(&self, key: Key) {
        if let (Some(remote), Ok(dir)) = (self.remote(), self.dir())
            && let Ok(Some(entry)) = dir.inspect_entry(key)
        {
            remote.upload(&entry);
        }
    }
}

#[cfg(not(feature = "remote"))]
impl Shared {
    pub fn fetch(&self, _: Key) -> Option<Entry> {
        None
    }

    pub fn upload(&self, _: Key) {}
}

/// How many compiles the machine has cores and memory for.
pub(crate) fn machine_jobs() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    cores.min((os::memory_size() / MEMORY_PER_JOB) as usize).max(1)
}
