//! Writing to the folder. Writers take turns, and keep a running total of its size.

use std::io::Write;
use std::time::{Duration, SystemTime};

use super::dir::{Bucket, CacheDir};
use super::eviction::{self, Removed};
use super::frame::{self, Stored};
use super::litter::FILE_PREFIX;
use super::locks::LockedFile;
use super::usage::Usage;
use crate::Result;
use crate::base::digest::Key;
use crate::base::error::AtPath;
use crate::base::files::{check_write_size, replace, temporary_file};
use crate::base::limits::disk_size;
use crate::base::random::random;
use crate::base::sync::poll;

/// How long a writer waits for one that is stopped, before it goes ahead uncounted.
const TURN_LIMIT: Duration = Duration::from_secs(5);

/// The turn to write. It only keeps the total right: every write is atomic without it.
pub(crate) struct Writer<'a> {
    folder: &'a CacheDir,
    usage: Option<LockedFile>,
    makes_room: bool,
}

impl CacheDir {
    pub fn writer(&self) -> Writer<'_> {
        let path = self.ours.join("usage");
        let usage = poll(TURN_LIMIT, || self.try_lock_file(&path).transpose()).and_then(Result::ok);
        Writer { folder: self, usage, makes_room: true }
    }

    /// Fails if no entry could be written now, as on a full or read-only disk.
    pub fn try_writing(&self) -> Result<()> {
        let temporary = self.bucket(Bucket::Temporary);
        let file = self.creating_in(&temporary, || temporary_file(&temporary, FILE_PREFIX));
        check_write_size(1).and(file).and_then(|mut file| file.write_all(b"?")).at(&temporary)
    }
}

impl Writer<'_> {
    /// Makes a writer for small files that are to be written even if the folder is full.
    pub fn removing_nothing(self) -> Self {
        Self { makes_room: false, ..self }
    }

    pub(super) fn has_turn(&self) -> bool {
        self.usage.is_some()
    }

    pub fn put_value<T: Stored>(&self, bucket: Bucket, key: Key, value: &T) -> Result<()> {
        self.put(bucket, key, &frame::encode(key, &[], value))
    }

    pub fn put(&self, bucket: Bucket, key: Key, bytes: &[u8]) -> Result<()> {
        let folder = self.folder;
        check_write_size(bytes.len() as u64).at(&folder.bucket(bucket))?;
        self.make_room(bucket, key, disk_size(bytes.len() as u64));

        let (temporary, destination) = (folder.bucket(Bucket::Temporary), folder.bucket(bucket));
        let create = || temporary_file(&temporary, FILE_PREFIX);
        let mut file = folder.creating_in(&temporary, create).at(&temporary)?;
        // The file is not synced: what a power cut leaves half written fails its checksum.
        if let Err(error) = file.as_file_mut().write_all(bytes) {
            folder.remove_litter(self.has_turn());
            return Err(error).at(&temporary);
        }
        let mut file = file.into_temp_path();
        folder.share(&file);
        folder
            .creating_in(&destination, || replace(&file, &folder.path(bucket, key)))
            .at(&destination)?;
        file.disable_cleanup(true);
        Ok(())
    }

    /// Removes litter, what was last used before `cutoff`, and then the least recently used until
    /// at most `target` bytes are left. It lists the whole folder.
    pub fn evict(&self, target: u64, cutoff: Option<SystemTime>) -> Removed {
        self.folder.remove_litter(self.has_turn());
        let (removed, left) = eviction::evict(self.folder, target, cutoff);
        if let Some(file) = &self.usage {
            Usage::just_counted(left).write(file);
        }
        removed
    }

    fn make_room(&self, bucket: Bucket, key: Key, size: u64) {
        let limit = self.makes_room.then(|| self.folder.remember_limit(self.folder.limit()));
        let Some((file, mut usage)) =
            self.usage.as_ref().and_then(|file| Some((file, Usage::read(file)?)))
        else {
            // With no total to go by, chance spreads the listings thinly.
            if let Some(limit) = limit.filter(|limit| random() % (limit / 20 + 1) < size) {
                self.evict(limit - limit / 10, None);
            }
            return;
        };
        if let Some(limit) = limit
            && (usage.total.saturating_add(size) > limit || usage.is_count_due())
        {
            self.folder.remove_litter(true);
            eviction::make_room(self.folder, &mut usage, size, limit);
        }
        usage.replace(self.folder.stat(bucket, key).map_or(0, |old| old.size), size);
        usage.write(file);
    }
}
