//! A *derived* binary is made from the driver's own, and is stored beside it: machine code for a
//! build, or a complete binary for a caller who wants binaries. If it cannot be had, the
//! driver's own serves.

use super::actions::{Action, Made, NotMade};
use super::retry::Attempts;
use super::saving;
use super::state::Build;
use super::supervisor::{Death, WorkerStatus};
use super::target::{Round, TargetState};
use crate::base::keys::BinaryKind;
use crate::base::rules::Goal;
use crate::base::step::Place;
use crate::crash::Change;

/// Whether the target's derived binary may be made and stored.
pub(super) fn may_store(build: &Build<'_>, index: usize) -> bool {
    let target = &build.targets[index];
    let may_save = |history| build.rules.may_save(index, history, build.first_attempt_in).is_ok();
    target.folder_access.is_ok()
        && target.may_store_new.is_ok()
        && target.derived_history.as_ref().is_some_and(may_save)
}

pub(super) fn is_due(build: &Build<'_>, index: usize) -> bool {
    let target = &build.targets[index];
    let (Some(hit), Some(history)) = (target.hit(), &target.derived_history) else { return false };
    if hit.kind != BinaryKind::Executable || target.has_tried_to_derive {
        return false;
    }
    if build.rules.goal == Goal::Binaries {
        return build.rules.may_take_binary(history, build.first_attempt_in).is_ok();
    }
    // Machine code needs a worker, and pays only if it is kept.
    build.first_attempt_in == Place::Worker
        && target.refused.is_empty()
        && build.rules.check_answers(target.history.own.proof_of(hit.checksum)).is_ok()
        && may_store(build, index)
}

pub(super) fn derive(build: &mut Build<'_>, index: usize) {
    let (target, may_store) = (&build.targets[index], may_store(build, index));
    if matches!(target.state, TargetState::Found(Round::First, _)) && may_store {
        return build.ask(Action::TakeTurn(index));
    }
    let tests_driver = needs_test(build, index);
    build.ask(Action::Derive { target: index, place: build.first_attempt_in, tests_driver });
}

pub(super) fn on_derive(build: &mut Build<'_>, index: usize, made: Made) {
    let (kind, target) = (build.rules.targets[index].best_kind(), &build.targets[index]);
    let (keys, TargetState::Found(round, _)) = (target.rules.keys_of(kind), &target.state) else {
        return;
    };
    let round = *round;
    match made {
        Err(NotMade::Unfinished(status))
            if !matches!(status, WorkerStatus::Died(Death { step: Some(_), .. })) =>
        {
            return build.count_failed_attempt(status);
        }
        Err(failure) => _ = saving::record_failure(build, index, keys, failure),
        Ok((hit, proof)) => {
            if needs_test(build, index) {
                build.record(keys, Change::TestedMachineCode(true));
            }
            let history = build.targets[index].history_of(kind);
            if let Err(reason) = build.rules.may_save(index, history, build.first_attempt_in) {
                build.targets[index].may_store_new = Err(reason);
            }
            saving::accept(build, index, round, hit, proof);
        }
    }
    build.attempts = Attempts::default();
    build.targets[index].has_tried_to_derive = true;
}

fn needs_test(build: &Build<'_>, index: usize) -> bool {
    let (target, kind) = (&build.targets[index], build.rules.targets[index].best_kind());
    kind.needs_worker() && target.history_of(kind).driver.is_machine_code_sound != Some(true)
}
