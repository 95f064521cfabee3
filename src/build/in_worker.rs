//! A worker's end of a job. It takes the same steps as the application would, and proves each
//! binary by loading it before it is stored.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::compile::compile;
use super::compiled::{Compiled, Site};
use super::link;
use super::load::prove;
use super::nvidia::Harvest;
use super::policy::{Objects, SaveError, SaveResult, save_under_way};
use super::prepared::{Prepared, RequestSettings};
use super::save::{self, SAVE_LOCK};
use super::scope::Scope;
use super::shared::Shared;
use crate::crash::{CrashKeys, Place, Proof, Step};
use crate::digest::Digest;
use crate::key::Identity;
use crate::store::{Entry, KeyLock};
use crate::sync::{lock, poll};
use crate::worker::{CompileJob, DeviceId, Event, Job, Reply, Saving, Task, announce};
use crate::{Context, Device, Error, Platform, Reason, ReasonKind, SaveStatus, os};

/// Runs on a thread that ends with the job, so it may lower its priority for good.
pub(crate) fn run_job(job: &Job) -> Reply {
    if job.is_background() {
        os::lower_thread_priority();
    }
    let reply = open(job).and_then(|(devices, context)| match &job.task {
        Task::Try { entries, options } => {
            try_entries(&devices, &context, entries, options.as_deref())
        }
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

/// The job's devices, and a context of them. Errors complete "the worker ...".
fn open(job: &Job) -> Result<(Vec<Device>, Context), String> {
    // Kept for later jobs: on NVIDIA each costs a third of a second.
    static CONTEXTS: Mutex<Vec<(Vec<Device>, Context)>> = Mutex::new(Vec::new());

    let platforms = Platform::all().map_err(|error| format!("has {error}"))?;
    let platforms = platforms.iter().filter(|platform| platform.name() == job.platform);
    // The application's platform does not list an offline device.
    let may_be_offline = job.devices.iter().any(|device| device.position.is_none());
    let lists = platforms.map(|platform| {
        let offline = may_be_offline.then(|| Context::offline_devices(platform));
        [platform.devices().unwrap_or_default(), offline.unwrap_or_default()].concat()
    });
    let mut available: Vec<_> = lists.flat_map(|devices| devices.into_iter().enumerate()).collect();
    let mut devices = Vec::new();
    for &DeviceId { position, identity } in &job.devices {
        let is_equal = |device: &Device| {
            let own =
                || Identity::of(device, &job.settings.key_variables).ok().map(|own| own.digest);
            identity.is_none() || own() == identity
        };
        // The caller's own device if we see it, because an equal one may be busy or reserved.
        available.sort_by_key(|(own, _)| Some(*own) != position);
        let found = available.iter().position(|(_, device)| is_equal(device));
        devices.push(available.remove(found.ok_or("does not see the application's device")?).1);
    }

    let mut contexts = lock(&CONTEXTS);
    if let Some(known) = contexts.iter().find(|(known, _)| *known == devices) {
        return Ok(known.clone());
    }
    let context = Context::new(&devices).map_err(|error| format!("has no context: {error}"))?;
    contexts.push((devices.clone(), context.clone()));
    Ok((devices, context))
}

fn try_entries(
    devices: &[Device],
    context: &Context,
    entries: &[(CrashKeys, Vec<u8>)],
    options: Option<&str>,
) -> Result<Reply, String> {
    let &(keys, _) = entries.first().ok_or("has nothing to load")?;
    let entries = entries.iter().map(|(keys, bytes)| Entry::verify(keys.key, bytes.clone()));
    let entries: Vec<_> =
        entries.collect::<Result<_, _>>().map_err(|why| format!("got a bad entry: {why}"))?;
    let entries: Vec<_> = devices.iter().zip(&entries).collect();
    announce(Event::Step(Step::Load, keys));
    Ok(Reply::Tried(prove(context, &entries, options).map(|(_, differences)| differences)))
}

/// A worker's request has one device, and so one target.
fn compile_and_save(scope: &Scope<'_>, job: &CompileJob) -> Reply {
    let target = &scope.rules.targets[0];
    // The lock is taken before the compile is announced, while the application still has its turn.
    let permission =
        (job.saving != Saving::No).then(|| lock_for_saving(scope, job.saving, job.stamp));
    let has_entry = || {
        let entry =
            scope.dir.as_ref().ok().and_then(|dir| dir.inspect_entry(target.keys.key).ok()?);
        let attested = scope.request.targets[0].identity.attested();
        entry.is_some_and(|entry| {
            entry.foreign_part(&attested).is_none()
                && (entry.has_exact_answers() || !job.spec.needs_exact_info)
        })
    };
    match (&permission, job.saving) {
        (Some(Err(reason)), Saving::IfMissing(_) | Saving::Replace(_)) => {
            return Reply::NotSaved(reason.clone().into());
        }
        (_, Saving::IfMissing(_)) if has_entry() => return Reply::Saved,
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
    let harvest = target.native_keys.and_then(|_| Harvest::begin());
    let mut compiled = match compile(scope, site) {
        Ok(compiled) => compiled,
        Err(Error::Build { code, options, logs }) => {
            let log = logs.into_iter().map(|log| log.text).collect();
            return Reply::DoesNotCompile { code, options, log };
        }
        Err(_) => return Reply::Failed,
    };
    let Some(permission) = permission else { return Reply::Compiled(compiled.time) };
    compiled.time = job.saving.first_compile_time().unwrap_or(compiled.time);
    announce(Event::Compiled(compiled.time));

    let is_worth_it =
        if job.saving == Saving::Now { scope.rules.is_worth_saving(compiled.time) } else { Ok(()) };
    if job.saving == Saving::Now && scope.rules.saves_slowly {
        os::lower_thread_priority();
    }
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

/// The error says why there must be no save. Where files cannot be locked, it goes ahead without.
fn lock_for_saving(
    scope: &Scope<'_>,
    saving: Saving,
    stamp: Digest,
) -> Result<Option<KeyLock>, Reason> {
    let (dir, keys) = (scope.dir.clone()?, scope.rules.targets[0].keys);
    let patience = if matches!(saving, Saving::Replace(_)) {
        scope.rules.limit.duration() / 2
    } else {
        Duration::ZERO
    };
    let lock = poll(patience, || dir.try_lock(keys.key, SAVE_LOCK).transpose())
        .ok_or_else(save_under_way)?;
    if scope.request.inputs.stamp != stamp {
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
    let image = harvest.map(|harvest| harvest.image(entry.binary()));
    let status = save::conclude(scope, target.keys, prove_and_store(scope, target.keys, &entry));

    if let (SaveStatus::Saved, Some(image), Some(keys)) = (&status, image, target.native_keys)
        && save::permission(scope, 0, keys, Place::Worker).is_ok()
    {
        let native = image.and_then(|image| Entry::new(keys.key, &image, &entry.metadata).ok());
        let not_found = || {
            SaveError::Refused(Step::Save, "found no machine code in the driver's cache".to_owned())
        };
        // The program is saved either way, and a failure is on record.
        save::conclude(
            scope,
            keys,
            native.ok_or_else(not_found).and_then(|native| prove_and_store(scope, keys, &native)),
        );
    }
    status
}

fn prove_and_store(scope: &Scope<'_>, keys: CrashKeys, entry: &Entry) -> SaveResult {
    let request = scope.request;
    let entries = [(&request.targets[0].device, entry)];
    let proven = scope.watch(Step::Load, &[keys], || {
        prove(&request.context, &entries, request.spec.load_options())
            .map(|(_, differences)| differences)
    });
    let differences = proven.map_err(|why| SaveError::Refused(Step::Load, why))?;
    save::store(scope, entry)?;
    Ok(Some(Proof { checksum: entry.checksum, differences }))
}
