//! Carries out the policy's actions, one at a time, and holds what they produce. It decides nothing.

use std::time::{Duration, Instant};

use super::built::{Body, Built, Loaded};
use super::compiled::Site;
use super::lookup::{self, Found};
use super::policy::{Action, Compilation, Objects, Outcome, TargetReport};
use super::scope::Scope;
use super::{compile, delegate, load, save};
use crate::crash::{CrashHistory, CrashKeys, Proof, Step};
use crate::key::BinaryKind;
use crate::query::Differences;
use crate::store::{Bucket, KeyLock};
use crate::worker::{News, Reply, Worker};
use crate::{Context, Device, DeviceReport, Error, Report, Result};

/// The request's own test of a loaded program. The error says what is wrong.
pub(crate) type Check<'a> = &'a dyn Fn(Built) -> Result<(), String>;

pub(crate) struct Executor<'a> {
    scope: Scope<'a>,
    check: Option<Check<'a>>,
    started: Instant,
    /// Each target's latest hit.
    found: Vec<Option<Found>>,
    turn: Option<KeyLock>,
    /// A worker that has compiled and is now saving.
    saver: Option<Worker>,
    /// The longest of the workers' compiles. Ours may be much quicker, from the driver's own cache.
    worker_time: Duration,
    /// The program that was loaded or compiled last.
    body: Option<Body>,
}

impl<'a> Executor<'a> {
    /// Counts the deaths that earlier processes' canaries show.
    pub fn new(mut scope: Scope<'a>, check: Option<Check<'a>>, started: Instant) -> Self {
        scope.crash_log.sweep();
        let found = scope.request.targets.iter().map(|_| None).collect();
        let (turn, saver, worker_time, body) = Default::default();
        Self { scope, check, started, found, turn, saver, worker_time, body }
    }

    pub(super) fn perform(&mut self, action: Action) -> Outcome {
        let scope = &mut self.scope;
        match action {
            Action::LookUp(search) => {
                let lookup = lookup::look_up(scope, &search, &mut self.found[search.target]);
                Outcome::LookedUp(search.target, lookup.map(Box::new))
            }
            Action::Fetch { search, keeps } => {
                let found = &mut self.found[search.target];
                *found = lookup::fetch(scope, &search, keeps);
                Outcome::Fetched(search.target, found.as_ref().map(|found| found.hit))
            }
            Action::ReadJointHistory(keys) => {
                let history = scope.history(keys).unwrap_or_else(|_| CrashHistory::empty(keys));
                Outcome::JointHistory(Box::new(history))
            }
            Action::TryInWorker => Outcome::Tried(delegate::try_entries(scope, &self.found)),
            Action::Load { keys, proof, check } => {
                Outcome::Loaded(self.load(&keys, proof, check.as_deref()))
            }

            Action::TakeTurn { target, awaits_save } => {
                self.turn = None;
                Outcome::Turn(target, save::take_turn(scope, target, awaits_save, &mut self.turn))
            }
            Action::CompileInWorker(order) => {
                let news = delegate::compile(scope, order, &mut self.saver);
                if let News::Compiled(time) | News::Replied(Reply::Compiled(time)) = news {
                    self.worker_time = self.worker_time.max(time);
                }
                Outcome::WorkerCompiled(order, news)
            }
            Action::AwaitSave { target, patience, sharing } => {
                let wait = |worker| delegate::await_save(scope, target, worker, patience, sharing);
                Outcome::WorkerSaved(target, self.saver.take().map_or(News::LeftToFinish, wait))
            }
            Action::QueueSave { order, sharing } => {
                Outcome::WorkerSaved(order.target, delegate::queue_save(scope, order, sharing))
            }
            Action::Compile { target, cache_buster, is_alone, objects } => {
                let result = self.compile(target, cache_buster, is_alone, objects);
                Outcome::Compiled { target, cache_buster, result }
            }
            Action::Save(target) => match &self.body {
                Some(Body::Compiled(compiled)) => {
                    Outcome::Saved(target, save::save(scope, target, compiled, 0))
                }
                _ => Outcome::Nothing,
            },

            Action::EndTurn | Action::Finish(_) => {
                self.turn = None;
                Outcome::Nothing
            }
            Action::Record(keys, change) => {
                scope.record(keys, &change);
                Outcome::Nothing
            }
            Action::RemoveEntry(key) => {
                scope.dir.iter().for_each(|dir| dir.remove(Bucket::Entries, key));
                Outcome::Nothing
            }
        }
    }

    pub(super) fn finish(mut self, reports: &[TargetReport]) -> Result<Built> {
        let body = self.body.take().ok_or_else(|| Error::unavailable("no program was built"))?;
        Ok(self.describe(body, reports))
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
        self.scope.request.devices.iter().enumerate().map(describe).collect()
    }

    fn load(
        &mut self,
        keys: &[CrashKeys],
        proof: Option<Proof>,
        check: Option<&[TargetReport]>,
    ) -> Result<Differences, (Step, String)> {
        let request = self.scope.request;
        let found: Vec<_> = self.found.iter().flatten().collect();
        let entries: Vec<_> = request
            .devices
            .iter()
            .map(|(device, target)| (device, &found[*target].entry))
            .collect();
        let load = |known: Option<Differences>| {
            let (context, is_object) = (&request.context, request.spec.is_object);
            let (handle, differences) = match known {
                Some(differences) => (load::load(context, &entries, is_object)?, differences),
                None => load::prove(context, &entries, is_object)?,
            };
            let supplements = found.iter().map(|found| &found.entry.metadata.supplement);
            Ok(Loaded {
                handle,
                kernel_names: load::kernel_names(&found[0].entry),
                keys: keys.to_vec(),
                differences,
                answers: supplements.map(|supplement| supplement.answers.clone()).collect(),
                has_created_kernels: known.is_none(),
            })
        };
        let loaded = self.scope.watch(Step::Load, keys, || {
            let loaded =
                load(proof.map(|proof| proof.differences)).map_err(|why| (Step::Load, why))?;
            if let Some((check, reports)) = self.check.zip(check) {
                // On a program of its own, because a launch changes program-scope variables.
                let copy = load(Some(loaded.differences)).map_err(|why| (Step::Load, why))?;
                let copy = Body::Loaded(Loaded { has_created_kernels: true, ..copy });
                check(self.describe(copy, reports))
                    .map_err(|why| (Step::Check, format!("failed: {why}")))?;
            }
            Ok(loaded)
        })?;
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
        let request = self.scope.request;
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
        let site = Site {
            context: &context,
            devices: &devices,
            targets: &targets,
            cache_buster,
            objects,
            monitor: &request.monitor(),
        };
        let compiled = compile::in_application(&self.scope, site, is_alone)?;
        let compilation = Compilation { time: compiled.time, kernels: compiled.kernel_names.len() };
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
        let report = Report {
            devices,
            elapsed: self.started.elapsed(),
            compile_time,
            differences: match &body {
                Body::Compiled(compiled) => Differences::unknown_if(compiled.has_loaded_parts),
                Body::Loaded(loaded) => loaded.differences,
            },
            is_native_code: is_native && matches!(body, Body::Loaded(_)),
            had_canaries: self.scope.crash_log.has_canaries(),
        };
        let follow_ups = reports.iter().enumerate();
        let follow_ups = follow_ups.filter_map(|(target, own)| Some((target, own.follow_up?)));
        let late_saves = self.scope.late_saves.clone();
        Built { body, report, follow_ups: follow_ups.collect(), late_saves }
    }
}
