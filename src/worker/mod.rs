//! Other processes, which make risky driver calls first. What the jobs are is up to `cache`.

mod pool;
mod process;
mod protocol;
mod server;

pub(crate) use pool::{Pool, Ticket};
pub(crate) use process::{Death, Launch, Progress};
pub(crate) use protocol::{Assignment, Event};
pub(crate) use server::{announce, is_started_as_worker, is_witnessed, is_worker, scratch, serve};
