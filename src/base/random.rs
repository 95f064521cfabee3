use std::hash::{BuildHasher, RandomState};
use std::time::Instant;

/// A number that no other call, in any process, is likely to get.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(Instant::now())
}
