//! From entries to a program: proven first, then loaded, then checked.

use std::sync::Arc;
use std::time::Duration;

use super::delegate::Trial;
use super::load::{kernel_names, load, prove};
use super::lookup::{Hit, argument_names_lost};
use super::make::Saving;
use super::program::{Body, Loaded, Program};
use super::way::Build;
use crate::cl::ProgramHandle;
use crate::crash::{CrashKeys, Proof, Step};
use crate::digest::{Hasher, Key};
use crate::key::BinaryKind;
use crate::store::Entry;
use crate::{Device, DeviceReport, Origin, Reason, ReasonKind, Report, Result, SaveStatus};

impl Build {
    /// Loads the program, if every target has an entry that works.
    pub fn load(&mut self) -> Result<Option<Program>> {
        for &form in self.plan.forms() {
            while let Some(found) = self.find_all(form) {
                match Candidate::new(self, form, &found).load()? {
                    Ok(program) => {
                        self.add_native_code(form, program.report());
                        return Ok(Some(program));
                    }
                    Err(reason) => self.pass_over(&found, form, &reason),
                }
            }
        }
        Ok(None)
    }

    /// Every target is looked for, even after one is missing, so that each has its reason.
    fn find_all(&mut self, form: BinaryKind) -> Option<Vec<Hit>> {
        let found: Vec<_> =
            (0..self.needs.len()).filter_map(|index| self.find(index, form)).collect();
        (found.len() == self.needs.len()).then_some(found)
    }

    fn pass_over(&mut self, found: &[Hit], form: BinaryKind, reason: &Reason) {
        for (need, found) in self.needs.iter_mut().zip(found) {
            need.refused.push(found.entry.checksum);
            if form == BinaryKind::Executable && !need.was_compiled {
                need.reason = Some(reason.clone());
            } else if form == BinaryKind::Executable && reason.kind() != ReasonKind::ArgumentNames {
                need.save_status = Some(reason.clone().into());
            }
        }
    }

    /// Makes machine code for entries that were saved before it was asked for.
    fn add_native_code(&self, loaded: BinaryKind, report: &Report) {
        let plan = &self.plan;
        if loaded == BinaryKind::Native
            || !plan.forms().contains(&BinaryKind::Native)
            || !plan.has_worker()
        {
            return;
        }
        for (target, need) in plan.targets.iter().zip(&self.needs) {
            let is_untried = !need.was_compiled && need.refused.is_empty();
            if is_untried
                && plan.may_save(target, &plan.standing(target, BinaryKind::Native)).is_ok()
            {
                plan.save_in_background(target, Saving::Replace(report.compile_time));
            }
        }
    }
}

/// An entry for every target.
struct Candidate<'a> {
    way: &'a Build,
    form: BinaryKind,
    found: &'a [Hit],
    subjects: Vec<CrashKeys>,
    /// Per device.
    entries: Vec<(&'a Device, &'a Entry)>,
}

impl<'a> Candidate<'a> {
    fn new(way: &'a Build, form: BinaryKind, found: &'a [Hit]) -> Self {
        let subjects = found.iter().map(|found| found.standing.subject).collect();
        let entries =
            way.plan.devices.iter().map(|(device, target)| (device, &*found[*target].entry));
        Self { way, form, found, subjects, entries: entries.collect() }
    }

    /// The inner error is why these entries are of no use.
    fn load(&self) -> Result<Result<Program, Reason>> {
        let is_suspect =
            self.found.iter().any(|found| found.standing.own.suspicion(Step::Load).is_some());
        let mut proof = self.recorded_proof().filter(|_| !is_suspect);
        if proof.is_none() {
            match self.way.plan.try_in_worker(self.found)? {
                Trial::Passed { loses_argument_names } => {
                    proof = Some(self.record_proof(loses_argument_names))
                }
                Trial::Failed(reason) => return Ok(Err(reason)),
                Trial::NoWorker if self.form == BinaryKind::Native => {
                    return Ok(Err(Reason::new(
                        ReasonKind::Setting,
                        "machine code must be proven in a worker",
                    )));
                }
                Trial::NoWorker => {}
            }
        }
        if let Some(Err(reason)) = proof.map(|proof| self.has_needed_names(proof)) {
            return Ok(Err(reason));
        }
        // Only a load here that creates every kernel clears a suspicion.
        Ok(self.load_here(proof.filter(|_| !is_suspect)))
    }

    /// Without a proof, it makes one.
    fn load_here(&self, proof: Option<Proof>) -> Result<Program, Reason> {
        let plan = &self.way.plan;
        let canary = plan.guard().watch(Step::Load, &self.subjects);
        let loaded = self.load_and_check(proof);
        drop(canary);

        let (handle, loses_names) =
            loaded.map_err(|(step, why)| plan.refuse(step, &self.subjects, &why))?;
        for step in [Step::Load].into_iter().chain(plan.policy.check.as_ref().map(|_| Step::Check))
        {
            self.found.iter().for_each(|found| plan.guard().succeeded(step, &found.standing));
        }
        self.has_needed_names(proof.unwrap_or_else(|| self.record_proof(loses_names)))?;
        Ok(self.program(handle, loses_names, proof.is_none()))
    }

    fn load_and_check(
        &self,
        proof: Option<Proof>,
    ) -> Result<(ProgramHandle, bool), (Step, String)> {
        let plan = &self.way.plan;
        let in_load = |why| (Step::Load, why);
        let load = || load(&plan.context, &self.entries, &plan.spec.options).map_err(in_load);
        let handle = load()?;
        let loses_names = match proof {
            Some(proof) => proof.loses_argument_names,
            None => prove(&handle, &self.entries).map_err(in_load)?,
        };
        // On a program of its own, because a launch changes program-scope variables.
        if let Some(check) = &plan.policy.check {
            check(&self.program(load()?, loses_names, true))
                .map_err(|error| (Step::Check, format!("failed: {error}")))?;
        }
        Ok((handle, loses_names))
    }

    fn has_needed_names(&self, proof: Proof) -> Result<(), Reason> {
        if proof.loses_argument_names && self.way.plan.spec.needs_argument_names {
            return Err(argument_names_lost());
        }
        Ok(())
    }

    fn recorded_proof(&self) -> Option<Proof> {
        let (key, checksum) = self.proof_identity();
        let proof = match self.entries[..] {
            [_] => self.found[0].standing.own.proof,
            _ => self.way.plan.guard().record(key).proof,
        };
        proof.filter(|proof| proof.checksum == checksum)
    }

    fn record_proof(&self, loses_argument_names: bool) -> Proof {
        let (key, checksum) = self.proof_identity();
        let proof = Proof { checksum, loses_argument_names };
        self.way.plan.note_proof(key, proof);
        proof
    }

    /// Several binaries that load alone may still crash together, so they have a proof of their own.
    fn proof_identity(&self) -> (Key, u64) {
        if let [(_, entry)] = self.entries[..] {
            return (entry.key, entry.checksum);
        }
        let mut keys: Vec<_> = self.entries.iter().map(|(_, entry)| entry.key.0).collect();
        keys.sort_unstable();
        let checksum =
            self.entries.iter().fold(0_u64, |sum, (_, entry)| sum.wrapping_add(entry.checksum));
        (Hasher::default().field(keys.as_flattened()).finish(), checksum)
    }

    fn program(&self, handle: ProgramHandle, lost_argument_names: bool, is_tried: bool) -> Program {
        let Build { plan, needs, .. } = self.way;
        let describe = |(device, target): &(Device, usize)| {
            let (need, found) = (&needs[*target], &self.found[*target]);
            DeviceReport {
                device: device.clone(),
                origin: if need.was_compiled { Origin::Source } else { found.origin },
                reason: need.reason.clone().filter(|_| need.was_compiled),
                save_status: need.was_compiled.then_some(SaveStatus::Saved),
                build_log: found.entry.metadata.log.clone(),
            }
        };
        let compile_times = self.found.iter().map(|found| found.entry.metadata.compile_time);
        let report = self.way.report(
            plan.devices.iter().map(describe).collect(),
            compile_times.fold(Duration::ZERO, Duration::saturating_add),
        );
        let report = Report {
            lost_argument_names,
            is_native_code: self.form == BinaryKind::Native,
            ..report
        };
        let loaded = Loaded::new(
            handle,
            kernel_names(&self.found[0].entry),
            self.subjects.clone(),
            is_tried,
        );
        Program::new(Arc::clone(plan), Body::Loaded(loaded), report)
    }
}
