//! Workers: other processes that make the risky driver calls first, so that a crash ends them and
//! not the application. `build/in_worker.rs` does the work of their jobs.

mod client;
mod deadline;
mod jobs;
mod launch;
mod pool;
mod process;
mod protocol;
mod server;
mod stack;
mod supervisor;

pub(crate) use deadline::TimeLimit;
#[cfg(test)]
pub(crate) use deadline::{Deadline, TICK};
pub(crate) use jobs::{
    Allowance, Compilation, CompileJob, DeviceId, Event, Job, Reply, SaveError, SentEntry, Task,
};
pub(crate) use launch::{Launch, working_directory};
pub(crate) use pool::{Lease, machine_jobs};
pub(crate) use server::{announce, is_started_as_worker, is_worker, scratch, serve};
pub(crate) use stack::{compiler_stack, with_stack};
pub(crate) use supervisor::{Death, News};
#[cfg(test)]
pub(crate) use supervisor::{Input, Supervisor};
