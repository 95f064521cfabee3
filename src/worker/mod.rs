//! Workers: other processes that make the risky driver calls first, so that a crash ends them and
//! not the application. `delegate.rs` is the application's end of a job, and `tasks.rs` the worker's.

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
pub(crate) use self::pool::{end_guesses, useful_jobs};
pub(crate) use self::server::{is_started_as_worker, serve};
pub(crate) use self::tasks::run_job;
