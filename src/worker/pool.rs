//! Keeps idle workers for reuse, and sees to those that finish a save in the background.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;

use super::process::{Death, Inbox, Launch, Worker};
use super::protocol::Assignment;
use crate::sync::lock;

/// Is told how a job in the background ended.
pub(crate) type Ticket = Box<dyn FnOnce(Result<Vec<u8>, Death>) + Send>;

pub(crate) struct Pool {
    state: Mutex<State>,
    lane_closed: Condvar,
    /// Beyond this many, jobs for the background queue up inside the workers, where they survive
    /// the application.
    lanes_wanted: usize,
}

#[derive(Default)]
struct State {
    /// Kept for compiles that somebody waits for, since their compilers are warm.
    idle: Vec<Worker>,
    idle_savers: Vec<Worker>,
    lanes: Vec<Lane>,
    lanes_opened: u64,
}

/// A worker in the background, with a ticket for each job that it has not finished.
struct Lane {
    id: u64,
    launch: Launch,
    inbox: Inbox,
    tickets: VecDeque<Ticket>,
}

impl Pool {
    pub fn new(lanes_wanted: usize) -> Self {
        Self { state: Mutex::default(), lane_closed: Condvar::new(), lanes_wanted }
    }

    /// A worker that has begun on `assignment`. The error says why there is none.
    pub fn begin(&self, launch: &Launch, assignment: Assignment) -> Result<Worker, String> {
        let idle = {
            let State { idle, idle_savers, .. } = &mut *lock(&self.state);
            take(idle, launch).or_else(|| take(idle_savers, launch))
        };
        begin(idle, launch, assignment)
    }

    /// Takes back a worker that has finished its job.
    pub fn release(&self, worker: Worker) {
        lock(&self.state).idle.push(worker);
    }

    pub fn is_saving(&self) -> bool {
        !lock(&self.state).lanes.is_empty()
    }

    /// Lets a worker finish its job in the background.
    pub fn adopt(self: &Arc<Self>, worker: Worker, ticket: Ticket) {
        self.open_lane(&mut lock(&self.state), worker, ticket);
    }

    fn open_lane(self: &Arc<Self>, state: &mut State, worker: Worker, ticket: Ticket) {
        state.lanes_opened += 1;
        let id = state.lanes_opened;
        let lane = Lane {
            id,
            launch: worker.launch.clone(),
            inbox: worker.inbox.clone(),
            tickets: [ticket].into(),
        };
        let pool = Arc::clone(self);
        let tend = move || pool.tend(id, worker);
        // Without a thread the worker is on its own, as if the application had gone.
        if thread::Builder::new().name("opencl-cache-save".to_owned()).spawn(tend).is_ok() {
            state.lanes.push(lane);
        }
    }

    /// Has a whole job done in the background.
    pub fn submit(
        self: &Arc<Self>,
        launch: &Launch,
        assignment: Assignment,
        ticket: Ticket,
    ) -> Result<(), String> {
        let mut state = lock(&self.state);
        let is_crowded = state.lanes.len() >= self.lanes_wanted;
        let fitting = state.lanes.iter_mut().filter(|lane| is_crowded && lane.launch == *launch);
        if let Some(lane) = fitting.min_by_key(|lane| lane.tickets.len()) {
            lane.tickets.push_back(ticket);
            lane.inbox.send(assignment);
            return Ok(());
        }
        let worker = begin(take(&mut state.idle_savers, launch), launch, assignment)?;
        self.open_lane(&mut state, worker, ticket);
        Ok(())
    }

    /// Waits for the jobs in the background, each of which has its own time limit.
    pub fn flush(&self) {
        let waited =
            self.lane_closed.wait_while(lock(&self.state), |state| !state.lanes.is_empty());
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }

    fn tend(&self, id: u64, mut worker: Worker) {
        loop {
            let outcome = worker.finish();
            let is_alive = outcome.is_ok();
            let lanes = |state: &mut State| {
                state.lanes.iter_mut().find(|lane| lane.id == id)?.tickets.pop_front()
            };
            let ticket = lanes(&mut lock(&self.state));
            if let Some(ticket) = ticket {
                ticket(outcome);
            }

            let mut state = lock(&self.state);
            let Some(index) = state.lanes.iter().position(|lane| lane.id == id) else { return };
            if is_alive && !state.lanes[index].tickets.is_empty() {
                continue;
            }
            let lane = state.lanes.remove(index);
            state.idle_savers.extend(is_alive.then_some(worker));
            drop(state);
            if !lane.tickets.is_empty() {
                log::warn!(
                    "{} saves were lost with their worker, and are left to the next start",
                    lane.tickets.len()
                );
            }
            self.lane_closed.notify_all();
            return;
        }
    }
}

fn take(idle: &mut Vec<Worker>, launch: &Launch) -> Option<Worker> {
    idle.retain(Worker::is_alive);
    idle.iter().rposition(|worker| worker.launch == *launch).map(|found| idle.remove(found))
}

fn begin(idle: Option<Worker>, launch: &Launch, assignment: Assignment) -> Result<Worker, String> {
    let mut worker = idle.map_or_else(|| Worker::start(launch), Ok)?;
    worker.begin(assignment);
    Ok(worker)
}
