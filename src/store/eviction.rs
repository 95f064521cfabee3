//! Keeping the folder within its limit.
//!
//! A write that needs room does not list the whole folder. It goes on from where the last one stopped,
//! looks at a *window* of keys, and removes the least recently used among those. Keys are hashes, so a
//! window is a fair sample. A small folder fits in one.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::time::{SystemTime, UNIX_EPOCH};

use super::dir::{Bucket, CacheDir};
use super::litter::believable;
use super::usage::{Count, Usage};
use crate::base::digest::{Digest, Key};
use crate::os;

/// How many names a window has.
const WINDOW: usize = 512;
/// How many keys a write may remove beyond its own need, so that the next writes need not look.
const SPARE: usize = 32;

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

/// A key's files, which stay and go together.
struct Group {
    key: Key,
    last_used: SystemTime,
    /// The size of the group's file in each of the [`Bucket::COUNTED`].
    sizes: [Option<u64>; Bucket::COUNTED.len()],
    /// The part of those sizes that is in the present count.
    counted: u64,
}

/// Removes what was last used before `cutoff`, and then the least recently used until at most `target`
/// bytes are left. Also returns how many are left.
pub(super) fn evict(folder: &CacheDir, target: u64, cutoff: Option<SystemTime>) -> (Removed, u64) {
    let names =
        Bucket::COUNTED.into_iter().flat_map(|bucket| os::list_from(&folder.bucket(bucket), 0));
    let keys: HashSet<_> = names.filter_map(|(name, _)| Digest::parse(name.to_str()?)).collect();
    let mut groups: Vec<_> = keys.into_iter().map(Group::reader(folder)).collect();
    groups.sort_unstable_by_key(|group| group.last_used);

    let (mut left, mut removed) = (groups.iter().map(Group::size).sum(), Removed::default());
    for group in groups {
        if left <= target && cutoff.is_none_or(|cutoff| group.last_used >= cutoff) {
            break;
        }
        if group.remove(folder) {
            removed.entries += u64::from(group.sizes[0].is_some());
            removed.bytes += group.size();
            left -= group.size();
        }
    }
    (removed, left)
}

/// Scans the next [`WINDOW`] files to update the folder's size, and makes room for `size` bytes.
/// The work grows with `size`, and not with the folder. So a folder that is far over its limit
/// comes down with each write, not at once.
pub(super) fn make_room(folder: &CacheDir, usage: &mut Usage, size: u64, limit: u64) {
    let (mut freed, mut spare) = (0, SPARE);
    let is_full = |usage: &Usage| usage.total.saturating_add(size) > limit;
    loop {
        let (mut groups, is_whole) = next_window(folder, usage);
        if !is_full(usage) {
            return;
        }
        groups.sort_unstable_by_key(|group| group.last_used);
        if !is_whole {
            // The others may be among the most recently used of all.
            groups.truncate(groups.len().div_ceil(8));
        }
        let freed_before = freed;
        for group in groups {
            if !is_full(usage) && usage.total <= limit - limit / 10 {
                return;
            }
            if freed >= size && !is_whole {
                let Some(fewer) = spare.checked_sub(1) else { return };
                spare = fewer;
            }
            if group.remove(folder) {
                freed += group.size();
                usage.total = usage.total.saturating_sub(group.size());
                usage.count.bytes = usage.count.bytes.saturating_sub(group.counted);
            }
        }
        if freed >= size || freed == freed_before || !is_full(usage) {
            return;
        }
    }
}

/// The next window's groups, and whether they are all that there are.
fn next_window(folder: &CacheDir, usage: &mut Usage) -> (Vec<Group>, bool) {
    let (mut groups, mut room) = (HashMap::<Key, Group>::new(), WINDOW);
    let read = Group::reader(folder);
    let mut is_from_start = usage.count == Count::default();
    while room > 0 {
        let index = usage.count.bucket as usize;
        let Some(&bucket) = Bucket::COUNTED.get(index) else {
            *usage = Usage::just_counted(usage.count.bytes);
            for group in groups.values_mut() {
                group.counted = 0;
            }
            if std::mem::replace(&mut is_from_start, true) {
                break;
            }
            continue;
        };
        for (name, next) in os::list_from(&folder.bucket(bucket), usage.count.position).take(room) {
            (room, usage.count.position) = (room - 1, next);
            let Some(key) = name.to_str().and_then(Digest::parse) else { continue };
            let group = groups.entry(key).or_insert_with(|| read(key));
            group.counted = group.sizes[..=index].iter().flatten().sum();
            usage.count.bytes = usage.count.bytes.saturating_add(group.sizes[index].unwrap_or(0));
        }
        if room > 0 {
            (usage.count.bucket, usage.count.position) = (usage.count.bucket + 1, 0);
        }
    }
    (groups.into_values().collect(), room > 0)
}

impl Group {
    fn reader(folder: &CacheDir) -> impl Fn(Key) -> Self {
        // Behind a link, files with these names would be somebody else's.
        let buckets =
            Bucket::COUNTED.map(|bucket| (!folder.bucket(bucket).is_symlink()).then_some(bucket));
        move |key| {
            let files = buckets.map(|bucket| folder.stat(bucket?, key));
            let times = files.iter().flatten().map(|file| believable(file.last_used));
            let last_used = times.max().unwrap_or(UNIX_EPOCH);
            Self { key, last_used, sizes: files.map(|file| Some(file?.size)), counted: 0 }
        }
    }

    fn size(&self) -> u64 {
        self.sizes.iter().flatten().sum()
    }

    fn remove(&self, folder: &CacheDir) -> bool {
        let mut present =
            Bucket::COUNTED.into_iter().zip(self.sizes).filter(|(_, size)| size.is_some());
        present.all(|(bucket, _)| fs::remove_file(folder.path(bucket, self.key)).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    use crate::base::digest::Digest;

    const BLOCK: u64 = 4096;
    const HOUR: std::time::Duration = std::time::Duration::from_secs(3600);

    fn key(number: u64) -> Key {
        Digest::of(number.to_le_bytes())
    }

    #[test]
    fn eight_writers_stay_within_the_limit() {
        const LIMIT: u64 = 1 << 20;
        let root = tempfile::tempdir().unwrap();
        let open = || CacheDir::open(root.path(), None, Some(LIMIT), false).unwrap();
        let watcher = open();
        std::thread::scope(|scope| {
            for writer in 0..8 {
                let folder = open();
                scope.spawn(move || {
                    for number in 0..200 {
                        // On a slow machine a writer may give up waiting, and would go uncounted.
                        let mut tries = (0..20).map(|_| folder.writer());
                        let turn = tries.find(|writer| writer.has_turn()).unwrap();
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
        let folder = CacheDir::open(root.path(), None, Some(u64::MAX), false).unwrap();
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

    /// A folder of one-block entries that no writer has counted. A lower number is an older entry.
    fn filled(root: &std::path::Path, entries: u64, room: u64) -> CacheDir {
        let folder = CacheDir::open(root, None, Some(room * BLOCK), false).unwrap();
        fs::create_dir(folder.bucket(Bucket::Entries)).unwrap();
        for number in 0..entries {
            let file = fs::File::create(folder.path(Bucket::Entries, key(number))).unwrap();
            file.set_len(1).unwrap();
            file.set_modified(SystemTime::now() - (entries - number) as u32 * HOUR).unwrap();
        }
        folder
    }

    #[test]
    fn a_write_to_a_large_folder_removes_few_and_spares_those_in_use() {
        let root = tempfile::tempdir().unwrap();
        let folder = filled(root.path(), 2000, 2000);
        folder.writer().evict(u64::MAX, None);
        let mut before = 2000;
        for number in 2000..2600 {
            folder.writer().put(Bucket::Entries, key(number), b"x").unwrap();
            let after = fs::read_dir(folder.bucket(Bucket::Entries)).unwrap().count();
            assert!(after <= 2000 && after + SPARE >= before, "from {before} to {after}");
            before = after;
        }
        assert!(before > 1700, "{before}");
        assert!((1400..2600).all(|number| folder.path(Bucket::Entries, key(number)).exists()));
    }

    #[test]
    fn a_large_folder_that_is_over_its_limit_unknown_to_writers_comes_down_in_steps() {
        let root = tempfile::tempdir().unwrap();
        let folder = filled(root.path(), 2000, 1000);
        let sizes: Vec<_> = (2000..2100)
            .map(|number| {
                folder.writer().put(Bucket::Entries, key(number), b"x").unwrap();
                fs::read_dir(folder.bucket(Bucket::Entries)).unwrap().count()
            })
            .collect();
        assert!(sizes[0] > 1900 && (800..=1000).contains(&sizes[99]), "{sizes:?}");
    }

    #[test]
    fn a_large_write_frees_all_the_room_that_it_needs() {
        let root = tempfile::tempdir().unwrap();
        let folder = filled(root.path(), 1000, 1000);
        folder.writer().evict(u64::MAX, None);
        folder.writer().put(Bucket::Entries, key(1000), &vec![1; 900 * BLOCK as usize]).unwrap();
        assert!(folder.list(Bucket::Entries).map(|file| file.size).sum::<u64>() <= 1000 * BLOCK);
    }
}
