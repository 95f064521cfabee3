//! How far one target has come on its way to an entry.

use super::actions::{Lookup, TargetReport};
use super::replies::Allowance;
use crate::base::keys::BinaryKind;
use crate::base::rules::TargetRules;
use crate::base::search::{Hit, Miss, Search, Sources};
use crate::base::step::{Place, Step};
use crate::crash::CrashHistory;
use crate::{BuildLog, Error, Origin, Reason, ReasonKind, SaveStatus};

pub(super) struct TargetProgress<'a> {
    pub rules: &'a TargetRules,
    pub state: TargetState,
    /// The crash history of the driver's own binary.
    pub history: CrashHistory,
    pub derived_history: Option<CrashHistory>,
    /// Whether the last look could read the folder.
    pub folder_access: Result<(), Reason>,
    /// Why a binary that this request makes is used and not stored.
    pub may_store_new: Result<(), Reason>,
    /// Why the target could not be loaded at first.
    pub miss_reason: Option<Reason>,
    /// The reason of the miss is that the entry lacks answers which the request needs.
    lacks_answers: bool,
    /// The checksums of the entries that have failed in this request.
    pub refused: Vec<u64>,
    /// Whether a compile has succeeded in this request, here or in a worker.
    pub was_compiled: bool,
    /// Whether a worker has survived the compile as the application would make it.
    pub worker_survived_compile: bool,
    pub quick_save: QuickSave,
    /// The time allowed for the latest save.
    pub allowance: Allowance,
    /// Whether asking for the binary leaves the program that was compiled here unfit for launches.
    pub is_spoilt_by_save: bool,
    pub has_tried_to_derive: bool,
    pub save_status: Option<SaveStatus>,
    pub is_save_put_off: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum QuickSave {
    NotTried,
    Tried,
    /// The quick save met a surprise, so the usual save follows.
    Failed,
}

/// A target goes through the rounds in their order, and stops at the first that finds an entry:
///
/// `First` look, `NeedsTurn`, `AfterTurn` look, `Remote` look, `NeedsCompile`, `NoEntry`.
///
/// An entry that this request has made counts as found in the round `AfterCompile`.
pub(super) enum TargetState {
    Looking(Round, BinaryKind),
    Found(Round, Hit),
    NeedsTurn,
    NeedsCompile,
    /// No entry is to be had, so the whole program must be built from source.
    NoEntry,
    DoesNotCompile(Error),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Round {
    First,
    /// Another builder may have saved the entry while we waited.
    AfterTurn,
    Remote,
    AfterCompile,
    /// The application has rejected the loaded program, so only the crash history is read.
    AfterRejection,
}

impl<'a> TargetProgress<'a> {
    pub fn new(rules: &'a TargetRules) -> Self {
        Self {
            rules,
            state: TargetState::Looking(Round::First, rules.best_kind()),
            history: CrashHistory::empty(rules.keys),
            derived_history: rules.derived.map(|(_, keys)| CrashHistory::empty(keys)),
            folder_access: Ok(()),
            may_store_new: Ok(()),
            miss_reason: None,
            lacks_answers: false,
            refused: Vec::new(),
            was_compiled: false,
            save_status: None,
            worker_survived_compile: false,
            quick_save: QuickSave::NotTried,
            allowance: Allowance::default(),
            is_spoilt_by_save: false,
            has_tried_to_derive: false,
            is_save_put_off: false,
        }
    }

    pub fn history_of(&self, kind: BinaryKind) -> &CrashHistory {
        self.derived_history
            .as_ref()
            .filter(|_| kind != BinaryKind::Executable)
            .unwrap_or(&self.history)
    }

    pub fn histories_mut(&mut self) -> impl Iterator<Item = &mut CrashHistory> {
        self.derived_history.iter_mut().chain([&mut self.history])
    }

    pub fn hit(&self) -> Option<Hit> {
        if let TargetState::Found(_, hit) = self.state { Some(hit) } else { None }
    }

    pub fn has_derived_hit(&self) -> bool {
        self.hit().is_some_and(|hit| hit.kind != BinaryKind::Executable)
    }

    pub fn begin_round(&mut self, round: Round) {
        self.state = TargetState::Looking(round, self.rules.best_kind());
    }

    pub fn search(&self, target: usize, kind: BinaryKind, sources: Sources) -> Search {
        let explains = kind == BinaryKind::Executable && self.miss_reason.is_none();
        Search { target, kind, sources, skip: self.refused.clone(), explains }
    }

    /// Keeps what a look has learnt. Returns its hit, or why it has none if it says.
    pub fn absorb(&mut self, lookup: Lookup) -> Result<Hit, Option<Reason>> {
        let Lookup { history, hit, miss } = lookup;
        self.folder_access = match &miss {
            Some(Miss::Unreadable(reason)) => Err(reason.clone()),
            _ => Ok(()),
        };
        let failure = [Step::Load, Step::Save]
            .into_iter()
            .find_map(|step| Some((step, history.own.last_failure(step)?)));
        let reason = miss.map(|miss| match (miss, failure) {
            (Miss::Absent(_), Some((step, detail))) => {
                Reason::new(ReasonKind::Crashed, format!("last time, {} {detail}", step.activity()))
            }
            (Miss::Absent(reason) | Miss::Damaged(reason) | Miss::Unreadable(reason), _) => reason,
        });
        if let Some(held) = self.histories_mut().find(|held| held.keys == history.keys) {
            *held = history;
        }
        hit.ok_or(reason)
    }

    /// Ends a look: with its hit, or by moving on to the next kind of binary or the next round.
    pub fn end_look(&mut self, found: Result<Hit, Option<Reason>>) {
        let TargetState::Looking(round, kind) = self.state else { return };
        self.state = match found {
            Ok(hit) => TargetState::Found(round, hit),
            Err(_) if kind != BinaryKind::Executable => {
                TargetState::Looking(round, BinaryKind::Executable)
            }
            Err(reason) => {
                self.miss_reason = self.miss_reason.take().or(reason);
                match round {
                    Round::First => TargetState::NeedsTurn,
                    Round::AfterTurn => TargetState::Looking(Round::Remote, self.rules.best_kind()),
                    Round::Remote => TargetState::NeedsCompile,
                    Round::AfterCompile | Round::AfterRejection => TargetState::NoEntry,
                }
            }
        };
    }

    /// Gives up the entry that was found, and looks for another.
    pub fn pass_over(&mut self, reason: &Reason) {
        self.look_further(reason, false);
    }

    /// Passes over an entry that is sound, but lacks answers which the request needs.
    pub fn pass_over_for_answers(&mut self, reason: &Reason) {
        self.look_further(reason, true);
    }

    fn look_further(&mut self, reason: &Reason, lacks_answers: bool) {
        let TargetState::Found(round, hit) = self.state else { return };
        self.refused.push(hit.checksum);
        self.state = TargetState::Looking(round, hit.kind);
        if round == Round::Remote {
            // The remote store has only one entry for a key.
            self.end_look(Err(None));
        }
        if hit.kind == BinaryKind::Executable && !self.was_compiled {
            (self.miss_reason, self.lacks_answers) = (Some(reason.clone()), lacks_answers);
        } else if hit.kind == BinaryKind::Executable && !lacks_answers {
            self.save_status = Some(reason.clone().into());
        }
    }

    /// A new entry would lack the same answers as the one that was passed over.
    pub fn would_use_new_entry(&self) -> Result<(), Reason> {
        self.miss_reason.clone().filter(|_| self.lacks_answers).map_or(Ok(()), Err)
    }

    /// Stops trying to get an entry.
    pub fn give_up(&mut self, reason: Reason) {
        self.miss_reason.get_or_insert_with(|| reason.clone());
        self.save_status = Some(reason.into());
        self.state = TargetState::NoEntry;
    }

    pub fn has_failed_to_compile(&self) -> bool {
        self.history.own.last_failure(Step::Compile).is_some()
    }

    /// An earlier request's compile speaks for this one only if the key covers all its inputs.
    pub fn is_known_to_compile(&self) -> bool {
        self.worker_survived_compile
            || (self.rules.cacheable().is_ok() && self.history.own.compiled_in_worker)
    }

    /// Equal devices are compiled for once, and each gets the log.
    pub fn does_not_compile(&mut self, code: i32, options: String, logs: &[BuildLog]) {
        let logs = std::iter::repeat_n(logs, self.rules.device_count).flatten().cloned().collect();
        self.state = TargetState::DoesNotCompile(Error::Build { code, options, logs });
    }

    pub fn compile_error(&self) -> Option<Error> {
        if let TargetState::DoesNotCompile(error) = &self.state {
            Some(error.clone())
        } else {
            None
        }
    }

    pub fn compiler_crashed(&self, detail: String, place: Place) -> Error {
        let retry_in = self.history.own.retry_in(Step::Compile, place, self.history.now);
        Error::CompilerCrashed { device: self.rules.device_name.clone(), detail, retry_in }
    }

    /// The target's report, if the whole program is loaded.
    pub fn report_loaded(&self) -> TargetReport {
        match self.hit().filter(|_| !self.was_compiled) {
            Some(hit) => TargetReport::new(hit.origin, None),
            None => self.report_compiled(),
        }
    }

    /// The target's report, if the whole program is built from source.
    pub fn report_compiled(&self) -> TargetReport {
        let other_device = || Reason::new(ReasonKind::OtherDevice, "another device has no binary");
        let own_reason =
            self.miss_reason.clone().filter(|_| self.hit().is_none() || self.save_status.is_some());
        TargetReport {
            save_status: Some(self.save_status.clone().unwrap_or_else(|| other_device().into())),
            is_save_put_off: self.is_save_put_off,
            has_fatal_binary: self.history.has_fatal_binary(),
            ..TargetReport::new(Origin::Source, Some(own_reason.unwrap_or_else(other_device)))
        }
    }
}
