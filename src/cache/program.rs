use std::collections::BTreeSet;
use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use super::info::ProgramInfo;
use crate::answers::Answers;
use crate::build::{self, Body, Build, Built, Executor, Loaded, Prepared, Scope, Shared};
use crate::cl::ProgramHandle;
use crate::crash::Step;
use crate::sync::lock;
use crate::{Context, Device, Error, Kernel, Mode, Reason, ReasonKind, Report, Result, SaveStatus};

/// A built OpenCL program.
///
/// Every build returns a program of its own, because program-scope variables are state. Clones
/// share one.
///
/// ```
/// # use opencl_cache::{Context, Device, ProgramCache};
/// # let context = Context::new(&[Device::first()?])?;
/// let program = ProgramCache::new().build(&context, "kernel void a() {} kernel void b() {}")?;
/// println!("{}", program.report());
/// for name in program.kernel_names() {
///     let kernel = program.kernel(name)?;
///     assert!(!kernel.as_raw().is_null());
/// }
/// # Ok::<(), opencl_cache::Error>(())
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
        let (usage, replacement) = Default::default();
        Self(Arc::new(Inner { shared, request, built, usage, replacement }))
    }

    /// Where the program came from, and why.
    pub fn report(&self) -> &Report {
        &self.current().built.report
    }

    /// The context that it was built in.
    pub fn context(&self) -> &Context {
        &self.0.request.context
    }

    /// Its kernels, in the order of the source build.
    pub fn kernel_names(&self) -> &[String] {
        match &self.current().built.body {
            Body::Compiled(compiled) => &compiled.kernel_names,
            Body::Loaded(loaded) => &loaded.kernel_names,
        }
    }

    /// Creates a kernel, a new one on every call.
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
                self.hand_out(&mut lock(&self.0.usage));
                let kernel = compiled.handle.kernel(name);
                kernel.map_err(|error| index.map_or_else(no_such_kernel, |_| error))
            }
        }
    }

    /// What a source build says of this program and its kernels on `device`, hit or miss.
    ///
    /// An entry that version 0.1.0 saved does not hold these answers, and gives the loaded
    /// program's own. [`Report::differing_queries`] then names every query.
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
                || self.scope().watch(Step::Load, &loaded.keys, || ask(&loaded.handle)),
                Ok,
            ),
        };
        Ok(ProgramInfo::new(answers?, self.report().devices[index].build_log.clone()))
    }

    /// Whether the headers and declared dependencies are as they were when the program was built.
    /// It is false where that cannot be known.
    pub fn is_up_to_date(&self) -> bool {
        let Inner { shared, request, .. } = &*self.0;
        request.rules.mode != Mode::Off
            && request.inputs.uncacheable_reason.is_none()
            && request.has_same_files(&shared.settings)
    }

    /// Saves the program now: after [`Request::defer_save`](crate::Request::defer_save), or again
    /// after further launches, so that the code which PoCL generates for them is kept too.
    ///
    /// With a worker this returns at once, and the worker rebuilds and saves. Without one it needs
    /// a program that was built from source.
    ///
    /// ```
    /// # use opencl_cache::{Context, Device, ProgramCache, Request, SaveStatus};
    /// # let context = Context::new(&[Device::first()?])?;
    /// # let folder = tempfile::tempdir()?;
    /// # let cache = ProgramCache::builder().dir(folder.path()).build();
    /// let program = cache.build(&context, Request::source("kernel void k() {}").defer_save())?;
    /// // The first launches go here.
    /// if program.report().reason().is_some() {
    ///     assert!(matches!(program.save(), SaveStatus::Saved | SaveStatus::Pending));
    /// }
    /// # cache.flush();
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn save(&self) -> SaveStatus {
        build::save_later(&self.scope(), &self.current().built)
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
    /// # cache.flush();
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn reject(&self) -> Result<Self> {
        const DETAIL: &str = "failed: the application rejected the program";
        self.rebuild(match &self.current().built.body {
            Body::Loaded(loaded) => self.scope().refuse(Step::Check, &loaded.keys, DETAIL),
            Body::Compiled(_) => {
                Reason::new(ReasonKind::Rejected, "the application rejected the program")
            }
        })
    }

    /// The `cl_program`, valid as long as this program or a clone of it.
    ///
    /// Kernels that are created from the raw handle get no canary.
    pub fn as_raw(&self) -> *mut c_void {
        self.hand_out(&mut lock(&self.0.usage));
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
            if is_first { self.scope().watch(Step::Load, &loaded.keys, create) } else { create() };
        if let (Err(error), true) = (&kernel, is_first) {
            let reason = self.scope().refuse(Step::Load, &loaded.keys, &format!("failed: {error}"));
            if !usage.is_handed_out {
                let replacement = self.rebuild(reason)?;
                return self.0.replacement.get_or_init(|| replacement).kernel(name);
            }
        }
        self.hand_out(&mut usage);
        kernel
    }

    fn hand_out(&self, usage: &mut Usage) {
        if !std::mem::replace(&mut usage.is_handed_out, true) {
            build::refresh_after_use(&self.0.shared, &self.0.request, &self.current().built);
        }
    }

    fn current(&self) -> &Inner {
        &self.0.replacement.get().unwrap_or(self).0
    }

    fn scope(&self) -> Scope<'_> {
        Scope::new(&self.0.shared, &self.0.request)
    }

    fn rebuild(&self, reason: Reason) -> Result<Self> {
        let Inner { shared, request, .. } = &*self.0;
        let executor = Executor::new(self.scope(), None, Instant::now());
        let built = build::run(Build::after_rejection(&request.rules, &reason), executor)?;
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
