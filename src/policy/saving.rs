//! From a compile, here or in a worker, to an entry: its binary is taken, and stored if that is allowed.

use super::actions::{Action, Made, NotMade};
use super::replies::{Allowance, Reply};
use super::rules::{death_reason, refuse_added_option};
use super::state::Build;
use super::supervisor::{Death, WorkerStatus};
use super::target::{QuickSave, Round, TargetState};
use crate::base::keys::{BinaryKind, CrashKeys};
use crate::base::query::Differences;
use crate::base::search::Hit;
use crate::base::step::{Compilation, Place, SaveError, Step};
use crate::crash::{Change, Evidence, Proof};
use crate::{Reason, ReasonKind, SaveStatus};

pub(super) fn save(build: &mut Build<'_>, index: usize, compilation: Compilation) {
    let (rules, place, compile_time) = (build.rules, build.first_attempt_in, compilation.time);
    let (doubt, may_store_new) =
        (compilation.doubt.clone(), build.targets[index].may_store_new.clone());
    let may_store_new = match &doubt {
        Some(doubt) => Err(Reason::new(ReasonKind::Uncacheable, doubt)),
        None => may_store_new.and_then(|()| is_to_be_stored(build, index, compilation)),
    };
    let target = &mut build.targets[index];
    target.may_store_new = may_store_new.clone();
    // A binary that will not be stored is still taken from a worker, unless its inputs are in doubt.
    if let (Err(reason), true) = (may_store_new, place == Place::Application || doubt.is_some()) {
        target.give_up(reason);
        build.has_program = place == Place::Application && rules.has_lone_device;
        return;
    }
    let budget = rules.has_save_budget.then(|| target.history.own.slow_saves.budget(compile_time));
    target.allowance = Allowance { compile_time, budget };
    let allowance = target.allowance;
    build.ask(Action::Save { target: index, place, allowance });
}

fn is_to_be_stored(
    build: &mut Build<'_>,
    index: usize,
    Compilation { time, kernels, added_option, .. }: Compilation,
) -> Result<(), Reason> {
    let (rules, keys) = (build.rules, build.rules.targets[index].keys);
    build.record(keys, Change::AddedOption(added_option.clone()));
    refuse_added_option(added_option.as_deref())?;
    rules.is_worth_saving(time).inspect_err(|_| build.record(keys, Change::ShortCompile(time)))?;
    if build.first_attempt_in == Place::Worker {
        return Ok(());
    }
    build.targets[index].is_spoilt_by_save = rules.saves_slowly && kernels > 0;
    rules.has_earned_save(&build.targets[index].history, kernels).inspect_err(|_| {
        build.targets[index].is_save_put_off = true;
        build.record(keys, Change::SavePutOff);
    })
}

pub(super) fn on_save(build: &mut Build<'_>, index: usize, made: Made) {
    let keys = build.rules.targets[index].keys;
    build.has_program = build.first_attempt_in == Place::Application
        && build.rules.has_lone_device
        && !build.targets[index].is_spoilt_by_save;
    match made {
        Ok((hit, proof)) => accept(build, index, Round::AfterCompile, hit, proof),
        Err(failure)
            if build.targets[index].quick_save == QuickSave::Tried
                && may_be_fault_of_quick_save(&failure) =>
        {
            if matches!(failure, NotMade::Error(SaveError::UnknownFormat)) {
                build.record(keys, Change::UnknownFormat);
            }
            // The target still needs its compile, and the next is for the usual save.
            build.targets[index].quick_save = QuickSave::Failed;
        }
        Err(failure) => {
            let reason = record_failure(build, index, keys, failure);
            build.targets[index].give_up(reason);
        }
    }
}

/// Whether the quick save itself may have caused the failure.
fn may_be_fault_of_quick_save(failure: &NotMade) -> bool {
    use Evidence::{Crash, Unclear};
    matches!(
        failure,
        NotMade::Error(_)
            | NotMade::Unfinished(WorkerStatus::Died(Death {
                evidence: Some(Crash | Unclear),
                ..
            }))
    )
}

/// Makes a new entry the target's hit, and has it stored if that is allowed.
pub(super) fn accept(
    build: &mut Build<'_>,
    index: usize,
    round: Round,
    hit: Hit,
    proof: Option<Differences>,
) {
    let (keys, place) = (build.rules.targets[index].keys_of(hit.kind), build.first_attempt_in);
    build.record(keys, Change::Succeeded(Step::Save, place));
    if let Some(differences) = proof {
        build.record(keys, Change::Succeeded(Step::Load, place));
        build.record(keys, Change::Proven(Proof { checksum: hit.checksum, differences }));
    }
    build.targets[index].state = TargetState::Found(round, hit);

    let mut may_store_new = build.targets[index].may_store_new.clone();
    if let (Ok(()), Some(reason)) = (&may_store_new, build.rules.too_large(hit.size)) {
        build.record(keys, Change::Oversize(hit.size));
        may_store_new = Err(reason);
    }
    match may_store_new {
        Ok(()) => build.ask(Action::Store(index)),
        refused => on_store(build, index, refused),
    }
}

pub(super) fn on_store(build: &mut Build<'_>, index: usize, result: Result<(), Reason>) {
    let target = &mut build.targets[index];
    // The report speaks of the driver's own binary.
    if target.hit().is_some_and(|hit| hit.kind == BinaryKind::Executable) {
        target.save_status = Some(result.clone().map_or_else(Into::into, |()| SaveStatus::Saved));
        target.may_store_new = result;
    }
}

/// Counts a failure to make the entry for `keys`, and returns it as a reason.
pub(super) fn record_failure(
    build: &mut Build<'_>,
    index: usize,
    keys: CrashKeys,
    failure: NotMade,
) -> Reason {
    match failure {
        NotMade::Error(SaveError::Refused(step, refusal)) => {
            if step != Step::Save {
                build.record(keys, Change::Succeeded(Step::Save, build.first_attempt_in));
            }
            build.record(keys, Change::refused(step, &refusal, build.rules.process));
            refusal.reason(step)
        }
        NotMade::Error(SaveError::FailedTest) => {
            build.record(keys, Change::TestedMachineCode(false));
            Reason::new(ReasonKind::Rejected, "this driver's machine code failed its test")
        }
        NotMade::Unfinished(WorkerStatus::OverBudget) => {
            let Allowance { compile_time, budget } = build.targets[index].allowance;
            let budget = budget.unwrap_or_default();
            build.record(keys, Change::SaveGivenUp(budget));
            build.record(keys, Change::CompiledInVain(compile_time));
            Reason::new(ReasonKind::SlowSave, format!("saving was given up after {budget:.1?}"))
        }
        NotMade::Unfinished(WorkerStatus::Died(death)) => {
            if let Some((keys, failure)) = build.rules.targets[index].failure_of(&death) {
                build.record(keys, failure);
            }
            death_reason(&death)
        }
        NotMade::Unfinished(
            WorkerStatus::Unavailable(why) | WorkerStatus::Replied(Reply::Unable(why)),
        ) => Reason::new(ReasonKind::Setting, why),
        _ => Reason::new(ReasonKind::Rejected, "its worker gave no binary"),
    }
}
