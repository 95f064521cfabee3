//! Other processes, which make risky driver calls first. What the jobs are is up to `cache`.

mod pool;
mod process;
mod protocol;
mod serve;

pub(crate) use pool::{Pool, Ticket};
pub(crate) use process::{Death, Launch, Progress};
pub(crate) use protocol::{Assignment, Event};
pub(crate) use serve::{announce, is_started_as_worker, is_witnessed, is_worker, scratch, serve};
