//! Files locked through the operating system, which frees them when their holder dies.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::{Bucket, CacheDir};
use crate::digest::Key;
use crate::os;

/// More threads and processes than this, at once on one host, go without a slot.
pub(super) const MAX_SLOTS: usize = 1024;

/// A locked file that holds one small record of fixed size.
pub(crate) struct Slot {
    file: File,
    path: PathBuf,
}

impl Slot {
    /// `None` if it is held. An error if there is no such file, or no locking here.
    pub fn try_open(path: &Path) -> io::Result<Option<Self>> {
        let file = os::careful_options().read(true).write(true).open(path)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // A holder may delete the file, and a lock on the deleted file excludes nobody.
        let slot = Self { file, path: path.to_owned() };
        Ok((path.ends_with("0") || !os::is_deleted(&slot.file, path)).then_some(slot))
    }

    /// Zeros where nothing was written.
    pub fn read<const N: usize>(&self) -> io::Result<[u8; N]> {
        let mut record = [0; N];
        (&self.file).rewind()?;
        match (&self.file).read_exact(&mut record) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok([0; N]),
            result => result.map(|()| record),
        }
    }

    /// In place, so that it needs no space on a disk that has filled up since.
    pub fn write(&self, record: &[u8]) -> io::Result<()> {
        (&self.file).rewind()?;
        (&self.file).write_all(record)
    }

    /// The time since it was last written.
    pub fn age(&self) -> Option<std::time::Duration> {
        self.file.metadata().ok()?.modified().ok()?.elapsed().ok()
    }

    /// Not for slot 0, which every start uses and so is spared the check for deletion.
    pub fn delete(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        // Closing is not enough while a forked child still has the descriptor.
        let _ = self.file.unlock();
    }
}

/// A lock that leaves no file behind.
pub(crate) struct FileLock(Slot);

impl Drop for FileLock {
    fn drop(&mut self) {
        self.0.delete();
    }
}

impl CacheDir {
    /// The lock on one `purpose` of one key. `None` if it is held.
    pub fn try_lock(&self, key: Key, purpose: &str) -> io::Result<Option<FileLock>> {
        let path = self.path(Bucket::Locks, key).with_extension(purpose);
        Ok(self.try_slot(&path)?.map(FileLock))
    }

    /// Whether somebody holds that lock. Creates no file.
    pub fn is_locked(&self, key: Key, purpose: &str) -> bool {
        matches!(Slot::try_open(&self.path(Bucket::Locks, key).with_extension(purpose)), Ok(None))
    }

    /// The first of the numbered slots in `folder` that nobody holds and that `accept` takes.
    pub fn free_slot(
        &self,
        folder: &Path,
        mut accept: impl FnMut(&Slot) -> bool,
    ) -> io::Result<Slot> {
        if folder.is_symlink() {
            return Err(io::Error::other("its folder is a link"));
        }
        for number in 0..MAX_SLOTS {
            if let Some(slot) = self.try_slot(&folder.join(number.to_string()))?.filter(&mut accept)
            {
                return Ok(slot);
            }
        }
        Err(io::Error::other("every slot is taken"))
    }

    /// Creates the file if need be.
    pub(super) fn try_slot(&self, path: &Path) -> io::Result<Option<Slot>> {
        let is_missing = |error: &io::Error| error.kind() == ErrorKind::NotFound;
        match Slot::try_open(path) {
            Err(error) if is_missing(&error) => {}
            result => return result,
        }
        let create = || os::careful_options().write(true).create(true).truncate(false).open(path);
        self.creating_in(path.parent().unwrap_or(path), create)?;
        self.share(path);
        match Slot::try_open(path) {
            // Somebody took it and let go of it in between.
            Err(error) if is_missing(&error) => Ok(None),
            result => result,
        }
    }
}

/// The numbered slots in `folder`. They are made in order, and deleted from the end. A link
/// has none: behind it, files of these names are somebody else's.
pub(crate) fn slots_in(folder: &Path) -> Vec<PathBuf> {
    let paths = (0..if folder.is_symlink() { 0 } else { MAX_SLOTS })
        .map(|number| folder.join(number.to_string()));
    paths.take_while(|path| path.symlink_metadata().is_ok()).collect()
}
