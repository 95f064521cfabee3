//! Saves that come after the build: `Program::save`, and the refresh of a program that is in use.

use std::sync::Arc;

use super::built::{Body, Built};
use super::policy::FollowUp;
use super::prepared::Prepared;
use super::scope::Scope;
use super::shared::Shared;
use super::{delegate, save};
use crate::crash::Place;
use crate::worker::{News, Saving, Sharing};
use crate::{Reason, ReasonKind, SaveStatus};

/// Returns the status of the target that fared worst.
pub(crate) fn save_later(scope: &Scope<'_>, built: &Built) -> SaveStatus {
    let save = |target| save_target(scope, built, target).unwrap_or_else(SaveStatus::from);
    let rank = |status: &SaveStatus| {
        (matches!(status, SaveStatus::NotSaved { .. }), *status == SaveStatus::Pending)
    };
    (0..scope.rules.targets.len()).map(save).max_by_key(rank).unwrap_or(SaveStatus::Saved)
}

/// For a program whose first kernel is being handed out.
pub(crate) fn refresh_after_use(shared: &Arc<Shared>, request: &Prepared, built: &Built) {
    // Where no canary could be raised, no worker could write the entry either.
    for (_, follow_up) in built.follow_ups.iter().filter(|_| built.report.had_canaries) {
        if let FollowUp::Refresh(order) = follow_up {
            delegate::queue_refresh(&Scope::new(shared, request), *order);
        }
    }
}

fn save_target(scope: &Scope<'_>, built: &Built, target: usize) -> Result<SaveStatus, Reason> {
    let (rules, keys) = (scope.rules, scope.rules.targets[target].keys);
    if rules.has_worker {
        let history = save::permission(scope, target, keys, Place::Worker)?;
        let native = rules.targets[target].native_keys.and_then(|keys| scope.history(keys).ok());
        let saving = Saving::Replace(built.report.compile_time);
        let order = rules.order(target, saving, history.own.cache_buster, native.as_ref());
        let news = delegate::queue_save(scope, order, Sharing::Shared);
        if rules.requires_worker || !matches!(news, News::Unavailable(_)) {
            return Ok(rules.targets[target].after_worker_save(&news).1);
        }
    }
    save::permission(scope, target, keys, Place::Application)?;
    let Body::Compiled(compiled) = &built.body else {
        let text = "without a worker, only a program built from source can be saved";
        return Err(Reason::new(ReasonKind::Setting, text));
    };
    let device = scope.request.devices.iter().position(|(_, index)| *index == target);
    let status =
        save::conclude(scope, keys, save::save(scope, target, compiled, device.unwrap_or(0)));
    scope.late_saves.set(target, status.clone());
    Ok(status)
}
