//! Has a worker go first in a step that the application will take by itself, unless the outcome is on record.

use std::path::PathBuf;

use crate::base::keys::CrashKeys;
use crate::base::query::Differences;
use crate::base::rules::Goal;
use crate::base::spec::ProgramSpec;
use crate::base::step::{Place, Step};
use crate::crash::{Change, CrashHistory};
use crate::policy::{Screener, Screening, WorkerStatus};
use crate::steps::{Prepared, RequestContext, own_binary};
use crate::worker::Delegate;
use crate::{Reason, ReasonKind};

pub(super) fn screen(
    cx: &RequestContext<'_>,
    (step, keys): (Step, CrashKeys),
    has_source: bool,
    is_damaged: impl FnOnce() -> bool,
    trial: impl Fn() -> WorkerStatus,
) -> Screening {
    let history = cx.history(keys).unwrap_or_else(|_| CrashHistory::empty(keys));
    let mut screener = Screener::new(cx.rules, &history, step, has_source);
    let known = screener.on_record();
    if matches!(known, None | Some(Screening::Untried(_))) && is_damaged() {
        return Screening::Refused(Reason::new(ReasonKind::Rejected, "it is damaged"));
    }
    if let Some(known) = known {
        return known;
    }
    loop {
        if let Some((screening, changes)) = screener.on_trial(trial()) {
            for change in &changes {
                cx.record(keys, change);
            }
            return screening;
        }
    }
}

/// Records that a binary has loaded well on a target's device, unless more is known of it.
pub(super) fn vouch(cx: &RequestContext<'_>, target: usize, binary: &[u8]) {
    let (settings, driver) = (&cx.shared.settings, cx.request.targets[target].identity.driver);
    let spec = ProgramSpec::of_binary(binary.to_vec());
    let Ok(request) =
        Prepared::for_entries(settings, &[driver], spec, Goal::Entries, PathBuf::new())
    else {
        return;
    };
    let keys = own_binary::keys(&request, Step::Load);
    if cx.history(keys).is_ok_and(|history| history.is_new()) {
        cx.record(keys, &Screening::proof(Differences::default()));
    }
}

/// Says whether the application may compile the request's program itself, or ask for its binaries.
pub(crate) fn rehearse(cx: &RequestContext<'_>, step: Step) -> Result<(), Reason> {
    let keys = own_binary::keys(cx.request, step);
    match screen(cx, (step, keys), false, || false, || Delegate::default().rehearse(cx, step, keys))
    {
        Screening::Refused(reason) => Err(reason),
        _ => Ok(()),
    }
}

/// Lets the application `ask` for its program's binaries, unless that has killed a worker. If it dies all the
/// same, its canary has a worker go first again.
pub(crate) fn guard_query<T>(
    mut cx: RequestContext<'_>,
    ask: impl FnOnce() -> T,
) -> Result<T, Reason> {
    cx.crash_log.sweep();
    rehearse(&cx, Step::Save)?;
    let keys = own_binary::keys(cx.request, Step::Save);
    let reply = cx.watch(Step::Save, &[keys], ask);
    if cx.history(keys).is_ok_and(|history| history.own.has_failures()) {
        cx.record(keys, &Change::Succeeded(Step::Save, Place::Application));
    }
    Ok(reply)
}
