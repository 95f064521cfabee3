//! The compile step, in this process.

use std::sync::RwLock;
use std::time::{Duration, Instant};

use super::plan::{Plan, Target};
use super::staging::Stage;
use crate::cl::ProgramHandle;
use crate::crash::{CrashKeys, Step, Verdict};
use crate::key::{BinaryKind, Inputs};
use crate::spec::{Code, ProgramSpec};
use crate::store::entry::{KernelMetadata, Metadata};
use crate::{BuildLog, Context, Device, Error, Mode, Reason, ReasonKind, Result};

/// A program that was built from source.
pub(super) struct Compiled {
    pub handle: ProgramHandle,
    pub kernel_names: Vec<String>,
    pub time: Duration,
    /// Per device.
    pub logs: Vec<String>,
    /// Per device. `Err` says why the program must not be saved.
    pub kernels: Result<Vec<Vec<KernelMetadata>>, Reason>,
}

/// Where and how to compile.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub context: &'a Context,
    pub devices: &'a [Device],
    /// The targets that `devices` belong to.
    pub targets: &'a [&'a Target],
    pub cache_buster: Option<u64>,
    pub objects: Objects,
}

/// What a link may do with the cached objects of its parts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Objects {
    Ignore,
    /// A worker makes and proves them.
    LoadProven,
    LoadAndSave,
}

impl Plan {
    /// The error for a compile that a verdict forbids.
    pub fn refusal(&self, target: &Target, verdict: &Verdict) -> Error {
        let device = target.identity.device_name().to_owned();
        Error::CompilerCrashed {
            device,
            detail: verdict.detail.clone(),
            retry_in: verdict.remaining(),
        }
    }

    /// Compiles in the application's process, unless a verdict forbids that.
    pub fn compile_here(
        &self,
        context: &Context,
        devices: &[Device],
        targets: &[&Target],
        objects: Objects,
    ) -> Result<Compiled> {
        static COMPILING: RwLock<()> = RwLock::new(());

        let (mut cache_buster, mut is_suspect) = (None, false);
        for target in targets {
            let standing = self.standing(target, BinaryKind::Executable);
            if let Some(verdict) = self.verdict(&standing, Step::Compile) {
                return Err(self.refusal(target, verdict));
            }
            cache_buster = cache_buster.or(standing.own.cache_buster);
            is_suspect |= standing.own.suspicion(Step::Compile).is_some();
        }
        // A compile that did not come back takes a new detour, and runs alone: one that crashes
        // must not convict those on other threads.
        let _alone = is_suspect.then(|| COMPILING.write());
        let _together = (!is_suspect).then(|| COMPILING.read());
        let cache_buster = is_suspect.then(crate::random::random).or(cache_buster);
        self.compile(Site { context, devices, targets, cache_buster, objects })
    }

    pub fn compile(&self, site: Site<'_>) -> Result<Compiled> {
        let subjects: Vec<_> = site
            .targets
            .iter()
            .map(|target| self.subject(target, BinaryKind::Executable))
            .collect();
        let compiled = match &self.spec.code {
            Code::Link(_) => self.link(site, &subjects),
            _ => self.build(site, &subjects),
        };
        // An error, too, shows that the compiler comes back.
        for &subject in &subjects {
            self.note_survival(subject, site.cache_buster, false);
        }
        let mut compiled = compiled?;
        compiled.kernels = self.can_trust_compile(site.targets).and(compiled.kernels);
        Ok(compiled)
    }

    /// Whether what has just been compiled is what the key stands for.
    pub fn can_trust_compile(&self, targets: &[&Target]) -> Result<(), Reason> {
        let why_not = if !self.has_unchanged_inputs() {
            "a header changed during the compile"
        } else if !targets
            .iter()
            .all(|target| target.identity.is_unchanged(&self.shared.settings.key_variables))
        {
            "the driver's settings changed while this process ran"
        } else {
            return Ok(());
        };
        Err(Reason::new(ReasonKind::Uncacheable, why_not))
    }

    /// `vouches` is for a compile that a worker finished, which the application may now repeat.
    pub fn note_survival(
        &self,
        subject: CrashKeys,
        cache_buster: Option<u64>,
        compiled_in_worker: bool,
    ) {
        let record = self.guard().record(subject.key);
        if record.suspicion(Step::Compile).is_some()
            || record.cache_buster != cache_buster
            || (compiled_in_worker && !record.compiled_in_worker)
        {
            self.guard().update(subject.key, |record| {
                record.clear(Step::Compile);
                record.cache_buster = cache_buster;
                record.compiled_in_worker |= compiled_in_worker;
            });
        }
    }

    fn build(&self, site: Site<'_>, subjects: &[CrashKeys]) -> Result<Compiled> {
        let stage = Stage::new(&self.spec, &self.inputs, site.cache_buster, self.folder().ok())?;
        let _canary = self.guard().watch(Step::Compile, subjects);
        let started = Instant::now();
        let handle = create(site.context, &self.spec)?;
        let built = handle.build(site.devices, &stage.options);
        let logs = self.logs_or_error(built, Some(&handle), site, &self.spec)?;
        Ok(self.examine(handle, site.devices, logs, started, Duration::ZERO))
    }

    /// Compiles one part of a link. Returns it with its logs.
    pub fn compile_part(
        &self,
        site: Site<'_>,
        subjects: &[CrashKeys],
        part: &ProgramSpec,
        inputs: &Inputs,
    ) -> Result<(ProgramHandle, Vec<String>)> {
        let stage = Stage::new(part, inputs, site.cache_buster, self.folder().ok())?;
        let _canary = self.guard().watch(Step::Compile, subjects);
        let handle = create(site.context, part)?;
        let compiled = handle.compile(site.devices, &stage.options);
        self.logs_or_error(compiled, Some(&handle), site, part).map(|logs| (handle, logs))
    }

    /// Each device's log, in an error if `outcome` is one.
    pub fn logs_or_error(
        &self,
        outcome: Result<()>,
        handle: Option<&ProgramHandle>,
        site: Site<'_>,
        spec: &ProgramSpec,
    ) -> Result<Vec<String>> {
        let logs = site
            .devices
            .iter()
            .map(|device| handle.map(|handle| handle.log(device)).unwrap_or_default());
        let Err(error) = outcome else { return Ok(logs.collect()) };
        let logs = site
            .devices
            .iter()
            .zip(logs)
            .map(|(device, text)| BuildLog { device: device.name(), text })
            .collect();
        Err(error.code().map_or(error, |code| Error::Build {
            code,
            options: spec.options.clone(),
            logs,
        }))
    }

    /// Creates every kernel, because some drivers compile only then. `earlier` is the time that
    /// went into the program before `started`.
    pub fn examine(
        &self,
        handle: ProgramHandle,
        devices: &[Device],
        logs: Vec<String>,
        started: Instant,
        earlier: Duration,
    ) -> Compiled {
        let kernel_names = handle.kernel_names();
        let kernels = match &kernel_names {
            _ if self.mode == Mode::Off => Ok(Vec::new()),
            Ok(names) => describe_kernels(&handle, names, devices),
            Err(error) => Err(error.clone()),
        };
        let kernels = kernels.map_err(|error| Reason::new(ReasonKind::Rejected, error));
        Compiled {
            handle,
            kernel_names: kernel_names.unwrap_or_default(),
            time: earlier + started.elapsed(),
            logs,
            kernels,
        }
    }
}

impl Compiled {
    /// What to store with the binary of the device at `index`.
    pub fn metadata(
        &self,
        index: usize,
        spec: &ProgramSpec,
        target: &Target,
    ) -> Result<Metadata, Reason> {
        let kernels =
            self.kernels.as_ref().map_err(Reason::clone)?.get(index).cloned().unwrap_or_default();
        let log = self.logs.get(index).cloned().unwrap_or_default();
        Ok(Metadata { kernels, ..metadata(spec, target, self.time, log) })
    }
}

pub(super) fn metadata(
    spec: &ProgramSpec,
    target: &Target,
    compile_time: Duration,
    log: String,
) -> Metadata {
    Metadata {
        name: spec.name.clone().unwrap_or_default(),
        device: target.identity.device_name().to_owned(),
        driver: target.identity.driver_version().to_owned(),
        compile_time,
        kernels: Vec::new(),
        log,
    }
}

/// Creates the kernels `names`, and describes them for each device.
pub(super) fn describe_kernels(
    handle: &ProgramHandle,
    names: &[String],
    devices: &[Device],
) -> Result<Vec<Vec<KernelMetadata>>> {
    let mut described = vec![Vec::new(); devices.len()];
    for name in names {
        let kernel = handle.kernel(name)?;
        for (device, kernels) in devices.iter().zip(&mut described) {
            let signature = kernel.signature(device)?;
            kernels.push(KernelMetadata {
                name: name.clone(),
                arguments: signature.arguments,
                required_work_group: signature.required_work_group,
                argument_names: signature.argument_names,
            });
        }
    }
    Ok(described)
}

fn create(context: &Context, spec: &ProgramSpec) -> Result<ProgramHandle> {
    match &spec.code {
        Code::Source(source) => ProgramHandle::from_source(context, source),
        Code::Il { module, constants } => {
            let handle = ProgramHandle::from_il(context, module)?;
            constants.iter().try_for_each(|(&id, value)| handle.specialize(id, value))?;
            Ok(handle)
        }
        Code::Link(_) => Err(Error::invalid("a part of Request::link cannot be a link itself")),
    }
}
