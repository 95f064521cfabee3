//! Carries out the policy's actions, one at a time, and holds what they produce. It decides nothing.

use super::built::{Body, Built, Loaded};
use super::report::{DeviceReport, Report};
use super::screening;
use crate::base::keys::{BinaryKind, CrashKeys};
use crate::base::query::Differences;
use crate::base::search::Objects;
use crate::base::step::{Compilation, Place, Refusal, SaveError, Step};
use crate::crash::{CrashHistory, Proof};
use crate::policy::{
    Action, Allowance, Lookup, Made, NotMade, Outcome, Reply, TargetReport, WorkerStatus,
    permits_object,
};
use crate::steps::lookup::{self, Found};
use crate::steps::{CompileArgs, LaunchWatch, RequestContext, compile, derive, load, save};
use crate::store::{Bucket, Entry, KeyLock};
use crate::worker::Delegate;
use crate::{Context, Device, Error, Origin, Query, Reason, Result};
use std::slice;
use std::time::{Duration, Instant};

/// The request's own test of a loaded program. The error says what is wrong.
pub(crate) type Check<'a> = &'a dyn Fn(Built) -> Result<(), String>;

pub(crate) struct Executor<'a> {
    cx: RequestContext<'a>,
    check: Option<Check<'a>>,
    /// What to do as a worker begins to compile. It waits until then, because NVIDIA makes one context at a time.
    pub on_compile: Option<&'a dyn Fn()>,
    started: Instant,
    /// Each target's latest hit.
    found: Vec<Option<Found>>,
    turn: Option<KeyLock>,
    worker: Delegate<'a>,
    /// The longest of the workers' compiles. Ours may be much quicker, from the driver's own cache.
    worker_time: Duration,
    /// The program that was loaded or compiled last.
    body: Option<Body>,
}

impl<'a> Executor<'a> {
    /// Counts the deaths that earlier processes' canaries show.
    pub fn new(mut cx: RequestContext<'a>, check: Option<Check<'a>>, started: Instant) -> Self {
        cx.crash_log.sweep();
        let found = cx.request.targets.iter().map(|_| None).collect();
        let (turn, worker, worker_time, body) = Default::default();
        Self { cx, check, on_compile: None, started, found, turn, worker, worker_time, body }
    }

    pub(super) fn perform(&mut self, action: Action) -> Outcome {
        let cx = &mut self.cx;
        match action {
            Action::LookUp(search) => {
                let found = &mut self.found[search.target];
                let lookup = lookup::look_up(cx, &search, found).map(|(history, miss)| {
                    Box::new(Lookup { history, hit: found.as_ref().map(|found| found.hit), miss })
                });
                Outcome::LookedUp(search.target, lookup)
            }
            Action::Fetch { search, keeps } => {
                let found = &mut self.found[search.target];
                *found = lookup::fetch(cx, &search, keeps);
                Outcome::Fetched(search.target, found.as_ref().map(|found| found.hit))
            }
            Action::ReadJointHistory(keys) => {
                let history = cx.history(keys).unwrap_or_else(|_| CrashHistory::empty(keys));
                Outcome::JointHistory(Box::new(history))
            }
            // The worker goes back at once, because a check may build programs too.
            Action::LoadInWorker => {
                Outcome::Tried(Delegate::default().try_entries(cx, &self.found))
            }
            Action::Load { keys, proof, check } => {
                Outcome::Loaded(self.load(&keys, proof, check.as_deref()))
            }

            Action::TakeTurn(target) => {
                // Whoever has the turn may be waiting for a worker.
                (self.turn, self.worker) = Default::default();
                Outcome::Turn(target, save::take_turn(cx, target, &mut self.turn))
            }
            Action::CompileInWorker(order) => {
                self.worker.once_at_work(self.on_compile.take());
                let status = self.worker.compile(cx, order);
                if let WorkerStatus::Replied(Reply::Compiled(compilation)) = &status {
                    self.worker_time = self.worker_time.max(compilation.time);
                }
                Outcome::WorkerCompiled(order, status)
            }
            Action::Compile { target, cache_buster, is_alone, objects } => {
                let result = self.compile(target, cache_buster, is_alone, objects);
                Outcome::Compiled { target, cache_buster, result }
            }
            Action::Save { target, place, allowance } => {
                let made = self.save(target, place, allowance);
                Outcome::Saved(target, self.hold(target, BinaryKind::Executable, made))
            }
            Action::Derive { target, place, tests_driver } => {
                let kind = cx.rules.targets[target].best_kind();
                let made = self.derive(target, place, tests_driver);
                Outcome::Derived(target, self.hold(target, kind, made))
            }
            Action::Store(target) => Outcome::Stored(target, self.store(target)),

            Action::EndTurn | Action::Finish(_) => {
                (self.turn, self.worker) = Default::default();
                Outcome::Nothing
            }
            Action::Record(keys, change) => {
                cx.record(keys, &change);
                Outcome::Nothing
            }
            Action::RemoveEntry(key) => {
                if let Ok(dir) = &cx.dir {
                    dir.remove(Bucket::Entries, key);
                }
                Outcome::Nothing
            }
        }
    }

    pub(super) fn take_program(&mut self, reports: &[TargetReport]) -> Result<Built> {
        let body = self.body.take().ok_or_else(|| Error::unavailable("no program was built"))?;
        Ok(self.describe(body, reports))
    }

    /// Each device's entry, for as many devices as have one.
    pub(super) fn entries(&self) -> Vec<(&Device, &Entry)> {
        let devices = self.cx.request.devices.iter();
        devices
            .flat_map(|(device, own)| Some((device, &self.found[*own].as_ref()?.entry)))
            .collect()
    }

    pub(super) fn vouch_for_proven_binaries(&self) {
        let found =
            self.found.iter().enumerate().flat_map(|(target, own)| Some((target, own.as_ref()?)));
        for (target, Found { hit, entry, .. }) in found {
            let history = self.cx.history(self.cx.rules.targets[target].keys_of(hit.kind));
            if history.is_ok_and(|history| history.own.proof_of(hit.checksum).is_some()) {
                screening::vouch(&self.cx, target, entry.binary());
            }
        }
    }

    /// `log` gives the build log for a device's index and its target's.
    pub(super) fn device_reports(
        &self,
        reports: &[TargetReport],
        log: impl Fn(usize, usize) -> String,
    ) -> Vec<DeviceReport> {
        let describe = |(index, (device, target)): (usize, &(Device, usize))| {
            let TargetReport { origin, reason, save_status, .. } = reports[*target].clone();
            let build_log = log(index, *target);
            DeviceReport { device: device.clone(), origin, reason, save_status, build_log }
        };
        self.cx.request.devices.iter().enumerate().map(describe).collect()
    }

    fn save(&mut self, target: usize, place: Place, allowance: Allowance) -> NewEntry {
        let keys = self.cx.rules.targets[target].keys;
        match (place, &self.body) {
            (Place::Application, Some(Body::Compiled(compiled))) => {
                made_here(save::make_entry(&self.cx, target, keys, compiled))
            }
            _ => made_in_worker(self.worker.save(&self.cx, target, allowance)),
        }
    }

    fn derive(&mut self, target: usize, place: Place, tests_driver: bool) -> NewEntry {
        let (cx, rules) = (&self.cx, &self.cx.rules.targets[target]);
        let Some(found) = &self.found[target] else {
            return made_here(Err(save::refused("no entry")));
        };
        if place == Place::Worker {
            return made_in_worker(self.worker.derive(cx, target, found, tests_driver));
        }
        let (device, keys) = (&cx.request.targets[target].device, rules.keys_of(rules.best_kind()));
        made_here(cx.watch(Step::Save, &[keys], || {
            let context = Context::new(slice::from_ref(device)).map_err(save::refused)?;
            derive::complete(&context, device, &found.entry, keys.key)
        }))
    }

    /// Makes a new entry the target's hit. One that is derived from a hit has that hit's origin.
    fn hold(&mut self, target: usize, kind: BinaryKind, made: NewEntry) -> Made {
        let (entry, proof) = made?;
        let earlier = self.found[target].as_ref().filter(|_| kind != BinaryKind::Executable);
        let origin = earlier.map_or(Origin::Source, |earlier| earlier.hit.origin);
        let found = Found::new(self.cx.request, entry, kind, origin);
        Ok((self.found[target].insert(found).hit, proof))
    }

    fn store(&self, target: usize) -> Result<(), Reason> {
        let Some(Found { hit, entry, .. }) = &self.found[target] else { return Ok(()) };
        if hit.kind == BinaryKind::Executable {
            save::note_inputs(&self.cx, target);
        }
        save::store(&self.cx, entry)?;
        self.cx.shared.upload(entry);
        Ok(())
    }

    fn load(
        &mut self,
        keys: &[CrashKeys],
        proof: Option<Proof>,
        check: Option<&[TargetReport]>,
    ) -> Result<Differences, (Step, Refusal)> {
        let (request, entries) = (self.cx.request, self.entries());
        let vendor = request.targets[0].identity.vendor();
        let found: Vec<_> = self.found.iter().flatten().collect();
        let load = |binaries: &[_], known: Option<Differences>| {
            let is_object = request.spec.is_object;
            let handle = load::load(&request.context, &entries, binaries, is_object)?;
            // The layer may be asked for the binaries, and a new one may not have been stored.
            let is_new = found.iter().any(|found| found.hit.origin == Origin::Source);
            let is_drivers_own = found.iter().all(|found| found.hit.kind != BinaryKind::Native);
            let keeps = is_object || (request.spec.needs_exact_info && is_new && is_drivers_own);
            let kept = entries.iter().filter(|_| keeps);
            Ok(Loaded {
                differences: known
                    .map_or_else(|| load::examine(&handle, &entries, is_object), Ok)?,
                handle,
                launch_code: Vec::new(),
                kernel_names: load::kernel_names(&found[0].entry),
                keys: keys.to_vec(),
                answers: found.iter().map(|found| found.answers(&request.spec.options)).collect(),
                binaries: kept.map(|(_, entry)| entry.binary().to_vec()).collect(),
                has_created_kernels: known.is_none(),
            })
        };
        let binaries = load::binaries(vendor, &entries);
        let mut loaded = self.cx.watch(Step::Load, keys, || {
            let known = proof.map(|proof| proof.differences);
            let loaded = load(&binaries, known).map_err(|why| (Step::Load, why))?;
            if let Some((check, reports)) = self.check.zip(check) {
                // A crash in the check is blamed on the load, whose code it runs.
                // The check gets a program of its own, because a launch changes program-scope
                // variables.
                let copy = load(&load::binaries(vendor, &entries), Some(loaded.differences));
                let copy = copy.map_err(|why| (Step::Load, why))?;
                let copy = Body::Loaded(Loaded { has_created_kernels: true, ..copy });
                check(self.describe(copy, reports))
                    .map_err(|why| (Step::Check, Refusal::of(why)))?;
            }
            Ok(loaded)
        })?;
        if !loaded.kernel_names.is_empty() {
            let targets = request.devices.iter().map(|(_, target)| *target).zip(&binaries);
            let watches =
                targets.flat_map(|(own, binary)| LaunchWatch::start(&self.cx, own, binary));
            loaded.launch_code.extend(watches);
        }
        let differences = loaded.differences;
        self.body = Some(Body::Loaded(loaded));
        Ok(differences)
    }

    fn compile(
        &mut self,
        target: Option<usize>,
        cache_buster: Option<u64>,
        is_alone: bool,
        objects: Objects,
    ) -> Result<Compilation> {
        let (request, rules) = (self.cx.request, self.cx.rules);
        let (devices, targets) = match target {
            Some(index) => (vec![request.targets[index].device.clone()], index..index + 1),
            None => (
                request.devices.iter().map(|(device, _)| device.clone()).collect(),
                0..request.targets.len(),
            ),
        };
        // Apple's driver traps, and PoCL muddles the sizes, when a program that belongs to several
        // devices is asked for its binaries. So one that is to be saved gets a context of its own.
        let context = match target {
            Some(_) if !request.rules.has_lone_device => Context::new(&devices)?,
            _ => request.context.clone(),
        };
        let args = CompileArgs {
            context: &context,
            devices: &devices,
            targets: &targets,
            cache_buster,
            objects,
            permits: &|step, history| {
                permits_object(rules, targets.start, Place::Application, step, history)
            },
            monitor: &request.monitor(),
        };
        let compiled = compile::in_application(&self.cx, args, is_alone)?;
        let compilation = compiled.summary();
        self.body = Some(Body::Compiled(compiled));
        Ok(compilation)
    }

    fn describe(&self, body: Body, reports: &[TargetReport]) -> Built {
        let found: Vec<_> = self.found.iter().flatten().collect();
        let (devices, compile_time) = match &body {
            Body::Compiled(compiled) => {
                let log = |device: usize, _| compiled.logs.get(device).cloned().unwrap_or_default();
                (self.device_reports(reports, log), compiled.time.max(self.worker_time))
            }
            Body::Loaded(_) => {
                let log = |_, target: usize| found[target].entry.metadata.log.clone();
                let times = found.iter().map(|found| found.hit.compile_time);
                (
                    self.device_reports(reports, log),
                    times.fold(Duration::ZERO, Duration::saturating_add),
                )
            }
        };
        let is_native = found.iter().any(|found| found.hit.kind == BinaryKind::Native);
        let mut differences = match &body {
            Body::Compiled(compiled) => Differences::unknown_if(compiled.has_loaded_parts),
            Body::Loaded(loaded) => loaded.differences,
        };
        if matches!(body, Body::Loaded(_)) && found.iter().any(|one| one.other_options.is_some()) {
            differences.add(Query::BuildOptions);
        }
        let report = Report {
            devices,
            elapsed: self.started.elapsed(),
            compile_time,
            differences,
            is_native_code: is_native && matches!(body, Body::Loaded(_)),
            is_compiled_ahead: false,
            had_canaries: self.cx.crash_log.has_canaries(),
            has_fatal_binaries: reports.iter().any(|report| report.has_fatal_binary),
        };
        let put_off = (0..reports.len()).filter(|&target| reports[target].is_save_put_off);
        Built { body, report, put_off: put_off.collect() }
    }
}

/// An entry that has just been made, with the outcome of its proof if it has had one.
type NewEntry = Result<(Entry, Option<Differences>), NotMade>;

fn made_here(entry: Result<Entry, SaveError>) -> NewEntry {
    entry.map(|entry| (entry, None)).map_err(NotMade::Error)
}

fn made_in_worker(status: WorkerStatus) -> NewEntry {
    let WorkerStatus::Replied(Reply::Made(made)) = status else {
        return Err(NotMade::Unfinished(status));
    };
    let (sent, proof) = made.map_err(NotMade::Error)?;
    let entry = Entry::verify(sent.keys.key, sent.bytes).map_err(save::refused);
    Ok((entry.map_err(NotMade::Error)?, proof))
}
