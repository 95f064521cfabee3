//! Files locked through the operating system, which frees them when their holder dies.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::dir::children;
use super::{Bucket, CacheDir};
use crate::digest::{Digest, Key};
use crate::files::{check_write_size, once_free};
use crate::os;
use crate::random::random;
use crate::sync::poll;

/// The lock that a worker holds on a key until its save is over.
pub(crate) const SAVE_LOCK: &str = "save";
/// The lock that a worker holds, under a random name, while it has saves to come.
pub(crate) const QUEUE_LOCK: &str = "queue";
/// The same for a worker that has refreshes to come.
pub(crate) const REFRESH_LOCK: &str = "refresh";
/// How long to wait for such workers, which may be stopped or never run out of work.
const WORKER_PATIENCE: Duration = Duration::from_secs(1800);

/// A locked file that may hold one small value of fixed size.
pub(crate) struct LockedFile {
    file: File,
    path: PathBuf,
}

impl LockedFile {
    /// `None` if somebody holds it. An error if there is no such file, or no locking here.
    pub(super) fn try_open(path: &Path) -> io::Result<Option<Self>> {
        let file = os::careful_options().read(true).write(true).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { file, path: path.to_owned() })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Whether the last holder deleted the file. A lock on a deleted file excludes nobody.
    pub(super) fn is_deleted(&self) -> bool {
        os::is_deleted(&self.file, &self.path)
    }

    /// Zeros where nothing was written.
    pub fn read<const N: usize>(&self) -> io::Result<[u8; N]> {
        let mut value = [0; N];
        (&self.file).rewind()?;
        // A file gives all that it has in one read.
        (&self.file).read(&mut value).map(|_| value)
    }

    /// Writes in place, so that it needs no space on a disk that has filled up since.
    pub fn write(&self, value: &[u8]) -> io::Result<()> {
        check_write_size(value.len() as u64)?;
        (&self.file).rewind()?;
        (&self.file).write_all(value)
    }

    /// The time since it was last written.
    pub fn age(&self) -> Option<Duration> {
        self.file.metadata().ok()?.modified().ok()?.elapsed().ok()
    }

    pub(super) fn delete(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Drop for LockedFile {
    fn drop(&mut self) {
        // Closing is not enough while a forked child still has the descriptor.
        let _ = self.file.unlock();
    }
}

/// The right to do one thing to one key. Its file goes with it, unless the holder dies.
pub(crate) struct KeyLock(LockedFile);

impl Drop for KeyLock {
    fn drop(&mut self) {
        self.0.delete();
    }
}

pub(crate) enum LockState {
    Free,
    Held,
    /// Its last holder died before it was done.
    Abandoned,
}

impl CacheDir {
    /// The lock on one `purpose` of one key. `None` if it is held.
    pub fn try_lock(&self, key: Key, purpose: &str) -> io::Result<Option<KeyLock>> {
        self.try_lock_path(&self.path(Bucket::Locks, key).with_extension(purpose))
    }

    pub(super) fn try_lock_path(&self, path: &Path) -> io::Result<Option<KeyLock>> {
        let file = once_free(|| self.try_lock_file(path))?;
        Ok(file.filter(|file| !file.is_deleted()).map(KeyLock))
    }

    /// Looks at that lock, and creates no file.
    pub fn lock_state(&self, key: Key, purpose: &str) -> LockState {
        match LockedFile::try_open(&self.path(Bucket::Locks, key).with_extension(purpose)) {
            Ok(None) => LockState::Held,
            Ok(Some(file)) if !file.is_deleted() => LockState::Abandoned,
            _ => LockState::Free,
        }
    }

    /// Tells other processes that work is to come, for as long as the lock lives.
    pub fn mark_queue(&self, purpose: &str) -> Option<KeyLock> {
        self.try_lock(Digest::of(random().to_le_bytes()), purpose).ok()?
    }

    /// Waits for the saves and refreshes that the workers of any process have under way or queued now.
    pub fn await_saves(&self) {
        self.await_locks(&[SAVE_LOCK, QUEUE_LOCK, REFRESH_LOCK], WORKER_PATIENCE, || false);
    }

    /// Waits until `key` has an entry, or until the saves that are queued now are over.
    pub fn await_entry(&self, key: Key, patience: Duration) {
        self.await_locks(&[QUEUE_LOCK], patience, || self.stat(Bucket::Entries, key).is_some());
    }

    fn await_locks(&self, purposes: &[&str], patience: Duration, is_enough: impl Fn() -> bool) {
        let is_awaited =
            |path: &PathBuf| purposes.iter().any(|&end| path.extension() == Some(end.as_ref()));
        let locks = children(&self.bucket(Bucket::Locks)).map(|file| file.path());
        let mut held: Vec<_> = locks.filter(is_awaited).collect();
        poll(patience, || {
            held.retain(|path| matches!(LockedFile::try_open(path), Ok(None)));
            (held.is_empty() || is_enough()).then_some(())
        });
    }

    /// Locks a file, and creates it if need be. `None` if it is held.
    pub(super) fn try_lock_file(&self, path: &Path) -> io::Result<Option<LockedFile>> {
        let is_missing = |error: &io::Error| error.kind() == ErrorKind::NotFound;
        match LockedFile::try_open(path) {
            Err(error) if is_missing(&error) => {}
            result => return result,
        }
        let create = || os::careful_options().write(true).create(true).truncate(false).open(path);
        self.creating_in(path.parent().unwrap_or(path), create)?;
        self.share(path);
        match LockedFile::try_open(path) {
            // Somebody took it and let go of it in between.
            Err(error) if is_missing(&error) => Ok(None),
            result => result,
        }
    }
}
