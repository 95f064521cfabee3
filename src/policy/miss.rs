//! What to do about a target that has no entry: make one if that is allowed, and otherwise build
//! the whole program from source.

use super::actions::Action;
use super::state::Build;
use super::target::{Round, TargetProgress};
use super::{in_process, in_worker};
use crate::base::search::Objects;
use crate::base::step::{Place, Step};
use crate::{Error, Mode, Reason, ReasonKind};

/// One builder per key: the others wait, and then find its entry.
pub(super) fn take_turn(build: &mut Build<'_>, index: usize) {
    match may_store_own(build, index) {
        Ok(()) => build.ask(Action::TakeTurn(index)),
        Err(_) => build.targets[index].begin_round(Round::AfterTurn),
    }
}

pub(super) fn on_turn(build: &mut Build<'_>, index: usize, writing: Result<(), Reason>) {
    build.targets[index].may_store_new = writing;
    build.targets[index].begin_round(Round::AfterTurn);
}

pub(super) fn order_entry(build: &mut Build<'_>, index: usize) {
    build.targets[index].may_store_new = may_store_own(build, index);
    let target = &build.targets[index];
    match target.may_store_new.clone() {
        Err(reason) if !wants_unstored_binary(build, target) => {
            return build.targets[index].give_up(reason);
        }
        Ok(()) if build.rules.mode == Mode::Rebuild => {
            build.queue.extend(target.rules.all_keys().map(|keys| Action::RemoveEntry(keys.key)));
        }
        _ => {}
    }
    match build.first_attempt_in {
        Place::Application if build.rules.wants_entries_only() && build.rules.has_worker => {
            let reason = Reason::new(ReasonKind::Rejected, "its worker could not build it");
            build.targets[index].give_up(reason);
        }
        Place::Application => in_process::compile(build, Some(index), Objects::LoadAndSave),
        Place::Worker => in_worker::compile_for_saving(build, index),
    }
}

fn may_store_own(build: &Build<'_>, index: usize) -> Result<(), Reason> {
    let target = &build.targets[index];
    build.rules.may_save(index, &target.history, build.first_attempt_in)?;
    target.folder_access.clone()?;
    target.may_store_new.clone()?;
    target.would_use_new_entry()
}

/// Where a worker must compile first anyway, its binary spares the application a second compile.
fn wants_unstored_binary(build: &Build<'_>, target: &TargetProgress<'_>) -> bool {
    // After a failed load, the worker only tries the compile. That is recorded, so it happens once.
    let has_failed = target.history.own.last_failure(Step::Load).is_some();
    build.first_attempt_in == Place::Worker
        && !build.rules.wants_entries_only()
        && !(has_failed && target.rules.cacheable().is_ok())
        && target.rules.hands_over
        && !target.is_known_to_compile()
        && target.would_use_new_entry().is_ok()
        && build.rules.may_take_binary(&target.history, Place::Worker).is_ok()
}

pub(super) fn end_without_program(build: &mut Build<'_>) {
    match compile_error(build) {
        Some(error) => build.fail(error),
        None => build.finish(TargetProgress::report_loaded),
    }
}

pub(super) fn build_from_source(build: &mut Build<'_>) {
    if let Some(error) = compile_error(build) {
        return build.fail(error);
    }
    let untried = build.targets.iter().position(|target| !target.is_known_to_compile());
    if let (Some(index), Place::Worker) = (untried, build.first_attempt_in) {
        return in_worker::try_compile(build, index);
    }
    let objects = match build.rules.mode {
        Mode::Off => Objects::Ignore,
        _ if build.is_after_rejection => Objects::Ignore,
        _ if build.rules.has_worker => Objects::LoadProven,
        _ => Objects::LoadAndSave,
    };
    in_process::compile(build, None, objects);
}

fn compile_error(build: &Build<'_>) -> Option<Error> {
    build.targets.iter().filter_map(TargetProgress::compile_error).reduce(merge_logs)
}

fn merge_logs(earlier: Error, mut later: Error) -> Error {
    if let Error::Build { logs, .. } = &mut later {
        logs.splice(..0, earlier.build_logs().iter().cloned());
    }
    later
}
