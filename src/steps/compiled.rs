//! A program that was built from source, and the driver calls that builds and links share.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::context::RequestContext;
use super::monitor::Monitor;
use super::prepared::Prepared;
use super::staging::{c_options, without_own_defines};
use crate::base::answers::{Answers, KernelAnswers};
use crate::base::keys::CrashKeys;
use crate::base::search::Objects;
use crate::base::spec::{Code, ProgramSpec};
use crate::base::step::{Compilation, Step};
use crate::cl::ProgramHandle;
use crate::crash::CrashHistory;
use crate::store::{KernelMetadata, Metadata, Supplement};
use crate::{BuildLog, Context, Device, Error, Mode, Query, Result};

pub(crate) struct Compiled {
    pub handle: ProgramHandle,
    pub kernel_names: Vec<String>,
    pub time: Duration,
    /// Each device's build log.
    pub logs: Vec<String>,
    /// Each device's answers.
    pub answers: Result<Vec<Answers>>,
    /// Why the request's inputs may not be those that were compiled.
    pub doubt: Option<&'static str>,
    /// An option that another layer has added. It may come from anywhere, and name any header.
    pub added_option: Option<String>,
    /// The options as the driver was given them.
    pub options: String,
    /// Whether the program is a link of loaded objects, and so may answer otherwise than a source
    /// build.
    pub has_loaded_parts: bool,
}

/// Where and how to compile.
#[derive(Clone, Copy)]
pub(crate) struct CompileArgs<'a> {
    pub context: &'a Context,
    pub devices: &'a [Device],
    /// The targets that `devices` belong to.
    pub targets: &'a Range<usize>,
    pub cache_buster: Option<u64>,
    pub objects: Objects,
    /// Whether the policy lets a link take this step for the object that has this history.
    pub permits: &'a (dyn Fn(Step, &CrashHistory) -> bool + Sync),
    pub monitor: &'a Monitor,
}

impl CompileArgs<'_> {
    /// Runs calls to the compiler, so that a death in them is blamed on this compile.
    pub fn watch<T>(&self, cx: &RequestContext<'_>, calls: impl FnOnce() -> T) -> T {
        let targets = &cx.rules.targets[self.targets.clone()];
        let keys: Vec<CrashKeys> = targets.iter().map(|target| target.keys).collect();
        cx.watch(Step::Compile, &keys, calls)
    }

    /// Compiles source or IL, and links it too unless an object is wanted.
    pub fn compile(
        &self,
        spec: &ProgramSpec,
        options: &str,
        wants_object: bool,
    ) -> Result<ProgramHandle> {
        let (handle, options) = (create(self.context, self.devices, spec)?, c_options(options));
        let compiled = if wants_object {
            let embedded = spec.headers.iter().filter(|_| spec.is_object).map(|(name, text)| {
                Ok((c_options(name), ProgramHandle::from_source(self.context, text)?))
            });
            handle.compile(self.devices, &options, &embedded.collect::<Result<Vec<_>>>()?)
        } else {
            handle.build(self.devices, &options)
        };
        compiled.map_err(|error| self.build_error(error, Some(&handle), spec))?;
        Ok(handle)
    }

    /// Each device's log.
    pub fn logs(&self, handle: &ProgramHandle) -> Vec<String> {
        self.devices.iter().map(|device| without_own_defines(&handle.log(device))).collect()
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

    /// Which of the things that the key covers has changed since it was made.
    pub fn changed_input(&self, cx: &RequestContext<'_>) -> Option<&'static str> {
        let (request, settings) = (cx.request, &cx.shared.settings);
        let mut targets = request.targets[self.targets.clone()].iter();
        if !request.has_same_files(settings) {
            Some("a header changed during the compile")
        } else if self.monitor.has_seen_change() {
            Some("a file or folder changed during the compile")
        } else if !targets.all(|target| target.identity.is_unchanged(&settings.key_variables)) {
            Some("the driver's settings changed while this process ran")
        } else {
            None
        }
    }
}

impl Compiled {
    /// Creates every kernel, because some drivers compile only then.
    pub(crate) fn examine(
        cx: &RequestContext<'_>,
        args: CompileArgs<'_>,
        handle: ProgramHandle,
        options: &str,
        started: Instant,
    ) -> Self {
        let logs = args.logs(&handle);
        let kernel_names =
            if cx.request.spec.is_object { Ok(Vec::new()) } else { handle.kernel_names() };
        let answers = match &kernel_names {
            _ if cx.rules.mode == Mode::Off => Ok(Vec::new()),
            Ok(names) => handle.answers(names, args.devices),
            Err(error) => Err(error.clone()),
        };
        let added_option =
            answers.as_ref().ok().and_then(|all| added_option(cx.request, options, all));
        Self {
            handle,
            kernel_names: kernel_names.unwrap_or_default(),
            time: started.elapsed(),
            logs,
            answers,
            doubt: None,
            added_option,
            options: options.to_owned(),
            has_loaded_parts: false,
        }
    }

    pub(crate) fn summary(&self) -> Compilation {
        Compilation {
            time: self.time,
            kernels: self.kernel_names.len(),
            doubt: self.doubt.map(str::to_owned),
            added_option: self.added_option.clone(),
        }
    }

    /// What to store with the binary of a program that was compiled for `target` alone.
    pub(crate) fn metadata(&self, request: &Prepared, target: usize) -> Result<Metadata> {
        let all = self.answers.as_ref().map_err(Error::clone)?;
        let answers = all.first().cloned().unwrap_or_default();
        let metadata = request.targets[target].metadata(&request.spec, &request.inputs, self.time);
        let supplement = Supplement {
            options: self.options.clone(),
            answers: answers.encode(),
            are_answers_exact: !self.has_loaded_parts,
            ..metadata.supplement
        };
        Ok(Metadata {
            kernels: answers.kernels.iter().map(signature).collect(),
            log: self.logs.first().cloned().unwrap_or_default(),
            supplement,
            ..metadata
        })
    }
}

fn added_option(request: &Prepared, given: &str, answers: &[Answers]) -> Option<String> {
    let identity = &request.targets[0].identity;
    let reported = answers.first().and_then(|answers| answers.program.text(Query::BuildOptions));
    let is_known = |word: &&str| {
        has_option(given, word)
            || identity.implied.options.iter().any(|(_, implied)| has_option(implied, word))
    };
    let reported = reported.filter(|_| !identity.layers().is_empty()).unwrap_or_default();
    reported.split_ascii_whitespace().find(|word| !is_known(word)).map(str::to_owned)
}

/// Whether `word` is among `options`, as a driver may repeat them: without quotes, or with a space
/// between an option and its value.
fn has_option(options: &str, word: &str) -> bool {
    let is_break = |c: char| c.is_ascii_whitespace() || "\"'".contains(c);
    options.match_indices(word).any(|(at, _)| {
        let (before, after) = (&options[..at], &options[at + word.len()..]);
        (before.is_empty() || before.ends_with(is_break) || !word.starts_with('-'))
            && (after.is_empty() || after.starts_with(is_break) || matches!(word, "-D" | "-I"))
    })
}

/// The little of a kernel's answers that every hit reads.
pub(crate) fn signature(kernel: &KernelAnswers) -> KernelMetadata {
    let names = kernel.arguments.iter().map_while(|argument| argument.text(Query::ArgumentName));
    KernelMetadata {
        name: kernel.name.clone(),
        arguments: kernel.arguments.len() as u32,
        required_work_group: kernel.replies.required_work_group(),
        argument_names: names.take_while(|name| !name.is_empty()).collect(),
    }
}

fn create(context: &Context, devices: &[Device], spec: &ProgramSpec) -> Result<ProgramHandle> {
    match &spec.code {
        Code::Source(source) => ProgramHandle::from_source(context, source),
        Code::Il { module, constants } => {
            let handle = ProgramHandle::from_il(context, devices, module, !constants.is_empty())?;
            constants.iter().try_for_each(|(&id, value)| handle.specialize(id, value))?;
            Ok(handle)
        }
        Code::Binary(_) => Err(Error::invalid("a binary has no source to compile")),
        Code::Link(_) => Err(Error::invalid("a part of Request::link cannot be a link itself")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_of_an_option_is_another_option() {
        let options = r#"-DN=16 -cl-uniform-work-group-size -Iinclude -I "my folder""#;
        for word in ["-DN=16", "-I", "include", "my", "folder", r#""my"#] {
            assert!(has_option(options, word), "{word}");
        }
        for word in ["-DN=1", "-DN", "-w", "-Iinc"] {
            assert!(!has_option(options, word), "{word}");
        }
    }
}
