//! The application's end of a worker's job: it hands the job over, and waits for its end.

use super::lookup::Found;
use super::policy::Order;
use super::scope::Scope;
use crate::Device;
use crate::base::stack::compiler_stack;
use crate::config::Settings;
use crate::key::BinaryKind;
use crate::store::Bucket;
use crate::worker::{
    Allowance, CompileJob, DeviceId, Job, Launch, Lease, News, Reply, SentEntry, Task,
    working_directory,
};

/// Keeps its worker from one job to the next, until it is dropped.
#[derive(Default)]
pub(super) struct Delegate(Option<Lease>);

impl Delegate {
    /// Has a worker load each device's entry.
    pub fn try_entries(&mut self, scope: &Scope<'_>, found: &[Option<Found>]) -> News {
        let (mut devices, mut entries) = (Vec::<DeviceId>::new(), Vec::new());
        for (device, target) in &scope.request.devices {
            let id = device_id(scope, device, *target);
            // Sub-devices of one root are one device to the worker.
            if let Some(found) = found[*target].as_ref().filter(|_| !devices.contains(&id)) {
                devices.push(id);
                entries.push(sent(scope, *target, found));
            }
        }
        let task = Task::Try { entries, is_object: scope.request.spec.is_object };
        self.run(scope, &Job { devices, ..job(scope, 0, task) }, false)
    }

    pub fn compile(&mut self, scope: &Scope<'_>, order: Order) -> News {
        let Order { target, saves, has_private_cache, cache_buster, uses_objects } = order;
        let (spec, stamp) = (scope.request.spec.clone(), scope.request.inputs.stamp);
        let task = CompileJob { spec, stamp, saves, cache_buster, uses_objects };
        self.run(scope, &job(scope, target, Task::Compile(Box::new(task))), has_private_cache)
    }

    /// Has the worker that has just compiled take the binary.
    pub fn save(&mut self, scope: &Scope<'_>, target: usize, allowance: Allowance) -> News {
        let task = Task::Save(scope.rules.targets[target].keys);
        let job = Job { allowance, ..job(scope, target, task) };
        let gone = || News::Replied(Reply::Unable("has gone".to_owned()));
        self.0.take().map_or_else(gone, |lease| self.run_with(lease, scope, &job))
    }

    pub fn derive(
        &mut self,
        scope: &Scope<'_>,
        target: usize,
        found: &Found,
        tests_driver: bool,
    ) -> News {
        let kind = scope.rules.targets[target].best_kind();
        let (from, keys) = (sent(scope, target, found), scope.rules.targets[target].keys_of(kind));
        let task = match kind {
            BinaryKind::Native => Task::MachineCode { from, keys, tests_driver },
            _ => Task::Complete { from, keys },
        };
        let allowance = Allowance { compile_time: found.hit.compile_time, budget: None };
        self.run(scope, &Job { allowance, ..job(scope, target, task) }, kind == BinaryKind::Native)
    }

    fn run(&mut self, scope: &Scope<'_>, job: &Job, has_private_cache: bool) -> News {
        let Some(invocation) = scope.shared.settings.worker.clone() else {
            return News::Unavailable("is not set up".to_owned());
        };
        let identity = &scope.request.targets[0].identity;
        let launch = Launch::here_and_now(invocation, identity, has_private_cache);
        let held = self.0.take().filter(|lease| lease.fits(&launch));
        let spare_folder = scope.dir.as_ref().ok().map(|dir| dir.bucket(Bucket::Temporary));
        match held.map_or_else(|| Lease::take(&launch, job, spare_folder.as_deref()), Ok) {
            Ok(lease) => self.run_with(lease, scope, job),
            Err(news) => news,
        }
    }

    fn run_with(&mut self, lease: Lease, scope: &Scope<'_>, job: &Job) -> News {
        let (news, lease) = lease.run(job);
        self.0 = lease;
        // The deaths that count as failures are logged when they are recorded.
        let label = scope.request.spec.label();
        match &news {
            News::Died(death) if death.step.is_none() || death.evidence.is_none() => {
                log::warn!("{label}: the worker {}", death.detail);
            }
            News::Replied(Reply::Unable(why)) => log::debug!("{label}: the worker {why}"),
            _ => {}
        }
        news
    }
}

fn job(scope: &Scope<'_>, target: usize, task: Task) -> Job {
    let (mode, timeout) = (scope.rules.mode, scope.rules.limit.setting());
    let device = &scope.request.targets[target].device;
    Job {
        settings: Settings { mode, timeout, ..scope.shared.settings.clone() },
        platform: device.platform().map(|platform| platform.name()).unwrap_or_default(),
        devices: vec![device_id(scope, device, target)],
        directory: working_directory().map(Into::into),
        stack_size: compiler_stack(),
        allowance: Allowance::default(),
        task,
    }
}

fn sent(scope: &Scope<'_>, target: usize, found: &Found) -> SentEntry {
    let keys = scope.rules.targets[target].keys_of(found.hit.kind);
    SentEntry { keys, bytes: found.entry.bytes().to_vec() }
}

fn device_id(scope: &Scope<'_>, device: &Device, target: usize) -> DeviceId {
    let identity = &scope.request.targets[target].identity;
    let digest = identity.uncacheable_reason.is_none().then_some(identity.digest);
    DeviceId { position: device.position(), identity: digest }
}
