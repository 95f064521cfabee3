//! A request with its devices and keys worked out, and what the settings allow it.

use std::sync::Arc;
use std::time::Duration;

use super::core::Core;
use crate::digest::Digest;
use crate::guard::{Guard, Standing, Step, Subject, Verdict};
use crate::key::{self, Form, History, Identity, Inputs};
use crate::recipe::{Code, Recipe};
use crate::request::Policy;
use crate::store::frame::Stored;
use crate::store::{Area, Folder};
use crate::{Context, Device, Error, Mode, Reason, ReasonKind, Request, Result};

pub(super) struct Plan {
    pub core: Arc<Core>,
    pub recipe: Recipe,
    pub inputs: Inputs,
    pub context: Context,
    /// In the caller's order, each with the index of its target.
    pub devices: Vec<(Device, usize)>,
    /// Never empty.
    pub targets: Vec<Target>,
    /// The context has no other device, so that a program built in it can be saved from.
    pub has_lone_device: bool,
    pub mode: Mode,
    pub limit: Duration,
    pub policy: Policy,
}

/// Equal devices, which share a key.
pub(super) struct Target {
    /// The first of them.
    pub device: Device,
    pub identity: Identity,
}

impl Stored for History {
    const MAGIC: [u8; 8] = *b"OCLC-HIS";
}

impl Plan {
    pub fn for_request(core: &Arc<Core>, context: Context, mut request: Request) -> Result<Self> {
        let (devices, policy) = (request.devices.take(), std::mem::take(&mut request.policy));
        Self::new(core, context, devices, Recipe::new(request)?, policy)
    }

    pub fn new(
        core: &Arc<Core>,
        context: Context,
        wanted: Option<Vec<Device>>,
        recipe: Recipe,
        policy: Policy,
    ) -> Result<Self> {
        let settings = &core.settings;
        let listed = context.devices()?;
        let (mut devices, mut targets) = (Vec::<(Device, usize)>::new(), Vec::<Target>::new());
        for device in wanted.as_deref().unwrap_or(&listed) {
            // For a context of sub-devices, PoCL knows only their root.
            let device =
                device.lineage().find(|device| listed.contains(device)).ok_or_else(|| {
                    Error::invalid(format!("{} is not one of the context's devices", device.name()))
                })?;
            if devices.iter().all(|(known, _)| *known != device) {
                let identity = Identity::of(&device, &settings.key_variables)?;
                let equal =
                    targets.iter().position(|target| target.identity.digest == identity.digest);
                devices.push((device.clone(), equal.unwrap_or(targets.len())));
                targets.extend(equal.is_none().then_some(Target { device, identity }));
            }
        }
        let first = targets.first().ok_or_else(|| Error::invalid("the request names no device"))?;

        let mode =
            if settings.is_forced_off { Mode::Off } else { policy.mode.unwrap_or(settings.mode) };
        let inputs = match mode {
            Mode::Off => Inputs::untracked(&recipe),
            _ => Inputs::gather(&recipe, &first.identity.implied_options(), &settings.salt)?,
        };
        let limit = policy.timeout.unwrap_or(settings.timeout);
        let has_lone_device = listed.len() == 1;
        Ok(Self {
            core: Arc::clone(core),
            recipe,
            inputs,
            context,
            devices,
            targets,
            has_lone_device,
            mode,
            limit,
            policy,
        })
    }

    pub fn all_devices(&self) -> Vec<Device> {
        self.devices.iter().map(|(device, _)| device.clone()).collect()
    }

    pub fn guard(&self) -> Guard<'_> {
        self.core.guard(self.mode)
    }

    pub fn folder(&self) -> Result<&Folder, Reason> {
        if self.mode == Mode::Off {
            return Err(Reason::new(ReasonKind::Setting, "the cache is off"));
        }
        self.core.folder().map(Arc::as_ref).map_err(|error| self.core.folder_trouble(&error))
    }

    /// The forms in which the whole program may be stored, the best first.
    pub fn forms(&self) -> &'static [Form] {
        let is_native = self.core.settings.keeps_native_code
            && self.targets[0].identity.vendor().has_native_code
            && matches!(self.recipe.code, Code::Source(_));
        if is_native { &[Form::Native, Form::Executable] } else { &[Form::Executable] }
    }

    pub fn subject(&self, target: &Target, form: Form) -> Subject {
        subject(&self.inputs, target, form)
    }

    pub fn standing(&self, target: &Target, form: Form) -> Standing {
        self.guard().standing(self.subject(target, form))
    }

    pub fn verdict<'a>(&self, standing: &'a Standing, step: Step) -> Option<&'a Verdict> {
        standing
            .verdict(step, self.limit)
            .filter(|_| !matches!(self.mode, Mode::Rebuild | Mode::Off))
    }

    /// Refuses a step against which there is a verdict.
    pub fn permit(&self, standing: &Standing, step: Step) -> Result<(), Reason> {
        let refusal = |verdict: &Verdict| {
            Reason::new(ReasonKind::Verdict, format!("{} {}", step.activity(), verdict.detail))
        };
        self.verdict(standing, step).map(refusal).map_or(Ok(()), Err)
    }

    /// Whether the key can stand for the program at all.
    pub fn is_cacheable(&self, target: &Target) -> Result<(), Reason> {
        if self.mode == Mode::Off {
            return self.folder().map(drop);
        }
        let doubt = self.inputs.doubt.as_deref().or(target.identity.doubt());
        doubt.map_or(Ok(()), |doubt| Err(Reason::new(ReasonKind::Uncacheable, doubt)))
    }

    /// The folder to save to, if saving is allowed and of use.
    pub fn may_save(&self, target: &Target, standing: &Standing) -> Result<&Folder, Reason> {
        self.is_cacheable(target)?;
        if self.mode == Mode::ReadOnly {
            return Err(Reason::new(ReasonKind::Setting, "the cache is read-only"));
        }
        self.permit(standing, Step::Load)?;
        self.permit(standing, Step::Save)?;
        self.fits(standing.own.oversize)?;
        self.folder()
    }

    /// Whether no header was written since the key was made.
    pub fn has_steady_inputs(&self) -> bool {
        let gather = || {
            Inputs::gather(
                &self.recipe,
                &self.targets[0].identity.implied_options(),
                &self.core.settings.salt,
            )
        };
        let reads_files = self.inputs.headers.is_some()
            || self.inputs.parts.iter().any(|part| part.headers.is_some());
        !reads_files || gather().is_ok_and(|now| now.stamp == self.inputs.stamp)
    }

    pub fn explain_miss(&self, target: &Target, folder: &Folder) -> Reason {
        let history: History =
            folder.read(Area::History, self.inputs.lineage(&self.recipe)).unwrap_or_default();
        history.explain(self.subject(target, Form::Executable).key, &self.facts(target))
    }

    /// Notes this build's inputs, to explain later misses by. It also tries the folder before
    /// time is spent on a save.
    pub fn note_inputs(&self, target: &Target, folder: &Folder) -> Result<(), Reason> {
        let (writer, lineage) = (folder.writer(), self.inputs.lineage(&self.recipe));
        let mut history: History = folder.read(Area::History, lineage).unwrap_or_default();
        history.add(self.subject(target, Form::Executable).key, self.facts(target));
        writer
            .put_value(Area::History, lineage, &history)
            .map_err(|error| self.core.folder_trouble(&error))
    }

    fn facts(&self, target: &Target) -> Vec<key::Fact> {
        self.inputs.facts.iter().cloned().chain(target.identity.facts()).collect()
    }
}

/// Each form has its own verdict on the driver: one that cannot load objects still loads programs.
pub(super) fn subject(inputs: &Inputs, target: &Target, form: Form) -> Subject {
    let identity = target.identity.digest;
    Subject {
        key: key::key(inputs.digest, identity, form),
        driver: key::key(Digest([0; 32]), identity, form),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::frame;

    #[test]
    fn version_1_of_a_history_is_written_and_read_byte_for_byte() {
        let fixture = include_bytes!("../../tests/formats/history-v1.bin");
        let facts = |options: &str| {
            let recipe = Recipe::new(Request::source("kernel void k() {}").options(options));
            Inputs::gather(&recipe.unwrap(), &[], b"").unwrap().facts
        };
        let (lineage, mut history) = (Digest([7; 32]), History::default());
        history.add(Digest([1; 32]), facts("-DTILE=16"));
        assert_eq!(frame::encode(lineage, &[], &history), fixture);

        let read = frame::decode::<History>(lineage, fixture).unwrap().value;
        let reason = read.explain(Digest([2; 32]), &facts("-DTILE=32"));
        assert_eq!(reason.to_string(), "options changed: -DTILE=16 to -DTILE=32");
    }
}
