//! Linux reports names that come and go in a folder.

use std::collections::{BTreeSet, HashSet};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

pub(crate) struct NameWatcher {
    /// The queue of events, which is `None` only during `drop`.
    events: Option<OwnedFd>,
    /// The watched names, each with the number of its folder's watch.
    names: HashSet<(i32, Vec<u8>)>,
    has_seen_change: AtomicBool,
}

impl NameWatcher {
    /// Begins to watch, unless the user has no watchers left. A folder that cannot be watched is
    /// left out.
    pub fn start(paths: &BTreeSet<PathBuf>) -> Option<Self> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        let watch = |path: &PathBuf| {
            let folder = Path::new(".").join(path.parent()?);
            let flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVE;
            Some((
                inotify::add_watch(&events, folder, flags).ok()?,
                path.file_name()?.as_bytes().to_vec(),
            ))
        };
        let names = paths.iter().filter_map(watch).collect();
        Some(Self { events: Some(events), names, has_seen_change: AtomicBool::new(false) })
    }

    pub fn has_seen_change(&self) -> bool {
        let Some(events) = &self.events else { return true };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(events, &mut buffer);
        while let Ok(event) = reader.next() {
            let name = event.file_name().map(|name| (event.wd(), name.to_bytes().to_vec()));
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW)
                || name.is_some_and(|name| self.names.contains(&name))
            {
                self.has_seen_change.store(true, Ordering::Relaxed);
            }
        }
        self.has_seen_change.load(Ordering::Relaxed)
    }
}

impl Drop for NameWatcher {
    fn drop(&mut self) {
        // Closing the queue makes the kernel pause for about 10 ms, so a thread does that. A shared
        // library has no such thread, because it may be unloaded under it.
        if let Some(events) = self.events.take().filter(|_| super::is_part_of_executable()) {
            let events = super::OwnFile::new(events.into());
            let _ = std::thread::Builder::new().spawn(move || drop(events));
        }
    }
}
