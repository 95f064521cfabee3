//! A request with its devices and keys worked out, and what the settings allow it.

use std::sync::Arc;
use std::time::Duration;

use super::shared::Shared;
use crate::crash::{CrashHistory, CrashKeys, CrashLog, Step, Verdict};
use crate::digest::Digest;
use crate::key::{self, BinaryKind, History, Identity, Inputs};
use crate::request::Policy;
use crate::spec::{Code, ProgramSpec};
use crate::store::frame::Stored;
use crate::store::{Bucket, CacheDir};
use crate::{Context, Device, Error, Mode, Reason, ReasonKind, Request, Result};

pub(super) struct Plan {
    pub shared: Arc<Shared>,
    pub spec: ProgramSpec,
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
    pub fn for_request(
        shared: &Arc<Shared>,
        context: Context,
        mut request: Request,
    ) -> Result<Self> {
        let (devices, policy) = (request.devices.take(), std::mem::take(&mut request.policy));
        Self::new(shared, context, devices, ProgramSpec::new(request)?, policy)
    }

    pub fn new(
        shared: &Arc<Shared>,
        context: Context,
        wanted: Option<Vec<Device>>,
        spec: ProgramSpec,
        policy: Policy,
    ) -> Result<Self> {
        let settings = &shared.settings;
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
            Mode::Off => Inputs::untracked(&spec),
            _ => Inputs::gather(&spec, &first.identity.implied_options(), &settings.salt)?,
        };
        let limit = policy.timeout.unwrap_or(settings.timeout);
        let has_lone_device = listed.len() == 1;
        Ok(Self {
            shared: Arc::clone(shared),
            spec,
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

    pub fn guard(&self) -> CrashLog<'_> {
        self.shared.guard(self.mode)
    }

    pub fn folder(&self) -> Result<&CacheDir, Reason> {
        if self.mode == Mode::Off {
            return Err(Reason::new(ReasonKind::Setting, "the cache is off"));
        }
        self.shared.folder().map(Arc::as_ref).map_err(|error| self.shared.folder_trouble(&error))
    }

    /// The forms in which the whole program may be stored, the best first.
    pub fn forms(&self) -> &'static [BinaryKind] {
        let is_native = self.shared.settings.keeps_native_code
            && self.targets[0].identity.vendor().has_native_code
            && matches!(self.spec.code, Code::Source(_));
        if is_native {
            &[BinaryKind::Native, BinaryKind::Executable]
        } else {
            &[BinaryKind::Executable]
        }
    }

    pub fn subject(&self, target: &Target, form: BinaryKind) -> CrashKeys {
        subject(&self.inputs, target, form)
    }

    pub fn standing(&self, target: &Target, form: BinaryKind) -> CrashHistory {
        self.guard().standing(self.subject(target, form))
    }

    pub fn verdict<'a>(&self, standing: &'a CrashHistory, step: Step) -> Option<&'a Verdict> {
        standing
            .verdict(step, self.limit)
            .filter(|_| !matches!(self.mode, Mode::Rebuild | Mode::Off))
    }

    /// Refuses a step against which there is a verdict.
    pub fn permit(&self, standing: &CrashHistory, step: Step) -> Result<(), Reason> {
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
        let uncacheable_reason = self
            .inputs
            .uncacheable_reason
            .as_deref()
            .or(target.identity.uncacheable_reason.as_deref());
        uncacheable_reason.map_or(Ok(()), |uncacheable_reason| {
            Err(Reason::new(ReasonKind::Uncacheable, uncacheable_reason))
        })
    }

    /// The folder to save to, if saving is allowed and of use.
    pub fn may_save(&self, target: &Target, standing: &CrashHistory) -> Result<&CacheDir, Reason> {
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
    pub fn has_unchanged_inputs(&self) -> bool {
        let gather = || {
            Inputs::gather(
                &self.spec,
                &self.targets[0].identity.implied_options(),
                &self.shared.settings.salt,
            )
        };
        let reads_files = self.inputs.headers.is_some()
            || self.inputs.parts.iter().any(|part| part.headers.is_some());
        !reads_files || gather().is_ok_and(|now| now.stamp == self.inputs.stamp)
    }

    pub fn explain_miss(&self, target: &Target, folder: &CacheDir) -> Reason {
        let history: History = folder
            .read(Bucket::History, self.inputs.lineage(&self.spec))
            .ok()
            .flatten()
            .unwrap_or_default();
        history.explain(self.subject(target, BinaryKind::Executable).key, &self.facts(target))
    }

    /// Notes this build's inputs, to explain later misses by. It also tries the folder before
    /// time is spent on a save.
    pub fn note_inputs(&self, target: &Target, folder: &CacheDir) -> Result<(), Reason> {
        let (writer, lineage) = (folder.writer(), self.inputs.lineage(&self.spec));
        let mut history: History = folder
            .read(Bucket::History, lineage)
            .map_err(|error| self.shared.folder_trouble(&error))?
            .unwrap_or_default();
        history.add(self.subject(target, BinaryKind::Executable).key, self.facts(target));
        writer
            .put_value(Bucket::History, lineage, &history)
            .map_err(|error| self.shared.folder_trouble(&error))
    }

    fn facts(&self, target: &Target) -> Vec<key::Fact> {
        self.inputs.facts.iter().cloned().chain(target.identity.facts.clone()).collect()
    }
}

/// Each form has its own verdict on the driver: one that cannot load objects still loads programs.
pub(super) fn subject(inputs: &Inputs, target: &Target, form: BinaryKind) -> CrashKeys {
    let identity = target.identity.digest;
    CrashKeys {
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
            let spec = ProgramSpec::new(Request::source("kernel void k() {}").options(options));
            Inputs::gather(&spec.unwrap(), &[], b"").unwrap().facts
        };
        let (lineage, mut history) = (Digest([7; 32]), History::default());
        history.add(Digest([1; 32]), facts("-DTILE=16"));
        assert_eq!(frame::encode(lineage, &[], &history), fixture);

        let read = frame::decode::<History>(lineage, fixture).unwrap().value;
        let reason = read.explain(Digest([2; 32]), &facts("-DTILE=32"));
        assert_eq!(reason.to_string(), "options changed: -DTILE=16 to -DTILE=32");
    }
}
