//! Programs of several parts. Each part's compiled *object* has an entry of its own.
//!
//! To the policy a link is one compile. The rules for loading and saving objects are the same as
//! for programs, and an object counts as proven once it has been linked.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::compiled::{CompileArgs, Compiled};
use super::context::RequestContext;
use super::migration::Former;
use super::save;
use super::staging::{Stage, c_options};
use crate::base::keys::{BinaryKind, CrashKeys};
use crate::base::query::Differences;
use crate::base::search::Objects;
use crate::base::spec::ProgramSpec;
use crate::base::step::{Place, Refusal, SaveError, Step};
use crate::base::sync::{PerProcess, lock};
use crate::cl::ProgramHandle;
use crate::crash::{Change, Proof};
use crate::key::Inputs;
use crate::store::Metadata;
use crate::{Context, Mode, Result};

struct Object {
    handle: ProgramHandle,
    /// Each device's build log.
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
pub(crate) fn keep(cx: &RequestContext<'_>, Compiled { handle, logs, time, .. }: Compiled) {
    let object = Object { handle, logs, compile_time: time, loaded: None };
    let mut kept = lock(KEPT.get());
    kept.push_front((cx.rules.targets[0].keys, cx.request.context.clone(), object));
    kept.truncate(MAX_KEPT);
}

fn take_kept(args: CompileArgs<'_>, keys: CrashKeys) -> Option<Object> {
    let mut kept = lock(KEPT.get());
    let place = kept
        .iter()
        .position(|(own, context, _)| *own == keys && context.as_raw() == args.context.as_raw())?;
    kept.remove(place).map(|(.., object)| object)
}

pub(crate) fn link(cx: &RequestContext<'_>, args: CompileArgs<'_>) -> Result<Compiled> {
    let objects = objects(cx, args, &cx.request.spec, &cx.request.inputs)?;
    let loaded: Vec<_> = objects.iter().filter_map(|object| object.loaded).collect();

    let linked = args.watch(cx, || link_objects(cx, args, &objects));
    if linked.is_err() && !loaded.is_empty() {
        // Only a link of fresh objects tells a fault in the source from one in the driver.
        let fresh = link(cx, CompileArgs { objects: Objects::Ignore, ..args })?;
        let keys: Vec<_> = loaded.iter().map(|&(keys, _)| keys).collect();
        cx.refuse(Step::Load, &keys, &Refusal::ObjectDoesNotLink);
        return Ok(fresh);
    }
    for (keys, checksum) in loaded {
        cx.record(keys, &Change::Succeeded(Step::Load, cx.place()));
        cx.record(keys, &Change::Proven(Proof { checksum, differences: Differences::default() }));
    }
    linked
}

fn link_objects(
    cx: &RequestContext<'_>,
    args: CompileArgs<'_>,
    objects: &[Object],
) -> Result<Compiled> {
    let (started, spec) = (Instant::now(), &cx.request.spec);
    let added = cx.request.inputs.link_option.map(|option| format!(" {option}"));
    let options = spec.options.clone() + added.as_deref().unwrap_or_default();
    let handle = join(args, spec, &options, objects)?;

    let mut compiled = Compiled::examine(cx, args, handle, &options, started);
    if let (Some(added), Ok(all)) = (added, &mut compiled.answers) {
        for answers in all {
            answers.rewrite_options(|options| options.replacen(&added, "", 1));
        }
    }
    compiled.has_loaded_parts = objects.iter().any(|object| object.loaded.is_some());
    for (object, part) in objects.iter().zip(spec.parts()).rev() {
        compiled.time = compiled.time.saturating_add(object.compile_time);
        let logs = compiled.logs.iter_mut().zip(&object.logs).filter(|_| !part.is_object);
        for (log, part) in logs {
            log.insert_str(0, part);
        }
    }
    Ok(compiled)
}

fn join(
    args: CompileArgs<'_>,
    spec: &ProgramSpec,
    options: &str,
    objects: &[Object],
) -> Result<ProgramHandle> {
    let handles: Vec<_> = objects.iter().map(|object| &object.handle).collect();
    ProgramHandle::link(args.context, args.devices, &c_options(options), &handles)
        .map_err(|(error, handle)| args.build_error(error, handle.as_ref(), spec))
}

fn objects(
    cx: &RequestContext<'_>,
    args: CompileArgs<'_>,
    spec: &ProgramSpec,
    inputs: &Inputs,
) -> Result<Vec<Object>> {
    spec.parts()
        .iter()
        .zip(&inputs.parts)
        .map(|(part, inputs)| object(cx, args, part, inputs))
        .collect()
}

fn object(
    cx: &RequestContext<'_>,
    args: CompileArgs<'_>,
    part: &ProgramSpec,
    inputs: &Inputs,
) -> Result<Object> {
    let target = &cx.request.targets[args.targets.start];
    let keys = target.keys(inputs.digest, BinaryKind::Object);
    let is_cacheable = target.uncacheable_reason(part, inputs, BinaryKind::Object).is_none();
    if is_cacheable && let Some(object) = take_kept(args, keys) {
        return Ok(object);
    }
    // With another device in the context, PoCL's sizes cannot be told apart. A cache buster means
    // that there has been a crash, which may have been in linking loaded objects.
    let is_cached = args.objects != Objects::Ignore
        && args.cache_buster.is_none()
        && args.context.devices().is_ok_and(|devices| devices.len() == 1)
        && !cx.request.spec.needs_argument_names
        && !cx.request.spec.needs_exact_info
        && cx.dir.is_ok()
        && is_cacheable;
    if !is_cached {
        return compile_object(cx, args, part, inputs);
    }
    if cx.rules.mode != Mode::Rebuild
        && let Some(object) = load_object(cx, args, (part, inputs), keys)
    {
        return Ok(object);
    }
    let object = compile_object(cx, args, part, inputs)?;
    let is_saved = args.objects == Objects::LoadAndSave
        && save_object(cx, args, (part, inputs), keys, &object);
    // A worker links what the application will load, and so proves it.
    let reloaded = (is_saved && cx.place() == Place::Worker)
        .then(|| load_object(cx, args, (part, inputs), keys));
    Ok(reloaded.flatten().unwrap_or(object))
}

fn compile_object(
    cx: &RequestContext<'_>,
    args: CompileArgs<'_>,
    part: &ProgramSpec,
    inputs: &Inputs,
) -> Result<Object> {
    let stage = Stage::new(part, inputs, args.cache_buster, cx.dir.clone().ok())?;
    // A part that has parts itself is a library.
    let members = objects(cx, args, part, inputs)?;
    args.watch(cx, || {
        let started = Instant::now();
        let handle = match &members[..] {
            [] => args.compile(part, &stage.options, true)?,
            members => join(args, part, &part.options, members)?,
        };
        Ok(Object {
            logs: args.logs(&handle),
            handle,
            compile_time: members
                .iter()
                .map(|member| member.compile_time)
                .fold(started.elapsed(), Duration::saturating_add),
            loaded: None,
        })
    })
}

fn save_object(
    cx: &RequestContext<'_>,
    args: CompileArgs<'_>,
    (part, inputs): (&ProgramSpec, &Inputs),
    keys: CrashKeys,
    object: &Object,
) -> bool {
    let target = args.targets.start;
    let is_allowed = |history| (args.permits)(Step::Save, &history);
    if args.changed_input(cx).is_some() || !cx.history(keys).is_ok_and(is_allowed) {
        return false;
    }
    let metadata = cx.request.targets[target].metadata(part, inputs, object.compile_time);
    let metadata = Metadata { log: object.logs.concat(), ..metadata };
    match save::extract(cx, target, keys, &object.handle, &metadata, None) {
        Ok(entry) => {
            cx.record(keys, &Change::Succeeded(Step::Save, cx.place()));
            return save::store(cx, &entry).is_ok();
        }
        Err(SaveError::Refused(step, refusal)) => _ = cx.refuse(step, &[keys], &refusal),
        Err(_) => {}
    }
    false
}

fn load_object(
    cx: &RequestContext<'_>,
    args: CompileArgs<'_>,
    (part, inputs): (&ProgramSpec, &Inputs),
    keys: CrashKeys,
) -> Option<Object> {
    let history = cx.history(keys).ok()?;
    if !(args.permits)(Step::Load, &history) {
        return None;
    }
    let target = &cx.request.targets[args.targets.start];
    let former = || Former::of(cx, target, inputs, BinaryKind::Object)?.in_folder();
    let entry = cx.dir.as_ref().ok()?.use_entry(keys.key).ok()?.or_else(former)?;
    let is_proven = history.own.proof_of(entry.checksum).is_some();
    if (args.objects == Objects::LoadProven && !is_proven)
        || !entry.has_full_key()
        || target.foreign_part(&entry).is_some()
    {
        return None;
    }
    let binary = (target.identity.vendor().for_loading)(entry.binary(), entry.options());
    let binaries = [(&args.devices[0], &*binary)];
    let handle =
        cx.watch(Step::Load, &[keys], || ProgramHandle::from_binaries(args.context, &binaries));
    let handle = handle.map_err(|why| cx.refuse(Step::Load, &[keys], &Refusal::of(why))).ok()?;
    log::trace!("loaded the object of {}", part.label());
    let Metadata { log, compile_time, .. } = entry.metadata;
    Some(Object { handle, logs: vec![log], compile_time, loaded: Some((keys, entry.checksum)) })
}
