//! Counters that all processes add to without waiting: each takes the first free slot.

use std::fs;

use super::{Bucket, CacheDir, Slots};

const COUNTERS: usize = 32;

pub(crate) type Counters = [u64; COUNTERS];

impl CacheDir {
    /// Statistics are not worth a warning: where they cannot be kept, they are not.
    pub fn count(&self, change: impl FnOnce(&mut Counters)) {
        let Ok(slot) = self.counter_slots().claim(|_| true) else { return };
        let Ok(bytes) = slot.file.read::<{ COUNTERS * 8 }>() else { return };
        let mut counters = decode(&bytes);
        change(&mut counters);
        let _ = slot.file.write(counters.map(u64::to_le_bytes).as_flattened());
    }

    pub fn counters(&self) -> Counters {
        let mut sums = [0_u64; COUNTERS];
        for file in self.counter_slots().files() {
            let is_slot = file
                .metadata()
                .is_ok_and(|found| found.is_file() && found.len() == COUNTERS as u64 * 8);
            let bytes = is_slot.then(|| fs::read(file.path()).ok()).flatten().unwrap_or_default();
            for (sum, count) in sums.iter_mut().zip(decode(&bytes)) {
                *sum = sum.saturating_add(count);
            }
        }
        sums
    }

    pub fn reset_counters(&self) {
        for file in self.counter_slots().files() {
            let _ = fs::remove_file(file.path());
        }
    }

    fn counter_slots(&self) -> Slots<'_> {
        Slots::new(self, self.bucket(Bucket::Stats))
    }
}

fn decode(bytes: &[u8]) -> Counters {
    let (words, _) = bytes.as_chunks();
    std::array::from_fn(|index| words.get(index).copied().map_or(0, u64::from_le_bytes))
}
