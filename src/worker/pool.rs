//! The workers of this process, which all caches share. There are no more of them than the machine
//! has room for, and none outlives the application.

use std::num::NonZero;
use std::path::Path;
use std::sync::{Condvar, Mutex, PoisonError};
use std::{mem, thread};

use super::client::Worker;
use super::jobs::Job;
use super::launch::Launch;
use crate::base::exit::on_exit;
use crate::base::rules::TimeLimit;
use crate::base::sync::{PerProcess, lock};
use crate::os;
use crate::policy::{WorkerError, WorkerStatus};

/// What a compiler may need for a large program.
const MEMORY_PER_JOB: u64 = 768 << 20;
/// A build may take turns between a worker with a private driver cache and one without.
const MIN_KEPT: usize = 2;

static POOL: PerProcess<Pool> = PerProcess::new();

#[derive(Default)]
struct Pool {
    /// This lock is never held while a process starts or ends.
    state: Mutex<State>,
    lease_ended: Condvar,
}

#[derive(Default)]
struct State {
    /// The idle workers, with the one that was used longest ago first.
    idle: Vec<Worker>,
    leases: usize,
    has_exit_task: bool,
}

/// The right to use one worker, which goes back to the pool when this is dropped.
pub(crate) struct Lease(Option<Worker>);

impl Lease {
    /// Waits until the machine has room for one more job. A thread must hold one lease at most.
    /// `spare_folder` is for the worker's files, if the temporary folder cannot take them.
    pub fn take(
        launch: &Launch,
        job: &Job,
        spare_folder: Option<&Path>,
    ) -> Result<Self, WorkerStatus> {
        let (pool, room) = (POOL.get(), machine_jobs().max(job.settings.jobs.unwrap_or(0)));
        let waited = pool.lease_ended.wait_while(lock(&pool.state), |state| state.leases >= room);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        state.leases += 1;
        let mut ended: Vec<_> =
            state.idle.extract_if(.., |idle| !idle.process.is_usable()).collect();
        let fitting = state.idle.iter().rposition(|idle| idle.launch == *launch);
        let mut lease = Self(fitting.map(|place| state.idle.remove(place)));
        let surplus = (state.idle.len() + state.leases).saturating_sub(room.max(MIN_KEPT));
        ended.extend(state.idle.drain(..surplus));
        let is_first = !mem::replace(&mut state.has_exit_task, true);
        drop((state, ended));

        if is_first {
            on_exit(end_idle_workers);
        }
        if lease.0.is_none() {
            let limit = TimeLimit::new(job.settings.timeout);
            lease.0 = Some(Worker::start(launch, limit, spare_folder)?);
        }
        Ok(lease)
    }

    /// Has the worker do `job`, and gives the lease back if the worker is still there.
    pub fn run(mut self, job: &Job) -> (WorkerStatus, Option<Self>) {
        let status = self.0.as_mut().map(|worker| worker.run(job));
        let status = status.unwrap_or(WorkerStatus::Unavailable(WorkerError::Gone));
        if !matches!(status, WorkerStatus::Replied(_)) {
            self.0 = None;
        }
        (status, self.0.is_some().then_some(self))
    }

    pub fn end_worker(mut self) {
        self.0 = None;
    }

    pub fn fits(&self, launch: &Launch) -> bool {
        self.0.as_ref().is_some_and(|worker| worker.launch == *launch)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let pool = POOL.get();
        let mut state = lock(&pool.state);
        state.leases = state.leases.saturating_sub(1);
        state.idle.extend(self.0.take());
        pool.lease_ended.notify_all();
    }
}

/// Ends the idle workers. They also leave when they find the application gone, but that is a moment
/// later.
fn end_idle_workers() {
    let idle = mem::take(&mut lock(&POOL.get().state).idle);
    // All are killed first, so that they are not waited for one after another.
    for worker in &idle {
        worker.process.kill();
    }
}

/// How many compiles the machine has cores and memory for.
pub(crate) fn machine_jobs() -> usize {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    cores.min((os::memory_size() / MEMORY_PER_JOB) as usize).max(1)
}
