//! A program that was built from source, and the driver calls that builds and links share.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::policy::Objects;
use super::prepared::Prepared;
use super::scope::Scope;
use crate::cl::ProgramHandle;
use crate::crash::{CrashKeys, Step};
use crate::key::Inputs;
use crate::spec::{Code, ProgramSpec};
use crate::store::entry::{KernelMetadata, Metadata};
use crate::{BuildLog, Context, Device, Error, Mode, Reason, ReasonKind, Result};

pub(crate) struct Compiled {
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
    pub targets: &'a Range<usize>,
    pub cache_buster: Option<u64>,
    pub objects: Objects,
}

impl Site<'_> {
    /// Runs calls to the compiler, so that a death in them is blamed on this compile.
    pub fn watch<T>(&self, scope: &Scope<'_>, calls: impl FnOnce() -> T) -> T {
        let targets = &scope.rules.targets[self.targets.clone()];
        let keys: Vec<CrashKeys> = targets.iter().map(|target| target.keys).collect();
        scope.watch(Step::Compile, &keys, calls)
    }

    /// Each device's log.
    pub fn logs(&self, handle: &ProgramHandle) -> Vec<String> {
        self.devices.iter().map(|device| handle.log(device)).collect()
    }

    /// The error for a failed compile or link of `spec`, with the logs if there is a program.
    pub fn build_error(
        &self,
        error: Error,
        handle: Option<&ProgramHandle>,
        spec: &ProgramSpec,
    ) -> Error {
        let log = |device: &Device| {
            let text = handle.map(|handle| handle.log(device)).unwrap_or_default();
            BuildLog { device: device.name(), text }
        };
        let logs = self.devices.iter().map(log).collect();
        error.code().map_or(error, |code| Error::Build {
            code,
            options: spec.options.clone(),
            logs,
        })
    }

    /// Checks that nothing which the key covers has changed since it was made.
    pub fn check_unchanged(&self, scope: &Scope<'_>) -> Result<(), Reason> {
        let (request, settings) = (scope.request, &scope.shared.settings);
        let reads_files = |inputs: &Inputs| inputs.headers.is_some();
        let has_same_files = || {
            let implied_options = request.targets[0].identity.implied_options();
            Inputs::gather(&request.spec, &implied_options, &settings.salt)
                .is_ok_and(|now| now.stamp == request.inputs.stamp)
        };
        let mut targets = request.targets[self.targets.clone()].iter();
        let change = if (reads_files(&request.inputs)
            || request.inputs.parts.iter().any(reads_files))
            && !has_same_files()
        {
            "a header changed during the compile"
        } else if !targets.all(|target| target.identity.is_unchanged(&settings.key_variables)) {
            "the driver's settings changed while this process ran"
        } else {
            return Ok(());
        };
        Err(Reason::new(ReasonKind::Uncacheable, change))
    }
}

impl Compiled {
    /// Creates every kernel, because some drivers compile only then.
    pub(super) fn examine(
        scope: &Scope<'_>,
        site: Site<'_>,
        handle: ProgramHandle,
        started: Instant,
    ) -> Self {
        let logs = site.logs(&handle);
        let kernel_names = handle.kernel_names();
        let kernels = match &kernel_names {
            _ if scope.rules.mode == Mode::Off => Ok(Vec::new()),
            Ok(names) => describe_kernels(&handle, names, site.devices),
            Err(error) => Err(error.clone()),
        };
        let kernels = kernels.map_err(|error| Reason::new(ReasonKind::Rejected, error));
        let kernel_names = kernel_names.unwrap_or_default();
        Self { handle, kernel_names, time: started.elapsed(), logs, kernels }
    }

    /// What to store with the binary of the device that has the index `device`.
    pub(super) fn metadata(
        &self,
        request: &Prepared,
        target: usize,
        device: usize,
    ) -> Result<Metadata, Reason> {
        let kernels = self.kernels.as_ref().map_err(Reason::clone)?;
        Ok(Metadata {
            kernels: kernels.get(device).cloned().unwrap_or_default(),
            log: self.logs.get(device).cloned().unwrap_or_default(),
            ..request.targets[target].metadata(&request.spec, self.time)
        })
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

pub(super) fn create(context: &Context, spec: &ProgramSpec) -> Result<ProgramHandle> {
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
