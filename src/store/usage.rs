//! The folder's running total, and how far the count that corrects it has come.

use std::time::Duration;

use super::locks::LockedFile;
use crate::base::clock::now;

/// How often a folder below its limit is counted, and cleared of litter.
const COUNT_EVERY: Duration = Duration::from_secs(24 * 3600);

#[derive(Default)]
pub(super) struct Usage {
    /// The folder's size in bytes. It errs on the high side.
    pub total: u64,
    /// When the last count ended, in seconds since 1970.
    counted_at: u64,
    pub count: Count,
}

/// A walk through the folder, which many writes share.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Count {
    /// An index into the buckets that are counted.
    pub bucket: u64,
    /// Where that bucket's listing goes on.
    pub position: u64,
    /// The bytes that have been listed or written since it began.
    pub bytes: u64,
}

impl Usage {
    pub fn just_counted(total: u64) -> Self {
        Self { total, counted_at: now(), count: Count::default() }
    }

    pub fn read(file: &LockedFile) -> Option<Self> {
        let bytes = file.read::<40>().ok()?;
        let (words, _) = bytes.as_chunks();
        let [total, counted_at, bucket, position, bytes] =
            std::array::from_fn(|index| u64::from_le_bytes(words[index]));
        Some(Self { total, counted_at, count: Count { bucket, position, bytes } })
    }

    pub fn write(&self, file: &LockedFile) {
        let Count { bucket, position, bytes } = self.count;
        let words = [self.total, self.counted_at, bucket, position, bytes];
        // A total that cannot be written is made right by the next count.
        let _ = file.write(words.map(u64::to_le_bytes).as_flattened());
    }

    pub fn is_count_due(&self) -> bool {
        now().checked_sub(self.counted_at).is_none_or(|age| age >= COUNT_EVERY.as_secs())
    }

    /// Takes note of a write.
    pub fn replace(&mut self, old: u64, new: u64) {
        self.total = self.total.saturating_sub(old).saturating_add(new);
        // The count may have passed the file's place. If not, it lists the file too, and errs high.
        if self.count != Count::default() {
            self.count.bytes = self.count.bytes.saturating_add(new.saturating_sub(old));
        }
    }
}
