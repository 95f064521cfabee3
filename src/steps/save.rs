//! The save step: from a compiled program to an entry, and from there into the folder.

use super::compiled::Compiled;
use super::context::RequestContext;
use super::prepared::Target;
use crate::base::keys::CrashKeys;
use crate::base::rules::Goal;
use crate::base::step::{Refusal, SaveError, Step};
use crate::base::sync::poll;
use crate::cl::ProgramHandle;
use crate::driver::EndQuickSave;
use crate::key::{History, Inputs};
use crate::store::{Bucket, Entry, KeyLock, Metadata};
use crate::{Device, Error, Reason, ReasonKind, Result};
use std::io::ErrorKind;
use std::slice;
use std::time::Duration;

/// How long to wait for another builder, who may be stopped, before doing the same work again.
const BUILDER_PATIENCE: Duration = Duration::from_secs(60);

/// Leaves the key's lock in `lock`, if it can be had. Locks only save work: without one, the build is
/// still right. The error says why no entry could be written.
pub(crate) fn take_turn(
    cx: &mut RequestContext<'_>,
    target: usize,
    lock: &mut Option<KeyLock>,
) -> Result<(), Reason> {
    let (dir, key) = (cx.dir.clone()?, cx.rules.targets[target].keys.key);
    let (mut tries, is_guess) = (0, cx.rules.goal == Goal::Guess);
    let patience = if is_guess { Duration::ZERO } else { BUILDER_PATIENCE };
    let taken = poll(cx.rules.limit.duration().min(patience), || {
        tries += 1;
        dir.try_lock(key).transpose()
    });
    *lock = taken.and_then(Result::ok);
    if is_guess && lock.is_none() {
        return Err(Reason::new(ReasonKind::NotCached, "another builder has its turn"));
    }
    if tries > 1 {
        // The other builder may have died, and that must count before we take the same step.
        cx.crash_log.sweep();
    }
    dir.try_writing().map_err(|error| cx.shared.storage_trouble(&error))
}

/// The entry for `keys` of a program that was compiled for `target` alone. In a worker with a private
/// driver cache, this is a quick save if the driver has one.
pub(crate) fn make_entry(
    cx: &RequestContext<'_>,
    target: usize,
    keys: CrashKeys,
    compiled: &Compiled,
) -> Result<Entry, SaveError> {
    let metadata = compiled.metadata(cx.request, target).map_err(refused)?;
    let identity = &cx.request.targets[target].identity;
    let quick_save = match (
        identity.vendor().quick_save,
        cx.worker.and_then(|worker| worker.private_cache),
        identity.driver_library(),
    ) {
        (Some(begin), Some(cache), Some(library)) => begin(cache, &compiled.kernel_names, library),
        _ => None,
    };
    extract(cx, target, keys, &compiled.handle, &metadata, quick_save)
}

/// Asks the driver for the binary.
pub(crate) fn extract(
    cx: &RequestContext<'_>,
    target: usize,
    keys: CrashKeys,
    handle: &ProgramHandle,
    metadata: &Metadata,
    quick_save: Option<EndQuickSave>,
) -> Result<Entry, SaveError> {
    let Target { device, identity } = &cx.request.targets[target];
    let mut binary = cx.watch(Step::Save, &[keys], || binary_of(handle, device))?;
    if let Some(end) = quick_save {
        binary = end(&binary).ok_or(SaveError::UnknownFormat)?;
    }
    let binary = (identity.vendor().for_saving)(&binary, &metadata.supplement.options);
    Entry::new(keys.key, &binary, metadata).map_err(refused)
}

pub(crate) fn binary_of(handle: &ProgramHandle, device: &Device) -> Result<Vec<u8>, SaveError> {
    Ok(handle.binaries(slice::from_ref(device)).map_err(refused)?.pop().unwrap_or_default())
}

pub(crate) fn refused(why: impl std::fmt::Display) -> SaveError {
    SaveError::Refused(Step::Save, Refusal::of(why))
}

pub(crate) fn store(cx: &RequestContext<'_>, entry: &Entry) -> Result<(), Reason> {
    cx.rules.too_large(entry.bytes().len() as u64).map_or(Ok(()), Err)?;
    let stored = cx.dir.clone()?.writer().put(Bucket::Entries, entry.key, entry.bytes());
    stored.map_err(|error| match error {
        // A busy entry is no trouble with the folder, and so is worth no warning.
        Error::Io { cause, .. } if cause.kind() == ErrorKind::ResourceBusy => {
            let text = "another program has the entry open, so the save is put off";
            Reason::new(ReasonKind::NotCached, text)
        }
        error => cx.shared.storage_trouble(&error),
    })
}

/// Keeps this build's inputs, to explain later misses by. No save depends on that.
pub(crate) fn note_inputs(cx: &RequestContext<'_>, target: usize) {
    let (Ok(dir), request) = (&cx.dir, cx.request) else { return };
    let (writer, spec, description) = (dir.writer(), &request.spec, request.describe(target));
    // Without a name, only a kernel leads from an edited source to this build.
    let by_kernel = spec.name.is_none().then(|| Inputs::lineage_of_kernel(spec)).flatten();
    for lineage in [request.inputs.lineage(spec)].into_iter().chain(by_kernel.map(|(own, _)| own)) {
        // Builds that cannot be read now are not overwritten.
        if let Ok(earlier) = dir.read::<History>(Bucket::History, lineage) {
            let mut history = earlier.unwrap_or_default();
            history.add(cx.rules.targets[target].keys.key, description.clone());
            let _ = writer.put_value(Bucket::History, lineage, &history);
        }
    }
}
