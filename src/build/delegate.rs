//! The application's end of a worker's job: it hands the job over, and waits for news.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::late_saves::LateSaves;
use super::lookup::Found;
use super::policy::{Order, TargetRules};
use super::save::note_inputs;
use super::scope::{Scope, warn_of_failure};
use super::shared::Shared;
use crate::config::Settings;
use crate::crash::{Change, CrashLog};
use crate::store::Bucket;
use crate::sync::lock;
use crate::worker::{
    CompileJob, Completion, DeviceId, Job, Launch, News, Pool, Reply, Sharing, Task, Worker,
    compiler_stack,
};
use crate::{Device, Mode, Reason, ReasonKind, SaveStatus};

/// Has a worker load each device's entry.
pub(super) fn try_entries(scope: &Scope<'_>, found: &[Option<Found>]) -> News {
    let (mut devices, mut entries) = (Vec::<DeviceId>::new(), Vec::new());
    for (device, target) in &scope.request.devices {
        let id = device_id(scope, device, *target);
        // Sub-devices of one root are one device to the worker.
        if let Some(found) = found[*target].as_ref().filter(|_| !devices.contains(&id)) {
            devices.push(id);
            let keys = scope.rules.targets[*target].keys_of(found.hit.kind);
            entries.push((keys, found.entry.bytes().to_vec()));
        }
    }
    let task = Task::Try { entries, is_object: scope.request.spec.is_object };
    run(scope, &job(scope, devices, task), &mut None)
}

/// Has a worker compile. If it goes on to save, it is left in `saver`.
pub(super) fn compile(scope: &Scope<'_>, order: Order, saver: &mut Option<Worker>) -> News {
    run(scope, &compile_job(scope, order), saver)
}

pub(super) fn await_save(
    scope: &Scope<'_>,
    target: usize,
    mut worker: Worker,
    patience: Duration,
    sharing: Sharing,
) -> News {
    let (pool, completion) = (Pool::get(), SaveCompletion::new(scope, target));
    let news = worker.wait_for_save(patience);
    completion.pass_on(&news);
    match news {
        News::LeftToFinish => pool.adopt(worker, sharing, completion.in_background()),
        News::Replied(_) => pool.release(worker),
        _ => {}
    }
    news
}

/// [`News::LeftToFinish`] means that the save is queued.
pub(super) fn queue_save(scope: &Scope<'_>, order: Order, sharing: Sharing) -> News {
    // Otherwise a miss during the wait would be blamed on the build before this one. The worker
    // meets and reports any trouble with the folder.
    let _ = note_inputs(scope, order.target);
    let completion = SaveCompletion::new(scope, order.target).in_background();
    submit(scope, order, sharing, completion)
}

/// Queues a refresh, unless this process has the same one waiting.
pub(super) fn queue_refresh(scope: &Scope<'_>, order: Order) {
    static WAITING: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let Ok(dir) = scope.dir else { return };
    let entry = dir.path(Bucket::Entries, scope.rules.targets[order.target].keys.key);
    if !lock(&WAITING).insert(entry.clone()) {
        return;
    }
    let completion = SaveCompletion::new(scope, order.target).in_background();
    let completion = Box::new(move |news: &News| {
        completion(news);
        lock(&WAITING).remove(&entry);
    });
    submit(scope, order, Sharing::Shared, completion);
}

fn submit(scope: &Scope<'_>, order: Order, sharing: Sharing, completion: Completion) -> News {
    let job = compile_job(scope, order);
    let submitted = launch(scope, &job)
        .and_then(|launch| Pool::get().submit(&launch, job, sharing, completion));
    submitted.err().unwrap_or(News::LeftToFinish)
}

fn run(scope: &Scope<'_>, job: &Job, saver: &mut Option<Worker>) -> News {
    let pool = Pool::get();
    let mut worker = match launch(scope, job).and_then(|launch| pool.begin(&launch, job)) {
        Ok(worker) => worker,
        Err(news) => return news,
    };
    let news = worker.wait();
    log_interruption(scope.request.spec.label(), &news);
    match news {
        News::Compiled(_) => *saver = Some(worker),
        News::Replied(_) => pool.release(worker),
        _ => {}
    }
    news
}

fn launch(scope: &Scope<'_>, job: &Job) -> Result<Launch, News> {
    let invocation = scope.shared.settings.worker.clone();
    let invocation = invocation.ok_or_else(|| News::Unavailable("is not set up".to_owned()))?;
    let identity = &scope.request.targets[0].identity;
    Ok(Launch::here_and_now(invocation, identity.driver_library(), identity.layers(), job))
}

fn compile_job(scope: &Scope<'_>, order: Order) -> Job {
    let Order { target, saving, cache_buster, uses_objects, makes_native_code, .. } = order;
    let (spec, stamp) = (scope.request.spec.clone(), scope.request.inputs.stamp);
    let task = Task::Compile(Box::new(CompileJob {
        spec,
        stamp,
        saving,
        cache_buster,
        uses_objects,
        makes_native_code,
    }));
    job(scope, vec![device_id(scope, &scope.request.targets[target].device, target)], task)
}

fn job(scope: &Scope<'_>, devices: Vec<DeviceId>, task: Task) -> Job {
    let (mode, timeout) = (scope.rules.mode, scope.rules.limit.setting());
    let settings = Settings { mode, timeout, ..scope.shared.settings.clone() };
    let platform = scope.request.targets[0].device.platform();
    let platform = platform.map(|platform| platform.name()).unwrap_or_default();
    Job { settings, platform, devices, stack_size: compiler_stack(), task }
}

fn device_id(scope: &Scope<'_>, device: &Device, target: usize) -> DeviceId {
    let identity = &scope.request.targets[target].identity;
    let digest = identity.uncacheable_reason.is_none().then_some(identity.digest);
    DeviceId { position: device.position(), identity: digest }
}

/// Deaths that count as failures are logged when they are recorded. This logs the others.
fn log_interruption(label: &str, news: &News) {
    match news {
        News::Died(death) if death.step.is_none() || death.evidence.is_none() => {
            log::warn!("{label}: the worker {}", death.detail);
        }
        News::Replied(Reply::Unable(why)) => log::debug!("{label}: the worker {why}"),
        _ => {}
    }
}

/// What follows from the end of a worker's save. It may run on a thread of ours while the
/// application exits, so it holds no OpenCL handle.
struct SaveCompletion {
    shared: Arc<Shared>,
    mode: Mode,
    label: String,
    index: usize,
    target: TargetRules,
    naming: Change,
    late_saves: LateSaves,
}

impl SaveCompletion {
    fn new(scope: &Scope<'_>, target: usize) -> Self {
        Self {
            shared: Arc::clone(scope.shared),
            mode: scope.rules.mode,
            label: scope.request.spec.label().to_owned(),
            index: target,
            target: scope.rules.targets[target].clone(),
            naming: scope.naming(scope.rules.targets[target].keys),
            late_saves: scope.late_saves.clone(),
        }
    }

    /// Does what the worker cannot, because it has neither a log nor the remote store.
    fn pass_on(&self, news: &News) {
        log_interruption(&self.label, news);
        match (news, self.target.after_worker_save(news).1) {
            (_, SaveStatus::Saved) => {
                self.target.all_keys().for_each(|keys| self.shared.upload(keys.key))
            }
            (News::Replied(_), SaveStatus::NotSaved { reason }) => self.log_not_saved(&reason),
            _ => {}
        }
    }

    fn log_not_saved(&self, reason: &Reason) {
        match reason.kind() {
            ReasonKind::Storage => drop(self.shared.storage_trouble(reason)),
            ReasonKind::Rejected => log::warn!("{}: {reason}", self.label),
            _ => log::debug!("{} is not saved: {reason}", self.label),
        }
    }

    /// With the request over, no policy is there to record a failure, so this does.
    fn in_background(self) -> Completion {
        Box::new(move |news| {
            self.pass_on(news);
            let (failure, status) = self.target.after_worker_save(news);
            self.late_saves.set(self.index, status);
            if let Some((keys, failure)) = failure {
                warn_of_failure(&self.label, &failure);
                let dir = self.shared.dir().ok().map(Arc::as_ref);
                let crash_log = CrashLog::new(dir, &self.shared.memory, self.mode);
                crash_log.record(keys, &failure);
                crash_log.record(keys, &self.naming);
            }
        })
    }
}
