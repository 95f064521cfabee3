use std::ffi::c_void;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use super::compile::Compiled;
use super::make::Saving;
use super::plan::{Plan, Target};
use super::way::Build;
use crate::cl::ProgramHandle;
use crate::crash::{CrashKeys, Step};
use crate::key::BinaryKind;
use crate::sync::lock;
use crate::{Context, Error, Kernel, Reason, ReasonKind, Report, Result, SaveStatus};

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
pub struct Program(Arc<Shared>);

struct Shared {
    body: Body,
    report: Report,
    plan: Arc<Plan>,
}

pub(super) enum Body {
    Compiled(Compiled),
    Loaded(Loaded),
}

pub(super) struct Loaded {
    handle: ProgramHandle,
    kernel_names: Vec<String>,
    subjects: Vec<CrashKeys>,
    usage: Mutex<Usage>,
    /// The source build that stands in, after the driver failed to create the first kernel.
    replacement: OnceLock<Program>,
}

struct Usage {
    /// Which kernels this process has created.
    is_tried: Vec<bool>,
    /// A kernel or the raw handle is out, so the program can no longer be swapped.
    is_out: bool,
}

impl Loaded {
    pub fn new(
        handle: ProgramHandle,
        kernel_names: Vec<String>,
        subjects: Vec<CrashKeys>,
        is_tried: bool,
    ) -> Self {
        let usage =
            Mutex::new(Usage { is_tried: vec![is_tried; kernel_names.len()], is_out: false });
        Self { handle, kernel_names, subjects, usage, replacement: OnceLock::new() }
    }
}

impl Program {
    pub(super) fn new(plan: Arc<Plan>, body: Body, report: Report) -> Self {
        Self(Arc::new(Shared { body, report, plan }))
    }

    /// Where the program came from, and why.
    pub fn report(&self) -> &Report {
        &self.current().report
    }

    /// The context that it was built in.
    pub fn context(&self) -> &Context {
        &self.0.plan.context
    }

    /// Its kernels, in the order of the source build.
    pub fn kernel_names(&self) -> &[String] {
        match &self.current().body {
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
        let loaded = match &self.current().body {
            Body::Loaded(loaded) => loaded,
            // The driver has the last word on a program that it built from source.
            Body::Compiled(compiled) => {
                return compiled
                    .handle
                    .kernel(name)
                    .map_err(|error| index.map_or_else(no_such_kernel, |_| error));
            }
        };
        let index = index.ok_or_else(no_such_kernel)?;

        let mut usage = lock(&loaded.usage);
        if let Some(replacement) = loaded.replacement.get() {
            return replacement.kernel(name);
        }
        // Some drivers compile only now, so a kernel's first creation is part of the load.
        let plan = &self.0.plan;
        let is_first = !std::mem::replace(&mut usage.is_tried[index], true);
        let canary = is_first.then(|| plan.guard().watch(Step::Load, &loaded.subjects));
        let kernel = loaded.handle.kernel(name);
        drop(canary);
        if let (Err(error), true) = (&kernel, is_first) {
            let reason = plan.refuse(Step::Load, &loaded.subjects, &format!("failed: {error}"));
            if !usage.is_out {
                let replacement = self.rebuild(reason)?;
                return loaded.replacement.get_or_init(|| replacement).kernel(name);
            }
        }
        usage.is_out = true;
        kernel
    }

    /// Saves the program now: after [`Request::defer_save`](crate::Request::defer_save), or again
    /// after its first launches, so that the code which PoCL generates at launch is kept too.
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
    ///     assert_eq!(program.save(), SaveStatus::Saved);
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn save(&self) -> SaveStatus {
        let plan = &self.0.plan;
        let save = |(index, target): (usize, &Target)| {
            if let Err(reason) =
                plan.may_save(target, &plan.standing(target, BinaryKind::Executable))
            {
                return reason.into();
            }
            let in_background = plan.has_worker().then(|| {
                plan.save_in_background(target, Saving::Replace(self.report().compile_time))
            });
            match (in_background, &self.current().body) {
                (Some(status), _)
                    if status == SaveStatus::Pending || plan.shared.settings.requires_worker =>
                {
                    status
                }
                (_, Body::Compiled(compiled)) => {
                    let device = plan.devices.iter().position(|(_, target)| *target == index);
                    plan.save_here(compiled, device.unwrap_or(0), target)
                }
                (_, Body::Loaded(_)) => Reason::new(
                    ReasonKind::Setting,
                    "without a worker, only a program built from source can be saved",
                )
                .into(),
            }
        };
        let statuses: Vec<_> = plan.targets.iter().enumerate().map(save).collect();
        let rank = |status: &SaveStatus| {
            (matches!(status, SaveStatus::NotSaved { .. }), *status == SaveStatus::Pending)
        };
        statuses.into_iter().max_by_key(rank).unwrap_or(SaveStatus::Saved)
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
    pub fn reject(&self) -> Result<Self> {
        const DETAIL: &str = "failed: the application rejected the program";
        self.rebuild(match &self.current().body {
            Body::Loaded(loaded) => self.0.plan.refuse(Step::Check, &loaded.subjects, DETAIL),
            Body::Compiled(_) => {
                Reason::new(ReasonKind::Rejected, "the application rejected the program")
            }
        })
    }

    /// The `cl_program`, valid as long as this program or a clone of it.
    ///
    /// Kernels that are created from the raw handle get no canary.
    pub fn as_raw(&self) -> *mut c_void {
        if let Body::Loaded(loaded) = &self.0.body {
            lock(&loaded.usage).is_out = true;
        }
        match &self.current().body {
            Body::Compiled(compiled) => compiled.handle.as_raw(),
            Body::Loaded(loaded) => loaded.handle.as_raw(),
        }
    }

    fn current(&self) -> &Shared {
        match &self.0.body {
            Body::Loaded(loaded) => loaded.replacement.get().map_or(&self.0, Self::current),
            Body::Compiled(_) => &self.0,
        }
    }

    fn rebuild(&self, reason: Reason) -> Result<Self> {
        let mut way = Build::new(Arc::clone(&self.0.plan), Instant::now());
        for need in &mut way.needs {
            (need.reason, need.save_status) = (Some(reason.clone()), Some(reason.clone().into()));
        }
        way.build_from_source()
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
