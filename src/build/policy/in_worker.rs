//! A compile and a save that are handed to a worker.

use std::time::Duration;

use super::actions::{Action, Order};
use super::retry::{Attempts, Next};
use super::state::Build;
use super::target::Round;
use crate::BuildLog;
use crate::crash::{Change, Place, Step};
use crate::worker::{News, Reply, Saving};

/// A second source build may take as long as the first, so we wait that long for a binary, or this.
const MIN_PATIENCE: Duration = Duration::from_secs(2);

pub(super) fn compile(build: &mut Build<'_>, order: Order) {
    let action = match build.check_compile_verdict(order.target, Place::Worker) {
        Ok(()) => Action::CompileInWorker(order),
        Err(error) => Action::Finish(Err(error)),
    };
    build.ask(action);
}

pub(super) fn on_compile(build: &mut Build<'_>, order: Order, news: News) {
    let (index, keys) = (order.target, build.rules.targets[order.target].keys);
    let time = match news {
        News::Compiled(time) | News::Replied(Reply::Compiled(time)) => time,
        News::Replied(Reply::DoesNotCompile { code, options, log }) => {
            build.attempts = Attempts::default();
            build.record(keys, Change::Succeeded(Step::Compile, Place::Worker));
            let device = build.rules.targets[index].device_name.clone();
            let logs = vec![BuildLog { device, text: log }];
            return build.targets[index].does_not_compile(code, options, &logs);
        }
        news => return on_failure(build, order, news),
    };
    build.attempts = Attempts::default();
    build.record(keys, Change::Succeeded(Step::Compile, Place::Worker));
    build.record(keys, Change::CacheBuster(order.cache_buster));
    build.record(keys, Change::CompiledInWorker);
    let target = &mut build.targets[index];
    target.was_compiled = true;

    if order.saving == Saving::Now {
        let patience =
            if target.has_failed_to_compile() { Duration::MAX } else { time.max(MIN_PATIENCE) };
        let sharing = target.sharing();
        build.ask(Action::AwaitSave { target: index, patience, sharing });
    } else if order.saves_later {
        match build.rules.is_worth_saving(time) {
            Ok(()) => target.save_later(time),
            Err(reason) => target.give_up(reason),
        }
    }
}

fn on_failure(build: &mut Build<'_>, mut order: Order, news: News) {
    let target = &build.rules.targets[order.target];
    if let News::Died(death) = &news
        && let Some((keys, failure @ Change::Failed(Step::Load | Step::Save, _))) =
            target.failure_of(death)
    {
        build.record(keys, failure);
    }
    match build.attempts.after_compile(news, &mut order, build.rules.fresh_cache_buster) {
        Next::Retry => build.ask(Action::CompileInWorker(order)),
        Next::WithoutWorker(why) => build.lose_worker(&why),
        Next::MeetError => build.risk_taker = Place::Application,
        Next::RefuseCompile(death) => {
            if let Some((keys, failure)) = target.failure_of(&death) {
                build.record(keys, failure);
            }
            build.fail(build.targets[order.target].compiler_crashed(death.detail, Place::Worker));
        }
    }
}

pub(super) fn on_save(build: &mut Build<'_>, index: usize, news: &News) {
    // Machine code that is added to a hit changes nothing about this request.
    if build.targets[index].hit().is_some() {
        return;
    }
    let (failure, status) = build.rules.targets[index].after_worker_save(news);
    if let Some((keys, failure)) = failure {
        build.record(keys, failure);
    }
    build.targets[index].save_status = Some(status);
    // Whatever the status: a worker that dies on the machine code has saved the PTX already.
    build.targets[index].begin_round(Round::AfterCompile);
}
