//! What all builds of one cache share. Each part is made when it is first needed.

use std::collections::HashSet;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::settings::Settings;
use crate::base::digest::Key;
use crate::base::sync::{PerProcess, get_or_try_init, lock};
use crate::crash::Memory;
use crate::store::{CacheDir, Entry, Prebuilt, Recipe};
use crate::{Reason, ReasonKind, Result};

pub(crate) struct Shared {
    pub settings: Settings,
    pub memory: Arc<Memory>,
    /// Why a worker was first found unable to help, for the layer's report.
    pub worker_trouble: OnceLock<String>,
    is_read_only: bool,
    read_only: OnceLock<Arc<Self>>,
    /// The folder. This is empty until it could be opened, so that a passing error does not last.
    dir: OnceLock<Arc<CacheDir>>,
    #[cfg(feature = "remote")]
    remote: PerProcess<OnceLock<Option<crate::store::remote::Remote>>>,
    has_warned_of_storage: AtomicBool,
    prebuilt_warned_of: PerProcess<Mutex<HashSet<usize>>>,
}

impl Shared {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            memory: Arc::default(),
            worker_trouble: OnceLock::new(),
            is_read_only: false,
            read_only: OnceLock::new(),
            dir: OnceLock::new(),
            #[cfg(feature = "remote")]
            remote: PerProcess::new(),
            has_warned_of_storage: AtomicBool::new(false),
            prebuilt_warned_of: PerProcess::new(),
        }
    }

    /// The same cache for `explain`, which may look at the folder and must change nothing in it.
    pub fn read_only(&self) -> &Arc<Self> {
        self.read_only.get_or_init(|| {
            let (memory, fresh) = (Arc::clone(&self.memory), Self::new(self.settings.clone()));
            Arc::new(Self { memory, is_read_only: true, ..fresh })
        })
    }

    pub fn dir(&self) -> Result<&Arc<CacheDir>> {
        get_or_try_init(&self.dir, || self.settings.open_dir(self.is_read_only).map(Arc::new))
    }

    /// Words trouble with the folder as a reason, and warns the first time.
    pub fn storage_trouble(&self, trouble: &impl Display) -> Reason {
        if !self.has_warned_of_storage.swap(true, Ordering::Relaxed) {
            log::warn!("compiled programs cannot be saved: {trouble}");
        }
        Reason::new(ReasonKind::Storage, trouble)
    }

    /// The entries for `key` in the prebuilt sources, in their order.
    pub fn prebuilt(&self, key: Key) -> impl Iterator<Item = Entry> {
        let Settings { namespace, allows_shared_dir, .. } = &self.settings;
        self.in_prebuilt(move |source| source.find(key, namespace.as_deref(), *allows_shared_dir))
    }

    pub fn prebuilt_recipe(&self, id: Key) -> Option<Recipe> {
        let may_be_shared = self.settings.allows_shared_dir;
        self.in_prebuilt(|source| {
            source.check_trust(may_be_shared).and_then(|()| source.recipe(id))
        })
        .next()
    }

    fn in_prebuilt<T>(
        &self,
        find: impl Fn(&Prebuilt) -> Result<Option<T>>,
    ) -> impl Iterator<Item = T> {
        self.settings.prebuilt.iter().enumerate().filter_map(move |(index, source)| {
            find(source).unwrap_or_else(|error| {
                if lock(self.prebuilt_warned_of.get()).insert(index) {
                    log::warn!("a prebuilt cache is passed over: {error}");
                }
                None
            })
        })
    }
}

#[cfg(feature = "remote")]
impl Shared {
    pub fn remote(&self) -> Option<&crate::store::remote::Remote> {
        let open =
            || crate::store::remote::Remote::new(&self.settings.remote, self.dir().ok().cloned());
        self.remote.get().get_or_init(open).as_ref()
    }

    pub fn fetch(&self, key: Key) -> Option<Entry> {
        self.remote()?.fetch(key)
    }

    /// Whether what is saved here serves other machines too.
    pub fn uploads(settings: &Settings) -> bool {
        settings.remote.url.is_some() && settings.remote.signing_key.is_some()
    }

    /// Shares an entry that has just been saved.
    pub fn upload(&self, entry: &Entry) {
        if let Some(remote) = self.remote() {
            remote.upload(entry);
        }
    }
}

#[cfg(not(feature = "remote"))]
impl Shared {
    pub fn fetch(&self, _: Key) -> Option<Entry> {
        None
    }

    pub fn uploads(_: &Settings) -> bool {
        false
    }

    pub fn upload(&self, _: &Entry) {}
}
