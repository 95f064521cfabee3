//! What every step of one request works with, in the application or in a worker.

use std::sync::Arc;

use super::policy::Rules;
use super::prepared::{Prepared, cache_is_off};
use super::shared::Shared;
use crate::crash::{Canary, Change, CrashHistory, CrashKeys, CrashLog, Names, Place, Step};
use crate::store::CacheDir;
use crate::worker::{self, Event};
use crate::{Mode, Reason, ReasonKind};

pub(crate) struct Scope<'a> {
    pub shared: &'a Arc<Shared>,
    pub request: &'a Prepared,
    pub rules: &'a Rules,
    /// The cache's folder, or why this request has none.
    pub dir: Result<&'a CacheDir, Reason>,
    pub crash_log: CrashLog<'a>,
    pub place: Place,
}

impl<'a> Scope<'a> {
    pub fn new(shared: &'a Arc<Shared>, request: &'a Prepared) -> Self {
        let rules = &request.rules;
        let dir = match rules.mode {
            Mode::Off => Err(cache_is_off()),
            _ => shared.dir().map(Arc::as_ref).map_err(|error| shared.storage_trouble(&error)),
        };
        let crash_log = CrashLog::new(dir.as_ref().ok().copied(), &shared.memory, rules.mode);
        let place = if worker::is_worker() { Place::Worker } else { Place::Application };
        Self { shared, request, rules, dir, crash_log, place }
    }

    /// Runs driver calls that may kill the process, so that the death is blamed on `step`.
    ///
    /// The application raises a canary. A worker tells the application instead, which sees how it
    /// dies. It leaves no marker, because that could not tell a crash from a container's end.
    pub fn watch<T>(&self, step: Step, keys: &[CrashKeys], calls: impl FnOnce() -> T) -> T {
        let _canary: Option<Canary> = match (self.place, keys.first()) {
            (Place::Worker, Some(&keys)) => {
                worker::announce(Event::Step(step, keys));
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
        if matches!(change, Change::Failed(..) | Change::Probed(false)) {
            self.crash_log.record(keys, &self.naming(keys));
        }
    }

    /// The change that lets a listing of verdicts say which program and device `keys` stand for.
    fn naming(&self, keys: CrashKeys) -> Change {
        let targets = &self.rules.targets;
        let target = targets.iter().find(|target| target.all_keys().any(|own| own == keys));
        let device = target.unwrap_or(&targets[0]).device_name.clone();
        Change::Named(Names { program: self.request.spec.name.clone(), device })
    }

    /// Counts a refusal by the driver or the application against each of `keys`.
    pub fn refuse(&self, step: Step, keys: &[CrashKeys], detail: &str) -> Reason {
        let (failure, reason) = self.rules.refusal(step, detail);
        keys.iter().for_each(|&keys| self.record(keys, &failure));
        reason
    }
}
