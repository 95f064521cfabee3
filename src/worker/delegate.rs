//! The application's end of a worker's job: it hands the job over, and waits for its end.

use std::cell::Cell;

use super::jobs::{CompileJob, DeviceId, Job, Task};
use super::launch::{Launch, working_directory};
use super::pool::Lease;
use crate::base::keys::CrashKeys;
use crate::base::rules::Goal;
use crate::base::stack::compiler_stack;
use crate::base::step::Step;
use crate::key::Identity;
use crate::policy::{Allowance, CompileOrder, Reply, SentEntry, WorkerError, WorkerStatus};
use crate::steps::lookup::Found;
use crate::steps::{RequestContext, Settings, own_binary};
use crate::store::Bucket;

/// Hands jobs to a worker, which it keeps from one job to the next until it is dropped.
#[derive(Default)]
pub(crate) struct Delegate<'a> {
    lease: Option<Lease>,
    /// What to do once, as soon as a worker has its context and begins a step.
    on_step: Cell<Option<&'a dyn Fn()>>,
}

impl<'a> Delegate<'a> {
    pub fn once_at_work(&mut self, action: Option<&'a dyn Fn()>) {
        self.on_step.set(action);
    }

    /// Has a worker load each device's entry.
    pub fn try_entries(
        &mut self,
        cx: &RequestContext<'_>,
        found: &[Option<Found>],
    ) -> WorkerStatus {
        let targets = cx.request.devices.iter().map(|(_, target)| *target);
        let entries = targets.map(|target| Some(sent(cx, target, found[target].as_ref()?)));
        let (devices, entries) = per_root_device(cx, entries);
        let task = Task::Try { entries, is_object: cx.request.spec.is_object };
        self.run(cx, &Job { devices, ..job(cx, 0, task) }, false)
    }

    /// Has a worker load the application's own binaries.
    pub fn try_own(mut self, cx: &RequestContext<'_>, keys: CrashKeys) -> WorkerStatus {
        let binaries = own_binary::binaries(cx.request, true).into_iter();
        let binaries = binaries.map(|(_, binary)| Some(binary.into_owned()));
        let (devices, binaries) = per_root_device(cx, binaries);
        let task = Task::TryOwn { keys, binaries, options: cx.request.spec.options.clone() };
        let unpacks = cx.request.targets[0].identity.vendor().isolated.is_some();
        let status = self.run(cx, &Job { devices, ..job(cx, 0, task) }, unpacks);
        // A bad binary may have damaged the worker's memory, and the next job would get the blame.
        if let (WorkerStatus::Replied(Reply::Tried(Err(_))), Some(lease)) = (&status, self.lease) {
            lease.end_worker();
        }
        status
    }

    /// Has a worker take a step that the application is about to take by itself.
    pub fn rehearse(
        mut self,
        cx: &RequestContext<'_>,
        step: Step,
        keys: CrashKeys,
    ) -> WorkerStatus {
        let (devices, _) = per_root_device(cx, std::iter::repeat(Some(())));
        let task = Task::Rehearse { spec: Box::new(cx.request.spec.clone()), step, keys };
        self.run(cx, &Job { devices, ..job(cx, 0, task) }, false)
    }

    pub fn compile(&mut self, cx: &RequestContext<'_>, order: CompileOrder) -> WorkerStatus {
        let CompileOrder { target, saves, has_private_cache, cache_buster, uses_objects } = order;
        let (spec, stamp) = (cx.request.spec.clone(), cx.request.inputs.stamp);
        let task = CompileJob { spec, stamp, saves, cache_buster, uses_objects };
        self.run(cx, &job(cx, target, Task::Compile(Box::new(task))), has_private_cache)
    }

    /// Has the worker that has just compiled take the binary.
    pub fn save(
        &mut self,
        cx: &RequestContext<'_>,
        target: usize,
        allowance: Allowance,
    ) -> WorkerStatus {
        let task = Task::Save(cx.rules.targets[target].keys);
        let job = Job { allowance, ..job(cx, target, task) };
        let gone = || WorkerStatus::Replied(Reply::Unable(WorkerError::Gone));
        self.lease.take().map_or_else(gone, |lease| self.run_with(lease, cx, &job))
    }

    pub fn derive(
        &mut self,
        cx: &RequestContext<'_>,
        target: usize,
        found: &Found,
        tests_driver: bool,
    ) -> WorkerStatus {
        let kind = cx.rules.targets[target].best_kind();
        let (from, keys) = (sent(cx, target, found), cx.rules.targets[target].keys_of(kind));
        let task = Task::Derive { kind, from, keys, tests_driver };
        let allowance = Allowance { compile_time: found.hit.compile_time, budget: None };
        self.run(cx, &Job { allowance, ..job(cx, target, task) }, kind.needs_worker())
    }

    fn run(&mut self, cx: &RequestContext<'_>, job: &Job, has_private_cache: bool) -> WorkerStatus {
        let Some(invocation) = cx.shared.settings.worker.clone() else {
            return WorkerStatus::Unavailable(WorkerError::NotSetUp);
        };
        let identity = &cx.request.targets[0].identity;
        let launch = Launch::here_and_now(invocation, identity, has_private_cache);
        let held = self.lease.take().filter(|lease| lease.fits(&launch));
        let spare_folder = cx.dir.as_ref().ok().map(|dir| dir.bucket(Bucket::Temporary));
        let is_guess = cx.rules.goal == Goal::Guess;
        let lease =
            held.map_or_else(|| Lease::take(&launch, job, spare_folder.as_deref(), is_guess), Ok);
        let status = lease.map_or_else(|status| status, |lease| self.run_with(lease, cx, job));
        if let WorkerStatus::Unavailable(why) | WorkerStatus::Replied(Reply::Unable(why)) = &status
            && !is_guess
        {
            let _ = cx.shared.worker_trouble.set(why.to_string());
        }
        status
    }

    fn run_with(&mut self, lease: Lease, cx: &RequestContext<'_>, job: &Job) -> WorkerStatus {
        let (status, lease) = lease.run(job, &|| {
            if let Some(action) = self.on_step.take() {
                action();
            }
        });
        self.lease = lease;
        // The deaths that count as failures are logged when they are recorded.
        let label = cx.request.spec.label();
        match &status {
            _ if cx.rules.goal == Goal::Guess => {}
            WorkerStatus::Died(death) if death.step.is_none() || death.evidence.is_none() => {
                log::warn!("{label}: the worker {}", death.detail);
            }
            WorkerStatus::Replied(Reply::Unable(why)) => log::debug!("{label}: {why}"),
            _ => {}
        }
        status
    }
}

fn job(cx: &RequestContext<'_>, target: usize, task: Task) -> Job {
    let (mode, timeout) = (cx.rules.mode, cx.rules.limit.setting());
    let Identity { driver, implied, .. } = &cx.request.targets[target].identity;
    let chosen = Some(implied.directory.clone()).filter(|path| !path.as_os_str().is_empty());
    Job {
        settings: Settings { mode, timeout, ..cx.shared.settings.clone() },
        platform: driver.platform.clone(),
        devices: vec![device_id(cx, driver.position(), target)],
        directory: chosen.or_else(working_directory).map(Into::into),
        stack_size: compiler_stack(),
        allowance: Allowance::default(),
        task,
    }
}

/// Pairs the request's devices with their `items`. Sub-devices of one root are one device to the worker.
fn per_root_device<T>(
    cx: &RequestContext<'_>,
    items: impl Iterator<Item = Option<T>>,
) -> (Vec<DeviceId>, Vec<T>) {
    let (mut devices, mut kept) = (Vec::new(), Vec::new());
    for ((device, target), item) in cx.request.devices.iter().zip(items) {
        let id = device_id(cx, device.position(), *target);
        if let Some(item) = item.filter(|_| !devices.contains(&id)) {
            devices.push(id);
            kept.push(item);
        }
    }
    (devices, kept)
}

fn sent(cx: &RequestContext<'_>, target: usize, found: &Found) -> SentEntry {
    let keys = cx.rules.targets[target].keys_of(found.hit.kind);
    SentEntry { keys, bytes: found.entry.bytes().to_vec() }
}

fn device_id(cx: &RequestContext<'_>, position: Option<usize>, target: usize) -> DeviceId {
    let identity = &cx.request.targets[target].identity;
    let digest = identity.uncacheable_reason.is_none().then_some(identity.digest);
    DeviceId { position, identity: digest }
}
