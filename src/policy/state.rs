//! All that the policy remembers during one request.

use std::collections::VecDeque;

use super::actions::{Action, TargetReport};
use super::replies::WorkerError;
use super::retry::{Attempts, Next};
use super::supervisor::WorkerStatus;
use super::target::{Round, TargetProgress};
use crate::base::keys::CrashKeys;
use crate::base::rules::{Goal, Rules};
use crate::base::step::{Place, Step};
use crate::crash::{Change, CrashHistory};
use crate::{Error, Reason, Result};

pub(crate) struct Build<'a> {
    pub(super) rules: &'a Rules,
    pub(super) targets: Vec<TargetProgress<'a>>,
    /// Who takes a risky step first: a worker, unless there turns out to be none.
    pub(super) first_attempt_in: Place,
    /// Nothing that is stored may go into this program, not even the objects of a link.
    pub(super) is_after_rejection: bool,
    pub(super) attempts: Attempts,
    /// The record of several devices' entries together, once it has been read.
    pub(super) joint_history: Option<CrashHistory>,
    /// The application has built the whole program from source.
    pub(super) has_program: bool,
    /// The actions that are decided and not yet handed out.
    pub(super) queue: VecDeque<Action>,
}

impl<'a> Build<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        let mut build = Self {
            rules,
            targets: rules.targets.iter().map(TargetProgress::new).collect(),
            is_after_rejection: false,
            first_attempt_in: if rules.has_worker { Place::Worker } else { Place::Application },
            attempts: Attempts::default(),
            joint_history: None,
            has_program: false,
            queue: VecDeque::new(),
        };
        if rules.requires_worker && !rules.has_worker {
            let cause = "none is set up: call opencl_cache::init() first in main, or name a worker";
            build.fail(Error::NoWorker { cause: cause.to_owned() });
        }
        build
    }

    /// A build from source, in place of a loaded program that was rejected for `reason`.
    pub fn after_rejection(rules: &'a Rules, reason: &Reason) -> Self {
        let mut build = Self { is_after_rejection: true, ..Self::new(rules) };
        for target in &mut build.targets {
            target.begin_round(Round::AfterRejection);
            target.miss_reason = Some(reason.clone());
            target.save_status = Some(reason.clone().into());
        }
        build
    }

    pub(super) fn ask(&mut self, action: Action) {
        self.queue.push_back(action);
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.ask(Action::Finish(Err(error)));
    }

    pub(super) fn lose_worker(&mut self, why: &WorkerError) {
        self.first_attempt_in = Place::Application;
        if self.rules.requires_worker {
            self.fail(Error::NoWorker { cause: why.to_string() });
        }
    }

    /// Counts a worker's failure that says nothing about the job, which is then ordered again.
    pub(super) fn count_failed_attempt(&mut self, status: WorkerStatus) {
        match self.attempts.after(status) {
            Next::WithoutWorker(why) => self.lose_worker(&why),
            Next::ReproduceInProcess => self.first_attempt_in = Place::Application,
            Next::Retry | Next::RefuseCompile(_) => {}
        }
    }

    /// Applies a change to our copy of the history, and has it written unless it changes nothing.
    pub(super) fn record(&mut self, keys: CrashKeys, change: Change) {
        let is_failure = matches!(
            change,
            Change::Failed(..) | Change::SaveGivenUp(_) | Change::CompiledInVain(_)
        );
        let held = self.targets.iter_mut().flat_map(TargetProgress::histories_mut);
        let is_news = held
            .chain(&mut self.joint_history)
            .find(|history| history.keys == keys)
            .is_none_or(|history| {
                let before = history.clone();
                history.apply(&change);
                *history != before
            });
        if is_news && !(self.rules.goal == Goal::Guess && is_failure) {
            self.ask(Action::Record(keys, change));
        }
    }

    pub(super) fn check_compile_verdict(&self, index: usize, place: Place) -> Result<()> {
        let target = &self.targets[index];
        let verdict = self.rules.verdict(&target.history, Step::Compile, place);
        verdict
            .map_or(Ok(()), |verdict| Err(target.compiler_crashed(verdict.detail.clone(), place)))
    }

    pub(super) fn reports(
        &self,
        report: fn(&TargetProgress<'a>) -> TargetReport,
    ) -> Vec<TargetReport> {
        self.targets.iter().map(report).collect()
    }

    pub(super) fn finish(&mut self, report: fn(&TargetProgress<'a>) -> TargetReport) {
        self.ask(Action::Finish(Ok(self.reports(report))));
    }
}
