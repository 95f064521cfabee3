//! What a request may do, and what a failure means.

use std::time::Duration;

use crate::base::query::Differences;
use crate::crash::{
    Change, CrashHistory, CrashKeys, Evidence, Failure, Place, Proof, Step, Verdict,
};
use crate::key::BinaryKind;
use crate::store::frame::disk_size;
use crate::worker::{Death, TimeLimit};
use crate::{Mode, Query, Reason, ReasonKind};

/// Where saving is slow and there is no worker, each source build earns the save of this many
/// kernels. One kernel's save costs as much as two to five hits win back.
const KERNELS_PER_BUILD: usize = 8;

/// All that the policy knows of a request and its settings.
#[derive(Clone)]
pub(crate) struct Rules {
    pub mode: Mode,
    pub limit: TimeLimit,
    /// Never empty.
    pub targets: Vec<TargetRules>,
    /// The context has one device only, so a program that is built in it can be saved from.
    pub has_lone_device: bool,
    pub has_worker: bool,
    pub requires_worker: bool,
    /// The caller wants the program's binaries from its entries, and no program.
    pub wants_binaries: bool,
    /// False if the caller waits for a save however long it takes.
    pub has_save_budget: bool,
    /// False if the entry is wanted for more than this machine's next start.
    pub may_put_off_save: bool,
    pub has_check: bool,
    pub needs_argument_names: bool,
    pub needs_exact_answers: bool,
    /// Asking for the binary takes long and leaves the program unfit for launches, while a second
    /// compile is quick.
    pub saves_slowly: bool,
    /// A worker with a private driver cache can get round that.
    pub has_quick_save: bool,
    pub min_compile_time: Duration,
    pub max_size: u64,
    pub file_size_limit: u64,
    /// This process, as failures name it.
    pub process: u64,
    /// A random number, for a cache buster that has never been used.
    pub fresh_cache_buster: u64,
}

/// A *target* is a group of equal devices, which share one entry.
#[derive(Clone)]
pub(crate) struct TargetRules {
    pub keys: CrashKeys,
    /// The kind and the keys of a binary that is made from the driver's own, and is wanted before it.
    pub derived: Option<(BinaryKind, CrashKeys)>,
    pub device_name: String,
    pub device_count: usize,
    /// Why the key cannot stand for the program.
    pub uncacheable_reason: Option<Reason>,
    /// Whether a binary that cannot be stored is still worth taking from the worker, to spare the
    /// application a compile of its own.
    pub hands_over: bool,
}

impl TargetRules {
    /// The kind of binary to look for first.
    pub fn best_kind(&self) -> BinaryKind {
        self.derived.map_or(BinaryKind::Executable, |(kind, _)| kind)
    }

    pub fn keys_of(&self, kind: BinaryKind) -> CrashKeys {
        self.derived.filter(|(own, _)| *own == kind).map_or(self.keys, |(_, keys)| keys)
    }

    pub fn all_keys(&self) -> impl Iterator<Item = CrashKeys> {
        self.derived.map(|(_, keys)| keys).into_iter().chain([self.keys])
    }

    pub fn cacheable(&self) -> Result<(), Reason> {
        self.uncacheable_reason.clone().map_or(Ok(()), Err)
    }

    /// What a worker's death counts as, if anything.
    pub fn failure_of(&self, death: &Death) -> Option<(CrashKeys, Change)> {
        let (step, keys) = death.step?;
        let evidence = match death.evidence? {
            // The next edit may mend it, and the key would not notice.
            Evidence::Crash if self.uncacheable_reason.is_some() => Evidence::Unclear,
            evidence => evidence,
        };
        // A worker that could not check the device's identity has other keys than we have.
        let keys = if step == Step::Compile { self.keys } else { keys };
        Some((keys, Change::Failed(step, death.failure(evidence))))
    }
}

impl Rules {
    pub fn verdict<'a>(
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
    pub fn permit(&self, history: &CrashHistory, step: Step, place: Place) -> Result<(), Reason> {
        if history.driver.has_failed_probe() && self.heeds_verdicts() {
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
    pub fn may_save(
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
    pub fn may_take_binary(&self, history: &CrashHistory, place: Place) -> Result<(), Reason> {
        self.permit(history, Step::Load, place)?;
        self.permit(history, Step::Save, place)?;
        if self.has_save_budget && !history.own.slow_saves.is_due(history.driver.slow_saves) {
            let text = "saving took too long before, and waits until the compiles have cost more";
            return Err(Reason::new(ReasonKind::SlowSave, text));
        }
        Ok(())
    }

    pub fn is_worth_saving(&self, compile_time: Duration) -> Result<(), Reason> {
        if compile_time < self.min_compile_time {
            let text = "it compiles faster than the minimum time";
            return Err(Reason::new(ReasonKind::Setting, text));
        }
        Ok(())
    }

    /// Whether a save in the application is likely to win back its cost. The more often a program has
    /// been built, the more often it is likely to be built again.
    pub fn has_earned_save(&self, history: &CrashHistory, kernels: usize) -> Result<(), Reason> {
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
    pub fn check_answers(&self, proof: Option<Proof>) -> Result<(), Reason> {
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
    pub fn cache_buster(&self, history: &CrashHistory) -> Option<u64> {
        // A rebuild must not take from the driver's cache what it is meant to replace. The fresh
        // number itself is kept for a second try.
        let anew = (self.mode == Mode::Rebuild).then_some(!self.fresh_cache_buster);
        anew.or(history.own.cache_buster)
    }

    /// The same for a compile that is to be saved. A damaged file in the driver's own cache may be
    /// why the last save or load failed.
    pub fn cache_buster_for_saving(&self, history: &CrashHistory) -> Option<u64> {
        let failure = history.own.last_failure(Step::Save).or(history.own.last_failure(Step::Load));
        let anew = failure.map(|_| !self.fresh_cache_buster);
        anew.or(self.cache_buster(history))
    }

    /// Why an entry of this size cannot be kept.
    pub fn too_large(&self, size: u64) -> Option<Reason> {
        let limit = if disk_size(size) > self.max_size {
            format!("the cache's limit of {}", self.max_size)
        } else if size > self.file_size_limit {
            format!("this process's file size limit of {}", self.file_size_limit)
        } else {
            return None;
        };
        Some(Reason::new(ReasonKind::Setting, format!("its {size} bytes are over {limit}")))
    }

    /// A refusal by the driver or the application. `detail` follows the step's activity.
    pub fn refusal(&self, step: Step, detail: &str) -> (Change, Reason) {
        let (evidence, process) = (Evidence::Refusal, self.process);
        let failure = Failure { evidence, process, detail: detail.to_owned() };
        let reason = Reason::new(ReasonKind::Rejected, format!("{} {detail}", step.activity()));
        (Change::Failed(step, failure), reason)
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
