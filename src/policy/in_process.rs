//! A compile in the application's own process.

use std::ops::Range;

use super::actions::Action;
use super::saving;
use super::state::Build;
use super::target::TargetProgress;
use crate::base::rules::Rules;
use crate::base::search::Objects;
use crate::base::step::{Compilation, Place, Step};
use crate::crash::Change;
use crate::{Error, Reason, ReasonKind, Result};

/// Compiles one target, or all.
pub(super) fn compile(build: &mut Build<'_>, target: Option<usize>, objects: Objects) {
    let indices = targets_of(build, target);
    if let Err(error) =
        indices.clone().try_for_each(|index| build.check_compile_verdict(index, Place::Application))
    {
        return build.fail(error);
    }
    // If the last compile crashed, retry with a fresh `-D` to bypass the driver's own cache,
    // and run alone, so that another crash is not blamed on other threads' compiles.
    let targets = &build.targets[indices];
    let is_alone = targets.iter().any(TargetProgress::has_failed_to_compile);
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
        for keys in build.rules.targets[targets_of(build, target)].iter().map(|target| target.keys)
        {
            build.record(keys, Change::Succeeded(Step::Compile, Place::Application));
            build.record(keys, Change::CacheBuster(cache_buster));
        }
    }
    let Some(index) = target else {
        return match result {
            Ok(compilation) => on_whole_program(build, &compilation),
            Err(error) => build.fail(error),
        };
    };
    build.targets[index].was_compiled = result.is_ok();
    match result {
        Ok(compilation) => saving::save(build, index, compilation),
        Err(Error::Build { code, options, logs }) => {
            build.targets[index].does_not_compile(code, options, &logs)
        }
        // If a plain build would fail too, the source build will say so.
        Err(error) => build.targets[index].give_up(Reason::new(ReasonKind::Rejected, error)),
    }
}

fn on_whole_program(build: &mut Build<'_>, compilation: &Compilation) {
    build.has_program = true;
    for target in &build.rules.targets {
        build.record(target.keys, Change::CompiledInVain(compilation.time));
    }
}

fn targets_of(build: &Build<'_>, target: Option<usize>) -> Range<usize> {
    target.map_or(0..build.targets.len(), |index| index..index + 1)
}
