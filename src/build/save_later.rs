//! `Program::save`: a save that the application asks for after the build.

use super::built::{Body, Built};
use super::policy::Order;
use super::scope::Scope;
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

fn save_target(scope: &Scope<'_>, built: &Built, target: usize) -> Result<SaveStatus, Reason> {
    let (rules, keys) = (scope.rules, scope.rules.targets[target].keys);
    if rules.has_worker {
        let history = save::permission(scope, target, keys, Place::Worker)?;
        let order = Order::new(
            target,
            Saving::Replace(built.report.compile_time),
            history.own.cache_buster,
        );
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
    Ok(save::conclude(scope, keys, save::save(scope, target, compiled, device.unwrap_or(0))))
}
