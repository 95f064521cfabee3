//! Finding entries: in the folder, in the prebuilt sources, and in the remote store.

use std::sync::Arc;

use super::plan::Plan;
use super::way::Build;
use crate::crash::{CrashHistory, Proof, Step};
use crate::digest::Key;
use crate::key::BinaryKind;
use crate::store::{Bucket, Entry};
use crate::{Device, DeviceReport, Mode, Origin, Reason, ReasonKind, SaveStatus};

/// How far one target has come.
#[derive(Default)]
pub(super) struct TargetState {
    /// The last look found an entry.
    pub is_found: bool,
    pub was_compiled: bool,
    /// Why it could not be loaded at first.
    pub reason: Option<Reason>,
    pub save_status: Option<SaveStatus>,
    /// What the remote store gave, once it has been asked.
    fetched: Option<Vec<Arc<Entry>>>,
    /// The checksums of the entries that have failed in this request.
    pub refused: Vec<u64>,
}

pub(super) struct Hit {
    pub entry: Arc<Entry>,
    pub origin: Origin,
    pub standing: CrashHistory,
}

impl Build {
    pub fn find(&mut self, index: usize, form: BinaryKind) -> Option<Hit> {
        let found = self.look(index, form);
        if form == BinaryKind::Executable {
            let need = &mut self.needs[index];
            need.is_found = found.is_ok();
            if let (Err(reason), None) = (&found, &need.reason) {
                need.reason =
                    Some(reason.clone().unwrap_or_else(|| self.plan.explain_absence(index)));
            }
        }
        found.ok()
    }

    /// Asks the remote store, once. Returns whether it had anything.
    pub fn fetch(&mut self, index: usize) -> bool {
        let (plan, need) = (&self.plan, &mut self.needs[index]);
        let target = &plan.targets[index];
        let has_useless_entry =
            need.reason.as_ref().is_some_and(|reason| reason.kind() == ReasonKind::ArgumentNames);
        if need.fetched.is_some()
            || has_useless_entry
            || plan.mode == Mode::Rebuild
            || plan.is_cacheable(target).is_err()
        {
            return false;
        }
        let fetch = |&form: &BinaryKind| {
            let standing = plan.standing(target, form);
            plan.permit(&standing, Step::Load).ok()?;
            // An object that failed here before would fail again, and needs replacing.
            standing.own.suspicion(Step::Load).is_none().then_some(())?;
            let entry = plan
                .shared
                .fetch(standing.subject.key)
                .filter(|entry| !need.refused.contains(&entry.checksum))?;
            if let Ok(folder) = plan.may_save(target, &standing) {
                // It is served from memory either way, and trouble is warned of.
                let _ = plan.keep(folder, &entry);
            }
            Some(Arc::new(entry))
        };
        let fetched: Vec<_> = plan.forms().iter().filter_map(fetch).collect();
        !need.fetched.insert(fetched).is_empty()
    }

    /// What a build would do now, without doing it.
    pub fn forecast(&mut self) -> Vec<DeviceReport> {
        let targets = self.needs.len();
        let outlook = |index| match self.find(index, BinaryKind::Executable) {
            Some(found) => match found.standing.own.proof {
                Some(Proof { checksum, loses_argument_names: true })
                    if checksum == found.entry.checksum && self.plan.spec.needs_argument_names =>
                {
                    (Origin::Source, Some(argument_names_lost()))
                }
                _ => (found.origin, None),
            },
            None => (Origin::Source, self.needs[index].reason.clone()),
        };
        let outlooks: Vec<_> = (0..targets).map(outlook).collect();
        let describe = |(device, target): &(Device, usize)| {
            let (origin, reason) = outlooks[*target].clone();
            DeviceReport {
                device: device.clone(),
                origin,
                reason,
                save_status: None,
                build_log: String::new(),
            }
        };
        self.plan.devices.iter().map(describe).collect()
    }

    /// `Err(None)` is a plain absence, which takes work to explain.
    fn look(&self, index: usize, form: BinaryKind) -> Result<Hit, Option<Reason>> {
        let (plan, need) = (&self.plan, &self.needs[index]);
        let target = &plan.targets[index];
        plan.is_cacheable(target)?;
        let is_rebuild = plan.mode == Mode::Rebuild;
        if is_rebuild && !need.was_compiled {
            return Err(Some(Reason::new(ReasonKind::Setting, "the mode is rebuild")));
        }
        let standing = plan.standing(target, form);
        plan.permit(&standing, Step::Load)?;

        let key = standing.subject.key;
        let mut absence = None;
        let fetched = need.fetched.iter().flatten().filter(|entry| entry.key == key);
        let local = std::iter::once_with(|| {
            plan.local_entry(key).unwrap_or_else(|reason| {
                absence = Some(reason);
                None
            })
        });
        let prebuilt = plan.shared.prebuilt(key).take_while(|_| !is_rebuild);
        let found = (fetched.map(|entry| (Arc::clone(entry), Origin::Remote)))
            .chain(local.flatten().map(|entry| (Arc::new(entry), Origin::Disk)))
            .chain(prebuilt.map(|entry| (Arc::new(entry), Origin::Prebuilt)))
            .find(|(entry, _)| !need.refused.contains(&entry.checksum));
        found.map(|(entry, origin)| Hit { entry, origin, standing }).ok_or(absence)
    }
}

impl Plan {
    fn local_entry(&self, key: Key) -> Result<Option<Entry>, Reason> {
        let folder = self.folder()?;
        folder.use_entry(key).map_err(|error| {
            let damage = match error {
                crate::store::ReadError::Damaged(damage) => damage,
                crate::store::ReadError::Unreadable(error) => {
                    return Reason::new(ReasonKind::Storage, error);
                }
            };
            if self.mode != Mode::ReadOnly {
                folder.remove(Bucket::Entries, key);
            }
            let reason =
                Reason::new(ReasonKind::Damaged, format!("its entry is damaged: {damage}"));
            log::warn!("{}: {reason}", self.spec.label());
            reason
        })
    }

    fn explain_absence(&self, index: usize) -> Reason {
        let target = &self.targets[index];
        let record = self.standing(target, BinaryKind::Executable).own;
        let suspicion = [Step::Load, Step::Save]
            .into_iter()
            .find_map(|step| Some((step, record.suspicion(step)?)));
        match (suspicion, self.folder()) {
            (Some((step, detail)), _) => {
                Reason::new(ReasonKind::Crashed, format!("last time, {} {detail}", step.activity()))
            }
            (None, Ok(folder)) => self.explain_miss(target, folder),
            (None, Err(reason)) => reason,
        }
    }
}

pub(super) fn argument_names_lost() -> Reason {
    Reason::new(ReasonKind::ArgumentNames, "this driver's binaries lose argument names")
}
