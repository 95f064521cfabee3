//! Decides what a request does next. Nothing here touches a file, a clock, a driver or a process,
//! so `simulation` can drive it through every order of events.
//!
//! Start at `next.rs`. `actions.rs` has the words that the policy and the executor share.
//! `supervisor.rs` and `deadline.rs` decide when a worker has died or has taken too long.

mod actions;
mod deadline;
mod deriving;
mod forecast;
mod guessing;
mod in_process;
mod in_worker;
mod loading;
mod lookup;
mod miss;
mod next;
mod replies;
mod retry;
mod rules;
mod saving;
mod screening;
#[cfg(test)]
mod simulation;
mod state;
mod supervisor;
mod target;

pub(crate) use self::actions::{
    Action, CompileOrder, Lookup, Made, NotMade, Outcome, TargetReport,
};
pub(crate) use self::deadline::{Deadline, TICK};
pub(crate) use self::forecast::{next_look, outlook};
pub(crate) use self::guessing::Guesses;
pub(crate) use self::next::{next, update};
pub(crate) use self::replies::{Allowance, Event, Reply, SentEntry, StartError, WorkerError};
pub(crate) use self::rules::permits_object;
pub(crate) use self::screening::{Screener, Screening};
pub(crate) use self::state::Build;
pub(crate) use self::supervisor::{Input, Supervisor, WorkerStatus};
