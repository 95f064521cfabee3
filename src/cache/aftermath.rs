//! What follows from the end of a worker's job.
//!
//! This may run on a thread of ours while the application exits, so it holds no OpenCL handle.

use std::sync::Arc;

use super::job::Outcome;
use super::plan::{Plan, Target};
use super::shared::Shared;
use crate::crash::{Evidence, Step};
use crate::digest::Key;
use crate::worker::{Death, Ticket};
use crate::{Mode, Reason, ReasonKind, SaveStatus};

pub(super) struct SaveCompletion {
    shared: Arc<Shared>,
    mode: Mode,
    label: String,
    /// One per form.
    keys: Vec<Key>,
    is_cacheable: bool,
}

impl Plan {
    pub fn aftermath(&self, target: &Target) -> SaveCompletion {
        SaveCompletion {
            shared: Arc::clone(&self.shared),
            mode: self.mode,
            label: self.spec.label().to_owned(),
            keys: self.forms().iter().map(|&form| self.subject(target, form).key).collect(),
            is_cacheable: self.is_cacheable(target).is_ok(),
        }
    }
}

impl SaveCompletion {
    pub fn saved(&self) -> SaveStatus {
        self.keys.iter().for_each(|&key| self.shared.upload(key));
        SaveStatus::Saved
    }

    /// A worker has no log, so its trouble is warned of here.
    pub fn not_saved(&self, reason: Reason) -> SaveStatus {
        match reason.kind() {
            ReasonKind::Storage => self.shared.warn_of_folder(&reason),
            ReasonKind::Rejected => log::warn!("{}: {reason}", self.label),
            _ => log::debug!("{} is not saved: {reason}", self.label),
        }
        reason.into()
    }

    /// A worker that was killed from outside proves nothing.
    pub fn count_death(&self, death: &Death) -> Reason {
        let (Some((step, subject)), Some(mut evidence)) = (death.during, death.evidence) else {
            log::warn!("{}: the worker {}", self.label, death.detail);
            return Reason::new(ReasonKind::Crashed, format!("the worker {}", death.detail));
        };
        // An input that the key lacks may be what is mended next.
        if evidence == Evidence::Crash && !self.is_cacheable {
            evidence = Evidence::Unclear;
        }
        self.shared.count_failure(
            self.mode,
            &self.label,
            step,
            &[subject],
            &death.failure(evidence),
        )
    }

    /// For a save in the background.
    pub fn into_ticket(self) -> Ticket {
        Box::new(move |ending| match ending.map(|outcome| Outcome::decode(&outcome)) {
            Ok(Outcome::Saved) => drop(self.saved()),
            Ok(Outcome::NotSaved(reason)) => drop(self.not_saved(reason.into())),
            Ok(_) => {
                log::warn!("{} is not saved: its worker could not compile it again", self.label)
            }
            Err(mut death) => {
                self.shared.guard(self.mode).sweep(Some(death.process));
                // This compile has succeeded before, and only the save needed it again.
                if let Some((step @ Step::Compile, _)) = &mut death.during {
                    *step = Step::Save;
                    death.evidence = death.evidence.and(Some(Evidence::Refusal));
                }
                self.count_death(&death);
            }
        })
    }
}
