//! What every step of one request works with, in the application or in a worker.

use std::path::Path;
use std::sync::Arc;

use super::prepared::{Prepared, cache_is_off};
use super::shared::Shared;
use crate::base::keys::CrashKeys;
use crate::base::rules::Rules;
use crate::base::step::{Place, Refusal, Step};
use crate::crash::{Canary, Change, CrashHistory, CrashLog, Names};
use crate::store::CacheDir;
use crate::{Mode, Reason, ReasonKind};

pub(crate) struct RequestContext<'a> {
    pub shared: &'a Arc<Shared>,
    pub request: &'a Prepared,
    pub rules: &'a Rules,
    /// The cache's folder, or why this request has none.
    pub dir: Result<&'a CacheDir, Reason>,
    pub crash_log: CrashLog<'a>,
    /// The worker that takes the steps, or `None` in the application.
    pub worker: Option<InWorker>,
}

/// What a worker offers to the steps that it takes.
#[derive(Clone, Copy)]
pub(crate) struct InWorker {
    /// Tells the application that a step begins, and whom a death in it counts against.
    pub announce: fn(Step, CrashKeys),
    /// The folder of the driver's own cache, if no other process uses it.
    pub private_cache: Option<&'static Path>,
}

impl<'a> RequestContext<'a> {
    pub fn new(shared: &'a Arc<Shared>, request: &'a Prepared) -> Self {
        let rules = &request.rules;
        let dir = match rules.mode {
            Mode::Off => Err(cache_is_off()),
            _ => shared.dir().map(Arc::as_ref).map_err(|error| shared.storage_trouble(&error)),
        };
        let crash_log = CrashLog::new(dir.as_ref().ok().copied(), &shared.memory, rules.mode);
        Self { shared, request, rules, dir, crash_log, worker: None }
    }

    pub fn place(&self) -> Place {
        if self.worker.is_some() { Place::Worker } else { Place::Application }
    }

    /// Runs driver calls that may kill the process, so that the death is blamed on `step`.
    ///
    /// The application raises a canary. A worker tells the application instead, which sees how it
    /// dies. It leaves no marker, because that could not tell a crash from a container's end.
    pub fn watch<T>(&self, step: Step, keys: &[CrashKeys], calls: impl FnOnce() -> T) -> T {
        let _canary: Option<Canary> = match (self.worker, keys.first()) {
            (Some(worker), Some(&keys)) => {
                (worker.announce)(step, keys);
                None
            }
            _ => self.crash_log.watch(step, keys),
        };
        calls()
    }

    pub fn history(&self, keys: CrashKeys) -> Result<CrashHistory, Reason> {
        let history = self.crash_log.history(keys);
        let history = history.map_err(|error| Reason::new(ReasonKind::Storage, error))?;
        // A canary has only keys, so the failure that it showed gets its names now.
        if history.own.has_unnamed_failures() {
            self.crash_log.record(keys, &self.naming(keys));
        }
        Ok(history)
    }

    pub fn record(&self, keys: CrashKeys, change: &Change) {
        if let Change::Failed(step, failure) = change {
            log::warn!("{}: {} {}", self.request.spec.label(), step.activity(), failure.detail);
        }
        self.crash_log.record(keys, change);
        if matches!(change, Change::Failed(..) | Change::TestedMachineCode(false)) {
            self.crash_log.record(keys, &self.naming(keys));
        }
    }

    /// The change that lets a listing of verdicts say which program and device `keys` stand for.
    fn naming(&self, keys: CrashKeys) -> Change {
        let targets = &self.rules.targets;
        let target = targets.iter().find(|target| target.all_keys().any(|own| own == keys));
        let device = target.unwrap_or(&targets[0]).device_name.clone();
        Change::Named(Names { program: self.request.spec.title().map(Into::into), device })
    }

    /// Counts a refusal by the driver or the application against each of `keys`.
    pub fn refuse(&self, step: Step, keys: &[CrashKeys], refusal: &Refusal) -> Reason {
        for &keys in keys {
            self.record(keys, &Change::refused(step, refusal, self.rules.process));
        }
        refusal.reason(step)
    }
}
