//! The first half of the way: finding entries, and loading them once they are proven.

use std::sync::Arc;

use super::delegate::Trial;
use super::job::Saving;
use super::load::{kernel_names, load, prove};
use super::program::{Body, Loaded, Program};
use super::way::Way;
use crate::cl::ProgramHandle;
use crate::digest::{Hasher, Key};
use crate::guard::{Proof, Standing, Step, Subject};
use crate::key::Form;
use crate::store::{Area, Entry};
use crate::{Device, DeviceReport, Mode, Origin, Reason, ReasonKind, Result, SaveStatus};

/// How far one target has come.
#[derive(Default)]
pub(super) struct Need {
    /// The last look found an entry.
    pub is_found: bool,
    pub was_compiled: bool,
    /// Why it could not be loaded at first.
    pub reason: Option<Reason>,
    pub save_status: Option<SaveStatus>,
    /// What the remote store gave, once it has been asked.
    fetched: Option<Vec<Arc<Entry>>>,
    /// The checksums of the entries that have failed in this request.
    refused: Vec<u64>,
}

pub(super) struct Found {
    entry: Arc<Entry>,
    origin: Origin,
    standing: Standing,
}

impl Way {
    /// Loads the program, if every target has an entry that works.
    pub fn load(&mut self) -> Result<Option<Program>> {
        for &form in self.plan.forms() {
            // Every target is looked for, so that each has its reason.
            while let Some(found) = (0..self.needs.len())
                .map(|index| self.find(index, form))
                .collect::<Vec<_>>()
                .into_iter()
                .collect::<Option<Vec<_>>>()
            {
                match self.load_found(&found, form)? {
                    Ok(program) => {
                        self.add_native_code(form);
                        return Ok(Some(program));
                    }
                    Err(reason) => self.pass_over(&found, form, &reason),
                }
            }
        }
        Ok(None)
    }

    pub fn find(&mut self, index: usize, form: Form) -> Option<Found> {
        let found = self.look(index, form);
        if form == Form::Executable {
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
        let fetch = |&form: &Form| {
            let standing = plan.standing(target, form);
            plan.permit(&standing, Step::Load).ok()?;
            // An object that failed here before would fail again, and needs replacing.
            standing.own.suspicion(Step::Load).is_none().then_some(())?;
            let entry = plan
                .core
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
        let outlook = |index| match self.find(index, Form::Executable) {
            Some(found) => match found.standing.own.proof {
                Some(Proof { checksum, loses_argument_names: true })
                    if checksum == found.entry.checksum
                        && self.plan.recipe.needs_argument_names =>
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
    fn look(&self, index: usize, form: Form) -> Result<Found, Option<Reason>> {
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
        let prebuilt = plan.core.prebuilt(key).take_while(|_| !is_rebuild);
        let found = (fetched.map(|entry| (Arc::clone(entry), Origin::Remote)))
            .chain(local.flatten().map(|entry| (Arc::new(entry), Origin::Disk)))
            .chain(prebuilt.map(|entry| (Arc::new(entry), Origin::Prebuilt)))
            .find(|(entry, _)| !need.refused.contains(&entry.checksum));
        found.map(|(entry, origin)| Found { entry, origin, standing }).ok_or(absence)
    }

    /// The inner error is why these entries are of no use.
    fn load_found(&self, found: &[Found], form: Form) -> Result<Result<Program, Reason>> {
        let plan = &self.plan;
        let subjects: Vec<_> = found.iter().map(|found| found.standing.subject).collect();
        let entries: Vec<_> =
            plan.devices.iter().map(|(device, target)| (device, &*found[*target].entry)).collect();
        let (proof_key, checksum) = proof_of(&entries);
        let record = if let [_] = entries[..] {
            found[0].standing.own.proof
        } else {
            plan.guard().record(proof_key).proof
        };
        let is_suspect =
            found.iter().any(|found| found.standing.own.suspicion(Step::Load).is_some());
        let mut loses_names = record
            .filter(|proof| proof.checksum == checksum && !is_suspect)
            .map(|proof| proof.loses_argument_names);
        let note_proof = |loses_argument_names| {
            plan.note_proof(proof_key, Proof { checksum, loses_argument_names })
        };

        if loses_names.is_none() {
            let sent: Vec<_> =
                found.iter().map(|found| (found.standing.subject, &*found.entry)).collect();
            match plan.try_in_worker(&sent)? {
                Trial::Passed { loses_argument_names } => {
                    note_proof(loses_argument_names);
                    loses_names = Some(loses_argument_names);
                }
                Trial::Failed(reason) => return Ok(Err(reason)),
                Trial::NoWorker if form == Form::Native => {
                    return Ok(Err(Reason::new(
                        ReasonKind::Setting,
                        "machine code must be proven in a worker",
                    )));
                }
                Trial::NoWorker => {}
            }
        }
        if loses_names == Some(true) && plan.recipe.needs_argument_names {
            return Ok(Err(argument_names_lost()));
        }

        // A suspicion is cleared only by a load that includes creating every kernel.
        let is_thorough = loses_names.is_none() || is_suspect;
        let canary = plan.guard().watch(Step::Load, &subjects);
        let loaded = load(&plan.context, &entries, &plan.recipe.options).and_then(|handle| {
            let loses_names =
                if is_thorough { prove(&handle, &entries)? } else { loses_names == Some(true) };
            Ok((handle, loses_names))
        });
        let checked = match &loaded {
            Ok((_, loses_names)) => self.check(found, &entries, &subjects, *loses_names),
            Err(_) => Ok(()),
        };
        drop(canary);
        let (handle, lost_names) = match (loaded, checked) {
            (Err(why), _) => return Ok(Err(plan.refuse(Step::Load, &subjects, &why))),
            (_, Err(why)) => return Ok(Err(plan.refuse(Step::Check, &subjects, &why))),
            (Ok(loaded), Ok(())) => loaded,
        };
        found.iter().for_each(|found| plan.guard().succeeded(Step::Load, &found.standing));
        if loses_names.is_none() {
            note_proof(lost_names);
        }
        if lost_names && plan.recipe.needs_argument_names {
            return Ok(Err(argument_names_lost()));
        }
        Ok(Ok(self.finish_loaded(handle, found, subjects, lost_names, is_thorough)))
    }

    /// Runs the caller's check on a program of its own, because a launch changes program-scope
    /// variables.
    fn check(
        &self,
        found: &[Found],
        entries: &[(&Device, &Entry)],
        subjects: &[Subject],
        lost_names: bool,
    ) -> Result<(), String> {
        let Some(check) = &self.plan.policy.check else { return Ok(()) };
        let handle = load(&self.plan.context, entries, &self.plan.recipe.options)?;
        check(&self.finish_loaded(handle, found, subjects.to_vec(), lost_names, true))
            .map_err(|error| format!("failed: {error}"))
    }

    fn pass_over(&mut self, found: &[Found], form: Form, reason: &Reason) {
        for (need, found) in self.needs.iter_mut().zip(found) {
            need.refused.push(found.entry.checksum);
            match (form, need.was_compiled) {
                (Form::Executable, false) => need.reason = Some(reason.clone()),
                (Form::Executable, true) if reason.kind() != ReasonKind::ArgumentNames => {
                    need.save_status = Some(reason.clone().into())
                }
                _ => {}
            }
        }
    }

    /// Makes machine code for entries that were saved before it was asked for.
    fn add_native_code(&self, loaded: Form) {
        let plan = &self.plan;
        if loaded == Form::Native || !plan.forms().contains(&Form::Native) || !plan.has_worker() {
            return;
        }
        for (target, _) in plan
            .targets
            .iter()
            .zip(&self.needs)
            .filter(|(_, need)| !need.was_compiled && need.refused.is_empty())
        {
            if plan.may_save(target, &plan.standing(target, Form::Native)).is_ok() {
                plan.save_in_background(target, Saving::Replace);
            }
        }
    }

    fn finish_loaded(
        &self,
        handle: ProgramHandle,
        found: &[Found],
        subjects: Vec<Subject>,
        lost_names: bool,
        is_tried: bool,
    ) -> Program {
        let describe = |(device, target): &(Device, usize)| {
            let (need, found) = (&self.needs[*target], &found[*target]);
            DeviceReport {
                device: device.clone(),
                origin: if need.was_compiled { Origin::Source } else { found.origin },
                reason: need.reason.clone().filter(|_| need.was_compiled),
                save_status: need.was_compiled.then_some(SaveStatus::Saved),
                build_log: found.entry.about.log.clone(),
            }
        };
        let compile_time = found.iter().fold(Default::default(), |sum, found| {
            found.entry.about.compile_time.saturating_add(sum)
        });
        let report =
            self.report(self.plan.devices.iter().map(describe).collect(), compile_time, lost_names);
        let loaded = Loaded::new(handle, kernel_names(&found[0].entry), subjects, is_tried);
        Program::new(Arc::clone(&self.plan), Body::Loaded(loaded), report)
    }
}

impl super::plan::Plan {
    fn local_entry(&self, key: Key) -> Result<Option<Entry>, Reason> {
        let folder = self.folder()?;
        folder.use_entry(key).map_err(|damage| {
            if self.mode != Mode::ReadOnly {
                folder.remove(Area::Entries, key);
            }
            let reason =
                Reason::new(ReasonKind::Damaged, format!("its entry is damaged: {damage}"));
            log::warn!("{}: {reason}", self.recipe.label());
            reason
        })
    }

    fn explain_absence(&self, index: usize) -> Reason {
        let target = &self.targets[index];
        let record = self.standing(target, Form::Executable).own;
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

/// Under which key, and with which checksum, a load of these entries together is proven.
fn proof_of(entries: &[(&Device, &Entry)]) -> (Key, u64) {
    if let [(_, entry)] = entries {
        return (entry.key, entry.checksum);
    }
    let mut keys: Vec<_> = entries.iter().map(|(_, entry)| entry.key.0).collect();
    keys.sort_unstable();
    let checksum = entries.iter().fold(0_u64, |sum, (_, entry)| sum.wrapping_add(entry.checksum));
    (Hasher::default().field(keys.as_flattened()).finish(), checksum)
}

fn argument_names_lost() -> Reason {
    Reason::new(ReasonKind::ArgumentNames, "this driver's binaries lose argument names")
}
