//! A request with its devices, inputs and keys worked out. It never changes once it is made.

use std::path::PathBuf;
use std::time::Duration;

use super::monitor::Monitor;
use super::settings::Settings;
use super::shared::Shared;
use crate::base::digest::Digest;
use crate::base::keys::{BinaryKind, CrashKeys};
use crate::base::random::random;
use crate::base::rules::{Goal, Rules, TargetRules, TimeLimit};
use crate::base::spec::ProgramSpec;
use crate::crash::process_id;
use crate::driver::Driver;
use crate::key::{self, Description, Identity, Inputs};
use crate::store::{Entry, Metadata, Supplement};
use crate::{Context, Device, Error, Mode, Reason, ReasonKind, Result, os};

/// The part of a request that says how to go about it, and does not change the program.
#[derive(Clone, Default)]
pub(crate) struct RequestSettings {
    /// The devices to build for, or `None` for all of the context's.
    pub devices: Option<Vec<Device>>,
    pub mode: Option<Mode>,
    pub timeout: Option<Duration>,
    pub waits_for_save: bool,
    pub has_check: bool,
    /// The program is for `ocl`, which checks the types of arguments only if it can ask for them.
    pub is_for_ocl: bool,
    pub may_lose_argument_types: bool,
    /// The request is one of many that are built at once.
    pub is_in_batch: bool,
    /// The working directory for a worker, which is empty where that is this process's.
    pub directory: PathBuf,
}

pub(crate) struct Prepared {
    pub spec: ProgramSpec,
    pub inputs: Inputs,
    pub context: Context,
    /// The devices in the caller's order, each with the index of its target.
    pub devices: Vec<(Device, usize)>,
    /// The targets, in the same order as in `rules`. There is at least one.
    pub targets: Vec<Target>,
    pub rules: Rules,
    #[cfg(feature = "ocl-0_19")]
    pub may_lose_argument_types: bool,
}

/// Equal devices, which share a key.
pub(crate) struct Target {
    /// The first of the equal devices.
    pub device: Device,
    pub identity: Identity,
}

impl Prepared {
    pub fn new(
        settings: &Settings,
        context: Context,
        spec: ProgramSpec,
        request: &RequestSettings,
    ) -> Result<Self> {
        let listed = context.devices()?;
        let mut devices = Vec::new();
        for device in request.devices.as_deref().unwrap_or(&listed) {
            // For a context of sub-devices, PoCL knows only their root.
            let device =
                device.lineage().find(|device| listed.contains(device)).ok_or_else(|| {
                    Error::invalid(format!("{} is not one of the context's devices", device.name()))
                })?;
            if devices.iter().all(|(known, _)| *known != device) {
                devices.push((device.clone(), Driver::of(&device)?));
            }
        }
        let mut prepared = Self::for_devices(settings, context, devices, spec, request)?;
        prepared.rules.has_lone_device = listed.len() == 1;
        Ok(prepared)
    }

    /// A request for entries alone. If there is a worker, neither this nor the request calls the driver.
    pub fn for_entries(
        settings: &Settings,
        drivers: &[&'static Driver],
        spec: ProgramSpec,
        goal: Goal,
        directory: PathBuf,
    ) -> Result<Self> {
        let devices = drivers.iter().map(|&driver| (driver.device.clone(), driver)).collect();
        let request = RequestSettings {
            waits_for_save: goal != Goal::Guess,
            directory,
            ..Default::default()
        };
        let mut prepared = Self::for_devices(settings, Context::none(), devices, spec, &request)?;
        (prepared.rules.goal, prepared.rules.requires_worker) = (goal, prepared.rules.has_worker);
        Ok(prepared)
    }

    fn for_devices(
        settings: &Settings,
        context: Context,
        with_drivers: Vec<(Device, &'static Driver)>,
        spec: ProgramSpec,
        request: &RequestSettings,
    ) -> Result<Self> {
        let (mut devices, mut targets) = (Vec::new(), Vec::<Target>::new());
        for (device, driver) in with_drivers {
            let mut identity = Identity::of(driver, &settings.key_variables);
            identity.include_parts_for(&spec);
            identity.implied.directory.clone_from(&request.directory);
            let equal = targets.iter().position(|target| target.identity.digest == identity.digest);
            devices.push((device.clone(), equal.unwrap_or(targets.len())));
            targets.extend(equal.is_none().then_some(Target { device, identity }));
        }
        let first = targets.first().ok_or_else(|| Error::invalid("the request names no device"))?;
        let vendor = first.identity.vendor();

        let mode = settings.mode_for(request.mode);
        let inputs = match mode {
            Mode::Off => Inputs::untracked(&spec),
            _ => Inputs::gather(&spec, &first.identity.implied, &settings.salt)?,
        };
        let keeps_native_code =
            settings.keeps_native_code && vendor.machine_code.is_some() && !spec.is_object;
        let kind = if spec.is_object { BinaryKind::Object } else { BinaryKind::Executable };
        let has_better_cache = (vendor.has_better_cache)();
        let target_rules = |(index, target): (usize, &Target)| TargetRules {
            keys: target.keys(inputs.digest, kind),
            derived: keeps_native_code.then(|| target.derived(&inputs, BinaryKind::Native)),
            device_name: target.identity.device_name().to_owned(),
            device_count: devices.iter().filter(|(_, target)| *target == index).count(),
            uncacheable_reason: match mode {
                Mode::Off => Some(cache_is_off()),
                _ => target.uncacheable_reason(&spec, &inputs, kind),
            },
            // An object is not handed over, because its link compiles it again anyway.
            hands_over: target.is_checkable(&inputs)
                && target.identity.loss(&spec, spec.is_object).is_none()
                && !(spec.is_object || has_better_cache),
        };
        let waits_for_save = request.waits_for_save || mode == Mode::Rebuild;
        let rules = Rules {
            mode,
            limit: TimeLimit::new(request.timeout.or(settings.timeout)),
            targets: targets.iter().enumerate().map(target_rules).collect(),
            has_lone_device: false,
            has_worker: settings.worker.is_some() && mode != Mode::Off,
            requires_worker: settings.requires_worker && mode != Mode::Off,
            goal: Goal::Program,
            has_save_budget: !waits_for_save,
            may_put_off_save: !waits_for_save && !Shared::uploads(settings),
            has_check: request.has_check,
            needs_argument_names: spec.needs_argument_names
                || (request.is_for_ocl && !request.may_lose_argument_types),
            needs_exact_answers: spec.needs_exact_answers,
            saves_slowly: vendor.saves_slowly,
            has_quick_save: vendor.quick_save.is_some(),
            min_compile_time: settings.min_compile_time,
            max_size: settings.max_entry_size(),
            file_size_limit: os::file_size_limit(),
            process: process_id(),
            fresh_cache_buster: random(),
        };
        Ok(Self {
            spec,
            inputs,
            context,
            devices,
            targets,
            rules,
            #[cfg(feature = "ocl-0_19")]
            may_lose_argument_types: request.may_lose_argument_types,
        })
    }

    /// The rules for getting the binaries that a source build of this request would give.
    pub fn rules_for_binaries(&self) -> Rules {
        let mut rules =
            Rules { goal: Goal::Binaries, requires_worker: false, ..self.rules.clone() };
        for (own, target) in rules.targets.iter_mut().zip(&self.targets) {
            own.derived = (target.identity.vendor().complete.is_some() && !self.spec.is_object)
                .then(|| target.derived(&self.inputs, BinaryKind::Complete));
        }
        rules
    }

    /// Whether no file that the keys stand for has been written, made or removed since.
    pub fn has_same_files(&self, settings: &Settings) -> bool {
        self.inputs.paths.is_empty()
            || Inputs::gather(&self.spec, &self.targets[0].identity.implied, &settings.salt)
                .is_ok_and(|now| now.stamp == self.inputs.stamp)
    }

    /// Whether the files and the driver's settings are still those that the keys stand for.
    pub fn has_same_inputs(&self, settings: &Settings) -> bool {
        let is_unchanged = |target: &Target| target.identity.is_unchanged(&settings.key_variables);
        !self.inputs.is_incomplete
            && self.has_same_files(settings)
            && self.targets.iter().all(is_unchanged)
    }

    /// Begins to watch every file that the keys stand for.
    pub(crate) fn monitor(&self) -> Monitor {
        let drivers = self.targets.iter().flat_map(|target| &target.identity.paths);
        let may_be_saved = self.rules.targets.iter().any(|target| target.cacheable().is_ok());
        Monitor::start(self.inputs.paths.iter().chain(drivers).filter(|_| may_be_saved))
    }

    /// The inputs of a target's key, in a form that can explain a miss.
    pub fn describe(&self, target: usize) -> Description {
        Description::new(&self.spec, &self.inputs, &self.targets[target].identity)
    }
}

impl Target {
    pub fn keys(&self, inputs: Digest, kind: BinaryKind) -> CrashKeys {
        keys(inputs, self.identity.digest, kind)
    }

    fn derived(&self, inputs: &Inputs, kind: BinaryKind) -> (BinaryKind, CrashKeys) {
        (kind, self.keys(inputs.digest, kind))
    }

    /// Whether a worker can tell that it has the same files and the same device as we have.
    fn is_checkable(&self, inputs: &Inputs) -> bool {
        !inputs.is_incomplete && self.identity.uncacheable_reason.is_none()
    }

    /// A part of the driver that is not in the key, and in which the maker of `entry` differed.
    pub fn foreign_part(&self, entry: &Entry) -> Option<String> {
        if let Some(part) = entry.foreign_part(&self.identity.unkeyed_driver_files()) {
            return Some(part.to_owned());
        }
        let is_same = self.identity.has_builtins(entry.metadata.supplement.builtins);
        (!is_same).then(|| "one of its own headers or built-in functions".to_owned())
    }

    /// An entry's description, without kernels and log.
    pub fn metadata(
        &self,
        spec: &ProgramSpec,
        inputs: &Inputs,
        compile_time: Duration,
    ) -> Metadata {
        let description = Description::new(spec, inputs, &self.identity);
        Metadata {
            name: spec.name.clone().unwrap_or_default(),
            device: self.identity.device_name().to_owned(),
            driver: self.identity.driver_version().to_owned(),
            compile_time,
            supplement: Supplement {
                unkeyed_driver_files: self.identity.unkeyed_driver_files(),
                inputs: description.encode(),
                builtins: self.identity.builtins(),
                ..Supplement::default()
            },
            ..Metadata::default()
        }
    }

    pub fn uncacheable_reason(
        &self,
        spec: &ProgramSpec,
        inputs: &Inputs,
        kind: BinaryKind,
    ) -> Option<Reason> {
        let loss = self.identity.loss(spec, kind == BinaryKind::Object);
        let reason =
            inputs.uncacheable_reason.as_deref().or(self.identity.uncacheable_reason.as_deref());
        reason.or(loss).map(|reason| Reason::new(ReasonKind::Uncacheable, reason))
    }
}

/// Each kind of binary has its own driver record: a driver that cannot load objects may still load
/// programs.
pub(crate) fn keys(inputs: Digest, identity: Digest, kind: BinaryKind) -> CrashKeys {
    let [key, driver] = [inputs, Digest([0; 32])].map(|inputs| key::key(inputs, identity, kind));
    CrashKeys { key, driver }
}

pub(crate) fn cache_is_off() -> Reason {
    Reason::new(ReasonKind::Setting, "the cache is off")
}
