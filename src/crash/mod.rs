//! Remembering that a driver crashed.
//!
//! A *canary* is a marker on disk that exists while a risky driver call runs, so that the next
//! process can tell that this one died in it. A *verdict* is what enough failures add up to: a ban
//! on one step for one program, or for a whole driver.

mod budget;
mod canary;
mod history;
mod log;
mod record;

pub(crate) use self::canary::{Canary, process_id};
pub(crate) use self::history::{Change, CrashHistory};
pub(crate) use self::log::{CrashLog, Memory};
pub(crate) use self::record::{Evidence, Failure, Names, Proof, Record, Verdict};
