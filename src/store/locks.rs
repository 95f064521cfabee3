//! Files locked through the operating system, which frees them when their holder dies.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::dir::{Bucket, CacheDir};
use crate::base::digest::Key;
use crate::base::files::{check_write_size, once_free};
use crate::os::{self, OwnFile};

/// A locked file that may hold one small value of fixed size.
pub(crate) struct LockedFile {
    /// A lock may be held while the application closes every descriptor.
    file: OwnFile,
    path: PathBuf,
}

impl LockedFile {
    /// Locks a file, unless somebody holds it. It is an error if there is no such file, or no
    /// locking here.
    pub(super) fn try_open(path: &Path) -> io::Result<Option<Self>> {
        let file = os::careful_options().read(true).write(true).open(path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { file: OwnFile::new(file), path: path.to_owned() })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Whether the last holder deleted the file. A lock on a deleted file excludes nobody.
    pub(super) fn is_deleted(&self) -> bool {
        self.file.get().map_or(true, |file| os::is_deleted(file, &self.path))
    }

    /// Zeros where nothing was written.
    pub fn read<const N: usize>(&self) -> io::Result<[u8; N]> {
        let mut value = [0; N];
        let mut file = self.file.get()?;
        file.rewind()?;
        // A file gives all that it has in one read.
        file.read(&mut value).map(|_| value)
    }

    /// Writes in place, so that it needs no space on a disk that has filled up since.
    pub fn write(&self, value: &[u8]) -> io::Result<()> {
        check_write_size(value.len() as u64)?;
        let mut file = self.file.get()?;
        file.rewind()?;
        file.write_all(value)
    }

    /// When the file was last written.
    pub fn written(&self) -> Option<SystemTime> {
        self.file.get().ok()?.metadata().ok()?.modified().ok()
    }

    pub(super) fn delete(&self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Drop for LockedFile {
    fn drop(&mut self) {
        // Closing is not enough while a forked child still has the descriptor.
        let _ = self.file.get().and_then(File::unlock);
    }
}

/// The right to one key, or to one scratch folder. Its file goes with it, unless the holder dies.
pub(crate) struct KeyLock(LockedFile);

impl Drop for KeyLock {
    fn drop(&mut self) {
        self.0.delete();
    }
}

impl CacheDir {
    /// The lock that one builder of a key holds. `None` if it is held.
    pub fn try_lock(&self, key: Key) -> io::Result<Option<KeyLock>> {
        self.try_lock_path(&self.path(Bucket::Locks, key).with_extension("build"))
    }

    pub(super) fn try_lock_path(&self, path: &Path) -> io::Result<Option<KeyLock>> {
        let file = once_free(|| self.try_lock_file(path))?;
        Ok(file.filter(|file| !file.is_deleted()).map(KeyLock))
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
            // Somebody took the lock and let go of it in between.
            Err(error) if is_missing(&error) => Ok(None),
            result => result,
        }
    }
}
