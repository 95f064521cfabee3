//! A compile and a save in the application's own process.

use std::ops::Range;

use super::actions::{Action, Compilation, Objects, SaveError, SaveResult};
use super::rules::Rules;
use super::state::Build;
use super::target::{Round, Target};
use crate::crash::{Change, Place, Step};
use crate::worker::Saving;
use crate::{Error, Reason, ReasonKind, Result};

/// Compiles one target, or all.
pub(super) fn compile(build: &mut Build<'_>, target: Option<usize>, objects: Objects) {
    let scope = scope(build, target);
    if let Err(error) =
        scope.clone().try_for_each(|index| build.check_compile_verdict(index, Place::Application))
    {
        return build.fail(error);
    }
    // If the last compile crashed, retry with a fresh `-D` to bypass the driver's own cache,
    // and run alone, so that another crash is not blamed on other threads' compiles.
    let targets = &build.targets[scope];
    let is_alone = targets.iter().any(Target::has_failed_to_compile);
    let choose =
        if target.is_some() { Rules::cache_buster_for_saving } else { Rules::cache_buster };
    let known = targets.iter().find_map(|target| choose(build.rules, &target.history));
    let cache_buster = if is_alone { Some(build.rules.fresh_cache_buster) } else { known };
    build.ask(Action::Compile { target, cache_buster, is_alone, objects });
}

pub(super) fn on_compile(
    build: &mut Build<'_>,
    target: Option<usize>,
    cache_buster: Option<u64>,
    result: Result<Compilation>,
) {
    // An error in the source also shows that the compiler comes back.
    if matches!(result, Ok(_) | Err(Error::Build { .. })) {
        for keys in build.rules.targets[scope(build, target)].iter().map(|target| target.keys) {
            build.record(keys, Change::Succeeded(Step::Compile, Place::Application));
            build.record(keys, Change::CacheBuster(cache_buster));
        }
    }
    let Some(index) = target else {
        return match result {
            Ok(_) => on_whole_program(build),
            Err(error) => build.fail(error),
        };
    };
    build.targets[index].was_compiled = result.is_ok();
    match result {
        Ok(compilation) => match decide_on_save(build, index, compilation) {
            Ok(()) => build.ask(Action::Save(index)),
            Err(reason) => on_save(build, index, Err(SaveError::Other(reason))),
        },
        Err(Error::Build { code, options, logs }) => {
            build.targets[index].does_not_compile(code, options, &logs)
        }
        // If a plain build would fail too, the source build will say so.
        Err(error) => build.targets[index].give_up(Reason::new(ReasonKind::Rejected, error)),
    }
}

/// Saves are queued only now. Their compiles would compete with ours for the processor, and for the
/// name of the folder of staged headers, without which the driver's own cache misses.
fn on_whole_program(build: &mut Build<'_>) {
    build.has_program = true;
    for index in 0..build.targets.len() {
        if let Some(time) = build.targets[index].later_save {
            build.queue_save(index, Saving::IfMissing(time));
        }
    }
}

fn decide_on_save(
    build: &mut Build<'_>,
    index: usize,
    compiled: Compilation,
) -> Result<(), Reason> {
    build.rules.is_worth_saving(compiled.time)?;
    build.rules.has_earned_save(&build.targets[index].history, compiled.kernels).inspect_err(|_| {
        build.targets[index].is_save_put_off = true;
        build.record(build.rules.targets[index].keys, Change::SavePutOff);
    })
}

pub(super) fn on_save(build: &mut Build<'_>, index: usize, result: SaveResult) {
    let is_damaged = matches!(result, Err(SaveError::DriverCacheDamaged));
    let (changes, status) = build.rules.after_save(result, Place::Application);
    changes.into_iter().for_each(|change| build.record(build.rules.targets[index].keys, change));
    build.targets[index].save_status = Some(status);
    if is_damaged {
        // The program itself would run that damage too. A fresh compile never ends up here.
        let cache_buster = Some(build.rules.fresh_cache_buster);
        build.ask(Action::Compile {
            target: Some(index),
            cache_buster,
            is_alone: false,
            objects: Objects::Ignore,
        });
    } else if build.rules.has_lone_device {
        build.has_program = true;
    } else {
        build.targets[index].begin_round(Round::AfterCompile);
    }
}

fn scope(build: &Build<'_>, target: Option<usize>) -> Range<usize> {
    target.map_or(0..build.targets.len(), |index| index..index + 1)
}
