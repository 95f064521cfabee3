//! The way of one request: load it if all its devices have an entry, supply the entries that are
//! missing, and build from source if that cannot be done.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::compile::{Compiled, Objects};
use super::lookup::TargetState;
use super::make::{SAVE_LOCK, pending_elsewhere};
use super::plan::Plan;
use super::program::{Body, Program};
use crate::key::BinaryKind;
use crate::store::{Bucket, KeyLock};
use crate::sync::poll;
use crate::{
    BuildLog, Context, DeviceReport, Error, Mode, Origin, Reason, ReasonKind, Report, Result,
    SaveStatus,
};

/// An entry can turn up from another builder, from the remote store, and from our own compile.
const ROUNDS: usize = 3;
/// How long to wait for another builder, who may be stopped, before doing the same work again.
const BUILDER_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Build {
    pub plan: Arc<Plan>,
    /// One per target.
    pub needs: Vec<TargetState>,
    started: Instant,
}

enum Supply {
    /// There is something new to load.
    Stored,
    Built(Program),
    Exhausted,
}

impl Build {
    pub fn new(plan: Arc<Plan>, started: Instant) -> Self {
        Self { needs: plan.targets.iter().map(|_| TargetState::default()).collect(), plan, started }
    }

    pub fn run(mut self) -> Result<Program> {
        if !self.plan.has_worker() {
            let cause = "none is set up: call opencl_cache::init() first in main, or name a worker";
            self.plan.without_worker(cause.to_owned())?;
        }
        self.plan.guard().sweep(None);

        for _ in 0..ROUNDS {
            if let Some(program) = self.load()? {
                return Ok(program);
            }
            match self.supply()? {
                Supply::Stored => {}
                Supply::Built(program) => return Ok(program),
                Supply::Exhausted => return self.build_from_source(),
            }
        }
        self.load()?.map_or_else(|| self.build_from_source(), Ok)
    }

    fn supply(&mut self) -> Result<Supply> {
        let missing: Vec<_> =
            (0..self.needs.len()).filter(|&index| !self.needs[index].is_found).collect();
        let mut supply = if missing.is_empty() { Supply::Exhausted } else { Supply::Stored };
        let mut failure: Option<Error> = None;
        for index in missing {
            match self.supply_one(index) {
                Ok(Supply::Stored) => {}
                Ok(Supply::Built(program)) => return Ok(Supply::Built(program)),
                // The others are still worth saving for the next start.
                Ok(Supply::Exhausted)
                    if self.needs[index].save_status == Some(SaveStatus::Pending) =>
                {
                    supply = Supply::Exhausted
                }
                Ok(Supply::Exhausted) => return failure.map_or(Ok(Supply::Exhausted), Err),
                Err(Error::Build { code, options, logs }) => {
                    let earlier =
                        failure.take().map(|error| error.build_logs().to_vec()).unwrap_or_default();
                    let logs =
                        earlier.into_iter().chain(self.for_equal_devices(index, &logs)).collect();
                    failure = Some(Error::Build { code, options, logs });
                }
                Err(error) => return Err(error),
            }
        }
        failure.map_or(Ok(supply), Err)
    }

    fn supply_one(&mut self, index: usize) -> Result<Supply> {
        if self.needs[index].was_compiled {
            return Ok(Supply::Exhausted);
        }
        // One builder per key: the others wait here, and then find its entry.
        let permission = self.permission_to_save(index);
        let (_turn, is_being_saved) =
            if permission.is_ok() { self.wait_for_turn(index) } else { (None, false) };
        if self.find(index, BinaryKind::Executable).is_some() || self.fetch(index) {
            return Ok(Supply::Stored);
        }
        if let Err(reason) =
            permission.and_then(|()| if is_being_saved { Err(pending_elsewhere()) } else { Ok(()) })
        {
            self.needs[index].save_status = Some(reason.into());
            return Ok(Supply::Exhausted);
        }
        self.compile_and_save(index)
    }

    fn compile_and_save(&mut self, index: usize) -> Result<Supply> {
        let plan = Arc::clone(&self.plan);
        let target = &plan.targets[index];
        if let (Mode::Rebuild, Ok(folder)) = (plan.mode, plan.folder()) {
            plan.forms()
                .iter()
                .for_each(|&form| folder.remove(Bucket::Entries, plan.subject(target, form).key));
        }
        let (status, compiled) = match plan.make_in_worker(target, true)? {
            Some(status) => (status, None),
            None => {
                // Apple's driver traps, and PoCL muddles the sizes, when a program that belongs
                // to several devices is asked for its binaries.
                let devices = std::slice::from_ref(&target.device);
                let context = if plan.has_lone_device {
                    plan.context.clone()
                } else {
                    Context::new(devices)?
                };
                let compiled =
                    plan.compile_here(&context, devices, &[target], Objects::LoadAndSave)?;
                let status = plan
                    .is_worth_saving(compiled.time)
                    .map_or_else(SaveStatus::from, |()| plan.save_here(&compiled, 0, target));
                (status, Some(compiled).filter(|_| plan.has_lone_device))
            }
        };
        let is_saved = status == SaveStatus::Saved;
        (self.needs[index].was_compiled, self.needs[index].save_status) = (true, Some(status));
        Ok(match compiled {
            Some(compiled) => Supply::Built(self.finish_compiled(compiled)),
            // A worker that died on the machine code has saved the PTX all the same.
            None if is_saved || self.find(index, BinaryKind::Executable).is_some() => {
                Supply::Stored
            }
            None => Supply::Exhausted,
        })
    }

    fn permission_to_save(&self, index: usize) -> Result<(), Reason> {
        let (plan, target) = (&self.plan, &self.plan.targets[index]);
        plan.may_save(target, &plan.standing(target, BinaryKind::Executable))?;
        match &self.needs[index].reason {
            Some(reason) if reason.kind() == ReasonKind::ArgumentNames => Err(reason.clone()),
            _ if plan.policy.defers_save => {
                Err(Reason::new(ReasonKind::Setting, "the request defers saving"))
            }
            _ => Ok(()),
        }
    }

    /// The builder's lock, if it can be had, and whether a worker is still saving this key.
    fn wait_for_turn(&self, index: usize) -> (Option<KeyLock>, bool) {
        let plan = &self.plan;
        let Ok(folder) = plan.folder() else { return (None, false) };
        let key = plan.subject(&plan.targets[index], BinaryKind::Executable).key;
        let mut has_waited = false;
        let turn = poll(plan.limit.min(BUILDER_PATIENCE), || {
            let turn = folder.try_lock(key, "build").transpose();
            has_waited |= turn.is_none();
            turn
        });
        if has_waited {
            // The builder may have died, and its marker counts before we take the same step.
            plan.guard().sweep(None);
        }
        (turn.and_then(Result::ok), folder.is_locked(key, SAVE_LOCK))
    }

    pub fn build_from_source(&mut self) -> Result<Program> {
        let plan = Arc::clone(&self.plan);
        for (index, target) in plan.targets.iter().enumerate() {
            // An earlier compile vouches for this one only if the key has all its inputs.
            let is_vouched = || {
                plan.is_cacheable(target).is_ok()
                    && plan.standing(target, BinaryKind::Executable).own.compiled_in_worker
            };
            if plan.has_worker() && !self.needs[index].was_compiled && !is_vouched() {
                plan.make_in_worker(target, false).map_err(|error| match error {
                    Error::Build { code, options, logs } => {
                        Error::Build { code, options, logs: self.for_equal_devices(index, &logs) }
                    }
                    other => other,
                })?;
            }
        }
        let objects = match plan.mode {
            Mode::Off => Objects::Ignore,
            _ if plan.has_worker() || plan.policy.defers_save => Objects::LoadProven,
            _ => Objects::LoadAndSave,
        };
        let targets: Vec<_> = plan.targets.iter().collect();
        let compiled = plan.compile_here(&plan.context, &plan.all_devices(), &targets, objects)?;
        Ok(self.finish_compiled(compiled))
    }

    /// Equal devices are compiled for once, and each gets the log.
    fn for_equal_devices(&self, index: usize, logs: &[BuildLog]) -> Vec<BuildLog> {
        self.plan
            .devices
            .iter()
            .filter(|(_, target)| *target == index)
            .flat_map(|_| logs.iter().cloned())
            .collect()
    }

    fn finish_compiled(&self, compiled: Compiled) -> Program {
        let other_device = || Reason::new(ReasonKind::OtherDevice, "another device has no binary");
        let describe = |((device, target), log): (&(crate::Device, usize), &String)| {
            let need: &TargetState = &self.needs[*target];
            DeviceReport {
                device: device.clone(),
                origin: Origin::Source,
                reason: Some(
                    need.reason
                        .clone()
                        .filter(|_| !need.is_found || need.was_compiled)
                        .unwrap_or_else(other_device),
                ),
                save_status: Some(
                    need.save_status.clone().unwrap_or_else(|| other_device().into()),
                ),
                build_log: log.clone(),
            }
        };
        let devices = self.plan.devices.iter().zip(&compiled.logs).map(describe).collect();
        let report = self.report(devices, compiled.time);
        Program::new(Arc::clone(&self.plan), Body::Compiled(compiled), report)
    }

    pub fn report(&self, devices: Vec<DeviceReport>, compile_time: Duration) -> Report {
        Report {
            devices,
            elapsed: self.started.elapsed(),
            compile_time,
            lost_argument_names: false,
            is_native_code: false,
            had_canaries: self.plan.guard().has_canaries(),
        }
    }
}
