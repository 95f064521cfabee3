//! Workers: other processes that make the risky driver calls first, so that a crash ends them and
//! not the application. `build/in_worker.rs` does the work of their jobs.

mod client;
mod delegate;
mod devices;
mod jobs;
mod launch;
mod pool;
mod process;
mod protocol;
mod server;
mod tasks;

pub(crate) use self::delegate::Delegate;
pub(crate) use self::pool::machine_jobs;
pub(crate) use self::server::{is_started_as_worker, serve};
pub(crate) use self::tasks::run_job;
