//! What a request may do, and what a failure means.

use std::time::Duration;

use super::supervisor::Death;
use crate::base::keys::CrashKeys;
use crate::base::query::Differences;
use crate::base::rules::{Rules, TargetRules};
use crate::base::step::{Place, Step};
use crate::crash::{Change, CrashHistory, Evidence, Proof, Verdict};
use crate::{Mode, Query, Reason, ReasonKind};

/// Where saving is slow and there is no worker, each source build earns the save of this many
/// kernels. One kernel's save costs as much as two to five hits win back.
const KERNELS_PER_BUILD: usize = 8;

impl TargetRules {
    /// What a worker's death counts as, if anything.
    pub(super) fn failure_of(&self, death: &Death) -> Option<(CrashKeys, Change)> {
        let (step, keys) = death.step?;
        let evidence = match death.evidence? {
            // The next edit may mend the crash, and the key would not notice.
            Evidence::Crash if self.uncacheable_reason.is_some() => Evidence::Unclear,
            evidence => evidence,
        };
        // A worker that could not check the device's identity has other keys than we have.
        let keys = if step == Step::Compile { self.keys } else { keys };
        Some((keys, Change::Failed(step, death.failure(evidence))))
    }
}

impl Rules {
    pub(super) fn verdict<'a>(
        &self,
        history: &'a CrashHistory,
        step: Step,
        place: Place,
    ) -> Option<&'a Verdict> {
        history.verdict(step, place, self.limit.duration()).filter(|_| self.heeds_verdicts())
    }

    fn heeds_verdicts(&self) -> bool {
        !matches!(self.mode, Mode::Rebuild | Mode::Off)
    }

    /// Refuses a step that has a verdict against it.
    pub(super) fn permit(
        &self,
        history: &CrashHistory,
        step: Step,
        place: Place,
    ) -> Result<(), Reason> {
        if history.driver.has_failed_machine_code_test() && self.heeds_verdicts() {
            return Err(Reason::new(
                ReasonKind::Verdict,
                "this driver's machine code failed its test",
            ));
        }
        self.verdict(history, step, place).map_or(Ok(()), |verdict| {
            Err(Reason::new(ReasonKind::Verdict, format!("{} {}", step.activity(), verdict.detail)))
        })
    }

    /// Whether saving is allowed, and the entry would be of use.
    pub(super) fn may_save(
        &self,
        target: usize,
        history: &CrashHistory,
        place: Place,
    ) -> Result<(), Reason> {
        self.targets[target].cacheable()?;
        if self.mode == Mode::ReadOnly {
            return Err(Reason::new(ReasonKind::Setting, "the cache is read-only"));
        }
        refuse_added_option(history.own.added_option.as_deref().filter(|_| self.heeds_verdicts()))?;
        self.may_take_binary(history, place)?;
        if let Some(time) = history.own.short_compile {
            self.is_worth_saving(time)?;
        }
        self.too_large(history.own.oversize).map_or(Ok(()), Err)
    }

    /// Whether the driver may be asked for a binary, and that be loaded.
    pub(super) fn may_take_binary(
        &self,
        history: &CrashHistory,
        place: Place,
    ) -> Result<(), Reason> {
        self.permit(history, Step::Load, place)?;
        self.permit(history, Step::Save, place)?;
        if self.has_save_budget && !history.own.slow_saves.is_due(history.driver.slow_saves) {
            let text = "saving took too long before, and waits until the compiles have cost more";
            return Err(Reason::new(ReasonKind::SlowSave, text));
        }
        Ok(())
    }

    pub(super) fn is_worth_saving(&self, compile_time: Duration) -> Result<(), Reason> {
        if compile_time < self.min_compile_time {
            let text = "it compiles faster than the minimum time";
            return Err(Reason::new(ReasonKind::Setting, text));
        }
        Ok(())
    }

    /// Whether a save in the application is likely to win back its cost. The more often a program has
    /// been built, the more often it is likely to be built again.
    pub(super) fn has_earned_save(
        &self,
        history: &CrashHistory,
        kernels: usize,
    ) -> Result<(), Reason> {
        let builds = history.own.saves_put_off as usize + 1;
        let wanted = kernels.div_ceil(KERNELS_PER_BUILD);
        if self.saves_slowly && self.may_put_off_save && builds < wanted {
            let text = format!(
                "without a worker, saving {kernels} kernels is slow, so it waits for `flush` or for \
                 build {wanted}; this was build {builds}"
            );
            return Err(Reason::new(ReasonKind::Setting, text));
        }
        Ok(())
    }

    /// Whether a binary answers queries well enough for this request, as far as its proof tells.
    pub(super) fn check_answers(&self, proof: Option<Proof>) -> Result<(), Reason> {
        let differences = proof.map(|proof| proof.differences).unwrap_or_default();
        if self.needs_argument_names && differences.loses_argument_names {
            let text = "this driver's binaries lose argument names";
            return Err(Reason::new(ReasonKind::ArgumentNames, text));
        }
        if self.needs_exact_answers && differences != Differences::default() {
            let names: Vec<_> = differences.queries().into_iter().map(Query::name).collect();
            let text =
                format!("after a load this driver gives other answers to {}", names.join(", "));
            return Err(Reason::new(ReasonKind::ExactAnswers, text));
        }
        Ok(())
    }

    /// The cache buster for a first try at a compile.
    pub(super) fn cache_buster(&self, history: &CrashHistory) -> Option<u64> {
        // A rebuild must not take from the driver's cache what it is meant to replace. The fresh
        // number itself is kept for a second try, and its bitwise complement is as new.
        let anew = (self.mode == Mode::Rebuild).then_some(!self.fresh_cache_buster);
        anew.or(history.own.cache_buster)
    }

    /// The cache buster for a compile that is to be saved. A damaged file in the driver's own cache
    /// may be why the last save or load failed.
    pub(super) fn cache_buster_for_saving(&self, history: &CrashHistory) -> Option<u64> {
        let failure = history.own.last_failure(Step::Save).or(history.own.last_failure(Step::Load));
        let anew = failure.map(|_| !self.fresh_cache_buster);
        anew.or(self.cache_buster(history))
    }
}

/// Whether a link may load or save the object that has this history. It asks in the middle of its compile.
pub(crate) fn permits_object(
    rules: &Rules,
    target: usize,
    place: Place,
    step: Step,
    history: &CrashHistory,
) -> bool {
    match step {
        Step::Save => rules.may_save(target, history, place).is_ok(),
        _ => rules.permit(history, step, place).is_ok(),
    }
}

pub(super) fn death_reason(death: &Death) -> Reason {
    let culprit = match (death.step, death.evidence) {
        (Some((step, _)), Some(_)) => step.activity(),
        _ => "the worker",
    };
    Reason::new(ReasonKind::Crashed, format!("{culprit} {}", death.detail))
}

pub(super) fn refuse_added_option(option: Option<&str>) -> Result<(), Reason> {
    let Some(option) = option else { return Ok(()) };
    Err(Reason::new(ReasonKind::Uncacheable, format!("an OpenCL layer added the option {option}")))
}
