//! The workers of this process, which all caches share. There are no more of them than the machine
//! has room for, and none outlives the application.

use std::num::NonZero;
use std::path::Path;
use std::sync::{Condvar, Mutex, PoisonError};
use std::{mem, thread};

use super::client::Worker;
use super::jobs::Job;
use super::launch::Launch;
use super::process::Killer;
use crate::base::exit::on_exit;
use crate::base::rules::TimeLimit;
use crate::base::sync::{PerProcess, lock};
use crate::driver::Driver;
use crate::os;
use crate::policy::{WorkerError, WorkerStatus};
use crate::steps::Settings;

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
    /// The leases for guesses, for which no build waits. Their number is bounded by those who guess.
    guesses: usize,
    /// The workers that are at work on a guess.
    guessing: Vec<Killer>,
    has_ended_guesses: bool,
    has_exit_task: bool,
}

/// The right to use one worker, which goes back to the pool when this is dropped.
pub(crate) struct Lease {
    worker: Option<Worker>,
    is_guess: bool,
}

impl Lease {
    /// Waits until the machine has room for one more job. A thread must hold one lease at most.
    /// `spare_folder` is for the worker's files, if the temporary folder cannot take them.
    pub fn take(
        launch: &Launch,
        job: &Job,
        spare_folder: Option<&Path>,
        is_guess: bool,
    ) -> Result<Self, WorkerStatus> {
        let (pool, room) = (POOL.get(), machine_jobs().max(job.settings.jobs.unwrap_or(0)));
        let waited = pool
            .lease_ended
            .wait_while(lock(&pool.state), |state| !is_guess && state.leases >= room);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        if is_guess && state.has_ended_guesses {
            return Err(WorkerStatus::Unavailable(WorkerError::Gone));
        }
        *state.count_of(is_guess) += 1;
        let mut ended: Vec<_> =
            state.idle.extract_if(.., |idle| !idle.process.is_usable()).collect();
        let fitting = state.idle.iter().rposition(|idle| idle.launch == *launch);
        let mut lease = Self { worker: fitting.map(|place| state.idle.remove(place)), is_guess };
        let surplus = (state.idle.len() + state.leases + state.guesses)
            .saturating_sub(room.max(MIN_KEPT))
            .min(state.idle.len());
        ended.extend(state.idle.drain(..surplus));
        let is_first = !mem::replace(&mut state.has_exit_task, true);
        drop((state, ended));

        if is_first {
            on_exit(end_idle_workers);
        }
        if lease.worker.is_none() {
            let limit = TimeLimit::new(job.settings.timeout);
            lease.worker = Some(Worker::start(launch, limit, spare_folder)?);
        }
        Ok(lease)
    }

    /// Has the worker do `job`, and gives the lease back if the worker is still there.
    pub fn run(mut self, job: &Job, on_step: &dyn Fn()) -> (WorkerStatus, Option<Self>) {
        let run = if self.is_guess { run_guess } else { Worker::run };
        let status = self.worker.as_mut().map(|worker| run(worker, job, on_step));
        let status = status.unwrap_or(WorkerStatus::Unavailable(WorkerError::Gone));
        if !matches!(status, WorkerStatus::Replied(_)) {
            self.worker = None;
        }
        (status, self.worker.is_some().then_some(self))
    }

    pub fn end_worker(mut self) {
        self.worker = None;
    }

    pub fn fits(&self, launch: &Launch) -> bool {
        self.worker.as_ref().is_some_and(|worker| worker.launch == *launch)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let pool = POOL.get();
        let mut state = lock(&pool.state);
        let count = state.count_of(self.is_guess);
        *count = count.saturating_sub(1);
        if !(self.is_guess && state.has_ended_guesses) {
            state.idle.extend(self.worker.take());
        }
        pool.lease_ended.notify_all();
    }
}

impl State {
    fn count_of(&mut self, is_guess: bool) -> &mut usize {
        if is_guess { &mut self.guesses } else { &mut self.leases }
    }
}

fn run_guess(worker: &mut Worker, job: &Job, on_step: &dyn Fn()) -> WorkerStatus {
    let mut state = lock(&POOL.get().state);
    if state.has_ended_guesses {
        return WorkerStatus::Unavailable(WorkerError::Gone);
    }
    state.guessing.push(worker.process.killer());
    drop(state);
    let status = worker.run(job, on_step);
    lock(&POOL.get().state).guessing.retain(|killer| !killer.is_for(&worker.process));
    status
}

/// Kills the workers that are at work on a guess, and gives no guess another.
pub(crate) fn end_guesses() {
    let mut state = lock(&POOL.get().state);
    state.has_ended_guesses = true;
    for killer in &state.guessing {
        killer.kill();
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

/// How many compiles to run at once for this driver.
pub(crate) fn useful_jobs(settings: &Settings, driver: &Driver) -> usize {
    settings.jobs.unwrap_or_else(|| machine_jobs().min(driver.vendor.useful_workers))
}

/// How many compiles the machine has cores and memory for.
fn machine_jobs() -> usize {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    cores.min((os::memory_size() / MEMORY_PER_JOB) as usize).max(1)
}
