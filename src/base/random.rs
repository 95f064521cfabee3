use std::hash::{BuildHasher, RandomState};
use std::time::Instant;

/// A number that no other call, in any process, is likely to get.
pub(crate) fn random() -> u64 {
    RandomState::new().hash_one(Instant::now())
}

/// The seed of the random tests. `.ci/run` sets another for each commit.
#[cfg(test)]
pub(crate) fn test_seed() -> u64 {
    std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap())
}
