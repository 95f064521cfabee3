//! What a request may do, and what a result means. The application and its workers both ask here.

use std::time::Duration;

use super::actions::{Order, SaveError, SaveResult};
use crate::crash::{
    Change, CrashHistory, CrashKeys, Evidence, Failure, Place, Proof, Step, Verdict,
};
use crate::key::BinaryKind;
use crate::query::Differences;
use crate::store::frame::disk_size;
use crate::worker::{Death, News, Reply, Saving, TimeLimit};
use crate::{Mode, Query, Reason, ReasonKind, SaveStatus};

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
    pub defers_save: bool,
    /// The entry is wanted for more than this machine's next start, whatever its save costs.
    pub insists_on_save: bool,
    pub has_check: bool,
    pub needs_argument_names: bool,
    pub needs_exact_answers: bool,
    /// The driver takes long to hand over a binary, but is quick to compile a second time.
    pub saves_slowly: bool,
    /// The driver compiles again at a first launch, and a binary taken afterwards has that code.
    pub compiles_at_launch: bool,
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
    /// The keys of NVIDIA's machine code, if that is kept too.
    pub native_keys: Option<CrashKeys>,
    pub device_name: String,
    pub device_count: usize,
    /// Why the key cannot stand for the program.
    pub uncacheable_reason: Option<Reason>,
}

impl TargetRules {
    /// The kind of binary to look for first.
    pub fn best_kind(&self) -> BinaryKind {
        self.native_keys.map_or(BinaryKind::Executable, |_| BinaryKind::Native)
    }

    pub fn keys_of(&self, kind: BinaryKind) -> CrashKeys {
        self.native_keys.filter(|_| kind == BinaryKind::Native).unwrap_or(self.keys)
    }

    pub fn all_keys(&self) -> impl Iterator<Item = CrashKeys> {
        self.native_keys.into_iter().chain([self.keys])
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

    /// What the end of a worker's save means: the failure to record, and the status to report.
    pub fn after_worker_save(&self, news: &News) -> (Option<(CrashKeys, Change)>, SaveStatus) {
        let not_saved = |kind, text: String| (None, Reason::new(kind, text).into());
        match news {
            News::Replied(Reply::Saved) => (None, SaveStatus::Saved),
            News::Replied(Reply::NotSaved(reason)) => (None, Reason::from(reason.clone()).into()),
            News::LeftToFinish => (None, SaveStatus::Pending),
            News::Died(death) => {
                let failure = self.failure_of(death).map(|(keys, change)| match change {
                    // This compile has succeeded before, and only the save needed it again.
                    Change::Failed(Step::Compile, _) => {
                        (keys, Change::Failed(Step::Save, death.failure(Evidence::Refusal)))
                    }
                    change => (keys, change),
                });
                (failure, death_reason(death).into())
            }
            News::Unavailable(why) | News::Replied(Reply::Unable(why)) => {
                not_saved(ReasonKind::Setting, format!("the worker {why}"))
            }
            _ => not_saved(ReasonKind::Rejected, "its worker could not compile it again".into()),
        }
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
        self.permit(history, Step::Load, place)?;
        self.permit(history, Step::Save, place)?;
        self.too_large(history.own.oversize).map_or(Ok(()), Err)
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
        if self.saves_slowly && !self.insists_on_save && builds < wanted {
            let text = format!(
                "without a worker, saving {kernels} kernels is slow, so it waits for `flush` or for \
                 build {wanted}; this was build {builds}"
            );
            return Err(Reason::new(ReasonKind::Setting, text));
        }
        Ok(())
    }

    /// `native` is the history of the target's machine code, if that is kept.
    pub fn order(
        &self,
        target: usize,
        saving: Saving,
        cache_buster: Option<u64>,
        native: Option<&CrashHistory>,
    ) -> Order {
        let may_save = |history| self.may_save(target, history, Place::Worker).is_ok();
        let makes_native_code = saving != Saving::No && native.is_some_and(may_save);
        Order {
            target,
            saving,
            saves_later: false,
            cache_buster,
            uses_objects: true,
            makes_native_code,
        }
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
    /// why the last save failed.
    pub fn cache_buster_for_saving(&self, history: &CrashHistory) -> Option<u64> {
        let anew = history.own.last_failure(Step::Save).map(|_| !self.fresh_cache_buster);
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

    /// What the end of a save means: the changes to record, and the status to report.
    pub fn after_save(&self, result: SaveResult, place: Place) -> (Vec<Change>, SaveStatus) {
        let extracted = Change::Succeeded(Step::Save, place);
        match result {
            Ok(None) => (vec![extracted], SaveStatus::Saved),
            Ok(Some(proof)) => {
                let loaded = Change::Succeeded(Step::Load, place);
                (vec![Change::Proven(proof), extracted, loaded], SaveStatus::Saved)
            }
            Err(SaveError::Refused(step, detail)) => {
                let (failure, reason) = self.refusal(step, &detail);
                let extracted = (step != Step::Save).then_some(extracted);
                (extracted.into_iter().chain([failure]).collect(), reason.into())
            }
            Err(SaveError::TooLarge(size, reason)) => {
                (vec![extracted, Change::Oversize(size)], reason.into())
            }
            Err(SaveError::DriverCacheDamaged) => {
                let reason = Reason::new(ReasonKind::Damaged, "the driver's own cache is damaged");
                (vec![Change::CacheBuster(Some(self.fresh_cache_buster))], reason.into())
            }
            Err(SaveError::Other(reason)) => (Vec::new(), reason.into()),
        }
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

pub(crate) fn save_under_way() -> Reason {
    Reason::new(ReasonKind::SavePending, "an earlier build is still being saved")
}
