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
mod supervisor;

pub(crate) use self::deadline::TimeLimit;
pub(crate) use self::jobs::{
    Allowance, Compilation, CompileJob, DeviceId, Event, Job, Reply, SaveError, SentEntry, Task,
};
pub(crate) use self::launch::{Launch, working_directory};
pub(crate) use self::pool::{Lease, machine_jobs};
pub(crate) use self::server::{announce, is_started_as_worker, is_worker, scratch, serve};
pub(crate) use self::supervisor::{Death, News};
#[cfg(test)]
pub(crate) use deadline::{Deadline, TICK};
#[cfg(test)]
pub(crate) use supervisor::{Input, Supervisor};
