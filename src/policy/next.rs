//! The two functions that the loop in `engine/run.rs` calls in turn.

use super::actions::{Action, Outcome};
use super::state::Build;
use super::target::{TargetProgress, TargetState};
use super::{deriving, in_process, in_worker, loading, lookup, miss, saving};
use crate::Error;
use crate::base::rules::Goal;

/// The next action. After [`Action::Finish`] there is none.
pub(crate) fn next(build: &mut Build<'_>) -> Action {
    loop {
        match build.queue.pop_front() {
            Some(action) => return action,
            None => choose(build),
        }
    }
}

/// Takes the outcome of the last action. It may queue the actions that must follow.
pub(crate) fn update(build: &mut Build<'_>, outcome: Outcome) {
    match outcome {
        Outcome::Nothing => {}
        Outcome::LookedUp(target, lookup) => lookup::on_lookup(build, target, lookup),
        Outcome::Fetched(target, hit) => build.targets[target].end_look(hit.ok_or(None)),
        Outcome::JointHistory(history) => build.joint_history = Some(*history),
        Outcome::Tried(status) => loading::on_trial(build, status),
        Outcome::Loaded(result) => loading::on_load(build, result),
        Outcome::Turn(target, writing) => miss::on_turn(build, target, writing),
        Outcome::WorkerCompiled(order, status) => in_worker::on_compile(build, order, status),
        Outcome::Compiled { target, cache_buster, result } => {
            in_process::on_compile(build, target, cache_buster, result)
        }
        Outcome::Saved(target, made) => saving::on_save(build, target, made),
        Outcome::Derived(target, made) => deriving::on_derive(build, target, made),
        Outcome::Stored(target, result) => saving::on_store(build, target, result),
    }
}

/// Looks for every target's entry, then makes those that are missing. Then it loads them all, or
/// else builds from source.
fn choose(build: &mut Build<'_>) {
    if build.has_program {
        return build.finish(TargetProgress::report_compiled);
    }
    let states = || build.targets.iter().map(|target| &target.state).enumerate();
    let looking = states().find_map(|(index, state)| match *state {
        TargetState::Looking(round, kind) => Some((index, round, kind)),
        _ => None,
    });
    if let Some((index, round, kind)) = looking {
        return lookup::look(build, index, round, kind);
    }
    // OpenCL cannot mix source and binaries, so one target without an entry makes those of the
    // others useless.
    let is_in_vain = states().any(|(_, state)| matches!(state, TargetState::NoEntry));
    let underived = (0..build.targets.len()).find(|&index| deriving::is_due(build, index));
    if let Some(index) = underived.filter(|_| !is_in_vain) {
        return deriving::derive(build, index);
    }
    let has_all = build.targets.iter().all(|target| target.hit().is_some());
    let missing = states()
        .find(|(_, state)| matches!(state, TargetState::NeedsTurn | TargetState::NeedsCompile));
    match missing.filter(|_| !is_in_vain) {
        _ if build.rules.goal == Goal::Binaries && has_all => {
            build.finish(TargetProgress::report_loaded)
        }
        _ if build.rules.goal == Goal::Binaries => {
            build.fail(Error::unavailable("it has no entry"))
        }
        Some((index, TargetState::NeedsTurn)) => miss::take_turn(build, index),
        Some((index, _)) => miss::order_entry(build, index),
        None => {
            build.ask(Action::EndTurn);
            match (build.rules.wants_entries_only(), has_all) {
                (true, _) => miss::end_without_program(build),
                (false, true) => loading::load(build),
                (false, false) => miss::build_from_source(build),
            }
        }
    }
}
