//! The two functions that the loop in `build/mod.rs` calls in turn.

use super::actions::{Action, Outcome};
use super::state::Build;
use super::target::{Target, TargetState};
use super::{finding, in_process, in_worker, loading, making};
use crate::SaveStatus;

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
        Outcome::LookedUp(target, lookup) => finding::on_lookup(build, target, lookup),
        Outcome::Fetched(target, hit) => build.targets[target].end_look(hit.ok_or(None)),
        Outcome::JointHistory(history) => build.joint_history = Some(*history),
        Outcome::Tried(news) => loading::on_trial(build, news),
        Outcome::Loaded(result) => loading::on_load(build, result),
        Outcome::Turn(target, earlier_save) => making::on_turn(build, target, earlier_save),
        Outcome::WorkerCompiled(order, news) => in_worker::on_compile(build, order, news),
        Outcome::WorkerSaved(target, news) => in_worker::on_save(build, target, &news),
        Outcome::Compiled { target, cache_buster, result } => {
            in_process::on_compile(build, target, cache_buster, result)
        }
        Outcome::Saved(target, result) => in_process::on_save(build, target, result),
    }
}

/// Looks for every target's entry, then makes those that are missing. Then it loads them all, or
/// else builds from source.
fn choose(build: &mut Build<'_>) {
    if build.has_program {
        return build.finish(Target::report_compiled);
    }
    let states = || build.targets.iter().map(|target| &target.state).enumerate();
    let looking = states().find_map(|(index, state)| match *state {
        TargetState::Looking(round, kind) => Some((index, round, kind)),
        _ => None,
    });
    if let Some((index, round, kind)) = looking {
        return finding::look(build, index, round, kind);
    }
    // OpenCL cannot mix source and binaries, so one target without an entry makes those of the
    // others useless, unless its own is on the way for the next start.
    let is_in_vain = build.targets.iter().any(|target| {
        matches!(target.state, TargetState::NoEntry)
            && target.save_status != Some(SaveStatus::Pending)
    });
    let missing = states()
        .find(|(_, state)| matches!(state, TargetState::NeedsTurn | TargetState::NeedsCompile));
    match missing.filter(|_| !is_in_vain) {
        Some((index, TargetState::NeedsTurn)) => making::take_turn(build, index),
        Some((index, _)) => making::order_entry(build, index),
        None => {
            build.ask(Action::EndTurn);
            if build.targets.iter().all(|target| target.hit().is_some()) {
                loading::load(build)
            } else {
                making::build_from_source(build)
            }
        }
    }
}
