//! Where to look for an entry, and what to make of the answer.

use super::actions::{Action, Lookup};
use super::state::Build;
use super::target::{Round, TargetState};
use crate::base::keys::BinaryKind;
use crate::base::rules::Goal;
use crate::base::search::{Miss, Sources};
use crate::base::step::Step;
use crate::{Mode, Reason, ReasonKind, SaveStatus};

pub(super) fn look(build: &mut Build<'_>, index: usize, round: Round, kind: BinaryKind) {
    let target = &build.targets[index];
    let sources = match may_search(build, index, round, kind) {
        Err(_) => Sources::None,
        Ok(()) if build.rules.mode == Mode::Rebuild => Sources::Folder,
        Ok(()) => Sources::FolderAndPrebuilt,
    };
    let (search, history) = (target.search(index, kind, sources), target.history_of(kind));
    if round != Round::Remote {
        return build.ask(Action::LookUp(search));
    }
    // An object that failed to load here before would fail again, and needs replacing.
    let is_of_use = sources != Sources::None
        && target.would_use_new_entry().is_ok()
        && history.own.last_failure(Step::Load).is_none()
        && build.rules.permit(history, Step::Load, build.first_attempt_in).is_ok();
    if is_of_use {
        let keeps = target.folder_access.is_ok()
            && build.rules.may_save(index, history, build.first_attempt_in).is_ok();
        build.ask(Action::Fetch { search, keeps });
    } else {
        build.targets[index].end_look(Err(None));
    }
}

fn may_search(
    build: &Build<'_>,
    index: usize,
    round: Round,
    kind: BinaryKind,
) -> Result<(), Option<Reason>> {
    build.rules.targets[index].cacheable()?;
    let is_saved = matches!(build.targets[index].save_status, Some(SaveStatus::Saved));
    match round {
        Round::AfterRejection => Err(None),
        // The program whose binaries are wanted has just been rebuilt.
        _ if build.rules.goal == Goal::Binaries && kind == BinaryKind::Executable => Ok(()),
        // The old entry is still there if it could not be deleted.
        Round::AfterCompile if build.rules.mode == Mode::Rebuild && !is_saved => Err(None),
        Round::AfterCompile => Ok(()),
        _ if build.rules.mode == Mode::Rebuild => {
            Err(Some(Reason::new(ReasonKind::Setting, "the mode is rebuild")))
        }
        _ => Ok(()),
    }
}

pub(super) fn on_lookup(build: &mut Build<'_>, index: usize, lookup: Result<Box<Lookup>, Reason>) {
    let TargetState::Looking(round, kind) = build.targets[index].state else { return };
    if let Ok(Lookup { history, miss: Some(Miss::Damaged(_)), .. }) = lookup.as_deref()
        && build.rules.mode != Mode::ReadOnly
    {
        build.ask(Action::RemoveEntry(history.keys.key));
    }
    let allowed = may_search(build, index, round, kind);
    let target = &mut build.targets[index];
    let lookup = match lookup {
        Ok(lookup) => lookup,
        // The unread history may hold a verdict, so nothing is loaded or saved on its word.
        Err(reason) if round == Round::AfterTurn => return target.give_up(reason),
        Err(reason) => {
            target.folder_access = Err(reason.clone());
            return target.end_look(Err(Some(reason)));
        }
    };
    let found = target.absorb(*lookup);
    let permitted = build.rules.permit(target.history_of(kind), Step::Load, build.first_attempt_in);
    target.end_look(allowed.and(permitted.map_err(Some)).and(found));
}
