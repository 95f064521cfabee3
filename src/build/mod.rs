//! The build engine. [`Prepared`] is a request with its keys worked out, `policy` decides what to
//! do with it next, and the [`Executor`] does that. [`run`] is the loop between them.
//!
//! ```text
//! look up each device's entry
//!  ├─ all found ── unproven? try them in a worker ── load here ──────────────────▶ program
//!  │                  └─ a failure passes these entries over, and the look-up goes on
//!  └─ one missing ── take its turn ── look again ── ask the remote store
//!       └─ still missing ── compile and save, in a worker if there is one ── store ── load
//!            └─ no entry to be had ── build from source here, after a worker has ─▶ program
//! ```

mod built;
mod compile;
mod compiled;
mod delegate;
mod derive;
mod devices;
mod executor;
mod in_worker;
mod launch_code;
mod link;
mod load;
mod lookup;
mod migration;
mod miss;
mod monitor;
mod policy;
mod prepared;
mod save;
mod scope;
mod shared;
#[cfg(test)]
mod simulation;
mod staging;

use std::sync::Arc;
use std::time::Instant;

use self::policy::{Action, TargetReport};
use crate::base::spec::ProgramSpec;
use crate::{Context, Device, DeviceReport, Mode, Reason, ReasonKind, Result, SaveStatus};

pub(crate) use self::built::{Body, Built, Loaded};
pub(crate) use self::executor::Executor;
pub(crate) use self::in_worker::run_job;
pub(crate) use self::launch_code::add_launch_code;
pub(crate) use self::policy::Build;
pub(crate) use self::prepared::{Prepared, RequestSettings};
pub(crate) use self::scope::Scope;
pub(crate) use self::shared::Shared;
pub(crate) use self::staging::without_own_defines;

/// Takes one request from start to end.
pub(crate) fn run(build: Build<'_>, mut executor: Executor<'_>) -> Result<Built> {
    let reports = drive(build, &mut executor)?;
    executor.take_program(&reports)
}

/// Each device's binary, for a request whose rules want those.
pub(crate) fn binaries(build: Build<'_>, mut executor: Executor<'_>) -> Result<Vec<Vec<u8>>> {
    drive(build, &mut executor)?;
    Ok(executor.entries().iter().map(|(_, entry)| entry.binary().to_vec()).collect())
}

/// Builds a program again in order to save it, however long that takes. If it has an entry by now, that
/// is only loaded.
pub(crate) fn save_now(
    shared: &Arc<Shared>,
    device: Device,
    spec: ProgramSpec,
    mode: Mode,
) -> SaveStatus {
    let settings = RequestSettings { mode: Some(mode), waits_for_save: true, ..Default::default() };
    let built = Context::new(&[device])
        .and_then(|context| Prepared::new(&shared.settings, context, spec, &settings))
        .and_then(|request| {
            let executor = Executor::new(Scope::new(shared, &request), None, Instant::now());
            run(Build::new(&request.rules), executor)
        });
    match built {
        Ok(built) => built.report.save_status().cloned().unwrap_or(SaveStatus::Saved),
        Err(error) => Reason::new(ReasonKind::Rejected, error).into(),
    }
}

fn drive(mut build: Build<'_>, executor: &mut Executor<'_>) -> Result<Vec<TargetReport>> {
    loop {
        match policy::next(&mut build) {
            Action::Finish(reports) => return reports,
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
