//! Whether an application may take a step by itself, such as loading a binary of its own: by what is on
//! record, or else by a worker's trial.

use super::replies::{Reply, WorkerError};
use super::retry::{Attempts, Next};
use super::rules::death_reason;
use super::supervisor::{Death, WorkerStatus};
use crate::Reason;
use crate::base::query::Differences;
use crate::base::rules::Rules;
use crate::base::step::{Place, Step};
use crate::crash::{Change, CrashHistory, Proof};

/// The record's key has the hash of what is tried, so its proof needs no checksum.
const ANY_CHECKSUM: u64 = 0;

#[derive(Debug)]
pub(crate) enum Screening {
    /// A worker has taken the step. After a load it has created each kernel.
    Sound,
    /// A worker has survived the step, and got an error. Other options may yet build a binary.
    Doubtful,
    /// No worker could go first.
    Untried(WorkerError),
    Refused(Reason),
}

impl Screening {
    pub fn proof(differences: Differences) -> Change {
        Change::Proven(Proof { checksum: ANY_CHECKSUM, differences })
    }
}

pub(crate) struct Screener<'a> {
    rules: &'a Rules,
    history: &'a CrashHistory,
    step: Step,
    /// Whether the application has source to fall back to. If not, only a worker's death refuses a binary.
    has_source: bool,
    attempts: Attempts,
}

impl<'a> Screener<'a> {
    pub fn new(rules: &'a Rules, history: &'a CrashHistory, step: Step, has_source: bool) -> Self {
        Self { rules, history, step, has_source, attempts: Attempts::default() }
    }

    /// What the record says. `None` if a trial is due.
    pub fn on_record(&self) -> Option<Screening> {
        let place = if self.rules.has_worker { Place::Worker } else { Place::Application };
        // A failed load takes the proof away by itself.
        let has_failed =
            self.step != Step::Load && self.history.own.last_failure(self.step).is_some();
        let proven =
            self.history.own.proof_of(ANY_CHECKSUM).filter(|_| !has_failed).map(
                |proof| match proof.differences {
                    Differences { are_unknown: true, .. } => Screening::Doubtful,
                    _ => Screening::Sound,
                },
            );
        let untried = (place == Place::Application).then_some(WorkerError::NotSetUp);
        self.refusal(place).or(proven).or(untried.map(Screening::Untried))
    }

    /// What a trial says, and what to record of it. `None` if it must be repeated.
    pub fn on_trial(&mut self, status: WorkerStatus) -> Option<(Screening, Vec<Change>)> {
        match status {
            WorkerStatus::Replied(Reply::Tried(result)) => {
                let differences = Differences::unknown_if(result.is_err());
                let changes = vec![
                    Change::Succeeded(self.step, Place::Worker),
                    Screening::proof(differences),
                ];
                Some((if result.is_ok() { Screening::Sound } else { Screening::Doubtful }, changes))
            }
            WorkerStatus::Died(
                death @ Death { step: Some((step, _)), evidence: Some(evidence), .. },
            ) if step == self.step => {
                let change = Change::Failed(step, death.failure(evidence));
                Some((Screening::Refused(death_reason(&death)), vec![change]))
            }
            status => {
                let why = match self.attempts.after(status) {
                    Next::Retry => return None,
                    Next::WithoutWorker(why) => why,
                    _ => WorkerError::Gone,
                };
                // A verdict that a worker might have tested binds the application again.
                let refusal = self.refusal(Place::Application);
                Some((refusal.unwrap_or(Screening::Untried(why)), Vec::new()))
            }
        }
    }

    fn refusal(&self, place: Place) -> Option<Screening> {
        let verdict = self.rules.verdict(self.history, self.step, place)?;
        let reason = self.rules.permit(self.history, self.step, place).err()?;
        (self.has_source || verdict.is_witnessed()).then_some(Screening::Refused(reason))
    }
}
