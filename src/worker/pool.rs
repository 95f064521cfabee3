//! Keeps idle workers for reuse, and looks after those that save in the background.
//!
//! A *lane* is one such worker with its queue of jobs. Every job is sent to the worker at once, so
//! that it survives the application. A copy stays here, for a new worker if that one dies.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;

use super::client::Worker;
use super::deadline::TimeLimit;
use super::jobs::{Job, Sharing};
use super::process::{Inbox, Launch};
use super::supervisor::News;
use crate::sync::lock;

/// Is told how a job in the background ended.
pub(crate) type Completion = Box<dyn FnOnce(&News) + Send>;

pub(crate) struct Pool {
    /// Never held while a process starts or a pipe is written.
    state: Mutex<State>,
    lane_closed: Condvar,
    /// Beyond this many lanes, jobs queue up in the existing ones.
    lanes_wanted: usize,
}

#[derive(Default)]
struct State {
    /// Kept for compiles that somebody waits for, since their compilers are warm.
    idle: Vec<Worker>,
    idle_savers: Vec<Worker>,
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
    pub fn new(lanes_wanted: usize) -> Self {
        Self { state: Mutex::default(), lane_closed: Condvar::new(), lanes_wanted }
    }

    /// A worker that has been handed `job`.
    pub fn begin(&self, launch: &Launch, job: &Job) -> Result<Worker, News> {
        let idle = {
            let State { idle, idle_savers, .. } = &mut *lock(&self.state);
            take(idle, launch).or_else(|| take(idle_savers, launch))
        };
        let mut worker = idle.map_or_else(|| start(launch, job), Ok)?;
        worker.begin(job);
        Ok(worker)
    }

    /// Takes back a worker that has finished its job.
    pub fn release(&self, worker: Worker) {
        lock(&self.state).idle.push(worker);
    }

    pub fn is_saving(&self) -> bool {
        !lock(&self.state).lanes.is_empty()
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
                inbox.send(&job);
                queue.jobs.push_back((Some(job), completion));
                return Ok(());
            }
        }
        let idle = take(&mut lock(&self.state).idle_savers, launch);
        let worker = idle.map_or_else(|| start(launch, &job), Ok);
        let mut worker = worker.inspect_err(|_| self.close(&fresh, &mut fresh_queue))?;
        worker.begin(&job);
        fresh_queue.inbox = Some(worker.process.inbox.clone());
        fresh_queue.jobs.push_back((Some(job), completion));
        drop(fresh_queue);
        self.spawn_tender(&fresh, worker);
        Ok(())
    }

    /// Waits for the jobs in the background, each of which has its own time limit.
    pub fn flush(&self) {
        let waited =
            self.lane_closed.wait_while(lock(&self.state), |state| !state.lanes.is_empty());
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }

    /// Returns a lane to queue up in, or else adds `fresh` to the lanes.
    fn join_or_open(&self, fresh: &Arc<Lane>) -> Option<Arc<Lane>> {
        let lanes = &mut lock(&self.state).lanes;
        // Lone saves get further lanes, but not without bound: each is a process.
        let room = self.lanes_wanted * if fresh.sharing == Sharing::Alone { 3 } else { 1 };
        let fits =
            |lane: &Arc<Lane>| lane.sharing == Sharing::Shared && lane.launch == fresh.launch;
        let joined = lanes.iter().position(fits).filter(|_| lanes.len() >= room);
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
            let is_repeated = std::mem::take(&mut may_repeat)
                && matches!(&news, News::Died(death) if death.step.is_none())
                && matches!(queue.jobs.front(), Some((Some(_), _)));
            if !is_repeated && let Some((_, completion)) = queue.jobs.pop_front() {
                completion(&news);
            }
            let is_alive = matches!(news, News::Replied(_)) && worker.is_ok();
            let Some((Some(next), _)) = queue.jobs.front() else {
                lock(&self.state).idle_savers.extend(worker.ok().filter(|_| is_alive));
                return self.close(lane, &mut queue);
            };
            if !is_alive {
                worker = start(&lane.launch, next);
                if let Ok(Worker { process, .. }) = &worker {
                    queue
                        .jobs
                        .iter()
                        .flat_map(|(job, _)| job)
                        .for_each(|job| process.inbox.send(job));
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

fn take(idle: &mut Vec<Worker>, launch: &Launch) -> Option<Worker> {
    idle.retain(|worker| worker.process.is_alive());
    idle.iter().rposition(|worker| worker.launch == *launch).map(|found| idle.remove(found))
}

fn start(launch: &Launch, job: &Job) -> Result<Worker, News> {
    Worker::start(launch, TimeLimit::new(job.settings.timeout))
}
