//! What is known of one program on one driver, and how news changes it. No I/O.

use std::time::Duration;

use super::record::{Evidence, Failure, Names, Proof, Record, Verdict};
use crate::base::keys::CrashKeys;
use crate::base::step::{Place, Refusal, Step};

/// A program's record and its driver's, as they were read at the time `now`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CrashHistory {
    pub keys: CrashKeys,
    pub own: Record,
    pub driver: Record,
    /// The time in seconds since 1970.
    pub now: u64,
}

/// Something that has happened and is worth remembering.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    Failed(Step, Failure),
    Succeeded(Step, Place),
    CompiledInWorker,
    /// The compiler came back when it was given this cache buster, or none.
    CacheBuster(Option<u64>),
    Proven(Proof),
    /// The entry has this size, which is too large to keep.
    Oversize(u64),
    /// The compile took this time, which is too short to be worth saving.
    ShortCompile(Duration),
    /// The option that another layer added to the compile, or none.
    AddedOption(Option<String>),
    SavePutOff,
    /// A save has passed this budget.
    SaveGivenUp(Duration),
    /// A compile of this time has not led to an entry.
    CompiledInVain(Duration),
    /// The driver's binaries have a format which a quick save cannot handle.
    UnknownFormat,
    /// Whether the driver's machine code has passed its test.
    TestedMachineCode(bool),
    /// Whom the failures on record concern, in words for a listing.
    Named(Names),
}

impl CrashHistory {
    pub fn empty(keys: CrashKeys) -> Self {
        Self { keys, own: Record::default(), driver: Record::default(), now: 0 }
    }

    /// Whether nothing is on record of this program.
    pub fn is_new(&self) -> bool {
        self.own == Record::default()
    }

    /// Whether the program's last load or check has failed.
    pub fn has_condemned_entry(&self) -> bool {
        self.own.last_failure(Step::Load).or(self.own.last_failure(Step::Check)).is_some()
    }

    /// The verdict that forbids `step` in `place` to a request with this time limit.
    pub fn verdict(&self, step: Step, place: Place, limit: Duration) -> Option<&Verdict> {
        let find = |(record, step)| Record::verdict(record, step, place, limit, self.now);
        // A binary that computes wrong results must not be loaded either.
        let check = (step == Step::Load).then_some((&self.own, Step::Check));
        [(&self.own, step)].into_iter().chain(check).chain([(&self.driver, step)]).find_map(find)
    }

    /// Whether a worker has died or hung in asking for the binary.
    pub fn has_fatal_binary(&self) -> bool {
        let verdict = self.verdict(Step::Save, Place::Application, Duration::ZERO);
        verdict.is_some_and(Verdict::is_witnessed)
    }

    pub fn apply(&mut self, change: &Change) {
        match *change {
            Change::Failed(step, ref failure) => {
                self.own.fail(step, self.keys.key, failure, self.now);
                if matches!(step, Step::Load | Step::Save) && self.keys.driver != self.keys.key {
                    self.driver.fail_driver(step, self.keys.key, failure, self.now);
                }
            }
            Change::Succeeded(step, place) => {
                self.own.succeed(step, place);
                self.driver.succeed(step, place);
            }
            Change::CompiledInWorker => self.own.compiled_in_worker = true,
            Change::CacheBuster(cache_buster) => self.own.cache_buster = cache_buster,
            Change::Proven(proof) => self.own.proof = Some(proof),
            Change::Oversize(size) => self.own.oversize = size,
            Change::SavePutOff => self.own.saves_put_off = self.own.saves_put_off.saturating_add(1),
            Change::ShortCompile(time) => self.own.short_compile = Some(time),
            Change::AddedOption(ref option) => self.own.added_option.clone_from(option),
            Change::SaveGivenUp(budget) => {
                self.own.slow_saves.give_up(&mut self.driver.slow_saves, budget)
            }
            Change::CompiledInVain(time) => {
                self.own.slow_saves.add_compile(&mut self.driver.slow_saves, time)
            }
            Change::UnknownFormat => self.driver.has_unknown_format = true,
            Change::Named(ref names) => {
                self.own.name_failures(names.clone());
                self.driver.name_failures(Names { program: None, ..names.clone() });
            }
            Change::TestedMachineCode(is_sound) => {
                self.driver.is_machine_code_sound = Some(is_sound)
            }
        }
    }
}

impl Change {
    pub fn refused(step: Step, refusal: &Refusal, process: u64) -> Self {
        Self::Failed(
            step,
            Failure { evidence: Evidence::Refusal, process, detail: refusal.to_string() },
        )
    }

    /// Whether the stored binary may be at fault, and so should be deleted.
    pub fn condemns_entry(&self) -> bool {
        matches!(self, Self::Failed(Step::Load | Step::Check, _))
    }
}
