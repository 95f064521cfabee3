//! The build engine. [`Prepared`] is a request with its keys worked out, `policy` decides what to
//! do with it next, and the [`Executor`] does that. [`run`] is the loop between them.
//!
//! ```text
//! look up each device's entry
//!  ├─ all found ── unproven? try them in a worker ── load here ──────────────────▶ program
//!  │                  └─ a failure passes these entries over, and the look-up goes on
//!  └─ one missing ── take its turn ── look again ── ask the remote store
//!       └─ still missing ── compile and save, in a worker if there is one ── look again
//!            └─ no entry to be had ── build from source here, after a worker has ─▶ program
//! ```

mod built;
mod compile;
mod compiled;
mod delegate;
mod devices;
mod executor;
mod in_worker;
mod late_saves;
mod link;
mod load;
mod lookup;
mod miss;
mod monitor;
mod nvidia;
mod pocl;
mod policy;
mod prepared;
mod save;
mod save_later;
mod scope;
mod shared;
#[cfg(test)]
mod simulation;
mod staging;

use self::policy::Action;
use crate::{DeviceReport, Result};
pub(crate) use {
    built::{Body, Built, Loaded},
    executor::Executor,
    in_worker::run_job,
    late_saves::LateSaves,
    policy::{Build, FollowUp},
    prepared::{Prepared, RequestSettings},
    save_later::{refresh_after_use, save_later},
    scope::Scope,
    shared::Shared,
    staging::without_own_defines,
};

/// Takes one request from start to end.
pub(crate) fn run(mut build: Build<'_>, mut executor: Executor<'_>) -> Result<Built> {
    loop {
        match policy::next(&mut build) {
            Action::Finish(reports) => return executor.finish(&reports?),
            action => policy::update(&mut build, executor.perform(action)),
        }
    }
}

/// Says what [`run`] would come to. Of its actions, it carries out only the look-ups.
pub(crate) fn forecast(mut build: Build<'_>, mut executor: Executor<'_>) -> Vec<DeviceReport> {
    while let Some(action) = policy::next_look(&mut build) {
        policy::update(&mut build, executor.perform(action));
    }
    executor.device_reports(&policy::outlook(&build), |_, _| String::new())
}
