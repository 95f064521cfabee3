//! Programs of several parts. Each part's object has an entry of its own.

use std::time::{Duration, Instant};

use super::compile::{Compiled, Objects, Site, metadata};
use super::plan::{self, Plan};
use super::staging::c_options;
use crate::cl::ProgramHandle;
use crate::crash::{CrashHistory, CrashKeys, Proof, Step};
use crate::key::{BinaryKind, Inputs};
use crate::spec::ProgramSpec;
use crate::store::Entry;
use crate::worker;
use crate::{Mode, Result};

struct Object {
    handle: ProgramHandle,
    /// Per device.
    logs: Vec<String>,
    compile_time: Duration,
    /// The entry that it was loaded from, and its checksum.
    loaded: Option<(CrashHistory, u64)>,
}

impl Plan {
    pub fn link(&self, site: Site<'_>, subjects: &[CrashKeys]) -> Result<Compiled> {
        let parts = self.spec.parts().iter().zip(&self.inputs.parts);
        let objects = parts
            .map(|(part, inputs)| self.object(site, subjects, part, inputs))
            .collect::<Result<Vec<_>>>()?;
        let loaded: Vec<_> = objects.iter().flat_map(|object| &object.loaded).collect();

        let linked = self.link_objects(site, subjects, &objects);
        if linked.is_err() && !loaded.is_empty() {
            // Only a link of fresh objects tells a fault in the source from one in the driver.
            let fresh = self.link(Site { objects: Objects::Ignore, ..site }, subjects)?;
            for (standing, _) in loaded {
                self.refuse(Step::Load, &[standing.subject], "gave an object that does not link");
            }
            return Ok(fresh);
        }
        for (standing, checksum) in loaded {
            self.guard().succeeded(Step::Load, standing);
            self.note_proof(
                standing.subject.key,
                Proof { checksum: *checksum, loses_argument_names: false },
            );
        }
        linked
    }

    fn link_objects(
        &self,
        site: Site<'_>,
        subjects: &[CrashKeys],
        objects: &[Object],
    ) -> Result<Compiled> {
        let _canary = self.guard().watch(Step::Compile, subjects);
        let started = Instant::now();
        let handles: Vec<_> = objects.iter().map(|object| &object.handle).collect();
        let (handle, mut logs) = match ProgramHandle::link(
            site.context,
            site.devices,
            &c_options(&self.spec.options),
            &handles,
        ) {
            Ok(handle) => self
                .logs_or_error(Ok(()), Some(&handle), site, &self.spec)
                .map(|logs| (handle, logs))?,
            Err((error, handle)) => {
                let described =
                    self.logs_or_error(Err(error.clone()), handle.as_ref(), site, &self.spec);
                return Err(described.err().unwrap_or(error));
            }
        };
        for (device, log) in logs.iter_mut().enumerate() {
            log.insert_str(
                0,
                &objects
                    .iter()
                    .flat_map(|object| object.logs.get(device))
                    .cloned()
                    .collect::<String>(),
            );
        }
        Ok(self.examine(
            handle,
            site.devices,
            logs,
            started,
            objects.iter().map(|object| object.compile_time).sum(),
        ))
    }

    fn object(
        &self,
        site: Site<'_>,
        subjects: &[CrashKeys],
        part: &ProgramSpec,
        inputs: &Inputs,
    ) -> Result<Object> {
        let target = site.targets[0];
        // With another device in the context, PoCL's sizes cannot be told apart.
        // After a crash, which may have been in linking them, loaded objects are left out.
        let is_cached = site.objects != Objects::Ignore
            && site.cache_buster.is_none()
            && site.context.devices().is_ok_and(|devices| devices.len() == 1)
            && !self.spec.needs_argument_names
            && inputs.uncacheable_reason.is_none()
            && target.identity.uncacheable_reason.is_none();
        let standing = || self.guard().standing(plan::subject(inputs, target, BinaryKind::Object));
        let load = || self.load_object(site, part, standing());
        if let Some(object) = (is_cached && self.mode != Mode::Rebuild).then(load).flatten() {
            return Ok(object);
        }

        let started = Instant::now();
        let (handle, logs) = self.compile_part(site, subjects, part, inputs)?;
        let compile_time = started.elapsed();
        if is_cached
            && site.objects == Objects::LoadAndSave
            && self.can_trust_compile(site.targets).is_ok()
        {
            let (standing, metadata) =
                (standing(), metadata(part, target, compile_time, logs.concat()));
            let saved = self.may_save(target, &standing).and_then(|folder| {
                self.keep(folder, &self.extract(&handle, target, &standing, &metadata)?)
            });
            // A worker links what the application will load, and so proves it.
            if let Some(object) = (saved.is_ok() && worker::is_worker()).then(load).flatten() {
                return Ok(object);
            }
        }
        Ok(Object { handle, logs, compile_time, loaded: None })
    }

    fn load_object(
        &self,
        site: Site<'_>,
        part: &ProgramSpec,
        standing: CrashHistory,
    ) -> Option<Object> {
        self.permit(&standing, Step::Load).ok()?;
        let entry: Entry = self.folder().ok()?.use_entry(standing.subject.key).ok()??;
        if site.objects == Objects::LoadProven
            && standing.own.proof.is_none_or(|proof| proof.checksum != entry.checksum)
        {
            return None;
        }
        let canary = self.guard().watch(Step::Load, &[standing.subject]);
        let handle =
            ProgramHandle::from_binaries(site.context, &[(&site.devices[0], entry.binary())]);
        drop(canary);
        let refuse = |error: &_| {
            drop(self.refuse(Step::Load, &[standing.subject], &format!("failed: {error}")))
        };
        let handle = handle.inspect_err(refuse).ok()?;
        log::trace!("loaded the object of {}", part.label());
        let (logs, compile_time) = (vec![entry.metadata.log], entry.metadata.compile_time);
        Some(Object { handle, logs, compile_time, loaded: Some((standing, entry.checksum)) })
    }
}
