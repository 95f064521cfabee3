//! The save step: from a compiled program to an entry in the folder.

use std::io::ErrorKind;
use std::time::Duration;

use super::compiled::Compiled;
use super::load::prove;
use super::pocl::{self, Damage};
use super::policy::{EarlierSave, SaveError, SaveResult};
use super::scope::Scope;
use crate::cl::ProgramHandle;
use crate::crash::{CrashHistory, CrashKeys, Place, Proof, Step};
use crate::key::History;
use crate::query::Differences;
use crate::store::entry::Metadata;
use crate::store::{Bucket, Entry, KeyLock, LockState, SAVE_LOCK};
use crate::sync::poll;
use crate::{Error, Reason, ReasonKind, Result, SaveStatus};

/// The lock that one builder of a key holds, and that the others wait for.
const BUILD_LOCK: &str = "build";
/// How long to wait for another builder, who may be stopped, before doing the same work again.
const BUILDER_PATIENCE: Duration = Duration::from_secs(60);

/// Leaves the builder's lock in `lock`, if it can be had. Locks only save work: without one, the
/// build is still right.
pub(super) fn take_turn(
    scope: &mut Scope<'_>,
    target: usize,
    awaits_save: bool,
    lock: &mut Option<KeyLock>,
) -> EarlierSave {
    let Ok(dir) = scope.dir else { return EarlierSave::None };
    let key = scope.rules.targets[target].keys.key;
    let patience = scope.rules.limit.duration().min(BUILDER_PATIENCE);
    let mut tries = 0;
    let taken = poll(patience, || {
        tries += 1;
        dir.try_lock(key, BUILD_LOCK).transpose()
    });
    *lock = taken.and_then(Result::ok);
    if tries > 1 {
        // The other builder may have died, and that must count before we take the same step.
        scope.crash_log.sweep();
    }
    let earlier_save = poll(if awaits_save { patience } else { Duration::ZERO }, || {
        match dir.lock_state(key, SAVE_LOCK) {
            LockState::Free => Some(EarlierSave::None),
            LockState::Abandoned => Some(EarlierSave::Unfinished),
            LockState::Held => None,
        }
    });
    earlier_save.unwrap_or(EarlierSave::UnderWay)
}

/// Saves the binary of `target`, whose device has the index `device` in `compiled`, and shares it.
pub(super) fn save(
    scope: &Scope<'_>,
    target: usize,
    compiled: &Compiled,
    device: usize,
) -> SaveResult {
    let entry = make_entry(scope, target, compiled, device)?;
    store(scope, &entry)?;
    scope.shared.upload(entry.key);
    Ok(None)
}

pub(super) fn make_entry(
    scope: &Scope<'_>,
    target: usize,
    compiled: &Compiled,
    device: usize,
) -> Result<Entry, SaveError> {
    let metadata =
        compiled.metadata(scope.request, target, device).map_err(|reason| match reason.kind() {
            // It would fail in the same way at every start, and each would compile for it in vain.
            ReasonKind::Rejected => SaveError::Refused(Step::Save, format!("failed: {reason}")),
            _ => SaveError::Other(reason),
        })?;
    // This also tries the folder, before time is spent on getting the binary.
    note_inputs(scope, target).map_err(SaveError::Other)?;
    let is_fresh = compiled.cache_buster == Some(scope.rules.fresh_cache_buster);
    extract(scope, target, scope.rules.targets[target].keys, &compiled.handle, &metadata, is_fresh)
}

/// Asks the driver for the binary. `is_fresh` says that the compile bypassed the driver's own cache.
pub(super) fn extract(
    scope: &Scope<'_>,
    target: usize,
    keys: CrashKeys,
    handle: &ProgramHandle,
    metadata: &Metadata,
    is_fresh: bool,
) -> Result<Entry, SaveError> {
    let refused =
        |why: &dyn std::fmt::Display| SaveError::Refused(Step::Save, format!("failed: {why}"));
    let device = std::slice::from_ref(&scope.request.targets[target].device);
    let binaries = scope.watch(Step::Save, &[keys], || handle.binaries(device));
    let binary = binaries.map_err(|why| refused(&why))?.pop().unwrap_or_default();
    match (pocl::damage(&binary), is_fresh) {
        (Damage::Certain | Damage::Possible, false) => Err(SaveError::DriverCacheDamaged),
        (Damage::Certain, true) => Err(refused(&"the driver's binary is damaged")),
        _ => Entry::new(keys.key, &binary, metadata).map_err(|why| refused(&why)),
    }
}

/// In a worker. `accept` may refuse the ways in which the loaded program answers differently.
pub(super) fn prove_and_store(
    scope: &Scope<'_>,
    keys: CrashKeys,
    entry: &Entry,
    accept: impl FnOnce(Differences) -> Result<(), String>,
) -> SaveResult {
    let request = scope.request;
    let entries = [(&request.targets[0].device, entry)];
    let proven = scope.watch(Step::Load, &[keys], || {
        let (_, differences) = prove(&request.context, &entries, request.spec.is_object)?;
        accept(differences).map(|()| differences)
    });
    let differences = proven.map_err(|why| SaveError::Refused(Step::Load, why))?;
    store(scope, entry)?;
    Ok(Some(Proof { checksum: entry.checksum, differences }))
}

pub(super) fn store(scope: &Scope<'_>, entry: &Entry) -> Result<(), SaveError> {
    let size = entry.bytes().len() as u64;
    if let Some(reason) = scope.rules.too_large(size) {
        return Err(SaveError::TooLarge(size, reason));
    }
    let dir = scope.dir.clone().map_err(SaveError::Other)?;
    let stored = dir.writer().put(Bucket::Entries, entry.key, entry.bytes());
    // Not trouble with the folder, and so worth no warning.
    let put_off = "another program has the entry open, so the save is put off";
    stored.map_err(|error| match is_busy(&error) {
        true => SaveError::Other(Reason::new(ReasonKind::NotCached, put_off)),
        false => SaveError::Other(scope.shared.storage_trouble(&error)),
    })
}

fn is_busy(error: &Error) -> bool {
    matches!(error, Error::Io { cause, .. } if cause.kind() == ErrorKind::ResourceBusy)
}

/// Whether the rules allow a save that no request's policy has asked for.
pub(super) fn permission(
    scope: &Scope<'_>,
    target: usize,
    keys: CrashKeys,
    place: Place,
) -> Result<CrashHistory, Reason> {
    let history = scope.history(keys)?;
    scope.rules.may_save(target, &history, place)?;
    scope.dir.clone().map(|_| history)
}

/// Records how such a save has ended.
pub(super) fn conclude(scope: &Scope<'_>, keys: CrashKeys, result: SaveResult) -> SaveStatus {
    let (changes, status) = scope.rules.after_save(result, scope.place);
    changes.iter().for_each(|change| scope.record(keys, change));
    status
}

/// Keeps this build's inputs, to explain later misses by.
pub(super) fn note_inputs(scope: &Scope<'_>, target: usize) -> Result<(), Reason> {
    let (dir, request) = (scope.dir.clone()?, scope.request);
    let (writer, lineage) = (dir.writer(), request.inputs.lineage(&request.spec));
    // Builds that cannot be read now are not overwritten. The save does not depend on them.
    let Ok(earlier) = dir.read::<History>(Bucket::History, lineage) else { return Ok(()) };
    let mut history = earlier.unwrap_or_default();
    history.add(scope.rules.targets[target].keys.key, request.describe(target));
    match writer.put_value(Bucket::History, lineage, &history) {
        Err(error) if !is_busy(&error) => Err(scope.shared.storage_trouble(&error)),
        _ => Ok(()),
    }
}
