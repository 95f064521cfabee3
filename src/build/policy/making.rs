//! What to do about a target that has no entry: make one if that is allowed, and otherwise build
//! the whole program from source.

use super::actions::{Action, EarlierSave, Objects, Order};
use super::rules::save_under_way;
use super::state::Build;
use super::target::{Round, Target};
use super::{in_process, in_worker};
use crate::crash::Place;
use crate::worker::Saving;
use crate::{Error, Mode, Reason, ReasonKind};

/// One builder per key: the others wait, and then find its entry.
pub(super) fn take_turn(build: &mut Build<'_>, index: usize) {
    match may_make_entry(build, index) {
        Ok(()) => {
            let awaits_save = build.targets[index].has_failed_to_compile();
            build.ask(Action::TakeTurn { target: index, awaits_save });
        }
        Err(_) => build.targets[index].begin_round(Round::AfterTurn),
    }
}

pub(super) fn on_turn(build: &mut Build<'_>, index: usize, earlier_save: EarlierSave) {
    let target = &mut build.targets[index];
    let is_absent = |reason: &&mut Reason| reason.kind() == ReasonKind::NotCached;
    if earlier_save == EarlierSave::UnderWay
        && let Some(reason) = target.miss_reason.as_mut().filter(is_absent)
    {
        *reason = save_under_way();
    }
    target.earlier_save = earlier_save;
    target.begin_round(Round::AfterTurn);
}

pub(super) fn order_entry(build: &mut Build<'_>, index: usize) {
    if let Err(reason) = may_make_entry(build, index) {
        return build.targets[index].give_up(reason);
    }
    let target = &build.targets[index];
    if build.rules.mode == Mode::Rebuild {
        build.queue.extend(target.rules.all_keys().map(|keys| Action::RemoveEntry(keys.key)));
    }
    if build.risk_taker == Place::Application {
        return in_process::compile(build, Some(index), Objects::LoadAndSave);
    }
    // A worker that saves slowly would be lost to the next compile, and a new one takes a second to
    // warm up, so that save goes to another worker. But an application that has died in this
    // compile before had better wait, and load.
    let mut order = build.order(index, Saving::Now);
    if build.rules.saves_slowly && !target.has_failed_to_compile() {
        order = Order { saving: Saving::No, saves_later: true, ..order };
    }
    in_worker::compile(build, order);
}

fn may_make_entry(build: &Build<'_>, index: usize) -> Result<(), Reason> {
    let target = &build.targets[index];
    build.rules.may_save(index, &target.history, build.risk_taker)?;
    target.storage.clone()?;
    target.would_use_new_entry()?;
    if build.rules.defers_save {
        return Err(Reason::new(ReasonKind::Setting, "the request defers saving"));
    }
    if target.earlier_save == EarlierSave::UnderWay {
        return Err(save_under_way());
    }
    Ok(())
}

pub(super) fn build_from_source(build: &mut Build<'_>) {
    if let Some(error) = build.targets.iter().filter_map(Target::compile_error).reduce(merge_logs) {
        return build.fail(error);
    }
    let untried = build.targets.iter().position(|target| !target.is_known_to_compile());
    if let (Some(index), Place::Worker) = (untried, build.risk_taker) {
        return in_worker::compile(build, build.order(index, Saving::No));
    }
    let objects = match build.rules.mode {
        Mode::Off => Objects::Ignore,
        _ if build.rules.has_worker || build.rules.defers_save => Objects::LoadProven,
        _ => Objects::LoadAndSave,
    };
    in_process::compile(build, None, objects);
}

fn merge_logs(earlier: Error, mut later: Error) -> Error {
    if let Error::Build { logs, .. } = &mut later {
        logs.splice(..0, earlier.build_logs().iter().cloned());
    }
    later
}
