//! Temporary files and folders, and the removal of those that dead processes left.

use std::fs::{self, DirEntry};
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tempfile::TempDir;

use super::dir::{Bucket, CacheDir, children};
use super::locks::{KeyLock, LockedFile};
use super::slots::Slots;
use crate::base::digest::Digest;

pub(super) const FILE_PREFIX: &str = "incoming-";
const FOLDER_PREFIX: &str = "scratch-";
/// The file in such a folder that its owner keeps locked.
const OWNER_LOCK: &str = "owner";
const HOUR: Duration = Duration::from_secs(3600);
/// How far a file server's clock may be ahead of ours.
const CLOCK_SKEW: Duration = Duration::from_secs(300);
/// How long the canaries of a host that has not come back are kept.
const HOST_MEMORY: Duration = Duration::from_secs(30 * 24 * 3600);

/// A private folder that is removed when this is dropped.
pub(crate) struct Scratch {
    /// The lock is dropped first, so that nobody takes the folder for abandoned while it is being
    /// removed.
    _lock: Option<KeyLock>,
    folder: TempDir,
}

impl Scratch {
    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

impl From<TempDir> for Scratch {
    fn from(folder: TempDir) -> Self {
        Self { _lock: None, folder }
    }
}

impl CacheDir {
    /// A new private folder, which maintenance collects if its owner dies.
    pub fn scratch(&self, name: Option<&str>) -> io::Result<Scratch> {
        let parent = self.bucket(Bucket::Temporary);
        let folder = self.creating_in(&parent, || scratch_in(&parent, name))?;
        match self.try_lock_path(&folder.path().join(OWNER_LOCK)) {
            Ok(None) => Err(io::Error::other("maintenance is removing it")),
            // Where files cannot be locked, the folder is collected by its age.
            lock => Ok(Scratch { _lock: lock.ok().flatten(), folder }),
        }
    }

    /// Whether the owner of a scratch folder is known to be dead. Across a network a free lock may
    /// only look free.
    fn is_abandoned(&self, folder: &DirEntry) -> bool {
        let is_judged = !self.is_on_network && folder.file_type().is_ok_and(|kind| kind.is_dir());
        is_judged && delete_if_free(&folder.path().join(OWNER_LOCK))
    }

    /// Removes what dead processes left. `has_turn` says that no other writer is at work.
    pub(super) fn remove_litter(&self, has_turn: bool) {
        for file in children(&self.bucket(Bucket::Temporary)) {
            let name = file.file_name().to_string_lossy().into_owned();
            // Nobody else writes a file during our turn.
            if name.starts_with(FILE_PREFIX) && (has_turn || is_older(&file, HOUR)) {
                let _ = fs::remove_file(file.path());
            } else if name.starts_with(FOLDER_PREFIX)
                && (is_older(&file, 12 * HOUR) || self.is_abandoned(&file))
            {
                let _ = fs::remove_dir_all(file.path());
            }
        }
        for path in children(&self.bucket(Bucket::Locks)).map(|file| file.path()) {
            let is_ours = path.file_stem().and_then(|stem| Digest::parse(stem.to_str()?)).is_some();
            if is_ours {
                delete_if_free(&path);
            }
        }
        let hosts = children(&self.bucket(Bucket::Running)).map(|host| host.path());
        for host in hosts.filter(|host| *host != self.running()) {
            for slot in
                Slots::new(self, host.clone()).files().filter(|slot| is_older(slot, HOST_MEMORY))
            {
                let _ = fs::remove_file(slot.path());
            }
            let _ = fs::remove_dir(host);
        }
    }
}

/// Returns whether the lock file was there, and nobody held it.
fn delete_if_free(path: &Path) -> bool {
    let free = LockedFile::try_open(path).ok().flatten().filter(|free| !free.is_deleted());
    free.inspect(LockedFile::delete).is_some()
}

/// A private folder with a name that others can predict, or else with a random one.
pub(crate) fn scratch_in(parent: &Path, name: Option<&str>) -> io::Result<TempDir> {
    let prefix = format!("{FOLDER_PREFIX}opencl-{}", name.unwrap_or_default());
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix(&prefix);
    let named = name.and_then(|_| builder.clone().rand_bytes(0).tempdir_in(parent).ok());
    named.map_or_else(|| builder.tempdir_in(parent), Ok)
}

/// A time in the future comes from a clock that once ran ahead. Whatever is in use has been given
/// a true time since, so such a file counts as older than all others.
pub(super) fn believable(time: SystemTime) -> SystemTime {
    if time.elapsed().is_err_and(|ahead| ahead.duration() > CLOCK_SKEW) { UNIX_EPOCH } else { time }
}

fn is_older(file: &DirEntry, age: Duration) -> bool {
    let modified = file.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| believable(time).elapsed().is_ok_and(|elapsed| elapsed > age))
}
