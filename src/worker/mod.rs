//! Workers: other processes that make the risky driver calls first, so that a crash ends them and
//! not the application. `build/in_worker.rs` does the work of their jobs.

mod client;
mod deadline;
mod jobs;
mod launch;
mod pool;
mod process;
mod protocol;
mod queue;
mod server;
mod stack;
mod supervisor;

pub(crate) use client::Worker;
pub(crate) use deadline::TimeLimit;
#[cfg(test)]
pub(crate) use deadline::{Deadline, TICK};
pub(crate) use jobs::{CompileJob, DeviceId, Event, Job, Reply, Role, Saving, Sharing, Task};
pub(crate) use launch::Launch;
pub(crate) use pool::{Completion, Pool, machine_jobs};
pub(crate) use server::{announce, is_started_as_worker, is_worker, scratch, serve};
pub(crate) use stack::{compiler_stack, with_stack};
pub(crate) use supervisor::{Death, News};
#[cfg(test)]
pub(crate) use supervisor::{Input, Supervisor};
