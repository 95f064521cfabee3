//! How long a save may take. No I/O.
//!
//! A save's *budget* is the time that its key's compiles have cost so far. One that passes it is given
//! up, and is tried again when the budget has doubled. So a slow driver hits in the end, and its saves
//! never cost much more than its compiles already have.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const MIN_BUDGET: Duration = Duration::from_secs(2);

/// What has happened since a save was first given up. A save that succeeds clears it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct SlowSaves {
    compile_time: Duration,
    /// For a key, the budget of its last save. For a driver, the sum of all that were passed.
    given_up: Duration,
}

impl SlowSaves {
    pub fn has_any(self) -> bool {
        !self.given_up.is_zero()
    }

    /// The budget of a key's save, after a compile that took `latest`.
    pub fn budget(self, latest: Duration) -> Duration {
        self.compile_time.saturating_add(latest).max(MIN_BUDGET)
    }

    /// Whether a key's save is to be tried. Where every save hangs, each new program would cost the
    /// least budget, so a driver's saves may not get more than two of those ahead of its compiles.
    pub fn is_due(self, driver: Self) -> bool {
        self.budget(Duration::ZERO) >= self.given_up.saturating_mul(2)
            && driver.given_up <= driver.compile_time.saturating_add(2 * MIN_BUDGET)
    }

    pub(super) fn give_up(&mut self, driver: &mut Self, budget: Duration) {
        self.given_up = budget;
        driver.given_up = driver.given_up.saturating_add(budget);
    }

    pub(super) fn add_compile(&mut self, driver: &mut Self, time: Duration) {
        if self.has_any() || driver.has_any() {
            self.compile_time = self.compile_time.saturating_add(time);
        }
        if driver.has_any() {
            driver.compile_time = driver.compile_time.saturating_add(time);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One start of a program whose save takes `save`. Returns the time lost on a save that was given
    /// up, or `None` if it is saved.
    fn start(
        (own, driver): (&mut SlowSaves, &mut SlowSaves),
        compile: Duration,
        save: Duration,
    ) -> Option<Duration> {
        let mut lost = Duration::ZERO;
        if own.is_due(*driver) {
            lost = own.budget(compile);
            if save <= lost {
                return None;
            }
            own.give_up(driver, lost);
            own.add_compile(driver, compile);
        }
        own.add_compile(driver, compile);
        Some(lost)
    }

    #[test]
    fn a_slow_save_succeeds_in_the_end_and_costs_little_more_than_the_compiles() {
        for compile in [300, 1000, 60_000].map(Duration::from_millis) {
            let (mut own, mut driver) = Default::default();
            let starts =
                std::iter::from_fn(|| start((&mut own, &mut driver), compile, 10 * compile));
            let lost: Vec<_> = starts.take(100).collect();
            assert!(lost.len() < 20, "{compile:?}: {lost:?}");
            assert!(lost.iter().sum::<Duration>() <= 2 * own.compile_time + MIN_BUDGET);
        }
    }

    #[test]
    fn a_driver_on_which_every_save_hangs_gets_three_tries_for_forty_small_programs() {
        let (mut programs, mut driver) = ([SlowSaves::default(); 40], SlowSaves::default());
        let each = |own| start((own, &mut driver), Duration::from_millis(40), Duration::MAX);
        assert_eq!(programs.iter_mut().flat_map(each).sum::<Duration>(), 3 * MIN_BUDGET);
    }
}
