//! A compile that is handed to a worker.

use super::actions::{Action, CompileOrder};
use super::replies::Reply;
use super::retry::{Attempts, Next};
use super::state::Build;
use super::supervisor::WorkerStatus;
use super::target::QuickSave;
use super::{deriving, saving};
use crate::BuildLog;
use crate::base::step::{Place, Step};
use crate::crash::Change;

/// Has a worker make the very compile that the application is about to make.
pub(super) fn try_compile(build: &mut Build<'_>, index: usize) {
    let cache_buster = build.rules.cache_buster(&build.targets[index].history);
    let (saves, has_private_cache) = (false, false);
    compile(
        build,
        CompileOrder { target: index, saves, has_private_cache, cache_buster, uses_objects: true },
    );
}

pub(super) fn compile_for_saving(build: &mut Build<'_>, index: usize) {
    let target = &mut build.targets[index];
    let is_quick = build.rules.has_quick_save
        && target.quick_save != QuickSave::Failed
        && !target.history.driver.has_unknown_format;
    if is_quick {
        target.quick_save = QuickSave::Tried;
    }
    let cache_buster = build.rules.cache_buster_for_saving(&target.history);
    let has_private_cache = is_quick || deriving::may_store(build, index);
    compile(
        build,
        CompileOrder {
            target: index,
            saves: true,
            has_private_cache,
            cache_buster,
            uses_objects: true,
        },
    );
}

fn compile(build: &mut Build<'_>, order: CompileOrder) {
    let action = match build.check_compile_verdict(order.target, Place::Worker) {
        Ok(()) => Action::CompileInWorker(order),
        Err(error) => Action::Finish(Err(error)),
    };
    build.ask(action);
}

pub(super) fn on_compile(build: &mut Build<'_>, order: CompileOrder, status: WorkerStatus) {
    let (index, keys) = (order.target, build.rules.targets[order.target].keys);
    let compilation = match status {
        WorkerStatus::Replied(Reply::Compiled(compilation)) => compilation,
        WorkerStatus::Replied(Reply::DoesNotCompile { code, options, log }) => {
            build.attempts = Attempts::default();
            build.record(keys, Change::Succeeded(Step::Compile, Place::Worker));
            let device = build.rules.targets[index].device_name.clone();
            let logs = vec![BuildLog { device, text: log }];
            return build.targets[index].does_not_compile(code, options, &logs);
        }
        status => return on_failure(build, order, status),
    };
    build.attempts = Attempts::default();
    build.record(keys, Change::Succeeded(Step::Compile, Place::Worker));
    build.record(keys, Change::CacheBuster(order.cache_buster));
    build.targets[index].was_compiled = true;
    // The application compiles with the driver's own cache, which may be what is broken.
    if !order.has_private_cache {
        build.record(keys, Change::CompiledInWorker);
        build.targets[index].worker_survived_compile = true;
    }
    if order.saves {
        saving::save(build, index, compilation);
    }
}

fn on_failure(build: &mut Build<'_>, mut order: CompileOrder, status: WorkerStatus) {
    let target = &build.rules.targets[order.target];
    if let WorkerStatus::Died(death) = &status
        && let Some((keys, failure @ Change::Failed(Step::Load | Step::Save, _))) =
            target.failure_of(death)
    {
        build.record(keys, failure);
    }
    match build.attempts.after_compile(status, &mut order, build.rules.fresh_cache_buster) {
        Next::Retry => build.ask(Action::CompileInWorker(order)),
        Next::WithoutWorker(why) => build.lose_worker(&why),
        Next::ReproduceInProcess => build.first_attempt_in = Place::Application,
        Next::RefuseCompile(death) => {
            if let Some((keys, failure)) = target.failure_of(&death) {
                build.record(keys, failure);
            }
            build.fail(build.targets[order.target].compiler_crashed(death.detail, Place::Worker));
        }
    }
}
