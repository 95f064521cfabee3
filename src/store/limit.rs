//! The size that the folder is kept within. The folder remembers it, so that a writer who has chosen
//! none, or who shares the folder, does not remove what others have room for.

use std::io::Write;
use std::path::PathBuf;

use super::dir::{Bucket, CacheDir};
use super::eviction;
use crate::base::files::{check_write_size, read_file, replace, temporary_file};

pub(crate) const DEFAULT_LIMIT: u64 = 1 << 30;

impl CacheDir {
    /// The limit for this process's writes.
    pub fn limit(&self) -> u64 {
        let own = self.chosen_limit.unwrap_or(DEFAULT_LIMIT);
        if self.chosen_limit.is_some() && !self.is_shared {
            return own;
        }
        // A folder that is larger without remembering why has had a writer with a higher limit.
        let implied = || Some(eviction::evict(self, u64::MAX, None).1).filter(|&size| size > own);
        own.max(
            self.remembered_limit().or_else(|| implied()?.checked_next_power_of_two()).unwrap_or(0),
        )
    }

    /// The limit for an explicit pruning, which can lower that of a shared folder too.
    pub fn limit_for_pruning(&self) -> u64 {
        self.remember_limit(self.chosen_limit.unwrap_or_else(|| self.limit()))
    }

    /// Writes the folder's limit down, and returns it. If that fails, the next writer tries again.
    pub(super) fn remember_limit(&self, limit: u64) -> u64 {
        let (temporary, text) = (self.bucket(Bucket::Temporary), format!("{limit}\n"));
        let write = || {
            check_write_size(text.len() as u64)?;
            let create = || temporary_file(&temporary, super::litter::FILE_PREFIX);
            let mut file = self.creating_in(&temporary, create)?;
            file.write_all(text.as_bytes())?;
            let file = file.into_temp_path();
            self.share(&file);
            replace(&file, &self.limit_file())
        };
        if self.remembered_limit() != Some(limit) {
            let _ = write();
        }
        limit
    }

    fn remembered_limit(&self) -> Option<u64> {
        String::from_utf8(read_file(&self.limit_file(), 64).ok()?).ok()?.trim().parse().ok()
    }

    fn limit_file(&self) -> PathBuf {
        self.ours.join("limit")
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::base::digest::Digest;

    #[test]
    fn only_a_choice_for_a_private_folder_or_a_pruning_lowers_the_limit() {
        let root = tempfile::tempdir().unwrap();
        let open = |gibibytes: Option<u64>, is_shared| {
            CacheDir::open(root.path(), None, gibibytes.map(|size| size << 30), is_shared).unwrap()
        };
        let write = |folder: CacheDir| {
            folder.writer().put(Bucket::Entries, Digest([1; 32]), b"x").unwrap();
            open(None, false).limit() >> 30
        };
        assert_eq!(write(open(Some(10), true)), 10);
        assert_eq!(
            [(None, false), (None, true), (Some(2), true)].map(|(a, b)| write(open(a, b))),
            [10; 3]
        );
        assert_eq!(write(open(Some(5), false)), 5);
        assert_eq!(open(Some(3), true).limit_for_pruning(), 3 << 30);
        assert_eq!(write(open(None, true)), 3);
    }

    #[test]
    fn a_large_folder_that_remembers_no_limit_keeps_its_entries_and_does_not_grow_for_ever() {
        let root = tempfile::tempdir().unwrap();
        let folder = CacheDir::open(root.path(), None, None, false).unwrap();
        fs::create_dir(folder.bucket(Bucket::Entries)).unwrap();
        let add = |number: u8| {
            let file =
                fs::File::create(folder.path(Bucket::Entries, Digest([number; 32]))).unwrap();
            file.set_len(500 << 20).unwrap();
        };
        (0..3).for_each(add);
        folder.writer().put(Bucket::Entries, Digest([9; 32]), b"x").unwrap();
        assert_eq!(folder.list(Bucket::Entries).count(), 4);
        (3..6).for_each(add);
        assert_eq!(folder.limit(), 2 << 30);
    }
}
