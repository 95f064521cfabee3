//! A worker's end of a job. It takes the same steps as the application would, and proves each
//! binary by loading it before it is stored.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::compile::compile;
use super::compiled::{Compiled, Site};
use super::load::prove;
use super::nvidia::{self, Harvest};
use super::policy::{Objects, SaveError, save_under_way};
use super::prepared::{Prepared, RequestSettings};
use super::scope::Scope;
use super::shared::Shared;
use super::{devices, link, save};
use crate::crash::{CrashKeys, Place, Step};
use crate::store::{Entry, KeyLock, SAVE_LOCK};
use crate::sync::poll;
use crate::worker::{CompileJob, Event, Job, Reply, Role, Saving, Task, announce};
use crate::{Context, Device, Error, Reason, ReasonKind, SaveStatus, os};

/// Runs on a thread that ends with the job, so it may lower its priority for good.
pub(crate) fn run_job(job: &Job) -> Reply {
    if job.role() != Role::Foreground {
        os::lower_thread_priority();
    }
    // An application may remove a temporary cache as it ends, and it must stay removed.
    let is_gone = job.settings.dir.as_ref().is_none_or(|dir| !Path::new(dir).exists());
    if job.role() == Role::Refresher && is_gone {
        return nothing_to_refresh();
    }
    let reply = devices::open(job).and_then(|(devices, context)| match &job.task {
        Task::Try { entries, is_object } => try_entries(&devices, &context, entries, *is_object),
        Task::Compile(task) => {
            let shared = Arc::new(Shared::new(job.settings.clone()));
            let request = Prepared::new(
                &shared.settings,
                context,
                task.spec.clone(),
                &RequestSettings::default(),
            );
            Ok(request.map_or(Reply::Failed, |request| {
                compile_and_save(&Scope::new(&shared, &request), task)
            }))
        }
    });
    reply.unwrap_or_else(Reply::Unable)
}

fn try_entries(
    devices: &[Device],
    context: &Context,
    entries: &[(CrashKeys, Vec<u8>)],
    is_object: bool,
) -> Result<Reply, String> {
    let &(keys, _) = entries.first().ok_or("has nothing to load")?;
    let entries = entries.iter().map(|(keys, bytes)| Entry::verify(keys.key, bytes.clone()));
    let entries: Vec<_> =
        entries.collect::<Result<_, _>>().map_err(|why| format!("got a bad entry: {why}"))?;
    let entries: Vec<_> = devices.iter().zip(&entries).collect();
    announce(Event::Step(Step::Load, keys));
    Ok(Reply::Tried(prove(context, &entries, is_object).map(|(_, differences)| differences)))
}

/// A worker's request has one device, and so one target.
fn compile_and_save(scope: &Scope<'_>, job: &CompileJob) -> Reply {
    // The lock is taken before the compile is announced, while the application still has its turn.
    let permission = (job.saving != Saving::No).then(|| lock_for_saving(scope, job));
    let is_background = job.saving.role() != Role::Foreground;
    let old = is_background.then(|| present_entry(scope)).flatten();
    match (&permission, job.saving, &old) {
        (Some(Err(reason)), ..) if is_background => return Reply::NotSaved(reason.clone().into()),
        (_, Saving::IfMissing(_), Some(_)) => return Reply::Saved,
        (_, Saving::Refresh, Some(old)) if old.is_refreshed() => return Reply::Saved,
        (_, Saving::Refresh, None) => return nothing_to_refresh(),
        _ => {}
    }

    let site = Site {
        context: &scope.request.context,
        devices: std::slice::from_ref(&scope.request.targets[0].device),
        targets: &(0..1),
        cache_buster: job.cache_buster,
        objects: if job.uses_objects { Objects::LoadAndSave } else { Objects::Ignore },
        monitor: &scope.request.monitor(),
    };
    let harvest = job.makes_native_code.then(Harvest::begin);
    let mut compiled = match compile(scope, site) {
        Ok(compiled) => compiled,
        Err(Error::Build { code, options, logs }) => {
            let log = logs.into_iter().map(|log| log.text).collect();
            return Reply::DoesNotCompile { code, options, log };
        }
        Err(_) => return Reply::Failed,
    };
    let Some(permission) = permission else { return Reply::Compiled(compiled.time) };
    let first_time = old.as_ref().map(|old| old.metadata.compile_time);
    compiled.time = first_time.or(job.saving.first_compile_time()).unwrap_or(compiled.time);
    compiled.is_after_launches =
        job.saving == Saving::Refresh || old.is_some_and(|old| old.is_refreshed());
    announce(Event::Compiled(compiled.time));

    let is_worth_it =
        if is_background { Ok(()) } else { scope.rules.is_worth_saving(compiled.time) };
    let status =
        is_worth_it.and(permission).map(|_lock| save_proven(scope, site, &compiled, harvest));
    match status.unwrap_or_else(SaveStatus::from) {
        SaveStatus::NotSaved { reason } => Reply::NotSaved(reason.into()),
        _ => {
            if job.spec.is_object {
                link::keep(scope, compiled);
            }
            Reply::Saved
        }
    }
}

fn nothing_to_refresh() -> Reply {
    Reply::NotSaved(Reason::new(ReasonKind::NotCached, "it has no entry to refresh").into())
}

/// The folder's entry, if it would serve this request.
fn present_entry(scope: &Scope<'_>) -> Option<Entry> {
    let entry = scope.dir.as_ref().ok()?.inspect_entry(scope.rules.targets[0].keys.key).ok()??;
    let attested = scope.request.targets[0].identity.attested();
    let serves = entry.has_full_key()
        && entry.foreign_part(&attested).is_none()
        && (entry.has_exact_answers() || !scope.request.spec.needs_exact_info);
    serves.then_some(entry)
}

/// The error says why there must be no save. Where files cannot be locked, it goes ahead without.
fn lock_for_saving(scope: &Scope<'_>, job: &CompileJob) -> Result<Option<KeyLock>, Reason> {
    let (dir, keys) = (scope.dir.clone()?, scope.rules.targets[0].keys);
    let waits = matches!(job.saving, Saving::Replace(_) | Saving::Refresh);
    let patience = if waits { scope.rules.limit.duration() / 3 } else { Duration::ZERO };
    if job.saving == Saving::Refresh {
        // The save that makes the entry is another worker's, which may be slower than this one.
        dir.await_entry(keys.key, patience);
    }
    let lock = poll(patience, || dir.try_lock(keys.key, SAVE_LOCK).transpose())
        .ok_or_else(save_under_way)?;
    if let Err(error) = &lock
        && matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
        && job.saving.role() != Role::Foreground
    {
        return Err(Reason::new(ReasonKind::Storage, format!("{}: {error}", dir.root().display())));
    }
    if scope.request.inputs.stamp != job.stamp {
        return Err(Reason::new(ReasonKind::Uncacheable, "a header changed since the request"));
    }
    save::permission(scope, 0, keys, Place::Worker).map(|_| lock.ok())
}

fn save_proven(
    scope: &Scope<'_>,
    site: Site<'_>,
    compiled: &Compiled,
    harvest: Option<Harvest>,
) -> SaveStatus {
    let target = &scope.rules.targets[0];
    let entry = match save::make_entry(scope, 0, compiled, 0) {
        Ok(entry) => entry,
        Err(error @ SaveError::DriverCacheDamaged) => {
            // This records the new cache buster, so that the application's compiles use it too.
            let status = save::conclude(scope, target.keys, Err(error));
            let site = Site { cache_buster: Some(scope.rules.fresh_cache_buster), ..site };
            return compile(scope, site)
                .map_or(status, |fresh| save_proven(scope, site, &fresh, harvest));
        }
        Err(error) => return save::conclude(scope, target.keys, Err(error)),
    };
    announce(Event::Extracted);
    // Before the load, which may add to the driver's files.
    let image = harvest.as_ref().and_then(|harvest| harvest.image(entry.binary()));
    let result = save::prove_and_store(scope, target.keys, &entry, |_| Ok(()));
    let proof = result.as_ref().ok().copied().flatten();
    let status = save::conclude(scope, target.keys, result);
    if let (Some(proof), Some(harvest)) = (proof, harvest) {
        // The program is saved either way, and a failure is on record.
        nvidia::save(scope, &harvest, &entry, proof, image);
    }
    status
}
