//! What a build would come to. It takes the same looks as a build, and no other action.

use super::actions::{Action, TargetReport};
use super::state::Build;
use super::target::{Round, TargetProgress, TargetState};
use super::{loading, lookup};
use crate::base::step::{Place, Step};
use crate::{Origin, Reason, ReasonKind};

/// The next look-up, or `None` once every target has an entry that would serve or has looked
/// everywhere.
pub(crate) fn next_look(build: &mut Build<'_>) -> Option<Action> {
    loop {
        match build.queue.pop_front() {
            Some(action @ Action::LookUp(_)) => return Some(action),
            Some(Action::Fetch { search, .. }) => {
                return Some(Action::Fetch { search, keeps: false });
            }
            Some(_) => {}
            None => _ = (0..build.targets.len()).find(|&index| advance(build, index))?,
        }
    }
}

/// Each target's report, once there is no next look.
pub(crate) fn outlook(build: &Build<'_>) -> Vec<TargetReport> {
    let report = |target: &TargetProgress<'_>| {
        let verdict = build.rules.verdict(&target.history, Step::Compile, build.first_attempt_in);
        let refusal = verdict.map(|verdict| {
            let text = format!("the build would fail, because compiling {}", verdict.detail);
            Reason::new(ReasonKind::Verdict, text)
        });
        match target.hit() {
            Some(hit) => TargetReport::new(hit.origin, None),
            None => TargetReport::new(Origin::Source, refusal.or(target.miss_reason.clone())),
        }
    };
    build.targets.iter().map(report).collect()
}

/// Returns whether the target had a step left to take.
fn advance(build: &mut Build<'_>, index: usize) -> bool {
    let target = &mut build.targets[index];
    match target.state {
        TargetState::Looking(round, kind) => lookup::look(build, index, round, kind),
        TargetState::NeedsTurn => target.begin_round(Round::Remote),
        TargetState::Found(_, hit) => {
            let proof = target.history_of(hit.kind).own.proof_of(hit.checksum);
            let has_no_prover = proof.is_none() && build.first_attempt_in == Place::Application;
            match build.rules.check_answers(proof) {
                Err(reason) => target.pass_over_for_answers(&reason),
                Ok(()) if hit.kind.needs_worker() && has_no_prover => {
                    target.pass_over(&loading::unproven_machine_code());
                }
                Ok(()) => return false,
            }
        }
        _ => return false,
    }
    true
}
