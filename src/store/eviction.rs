//! Writing to the folder, and keeping it within its limit.
//!
//! Writers take turns and add to a running total. Only when that passes the limit is the folder
//! listed, and then a tenth of the limit is freed, so a write costs the same at any size.

use std::collections::HashMap;
use std::fs::{self, DirEntry};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::dir::children;
use super::frame::{self, Stored, disk_size};
use super::{Bucket, CacheDir, LockedFile, Slots};
use crate::Result;
use crate::digest::{Digest, Key};
use crate::error::AtPath;
use crate::files::{check_write_size, replace, temporary_file};
use crate::random::random;
use crate::sync::poll;

/// How long a writer waits for one that is stopped, before it goes ahead uncounted.
const TURN_LIMIT: Duration = Duration::from_secs(5);
const HOUR: Duration = Duration::from_secs(3600);
/// How far a file server's clock may be ahead of ours.
const CLOCK_SKEW: Duration = Duration::from_secs(300);
/// How often a folder below its limit is cleared of litter.
const TIDY_EVERY: Duration = Duration::from_secs(24 * 3600);
/// How long the canaries of a host that has not come back are kept.
const HOST_MEMORY: Duration = Duration::from_secs(30 * 24 * 3600);
const FILE_PREFIX: &str = "incoming-";
const FOLDER_PREFIX: &str = "scratch-";

/// What upkeep took out of the cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Removed {
    entries: u64,
    bytes: u64,
}

impl Removed {
    /// The number of binaries.
    pub fn entries(&self) -> u64 {
        self.entries
    }

    /// The disk space of all files.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

/// The turn to write. It only keeps the total right: every write is atomic without it.
pub(crate) struct Writer<'a> {
    folder: &'a CacheDir,
    usage: Option<LockedFile>,
}

impl CacheDir {
    pub fn writer(&self) -> Writer<'_> {
        let path = self.ours.join("usage");
        let usage = poll(TURN_LIMIT, || self.try_lock_file(&path).transpose()).and_then(Result::ok);
        Writer { folder: self, usage }
    }

    /// A new private folder, which upkeep collects if its owner dies.
    pub fn scratch(&self, name: Option<&str>) -> std::io::Result<tempfile::TempDir> {
        let parent = self.bucket(Bucket::Temporary);
        self.creating_in(&parent, || scratch_in(&parent, name))
    }
}

/// A private folder with a name that others can predict, or else with a random one.
pub(crate) fn scratch_in(parent: &Path, name: Option<&str>) -> std::io::Result<tempfile::TempDir> {
    let prefix = format!("{FOLDER_PREFIX}opencl-{}", name.unwrap_or_default());
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix(&prefix);
    let named = name.and_then(|_| builder.clone().rand_bytes(0).tempdir_in(parent).ok());
    named.map_or_else(|| builder.tempdir_in(parent), Ok)
}

impl Writer<'_> {
    pub fn put_value<T: Stored>(&self, bucket: Bucket, key: Key, value: &T) -> Result<()> {
        self.put(bucket, key, &frame::encode(key, &[], value))
    }

    pub fn put(&self, bucket: Bucket, key: Key, bytes: &[u8]) -> Result<()> {
        let folder = self.folder;
        check_write_size(bytes.len() as u64).at(&folder.bucket(bucket))?;
        self.make_room(disk_size(bytes.len() as u64));

        let (temporary, destination) = (folder.bucket(Bucket::Temporary), folder.bucket(bucket));
        let create = || temporary_file(&temporary, FILE_PREFIX);
        let mut file = folder.creating_in(&temporary, create).at(&temporary)?;
        // Not synced: what a power cut leaves half written fails its checksum.
        if let Err(error) = file.as_file_mut().write_all(bytes) {
            self.remove_litter();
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
    /// at most `target` bytes are left.
    pub fn evict(&self, target: u64, cutoff: Option<SystemTime>) -> Removed {
        self.remove_litter();
        // A key's entry and record stay and go together.
        let mut groups: HashMap<Key, (SystemTime, u64, Vec<Bucket>)> = HashMap::new();
        for bucket in [Bucket::Entries, Bucket::Records, Bucket::History] {
            for file in self.folder.list(bucket) {
                let (last_used, size, buckets) =
                    groups.entry(file.key).or_insert((UNIX_EPOCH, 0, Vec::new()));
                *last_used = believable(file.last_used).max(*last_used);
                *size += file.size;
                buckets.push(bucket);
            }
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_unstable_by_key(|(_, (last_used, ..))| *last_used);

        let total: u64 = groups.iter().map(|(_, (_, size, _))| size).sum();
        let mut removed = Removed::default();
        for (key, (last_used, size, buckets)) in groups {
            if total - removed.bytes <= target && cutoff.is_none_or(|cutoff| last_used >= cutoff) {
                break;
            }
            let is_gone = |&bucket: &Bucket| fs::remove_file(self.folder.path(bucket, key)).is_ok();
            if buckets.iter().all(is_gone) {
                removed.entries += u64::from(buckets.contains(&Bucket::Entries));
                removed.bytes += size;
            }
        }
        self.set_usage(total - removed.bytes, SystemTime::now());
        removed
    }

    fn make_room(&self, size: u64) {
        let limit = self.folder.limit;
        let Some((total, tidied)) = self.usage() else {
            // With no total to go by, chance spreads the listings as thinly as a total would.
            if random() % (limit / 20 + 1) < size {
                self.evict(limit - limit / 10, None);
            }
            return;
        };
        if total.saturating_add(size) > limit {
            self.evict((limit - limit / 10).min(limit.saturating_sub(size)), None);
        } else if !tidied.elapsed().is_ok_and(|age| age < TIDY_EVERY) {
            self.evict(limit - size, None);
        } else {
            return self.set_usage(total + size, tidied);
        }
        if let Some((total, tidied)) = self.usage() {
            self.set_usage(total.saturating_add(size), tidied);
        }
    }

    /// The total size, and when the folder was last listed.
    fn usage(&self) -> Option<(u64, SystemTime)> {
        let both = u128::from_le_bytes(self.usage.as_ref()?.read().ok()?);
        let tidied = UNIX_EPOCH.checked_add(Duration::from_secs((both >> 64) as u64));
        Some((both as u64, tidied.unwrap_or(UNIX_EPOCH)))
    }

    fn set_usage(&self, total: u64, tidied: SystemTime) {
        let seconds = tidied.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        if let Some(usage) = &self.usage {
            // A total that cannot be written is made right by the next listing.
            let _ = usage.write(&(u128::from(seconds) << 64 | u128::from(total)).to_le_bytes());
        }
    }

    /// Removes what dead processes left.
    fn remove_litter(&self) {
        for file in children(&self.folder.bucket(Bucket::Temporary)) {
            let name = file.file_name().to_string_lossy().into_owned();
            // Nobody else writes a file during our turn.
            if name.starts_with(FILE_PREFIX) && (self.usage.is_some() || is_older(&file, HOUR)) {
                let _ = fs::remove_file(file.path());
            } else if name.starts_with(FOLDER_PREFIX) && is_older(&file, 12 * HOUR) {
                let _ = fs::remove_dir_all(file.path());
            }
        }
        for path in children(&self.folder.bucket(Bucket::Locks)).map(|file| file.path()) {
            let is_ours = path.file_stem().and_then(|stem| Digest::parse(stem.to_str()?)).is_some();
            if let Some(Ok(Some(free))) = is_ours.then(|| LockedFile::try_open(&path))
                && !free.is_deleted()
            {
                free.delete();
            }
        }
        let hosts = children(&self.folder.bucket(Bucket::Running)).map(|host| host.path());
        for host in hosts.filter(|host| *host != self.folder.running()) {
            for slot in Slots::new(self.folder, host.clone())
                .files()
                .filter(|slot| is_older(slot, HOST_MEMORY))
            {
                let _ = fs::remove_file(slot.path());
            }
            let _ = fs::remove_dir(host);
        }
    }
}

/// A time in the future comes from a clock that once ran ahead. Whatever is in use has been given
/// a true time since, so such a file counts as older than all others.
fn believable(time: SystemTime) -> SystemTime {
    if time.elapsed().is_err_and(|ahead| ahead.duration() > CLOCK_SKEW) { UNIX_EPOCH } else { time }
}

fn is_older(file: &DirEntry, age: Duration) -> bool {
    let modified = file.metadata().and_then(|metadata| metadata.modified());
    modified.is_ok_and(|time| believable(time).elapsed().is_ok_and(|elapsed| elapsed > age))
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCK: u64 = 4096;

    fn key(number: u64) -> Key {
        Digest::of(number.to_le_bytes())
    }

    #[test]
    fn eight_writers_stay_within_the_limit() {
        const LIMIT: u64 = 1 << 20;
        let root = tempfile::tempdir().unwrap();
        let open = || CacheDir::open(root.path(), None, LIMIT, false).unwrap();
        let watcher = open();
        std::thread::scope(|scope| {
            for writer in 0..8 {
                let folder = open();
                scope.spawn(move || {
                    for number in 0..200 {
                        let turn = folder.writer();
                        turn.put(Bucket::Entries, key(writer * 1000 + number), &[1; 50_000])
                            .unwrap();
                        assert!(
                            folder.list(Bucket::Entries).map(|file| file.size).sum::<u64>()
                                <= LIMIT
                        );
                    }
                });
            }
        });
        assert!(watcher.list(Bucket::Entries).count() >= 16);
    }

    #[test]
    fn a_record_stays_as_long_as_its_entry_is_used() {
        let root = tempfile::tempdir().unwrap();
        let folder = CacheDir::open(root.path(), None, u64::MAX, false).unwrap();
        for (bucket, number, age) in [
            (Bucket::Records, 1, 9),
            (Bucket::Entries, 1, 1),
            (Bucket::Entries, 2, 5),
            (Bucket::Records, 3, 6),
        ] {
            folder.writer().put(bucket, key(number), b"x").unwrap();
            let file =
                fs::File::options().write(true).open(folder.path(bucket, key(number))).unwrap();
            file.set_modified(SystemTime::now() - age * HOUR).unwrap();
        }
        assert_eq!(
            folder.writer().evict(2 * BLOCK, None),
            Removed { entries: 1, bytes: 2 * BLOCK }
        );
        assert!(
            folder.path(Bucket::Records, key(1)).exists()
                && folder.path(Bucket::Entries, key(1)).exists()
        );
    }
}
