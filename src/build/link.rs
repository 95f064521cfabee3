//! Programs of several parts. Each part's compiled *object* has an entry of its own.
//!
//! To the policy a link is one compile. The rules for loading and saving objects are the same as
//! for programs, and an object counts as proven once it has been linked.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::compiled::{Compiled, Site};
use super::migration::Former;
use super::policy::Objects;
use super::save;
use super::scope::Scope;
use super::staging::{Stage, c_options};
use crate::base::query::Differences;
use crate::base::spec::ProgramSpec;
use crate::base::sync::{PerProcess, lock};
use crate::cl::ProgramHandle;
use crate::crash::{Change, CrashKeys, Place, Proof, Step};
use crate::key::{BinaryKind, Inputs};
use crate::store::Metadata;
use crate::worker::SaveError;
use crate::{Context, Mode, Result};

struct Object {
    handle: ProgramHandle,
    /// Per device.
    logs: Vec<String>,
    compile_time: Duration,
    /// The keys and checksum of the entry that it was loaded from.
    loaded: Option<(CrashKeys, u64)>,
}

/// The objects that this worker has compiled as requests of their own, the latest first.
static KEPT: PerProcess<Mutex<VecDeque<Kept>>> = PerProcess::new();
type Kept = (CrashKeys, Context, Object);
const MAX_KEPT: usize = 64;

/// Keeps an object that has just been saved, so that the link which follows need not compile it.
pub(super) fn keep(scope: &Scope<'_>, Compiled { handle, logs, time, .. }: Compiled) {
    let object = Object { handle, logs, compile_time: time, loaded: None };
    let mut kept = lock(KEPT.get());
    kept.push_front((scope.rules.targets[0].keys, scope.request.context.clone(), object));
    kept.truncate(MAX_KEPT);
}

fn take_kept(site: Site<'_>, keys: CrashKeys) -> Option<Object> {
    let mut kept = lock(KEPT.get());
    let place = kept
        .iter()
        .position(|(own, context, _)| *own == keys && context.as_raw() == site.context.as_raw())?;
    kept.remove(place).map(|(.., object)| object)
}

pub(super) fn link(scope: &Scope<'_>, site: Site<'_>) -> Result<Compiled> {
    let parts = scope.request.spec.parts().iter().zip(&scope.request.inputs.parts);
    let objects = parts
        .map(|(part, inputs)| object(scope, site, part, inputs))
        .collect::<Result<Vec<_>>>()?;
    let loaded: Vec<_> = objects.iter().filter_map(|object| object.loaded).collect();

    let linked = site.watch(scope, || link_objects(scope, site, &objects));
    if linked.is_err() && !loaded.is_empty() {
        // Only a link of fresh objects tells a fault in the source from one in the driver.
        let fresh = link(scope, Site { objects: Objects::Ignore, ..site })?;
        let keys: Vec<_> = loaded.iter().map(|&(keys, _)| keys).collect();
        scope.refuse(Step::Load, &keys, "gave an object that does not link");
        return Ok(fresh);
    }
    for (keys, checksum) in loaded {
        scope.record(keys, &Change::Succeeded(Step::Load, scope.place));
        scope
            .record(keys, &Change::Proven(Proof { checksum, differences: Differences::default() }));
    }
    linked
}

fn link_objects(scope: &Scope<'_>, site: Site<'_>, objects: &[Object]) -> Result<Compiled> {
    let (started, spec) = (Instant::now(), &scope.request.spec);
    let handles: Vec<_> = objects.iter().map(|object| &object.handle).collect();
    let added = scope.request.inputs.link_option.map(|option| format!(" {option}"));
    let options = spec.options.clone() + added.as_deref().unwrap_or_default();
    let handle = ProgramHandle::link(site.context, site.devices, &c_options(&options), &handles)
        .map_err(|(error, handle)| site.build_error(error, handle.as_ref(), spec))?;

    let mut compiled = Compiled::examine(scope, site, handle, &options, started);
    if let (Some(added), Ok(all)) = (added, &mut compiled.answers) {
        for answers in all {
            answers.remove_option(&added);
        }
    }
    compiled.has_loaded_parts = objects.iter().any(|object| object.loaded.is_some());
    for (object, part) in objects.iter().zip(spec.parts()).rev() {
        compiled.time = compiled.time.saturating_add(object.compile_time);
        let logs = compiled.logs.iter_mut().zip(&object.logs).filter(|_| !part.is_object);
        logs.for_each(|(log, part)| log.insert_str(0, part));
    }
    Ok(compiled)
}

fn object(
    scope: &Scope<'_>,
    site: Site<'_>,
    part: &ProgramSpec,
    inputs: &Inputs,
) -> Result<Object> {
    let target = &scope.request.targets[site.targets.start];
    let keys = target.keys(inputs.digest, BinaryKind::Object);
    let is_cacheable = target.uncacheable_reason(part, inputs, BinaryKind::Object).is_none();
    if is_cacheable && let Some(object) = take_kept(site, keys) {
        return Ok(object);
    }
    // With another device in the context, PoCL's sizes cannot be told apart. A cache buster means
    // that there has been a crash, which may have been in linking loaded objects.
    let is_cached = site.objects != Objects::Ignore
        && site.cache_buster.is_none()
        && site.context.devices().is_ok_and(|devices| devices.len() == 1)
        && !scope.request.spec.needs_argument_names
        && !scope.request.spec.needs_exact_info
        && scope.dir.is_ok()
        && is_cacheable;
    if !is_cached {
        return compile_object(scope, site, part, inputs);
    }
    if scope.rules.mode != Mode::Rebuild
        && let Some(object) = load_object(scope, site, (part, inputs), keys)
    {
        return Ok(object);
    }
    let object = compile_object(scope, site, part, inputs)?;
    let is_saved = site.objects == Objects::LoadAndSave
        && save_object(scope, site, (part, inputs), keys, &object);
    // A worker links what the application will load, and so proves it.
    let reloaded = (is_saved && scope.place == Place::Worker)
        .then(|| load_object(scope, site, (part, inputs), keys));
    Ok(reloaded.flatten().unwrap_or(object))
}

fn compile_object(
    scope: &Scope<'_>,
    site: Site<'_>,
    part: &ProgramSpec,
    inputs: &Inputs,
) -> Result<Object> {
    let stage = Stage::new(part, inputs, site.cache_buster, scope.dir.clone().ok())?;
    site.watch(scope, || {
        let started = Instant::now();
        let handle = site.compile(part, &stage.options, true)?;
        Ok(Object {
            logs: site.logs(&handle),
            handle,
            compile_time: started.elapsed(),
            loaded: None,
        })
    })
}

fn save_object(
    scope: &Scope<'_>,
    site: Site<'_>,
    (part, inputs): (&ProgramSpec, &Inputs),
    keys: CrashKeys,
    object: &Object,
) -> bool {
    let target = site.targets.start;
    let is_allowed = |history| scope.rules.may_save(target, &history, scope.place).is_ok();
    if site.change(scope).is_some() || !scope.history(keys).is_ok_and(is_allowed) {
        return false;
    }
    let metadata = scope.request.targets[target].metadata(part, inputs, object.compile_time);
    let metadata = Metadata { log: object.logs.concat(), ..metadata };
    match save::extract(scope, target, keys, &object.handle, &metadata, None) {
        Ok(entry) => {
            scope.record(keys, &Change::Succeeded(Step::Save, scope.place));
            return save::store(scope, &entry).is_ok();
        }
        Err(SaveError::Refused(step, detail)) => _ = scope.refuse(step, &[keys], &detail),
        Err(_) => {}
    }
    false
}

fn load_object(
    scope: &Scope<'_>,
    site: Site<'_>,
    (part, inputs): (&ProgramSpec, &Inputs),
    keys: CrashKeys,
) -> Option<Object> {
    let history = scope.history(keys).ok()?;
    scope.rules.permit(&history, Step::Load, scope.place).ok()?;
    let target = &scope.request.targets[site.targets.start];
    let former = || Former::of(scope, target, inputs, BinaryKind::Object)?.in_folder();
    let entry = scope.dir.as_ref().ok()?.use_entry(keys.key).ok()?.or_else(former)?;
    let is_proven = history.own.proof_of(entry.checksum).is_some();
    if (site.objects == Objects::LoadProven && !is_proven)
        || !entry.has_full_key()
        || target.identity.foreign_part(&entry).is_some()
    {
        return None;
    }
    let binary = (target.identity.vendor().for_loading)(entry.binary(), entry.options());
    let binaries = [(&site.devices[0], &*binary)];
    let handle =
        scope.watch(Step::Load, &[keys], || ProgramHandle::from_binaries(site.context, &binaries));
    let handle =
        handle.map_err(|why| scope.refuse(Step::Load, &[keys], &format!("failed: {why}"))).ok()?;
    log::trace!("loaded the object of {}", part.label());
    let Metadata { log, compile_time, .. } = entry.metadata;
    Some(Object { handle, logs: vec![log], compile_time, loaded: Some((keys, entry.checksum)) })
}
