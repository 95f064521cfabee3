//! The loop between the policy and the executor, for each kind of request.

use std::sync::Arc;
use std::time::Instant;

use super::built::Built;
use super::executor::Executor;
use super::report::DeviceReport;
use crate::base::spec::ProgramSpec;
use crate::policy::{self, Action, Build, TargetReport};
use crate::steps::{Prepared, RequestContext, RequestSettings, Shared};
use crate::{Context, Device, Mode, Reason, ReasonKind, Result, SaveStatus};

/// Takes one request from start to end.
pub(crate) fn run(build: Build<'_>, mut executor: Executor<'_>) -> Result<Built> {
    let reports = drive(build, &mut executor)?;
    executor.take_program(&reports)
}

/// Each device's binary, for a request whose rules want those. The application is likely to load them at its
/// next start, so the proof of an entry goes on record for its binary too.
pub(crate) fn binaries(build: Build<'_>, mut executor: Executor<'_>) -> Result<Vec<Vec<u8>>> {
    drive(build, &mut executor)?;
    executor.vouch_for_proven_binaries();
    Ok(executor.entries().iter().map(|(_, entry)| entry.binary().to_vec()).collect())
}

/// Makes the entries of a request that wants no program, and says for each target how that went.
pub(super) fn make_entries(shared: &Arc<Shared>, request: &Prepared) -> Result<Vec<TargetReport>> {
    let mut executor = Executor::new(RequestContext::new(shared, request), None, Instant::now());
    drive(Build::new(&request.rules), &mut executor)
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
            let executor =
                Executor::new(RequestContext::new(shared, &request), None, Instant::now());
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
