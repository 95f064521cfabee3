use std::time::Duration;

use crate::base::digest::Key;
use crate::base::step::{Place, Step};
use crate::crash::Record;

/// Describes a *verdict*, which is a ban on one step after the driver has failed in it. It comes
/// from [`ProgramCache::verdicts`](crate::ProgramCache::verdicts).
#[derive(Clone, Debug)]
pub struct VerdictInfo {
    id: String,
    is_for_driver: bool,
    name: Option<String>,
    device: Option<String>,
    step: Step,
    cause: String,
    ends_in: Option<Duration>,
    ends_for_workers_in: Option<Duration>,
}

impl VerdictInfo {
    /// The verdicts that stand in a record at the time `now`.
    pub(super) fn all_in(record: &Record, key: Key, now: u64) -> Vec<Self> {
        let names = &record.names;
        let new = |step: Step, cause| Self {
            id: key.to_string(),
            is_for_driver: record.is_of_driver(key),
            name: names.program.clone(),
            device: Some(names.device.clone()).filter(|device| !device.is_empty()),
            step,
            cause,
            ends_in: None,
            ends_for_workers_in: None,
        };
        let timed = record.verdicts(now).map(|(step, verdict)| Self {
            ends_in: record.retry_in(step, Place::Application, now),
            ends_for_workers_in: match record.verdict(step, Place::Worker, Duration::ZERO, now) {
                Some(_) => record.retry_in(step, Place::Worker, now),
                None => Some(Duration::ZERO),
            },
            ..new(step, format!("{} {}", step.activity(), verdict.detail))
        });
        let probe = record
            .has_failed_machine_code_test()
            .then_some("this driver's machine code failed its test");
        timed.chain(probe.map(|cause| new(Step::Load, cause.to_owned()))).collect()
    }

    /// The [id](crate::EntryInfo::id) that the program's entry has or would have, or else an id of
    /// the driver.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Whether the verdict covers every program on its driver.
    pub fn is_for_driver(&self) -> bool {
        self.is_for_driver
    }

    /// The program's file, the [name](crate::Request::name) that its request gave, or else its first kernel.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The name of the device. It is `None` for a verdict from canaries that no build has met since.
    pub fn device(&self) -> Option<&str> {
        self.device.as_deref()
    }

    /// The step that is banned: `compile`, `save`, `load`, or `check` for a loaded program that the
    /// application has rejected.
    pub fn step(&self) -> &'static str {
        self.step.name()
    }

    /// How the step failed, with the driver's last words if a worker heard them.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// The time until an application may take the step itself again. `None` means that time alone
    /// does not end the verdict.
    pub fn ends_in(&self) -> Option<Duration> {
        self.ends_in
    }

    /// The time until a worker may try the step again. If it succeeds, a crash is forgiven.
    pub fn ends_for_workers_in(&self) -> Option<Duration> {
        self.ends_for_workers_in
    }
}
