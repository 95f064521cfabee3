//! Keeps idle workers for reuse, and looks after those that save in the background. All caches in a
//! process share one pool.
//!
//! A *lane* is one such worker with its queue of jobs. Every job is sent to the worker at once, so
//! that it survives the application. A copy stays here, for a new worker if that one dies.

use std::collections::VecDeque;
use std::num::NonZero;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::{mem, process, thread};

use super::client::Worker;
use super::deadline::{TICK, TimeLimit};
use super::jobs::{Job, Role, Sharing};
use super::launch::Launch;
use super::process::Inbox;
use super::protocol::Message;
use super::supervisor::News;
use crate::os;
use crate::sync::lock;

/// What a compiler may need for a large program.
const MEMORY_PER_JOB: u64 = 768 << 20;

/// Is told how a job in the background ended.
pub(crate) type Completion = Box<dyn FnOnce(&News) + Send>;

#[derive(Default)]
pub(crate) struct Pool {
    /// Never held while a process starts or a pipe is written.
    state: Mutex<State>,
    lane_closed: Condvar,
}

#[derive(Default)]
struct State {
    idle: Vec<Worker>,
    /// The one that was given a job longest ago comes first.
    lanes: Vec<Arc<Lane>>,
}

struct Lane {
    launch: Launch,
    sharing: Sharing,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    /// `None` before the lane has a worker, and after it has closed.
    inbox: Option<Inbox>,
    /// The first is the one that the worker is doing. An adopted worker has its job already.
    jobs: VecDeque<(Option<Job>, Completion)>,
}

impl Pool {
    pub fn get() -> Arc<Self> {
        static POOL: Mutex<Option<(u32, Arc<Pool>)>> = Mutex::new(None);
        let mut pool = lock(&POOL);
        // A forked child has none of the pool's threads, and the workers are its parent's.
        mem::forget(pool.take_if(|(owner, _)| *owner != process::id()));
        Arc::clone(&pool.get_or_insert_with(|| (process::id(), Arc::default())).1)
    }

    /// A worker that has been handed `job`.
    pub fn begin(&self, launch: &Launch, job: &Job) -> Result<Worker, News> {
        let idle = self.take_idle(launch);
        let mut worker = idle.map_or_else(|| start(launch, job), Ok)?;
        worker.begin(job);
        Ok(worker)
    }

    /// Takes back a worker that has finished its job.
    pub fn release(&self, worker: Worker) {
        lock(&self.state).idle.push(worker);
    }

    /// Lets a worker finish its job in the background.
    pub fn adopt(self: &Arc<Self>, worker: Worker, sharing: Sharing, completion: Completion) {
        let inbox = Some(worker.process.inbox.clone());
        let queue = Mutex::new(Queue { inbox, jobs: [(None, completion)].into() });
        let lane = Arc::new(Lane { launch: worker.launch.clone(), sharing, queue });
        lock(&self.state).lanes.push(Arc::clone(&lane));
        self.spawn_tender(&lane, worker);
    }

    /// Has a whole job done in the background.
    pub fn submit(
        self: &Arc<Self>,
        launch: &Launch,
        job: Job,
        sharing: Sharing,
        completion: Completion,
    ) -> Result<(), News> {
        let fresh = Arc::new(Lane { launch: launch.clone(), sharing, queue: Mutex::default() });
        // Whoever picks the new lane before its worker has started waits on this lock.
        let mut fresh_queue = lock(&fresh.queue);
        while let Some(lane) = self.join_or_open(&fresh) {
            let queue = &mut *lock(&lane.queue);
            if let Some(inbox) = &queue.inbox {
                inbox.send(&Message::Job(&job));
                queue.jobs.push_back((Some(job), completion));
                return Ok(());
            }
        }
        let worker = self.begin(launch, &job);
        let worker = worker.inspect_err(|_| self.close(&fresh, &mut fresh_queue))?;
        fresh_queue.inbox = Some(worker.process.inbox.clone());
        fresh_queue.jobs.push_back((Some(job), completion));
        drop(fresh_queue);
        self.spawn_tender(&fresh, worker);
        Ok(())
    }

    /// Waits for the jobs in the background, each of which has its own time limit.
    pub fn flush(&self) {
        loop {
            let lanes = lock(&self.state).lanes.clone();
            if lanes.is_empty() {
                return;
            }
            // A refresh needs the entry that a save is making.
            if lanes.iter().all(|lane| lane.launch.role == Role::Refresher) {
                let inboxes = lanes.iter().filter_map(|lane| lock(&lane.queue).inbox.clone());
                inboxes.for_each(|inbox| inbox.send(&Message::<&Job>::Hurry));
            }
            // Not for long: a job that comes meanwhile, or a new worker, must be hurried too.
            let is_same = |state: &mut State| state.lanes.len() == lanes.len();
            let waited = self.lane_closed.wait_timeout_while(lock(&self.state), TICK, is_same);
            drop(waited.unwrap_or_else(PoisonError::into_inner));
        }
    }

    fn take_idle(&self, launch: &Launch) -> Option<Worker> {
        let idle = &mut lock(&self.state).idle;
        idle.retain(|worker| worker.process.is_alive());
        idle.iter().rposition(|worker| worker.launch == *launch).map(|found| idle.remove(found))
    }

    /// Returns a lane to queue up in, or else adds `fresh` to the lanes.
    fn join_or_open(&self, fresh: &Arc<Lane>) -> Option<Arc<Lane>> {
        // Half the machine, which leaves room for the compiles that someone waits for. Lone saves
        // get further lanes, but not without bound: each is a process.
        let room = match (fresh.launch.role, fresh.sharing) {
            (Role::Refresher, _) => 1,
            (_, Sharing::Shared) => machine_jobs().div_ceil(2),
            (_, Sharing::Alone) => machine_jobs().div_ceil(2) * 3,
        };
        let lanes = &mut lock(&self.state).lanes;
        let taken = lanes.iter().filter(|lane| lane.launch.role == fresh.launch.role).count();
        let fits =
            |lane: &Arc<Lane>| lane.sharing == Sharing::Shared && lane.launch == fresh.launch;
        let joined = lanes.iter().position(fits).filter(|_| taken >= room);
        let joined = joined.map(|index| lanes.remove(index));
        lanes.push(Arc::clone(joined.as_ref().unwrap_or(fresh)));
        joined
    }

    fn spawn_tender(self: &Arc<Self>, lane: &Arc<Lane>, worker: Worker) {
        let (pool, tended) = (Arc::clone(self), Arc::clone(lane));
        let tend = move || pool.tend(&tended, worker);
        // Without a thread the worker is on its own, as if the application had gone.
        if thread::Builder::new().name("opencl-cache-save".to_owned()).spawn(tend).is_err() {
            self.close(lane, &mut lock(&lane.queue));
        }
    }

    /// Follows a lane's jobs until there are none left.
    fn tend(&self, lane: &Arc<Lane>, worker: Worker) {
        let mut worker = Ok(worker);
        // A worker that had been idle may have left just as its job arrived.
        let mut may_repeat = true;
        loop {
            let news = worker.as_mut().map_or_else(|news| News::clone(news), Worker::wait);
            if matches!(news, News::Compiled(_)) {
                continue;
            }
            let mut queue = lock(&lane.queue);
            let is_repeated = mem::take(&mut may_repeat)
                && matches!(&news, News::Died(death) if death.step.is_none())
                && matches!(queue.jobs.front(), Some((Some(_), _)));
            if !is_repeated && let Some((_, completion)) = queue.jobs.pop_front() {
                completion(&news);
            }
            let is_alive = matches!(news, News::Replied(_)) && worker.is_ok();
            let Some((Some(next), _)) = queue.jobs.front() else {
                lock(&self.state).idle.extend(worker.ok().filter(|_| is_alive));
                return self.close(lane, &mut queue);
            };
            if !is_alive {
                worker = start(&lane.launch, next);
                if let Ok(Worker { process, .. }) = &worker {
                    queue
                        .jobs
                        .iter()
                        .flat_map(|(job, _)| job)
                        .for_each(|job| process.inbox.send(&Message::Job(job)));
                    queue.inbox = Some(process.inbox.clone());
                }
            }
        }
    }

    fn close(&self, lane: &Arc<Lane>, queue: &mut Queue) {
        queue.inbox = None;
        lock(&self.state).lanes.retain(|open| !Arc::ptr_eq(open, lane));
        self.lane_closed.notify_all();
    }
}

/// How many compiles the machine has cores and memory for.
pub(crate) fn machine_jobs() -> usize {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    cores.min((os::memory_size() / MEMORY_PER_JOB) as usize).max(1)
}

fn start(launch: &Launch, job: &Job) -> Result<Worker, News> {
    Worker::start(launch, TimeLimit::new(job.settings.timeout))
}
