//! Adds the code that a driver generates at launches to the entries of the programs that were loaded.
//!
//! It is done when a program is loaded and when it is released, at `flush`, at a normal exit, and now
//! and then in between, because a server ends by a signal.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::process;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::context::RequestContext;
use super::shared::Shared;
use super::timer;
use crate::base::keys::CrashKeys;
use crate::base::limits::disk_size;
use crate::base::sync::{PerProcess, lock, poll};
use crate::crash::CrashLog;
use crate::driver::{CodeFiles, LaunchCode};
use crate::store::{Bucket, CacheDir, Entry};
use crate::{Mode, cl, os};

/// Kernels outlive their program, so its folder is still watched, for this many programs.
const MAX_RELEASED: usize = 256;
/// How long to wait for another thread that is adding the same code.
const PATIENCE: Duration = Duration::from_secs(3);

static WATCHLIST: PerProcess<Mutex<Watchlist>> = PerProcess::new();

#[derive(Default)]
struct Watchlist {
    /// The watched folders, with the one that was loaded last at the end.
    folders: VecDeque<Arc<Watched>>,
    has_timer: bool,
}

/// One program's folder in the driver's cache, and the entry that its code goes to.
struct Watched {
    shared: Arc<Shared>,
    keys: CrashKeys,
    folder: PathBuf,
    code: Mutex<Box<dyn LaunchCode>>,
    owner: u32,
}

/// A loaded program's claim on a watched folder. Dropping it adds the code of the launches so far.
pub(crate) struct LaunchWatch(Arc<Watched>);

impl LaunchWatch {
    /// Begins to watch, unless `binary`, which was loaded for `target`, can get no launch code.
    pub(crate) fn start(cx: &RequestContext<'_>, target: usize, binary: &[u8]) -> Option<Self> {
        let (rules, shared) = (&cx.rules.targets[target], Arc::clone(cx.shared));
        if cx.rules.mode == Mode::ReadOnly || rules.cacheable().is_err() || cx.dir.is_err() {
            return None;
        }
        let code = (cx.request.targets[target].identity.vendor().launch_code)(binary)?;
        let (keys, folder, owner) = (rules.keys, code.folder().to_owned(), process::id());
        let watched = Watched { shared, keys, folder, code: code.into(), owner };
        let watch = Self(lock(WATCHLIST.get()).add(watched));
        // An earlier process may have ended by a signal.
        watch.add_code();
        Some(watch)
    }

    pub fn add_code(&self) {
        self.0.add_code();
    }
}

impl Drop for LaunchWatch {
    fn drop(&mut self) {
        self.add_code();
    }
}

/// Adds the code of this process's launches so far.
pub(crate) fn add_launch_code() {
    let folders = lock(WATCHLIST.get()).folders.clone();
    for watched in &folders {
        watched.add_code();
    }
}

impl Watchlist {
    fn add(&mut self, watched: Watched) -> Arc<Watched> {
        // A plug-in that has no worker must stay free to be unloaded.
        let stays_loaded = || {
            watched.shared.settings.worker.is_some()
                || cl::is_in_layer()
                || os::is_part_of_executable()
        };
        if !self.has_timer && stays_loaded() {
            self.has_timer = true;
            timer::keep_doing(add_launch_code);
        }
        let is_released = |known: &Arc<Watched>| Arc::strong_count(known) == 1;
        self.folders.retain(|known| !(is_released(known) && known.is_like(&watched)));
        if self.folders.iter().filter(|known| is_released(known)).count() >= MAX_RELEASED
            && let Some(oldest) = self.folders.iter().position(is_released)
        {
            self.folders.remove(oldest);
        }
        let watched = Arc::new(watched);
        self.folders.push_back(Arc::clone(&watched));
        watched
    }
}

impl Watched {
    fn is_like(&self, other: &Self) -> bool {
        let [own, theirs] = [self, other].map(|watched| &watched.shared.settings);
        (self.keys, &self.folder) == (other.keys, &other.folder)
            && (&own.dir, &own.namespace) == (&theirs.dir, &theirs.namespace)
    }

    fn add_code(&self) {
        // In a forked child, the lock may be held by a thread that is not there.
        if self.owner != process::id() {
            return;
        }
        // An exit from a signal handler can find it held by the very thread that was interrupted.
        let Some(mut code) = poll(PATIENCE, || self.code.try_lock().ok()) else { return };
        // An application may remove a temporary cache as it ends, and it must stay removed.
        if let Some(new) = code.take_new()
            && let Some(dir) = self.shared.dir().ok().filter(|dir| dir.exists())
            && let Some(entry) = self.store(dir, &**code, &new)
        {
            self.shared.upload(&entry);
        }
    }

    /// Returns the entry if it has changed. One from a bundle goes into the folder with its new code.
    fn store(&self, dir: &CacheDir, code: &dyn LaunchCode, new: &CodeFiles) -> Option<Entry> {
        // The writer's lock keeps other processes from adding their code at the same time.
        let (writer, key) = (dir.writer(), self.keys.key);
        let history = CrashLog::new(Some(dir), &self.shared.memory, Mode::On).history(self.keys);
        if history.ok()?.has_condemned_entry() {
            return None;
        }
        let mut candidates =
            dir.inspect_entry(key).ok()?.into_iter().chain(self.shared.prebuilt(key));
        let old = candidates.find(Entry::has_full_key)?;
        let entry = old.extend(&code.add(new, old.binary(), old.options())?).ok()?;
        if disk_size(entry.bytes().len() as u64) > self.shared.settings.max_entry_size() {
            return None;
        }
        let stored = writer.put(Bucket::Entries, key, entry.bytes());
        stored.inspect_err(|error| log::debug!("launch code is not kept: {error}")).ok()?;
        Some(entry)
    }
}
