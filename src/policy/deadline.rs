//! When a step has taken too long. No I/O: the worker's watchdog thread reports the time.

use std::time::Duration;

use super::replies::{Allowance, Event};
use crate::base::rules::TimeLimit;
use crate::base::step::Step;

/// Time is counted in ticks and not read from a clock, so a process that is suspended for an hour
/// has spent one tick.
pub(crate) const TICK: Duration = Duration::from_millis(250);
/// A compile that uses this much processor time within the default limit is not hanging.
const SIGN_OF_WORK: Duration = Duration::from_secs(1);
/// A driver's save has been seen to take 15 times as long as its compile.
const SAVE_TO_COMPILE_RATIO: u32 = 30;

/// The time limit of one job.
pub(crate) struct Deadline {
    limit: TimeLimit,
    step: Option<Step>,
    spent: Duration,
    allowance: Allowance,
    /// The processor time when the limit was last extended.
    cpu_time: Duration,
}

impl Deadline {
    pub fn new(limit: TimeLimit, allowance: Allowance) -> Self {
        Self { limit, step: None, spent: Duration::ZERO, allowance, cpu_time: Duration::ZERO }
    }

    pub fn begin_step(&mut self, step: Step) {
        (self.step, self.spent) = (Some(step), Duration::ZERO);
    }

    /// Counts one tick. Returns the worker's last event if its time is up. `cpu_time` is `None` where a
    /// compiler's work cannot be seen.
    pub fn tick(&mut self, cpu_time: impl FnOnce() -> Option<Duration>) -> Option<Event> {
        self.spent += TICK;
        let Allowance { compile_time, budget } = self.allowance;
        if budget.is_some_and(|budget| self.spent > budget) {
            return Some(Event::OverBudget);
        }
        let limit = match self.limit {
            TimeLimit::Fixed(limit) => limit,
            TimeLimit::Default => {
                self.limit.duration().max(compile_time.saturating_mul(SAVE_TO_COMPILE_RATIO))
            }
        };
        if self.spent <= limit {
            return None;
        }
        if self.limit == TimeLimit::Default && self.step == Some(Step::Compile) {
            let before = std::mem::replace(&mut self.cpu_time, cpu_time()?);
            // The total falls when a child process ends, which is a sign of work too.
            if self.cpu_time.abs_diff(before) >= SIGN_OF_WORK {
                self.spent = Duration::ZERO;
                return None;
            }
        }
        Some(Event::TimedOut(limit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The minute in which `step` is cut short, if it uses the processor for `busy` minutes.
    fn cut_at(limit: TimeLimit, compile_minutes: u64, step: Step, busy: u64) -> u64 {
        let compile_time = Duration::from_secs(60 * compile_minutes);
        let mut deadline = Deadline::new(limit, Allowance { compile_time, budget: None });
        deadline.begin_step(step);
        let cpu_time = |now: Duration| now.min(Duration::from_secs(60 * busy));
        let mut times = (1..).map(|ticks| TICK * ticks);
        times.find(|&now| deadline.tick(|| Some(cpu_time(now))).is_some()).unwrap().as_secs() / 60
    }

    #[test]
    fn by_default_a_compile_goes_on_while_it_uses_the_processor() {
        assert_eq!(cut_at(TimeLimit::Default, 0, Step::Compile, 0), 10);
        assert_eq!(cut_at(TimeLimit::Default, 0, Step::Compile, 95), 110);
    }

    #[test]
    fn by_default_a_compile_whose_work_cannot_be_seen_is_never_cut_short() {
        let is_cut = |step| {
            let mut deadline = Deadline::new(TimeLimit::Default, Allowance::default());
            deadline.begin_step(step);
            (0..100_000).any(|_| deadline.tick(|| None).is_some())
        };
        assert_eq!([Step::Compile, Step::Load].map(is_cut), [false, true]);
    }

    #[test]
    fn other_steps_end_even_if_they_spin_but_a_long_compile_earns_a_long_save() {
        assert_eq!(cut_at(TimeLimit::Default, 0, Step::Load, 999), 10);
        assert_eq!(cut_at(TimeLimit::Default, 15, Step::Save, 999), 450);
    }

    #[test]
    fn a_limit_that_was_set_is_kept() {
        let limit = TimeLimit::Fixed(Duration::from_secs(120));
        assert_eq!([Step::Compile, Step::Save].map(|step| cut_at(limit, 15, step, 999)), [2, 2]);
    }
}
