//! When to compile ahead. A *guess* is a program that came next last time, and that a worker compiles
//! before the application has asked for it.

use std::collections::HashSet;

use crate::base::digest::Digest;

/// How many guesses the application may have left unasked at first, and at most.
const FIRST_LEAD: usize = 3;
const MAX_LEAD: usize = 24;
/// How much the lead grows with each right guess.
const REWARD: usize = 2;

/// Programs are named by a digest of their recipe, their devices and their folder.
#[derive(Default)]
pub(crate) struct Guesses {
    /// The programs that the application is building now.
    building: Vec<Digest>,
    running: HashSet<Digest>,
    /// The guesses that the application has not asked for.
    unasked: HashSet<Digest>,
    /// The programs that have been asked for or guessed.
    known: HashSet<Digest>,
    /// The program that would have been guessed next.
    foreseen: Option<Digest>,
    right: usize,
}

impl Guesses {
    pub fn begin_build(&mut self, program: Digest) {
        self.building.push(program);
        self.known.insert(program);
        if self.unasked.remove(&program) || self.foreseen.take_if(|own| *own == program).is_some() {
            self.right += 1;
        }
    }

    pub fn end_build(&mut self, program: Digest) {
        if let Some(place) = self.building.iter().position(|own| *own == program) {
            self.building.swap_remove(place);
        }
    }

    pub fn builds(&self) -> usize {
        self.building.len()
    }

    pub fn is_known(&self, program: Digest) -> bool {
        self.known.contains(&program)
    }

    /// Begins a guess, if there is a core for it among `jobs` and few others may be wrong.
    ///
    /// The application keeps one core at all times. A guess that it waits for uses that one, so no build
    /// that follows has to share its core.
    pub fn try_guess(&mut self, program: Digest, jobs: usize) -> bool {
        let unawaited = self.running.iter().filter(|&&guess| !self.is_awaited(guess)).count();
        let lead = MAX_LEAD.min(FIRST_LEAD + REWARD * self.right);
        let may_begin = unawaited + self.builds().max(1) < jobs && self.unasked.len() < lead;
        self.foreseen = (!may_begin).then_some(program);
        if may_begin {
            for set in [&mut self.running, &mut self.unasked, &mut self.known] {
                set.insert(program);
            }
        }
        may_begin
    }

    pub fn end_guess(&mut self, program: Digest) {
        self.running.remove(&program);
    }

    pub fn is_running(&self, program: Digest) -> bool {
        self.running.contains(&program)
    }

    pub fn has_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn is_awaited(&self, program: Digest) -> bool {
        self.building.contains(&program)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn program(number: usize) -> Digest {
        Digest::of(number.to_le_bytes())
    }

    /// Makes and ends as many guesses as are allowed, from `first` on. Returns their number.
    fn guess_from(guesses: &mut Guesses, first: usize) -> usize {
        let guess = |&number: &usize| {
            let has_begun = guesses.try_guess(program(number), 16);
            guesses.end_guess(program(number));
            has_begun
        };
        (first..).take_while(guess).count()
    }

    #[test]
    fn wrong_guesses_stop_after_three_and_right_ones_earn_more() {
        let mut guesses = Guesses::default();
        guesses.begin_build(program(0));
        assert_eq!([1, 100].map(|first| guess_from(&mut guesses, first)), [3, 0]);
        guesses.end_build(program(0));
        // This one was only foreseen.
        guesses.begin_build(program(100));
        assert_eq!(guess_from(&mut guesses, 101), 2);
        guesses.end_build(program(100));
        guesses.begin_build(program(101));
        assert_eq!(guess_from(&mut guesses, 103), 3);
    }

    #[test]
    fn in_any_order_of_events_a_build_has_a_core_to_itself() {
        let mut random = fastrand::Rng::with_seed(crate::base::random::test_seed());
        for jobs in (1..=4).cycle().take(400) {
            let (mut guesses, mut building, mut next) = (Guesses::default(), None, 0);
            for _ in 0..200 {
                let any = program(random.usize(..next + 3));
                match (random.u8(..3), building) {
                    (0, None) => guesses.begin_build(*building.insert(any)),
                    (0, Some(own)) if !guesses.is_running(own) => {
                        guesses.end_build(building.take().unwrap())
                    }
                    (1, _) => guesses.end_guess(any),
                    _ => {
                        next += usize::from(
                            guesses.is_known(program(next))
                                || guesses.try_guess(program(next), jobs),
                        )
                    }
                }
                let is_waiting = building.is_some_and(|own| guesses.is_running(own));
                assert!(guesses.running.len() + usize::from(!is_waiting) <= jobs);
                assert!(guesses.unasked.len() <= MAX_LEAD);
            }
        }
    }
}
