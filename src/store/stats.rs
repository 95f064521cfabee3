//! Hits and misses, in counters that all processes add to without waiting: each takes the first free slot.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use super::dir::{Bucket, CacheDir};
use super::slots::Slots;
use crate::ReasonKind;

const COUNTERS: usize = 32;
// Places among the counters. The misses follow, one for each kind of reason.
const HITS: usize = 0;
const MICROSECONDS_SAVED: usize = 1;
const MISSES: usize = 2;

type Counters = [u64; COUNTERS];

pub(crate) struct Totals {
    pub hits: u64,
    /// The number of misses of each kind that has occurred.
    pub misses: Vec<(ReasonKind, u64)>,
    pub time_saved: Duration,
}

impl CacheDir {
    /// Statistics are not worth a warning: where they cannot be kept, they are not.
    pub fn count(&self, miss: Option<ReasonKind>, time_saved: Duration) {
        let Ok(slot) = self.counter_slots().claim(|_| true) else { return };
        let Ok(bytes) = slot.file.read::<{ COUNTERS * 8 }>() else { return };
        let mut counters = decode(&bytes);
        let mut add =
            |place: usize, amount| counters[place] = counters[place].saturating_add(amount);
        match miss {
            Some(kind) => add(MISSES + kind.number(), 1),
            None => {
                add(HITS, 1);
                add(MICROSECONDS_SAVED, time_saved.as_micros() as u64);
            }
        }
        let _ = slot.file.write(counters.map(u64::to_le_bytes).as_flattened());
    }

    pub fn totals(&self) -> Totals {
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
        let mut misses = BTreeMap::<ReasonKind, u64>::new();
        for (number, &count) in sums[MISSES..].iter().enumerate().filter(|(_, count)| **count > 0) {
            let sum = misses.entry(ReasonKind::with_number(number)).or_default();
            *sum = sum.saturating_add(count);
        }
        Totals {
            hits: sums[HITS],
            misses: misses.into_iter().collect(),
            time_saved: Duration::from_micros(sums[MICROSECONDS_SAVED]),
        }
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
