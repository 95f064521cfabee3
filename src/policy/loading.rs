//! From an entry for every target to a program: a trial in a worker unless the entries are proven,
//! then the load in the application.

use super::actions::Action;
use super::replies::Reply;
use super::retry::Attempts;
use super::rules::death_reason;
use super::state::Build;
use super::supervisor::WorkerStatus;
use super::target::TargetProgress;
use crate::base::digest::Hasher;
use crate::base::keys::CrashKeys;
use crate::base::query::Differences;
use crate::base::step::{Place, Refusal, Step};
use crate::crash::{Change, CrashHistory, Evidence, Proof};
use crate::{Reason, ReasonKind};

pub(super) fn load(build: &mut Build<'_>) {
    // A verdict that a worker might have tested binds us again if the worker has been lost.
    let forbidden = hit_histories(build)
        .try_for_each(|history| build.rules.permit(history, Step::Load, build.first_attempt_in));
    if let Err(reason) = forbidden {
        return pass_over(build, &reason);
    }
    let (keys, checksum) = proof_identity(build);
    let history = hit_histories(build).chain(&build.joint_history).find(|held| held.keys == keys);
    let Some(proof) = history.map(|history| history.own.proof_of(checksum)) else {
        return build.ask(Action::ReadJointHistory(keys));
    };
    let proof = proof.filter(|_| !has_failed_to_load(build));
    if proof.is_none() && build.first_attempt_in == Place::Worker {
        build.ask(Action::LoadInWorker);
    } else if proof.is_none()
        && let Some(target) = build.targets.iter_mut().find(|target| target.has_derived_hit())
    {
        target.pass_over(&unproven_machine_code());
    } else {
        load_here(build, proof);
    }
}

pub(super) fn unproven_machine_code() -> Reason {
    Reason::new(ReasonKind::Setting, "machine code must be proven in a worker")
}

pub(super) fn on_trial(build: &mut Build<'_>, status: WorkerStatus) {
    match status {
        WorkerStatus::Replied(Reply::Tried(Ok(differences))) => {
            build.attempts = Attempts::default();
            record_for_hits(build, &Change::Succeeded(Step::Load, Place::Worker));
            let proof = record_proof(build, differences);
            load_here(build, Some(proof));
        }
        WorkerStatus::Replied(Reply::Tried(Err(refusal))) => {
            refuse_hits(build, Step::Load, &refusal)
        }
        // Even a worker that was killed from outside may have been killed for what the load did.
        WorkerStatus::Died(death) if death.step.is_some() => {
            if let Some(evidence) = death.evidence {
                // A crash may be the fault of this one binary. A fresh one gets its own trial.
                let evidence =
                    if evidence == Evidence::Crash { Evidence::Refusal } else { evidence };
                record_for_hits(build, &Change::Failed(Step::Load, death.failure(evidence)));
            }
            pass_over(build, &death_reason(&death));
        }
        status => build.count_failed_attempt(status),
    }
}

fn load_here(build: &mut Build<'_>, proof: Option<Proof>) {
    if let Err(reason) = build.rules.check_answers(proof) {
        return pass_over_for_answers(build, &reason);
    }
    // Only a load that creates every kernel here shows that an earlier failure has passed.
    let proof = proof.filter(|_| !has_failed_to_load(build));
    let check = build.rules.has_check.then(|| build.reports(TargetProgress::report_loaded));
    build.ask(Action::Load { keys: blamed_keys(build), proof, check });
}

pub(super) fn on_load(build: &mut Build<'_>, result: Result<Differences, (Step, Refusal)>) {
    let differences = match result {
        Ok(differences) => differences,
        Err((step, refusal)) => return refuse_hits(build, step, &refusal),
    };
    for keys in blamed_keys(build) {
        build.record(keys, Change::Succeeded(Step::Load, Place::Application));
        if build.rules.has_check {
            build.record(keys, Change::Succeeded(Step::Check, Place::Application));
        }
    }
    let proof = record_proof(build, differences);
    if let Err(reason) = build.rules.check_answers(Some(proof)) {
        return pass_over_for_answers(build, &reason);
    }
    build.finish(TargetProgress::report_loaded);
}

/// Recording the failure also deletes the folder's entries: see [`Change::condemns_entry`].
fn refuse_hits(build: &mut Build<'_>, step: Step, refusal: &Refusal) {
    record_for_hits(build, &Change::refused(step, refusal, build.rules.process));
    pass_over(build, &refusal.reason(step));
}

fn pass_over(build: &mut Build<'_>, reason: &Reason) {
    for target in &mut build.targets {
        target.pass_over(reason);
    }
}

fn pass_over_for_answers(build: &mut Build<'_>, reason: &Reason) {
    for target in &mut build.targets {
        target.pass_over_for_answers(reason);
    }
}

/// Whether the last load of one of the hits failed, or the driver's loads are under a verdict
/// that only a worker may test.
fn has_failed_to_load(build: &Build<'_>) -> bool {
    hit_histories(build).any(|history| {
        history.own.last_failure(Step::Load).is_some()
            || build.rules.verdict(history, Step::Load, Place::Application).is_some()
    })
}

/// Whom the application's death in a load counts against. A death on machine code counts against
/// the ordinary binary too, or each of the two could cost two deaths.
fn blamed_keys(build: &Build<'_>) -> Vec<CrashKeys> {
    let ordinary = build.targets.iter().filter(|target| target.has_derived_hit());
    let ordinary = ordinary.map(|target| &target.history);
    hit_histories(build).chain(ordinary).map(|history| history.keys).collect()
}

fn record_for_hits(build: &mut Build<'_>, change: &Change) {
    for keys in hit_histories(build).map(|history| history.keys).collect::<Vec<_>>() {
        build.record(keys, change.clone());
    }
}

fn hit_histories<'a>(build: &'a Build<'_>) -> impl Iterator<Item = &'a CrashHistory> {
    build.targets.iter().filter_map(|target| Some(target.history_of(target.hit()?.kind)))
}

fn record_proof(build: &mut Build<'_>, differences: Differences) -> Proof {
    let (keys, checksum) = proof_identity(build);
    let proof = Proof { checksum, differences };
    build.record(keys, Change::Proven(proof));
    proof
}

/// Where the proof of the hits is kept, and the checksum that it must name. Binaries that
/// load alone may still crash together, so several devices have a proof of their own.
fn proof_identity(build: &Build<'_>) -> (CrashKeys, u64) {
    let (mut keys, mut checksum) = (Vec::new(), 0_u64);
    for (target, hit) in build.targets.iter().flat_map(|target| Some((target, target.hit()?))) {
        for _ in 0..target.rules.device_count {
            keys.push(target.history_of(hit.kind).keys);
            checksum = checksum.wrapping_add(hit.checksum);
        }
    }
    if let [keys] = keys[..] {
        return (keys, checksum);
    }
    let mut sorted: Vec<_> = keys.iter().map(|keys| keys.key.0).collect();
    sorted.sort_unstable();
    let key = Hasher::default().field(sorted.as_flattened()).finish();
    (CrashKeys { key, ..build.rules.targets[0].keys }, checksum)
}
