use std::collections::BTreeSet;
use std::ffi::c_void;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use crate::base::answers::Answers;
use crate::base::step::{Refusal, Step};
use crate::base::sync::lock;
use crate::cl::ProgramHandle;
use crate::engine::{self, Body, Built, Executor, Loaded};
use crate::policy::Build;
use crate::steps::{Prepared, RequestContext, Shared};
use crate::{
    Context, Device, Error, Kernel, Mode, Origin, ProgramInfo, Reason, ReasonKind, Report, Result,
    SaveStatus,
};

/// A built OpenCL program.
///
/// Every build returns a separate program, so that two builds never share their program-scope
/// variables. Clones do share one program.
///
/// ```
/// # use opencl_cache::{Context, Device, ProgramCache};
/// # let folder = tempfile::tempdir()?;
/// # let cache = ProgramCache::builder().dir(folder.path()).build();
/// # let context = Context::new(&[Device::first()?])?;
/// let program = cache.build(&context, "kernel void a() {} kernel void b() {}")?;
/// println!("{}", program.report());
/// for name in program.kernel_names() {
///     let kernel = program.kernel(name)?;
///     assert!(!kernel.as_raw().is_null());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Program(Arc<Inner>);

struct Inner {
    shared: Arc<Shared>,
    request: Arc<Prepared>,
    built: Built,
    usage: Mutex<Usage>,
    /// The source build that stands in for a loaded program whose first kernel could not be created.
    replacement: OnceLock<Program>,
    fallback: OnceLock<Fallback>,
}

/// Builds the source that stands behind an application's own binary.
pub(super) struct Fallback(AssertUnwindSafe<Box<BuildSource>>);

type BuildSource = dyn Fn(&Context) -> Result<Program> + Send + Sync;

impl Fallback {
    pub fn new(build: impl Fn(&Context) -> Result<Program> + Send + Sync + 'static) -> Self {
        Self(AssertUnwindSafe(Box::new(build)))
    }

    pub fn build(&self, context: &Context) -> Result<Program> {
        (*self.0)(context)
    }
}

#[derive(Default)]
struct Usage {
    /// The kernels that have been created from a loaded program, by their index.
    created: BTreeSet<usize>,
    /// A kernel or the raw handle has been handed out, so the program can no longer be replaced.
    is_handed_out: bool,
}

impl Program {
    pub(super) fn new(shared: Arc<Shared>, request: Arc<Prepared>, built: Built) -> Self {
        let (usage, replacement, fallback) = Default::default();
        Self(Arc::new(Inner { shared, request, built, usage, replacement, fallback }))
    }

    pub(super) fn with_fallback(self, fallback: Option<Fallback>) -> Self {
        if let Some(fallback) = fallback {
            let _ = self.0.fallback.set(fallback);
        }
        self
    }

    /// Says where the program came from, and why.
    pub fn report(&self) -> &Report {
        &self.current().built.report
    }

    /// The context that the program was built in.
    pub fn context(&self) -> &Context {
        &self.0.request.context
    }

    /// The names of the program's kernels, in the order of the source build.
    pub fn kernel_names(&self) -> &[String] {
        self.current().built.body.kernel_names()
    }

    /// Creates a kernel. Every call creates a new one.
    ///
    /// # Errors
    /// The program has no kernel of that name, or the driver cannot create it.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let index = self.kernel_names().iter().position(|known| known == name);
        let no_such_kernel = || Error::NoSuchKernel {
            name: name.to_owned(),
            available: self.kernel_names().to_vec(),
        };
        match &self.current().built.body {
            Body::Loaded(loaded) => {
                self.loaded_kernel(loaded, name, index.ok_or_else(no_such_kernel)?)
            }
            // The driver has the last word on a program that it built from source.
            Body::Compiled(compiled) => {
                lock(&self.0.usage).is_handed_out = true;
                let kernel = compiled.handle.kernel(name);
                kernel.map_err(|error| index.map_or_else(no_such_kernel, |_| error))
            }
        }
    }

    /// Returns what a source build says about this program and its kernels on `device`, even if the
    /// program was loaded from a binary.
    ///
    /// # Errors
    /// The program was not built for that device, or the driver cannot create one of its kernels.
    pub fn info(&self, device: &Device) -> Result<ProgramInfo> {
        let devices = &self.0.request.devices;
        let find = |device: Device| devices.iter().position(|(own, _)| *own == device);
        let not_ours =
            || Error::invalid(format!("the program was not built for {}", device.name()));
        let index = device.lineage().find_map(find).ok_or_else(not_ours)?;
        let (device, target) = &devices[index];

        let ask = |handle: &ProgramHandle| {
            let all = handle.answers(self.kernel_names(), std::slice::from_ref(device));
            all.map(|mut all| all.pop().unwrap_or_default())
        };
        let answers = match &self.current().built.body {
            Body::Compiled(compiled) => {
                let known = compiled.answers.as_ref().ok().and_then(|all| all.get(index));
                known.cloned().map_or_else(|| ask(&compiled.handle), Ok)
            }
            Body::Loaded(loaded) => Answers::decode(&loaded.answers[*target]).map_or_else(
                || self.cx().watch(Step::Load, &loaded.keys, || ask(&loaded.handle)),
                Ok,
            ),
        };
        Ok(ProgramInfo::new(answers?, self.report().devices[index].build_log.clone()))
    }

    /// Whether the headers, the declared dependencies and the driver's settings are as they were when
    /// the program was built. It is false where that cannot be known.
    #[doc(hidden)]
    pub fn is_up_to_date(&self) -> bool {
        self.0.request.inputs.uncacheable_reason.is_none() && self.has_same_inputs()
    }

    /// Saves the program now if it has no entry, however long that takes. On PoCL it also adds the
    /// code of the launches so far.
    ///
    /// A build saves by itself, so this is needed only where its report says that the save was put
    /// off or given up.
    ///
    /// ```
    /// # use opencl_cache::{Context, Device, ProgramCache, SaveStatus};
    /// # let context = Context::new(&[Device::first()?])?;
    /// # let folder = tempfile::tempdir()?;
    /// # let cache = ProgramCache::builder().dir(folder.path()).build();
    /// let program = cache.build(&context, "kernel void k() {}")?;
    /// // The first launches go here.
    /// assert_eq!(program.save(), SaveStatus::Saved);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn save(&self) -> SaveStatus {
        let Inner { request, built, .. } = self.current();
        if let Body::Loaded(loaded) = &built.body {
            for watch in &loaded.launch_code {
                watch.add_code();
            }
        }
        let mut statuses = (0..request.targets.len()).map(|target| self.save_target(target));
        statuses.find(|status| *status != SaveStatus::Saved).unwrap_or(SaveStatus::Saved)
    }

    /// Each device's binary as a source build would give it, from the entries of a program that was
    /// loaded. It is for the layer, and compiles nothing.
    #[doc(hidden)]
    pub fn stored_binaries(&self) -> Option<Vec<Vec<u8>>> {
        let Body::Loaded(loaded) = &self.current().built.body else { return None };
        if self.0.request.spec.is_object {
            return Some(loaded.binaries.clone());
        }
        let rules = self.0.request.rules_for_binaries();
        let executor =
            Executor::new(RequestContext { rules: &rules, ..self.cx() }, None, Instant::now());
        let unstored = || Some(loaded.binaries.clone()).filter(|binaries| !binaries.is_empty());
        engine::binaries(Build::new(&rules), executor).ok().or_else(unstored)
    }

    /// Reports that this program computes wrong results, and returns one built from source.
    ///
    /// If it was loaded, its entry is discarded. After a second rejection the program is built
    /// from source for a day, and for longer after each further one.
    ///
    /// ```
    /// # use opencl_cache::{Context, Device, Origin, ProgramCache};
    /// # let context = Context::new(&[Device::first()?])?;
    /// # let folder = tempfile::tempdir()?;
    /// # let cache = ProgramCache::builder().dir(folder.path()).build();
    /// # let results_are_wrong = true;
    /// let mut program = cache.build(&context, "kernel void k() {}")?;
    /// if results_are_wrong {
    ///     program = program.reject()?;
    /// }
    /// assert_eq!(program.report().origin(), Origin::Source);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// The source build can fail as in [`ProgramCache::build`](crate::ProgramCache::build). A
    /// [binary](crate::Request::binary) may have no source.
    pub fn reject(&self) -> Result<Self> {
        const REJECTED: &str = "the application rejected the program";
        self.rebuild(match &self.current().built.body {
            Body::Loaded(loaded) => {
                self.cx().refuse(Step::Check, &loaded.keys, &Refusal::of(REJECTED))
            }
            Body::Compiled(_) => Reason::new(ReasonKind::Rejected, REJECTED),
        })
    }

    /// Returns the `cl_program`, which is valid as long as this program or a clone of it lives.
    ///
    /// If the driver crashes while you create a kernel from the raw handle, the cache does not
    /// learn of it.
    pub fn as_raw(&self) -> *mut c_void {
        lock(&self.0.usage).is_handed_out = true;
        match &self.current().built.body {
            Body::Compiled(compiled) => compiled.handle.as_raw(),
            Body::Loaded(loaded) => loaded.handle.as_raw(),
        }
    }

    /// Some drivers compile only now, so a kernel's first creation is part of the load.
    fn loaded_kernel(&self, loaded: &Loaded, name: &str, index: usize) -> Result<Kernel> {
        let mut usage = lock(&self.0.usage);
        if let Some(replacement) = self.0.replacement.get() {
            return replacement.kernel(name);
        }
        let is_first = !loaded.has_created_kernels && usage.created.insert(index);
        let create = || loaded.handle.kernel(name);
        let kernel =
            if is_first { self.cx().watch(Step::Load, &loaded.keys, create) } else { create() };
        if let (Err(error), true) = (&kernel, is_first) {
            let reason = self.cx().refuse(Step::Load, &loaded.keys, &Refusal::of(error));
            if !usage.is_handed_out && self.has_same_inputs() {
                let replacement = self.rebuild(reason)?;
                return self.0.replacement.get_or_init(|| replacement).kernel(name);
            }
        }
        usage.is_handed_out = true;
        kernel
    }

    /// Puts a source build in the place of a program that may lack the types of its arguments.
    #[cfg(feature = "ocl-0_19")]
    pub(crate) fn restore_argument_types(&self) {
        let usage = lock(&self.0.usage);
        let may_lack_them = match &self.current().built.body {
            Body::Compiled(compiled) => compiled.has_loaded_parts,
            Body::Loaded(loaded) => loaded.differences.loses_argument_names,
        };
        if !may_lack_them || self.0.request.may_lose_argument_types {
            return;
        }
        let reason = Reason::new(ReasonKind::ArgumentNames, "ocl needs the types of its arguments");
        let can_be_replaced = !usage.is_handed_out && self.has_same_inputs();
        match can_be_replaced.then(|| self.rebuild(reason)) {
            Some(Ok(replacement)) => drop(self.0.replacement.set(replacement)),
            _ => log::warn!("{}: ocl may not check its arguments", self.0.request.spec.label()),
        }
    }

    fn has_same_inputs(&self) -> bool {
        self.0.request.has_same_inputs(&self.0.shared.settings)
    }

    fn save_target(&self, index: usize) -> SaveStatus {
        let Inner { shared, request, .. } = &*self.0;
        let target = &request.rules.targets[index];
        if let Err(reason) = target.cacheable() {
            return reason.into();
        }
        let entry = self.cx().dir.ok().and_then(|dir| dir.inspect_entry(target.keys.key).ok()?);
        if entry.is_some_and(|entry| entry.has_full_key()) {
            return SaveStatus::Saved;
        }
        if !self.is_up_to_date() {
            return Reason::new(ReasonKind::Uncacheable, "an input changed since the build").into();
        }
        let mode = if request.rules.mode == Mode::ReadOnly { Mode::ReadOnly } else { Mode::On };
        engine::save_now(shared, request.targets[index].device.clone(), request.spec.clone(), mode)
    }

    fn current(&self) -> &Inner {
        &self.0.replacement.get().unwrap_or(self).0
    }

    fn cx(&self) -> RequestContext<'_> {
        RequestContext::new(&self.0.shared, &self.0.request)
    }

    fn rebuild(&self, reason: Reason) -> Result<Self> {
        let Inner { shared, request, fallback, .. } = &*self.0;
        if self.report().origin() == Origin::Binary {
            let bad = || Error::BadBinary { cause: reason.to_string() };
            return fallback.get().ok_or_else(bad)?.build(&request.context);
        }
        let executor = Executor::new(self.cx(), None, Instant::now());
        let built = engine::run(Build::after_rejection(&request.rules, &reason), executor)?;
        Ok(Self::new(Arc::clone(shared), Arc::clone(request), built))
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Program")
            .field("kernels", &self.kernel_names())
            .field("report", self.report())
            .finish()
    }
}
