use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::program::Program;
use crate::build::{self, Build, Executor, FollowUp, Prepared, RequestSettings, Scope, Shared};
use crate::digest::Key;
use crate::spec::ProgramSpec;
use crate::sync::lock;
use crate::{Context, Device, DeviceReport, Mode, Reason, Request, Result};

/// Builds OpenCL programs, and keeps their binaries for the next start.
///
/// Clones share one cache. See the [crate's page](crate) for an example and for what is promised.
#[derive(Clone)]
pub struct ProgramCache {
    pub(super) shared: Arc<Shared>,
    /// The programs whose slow saves have been put off, by their keys.
    pub(super) unsaved: Arc<Mutex<BTreeMap<Key, (Device, ProgramSpec)>>>,
}

impl ProgramCache {
    /// Returns the program that a plain source build would return.
    ///
    /// `context` is a reference to a [`Context`], or to the application's own `opencl3` or `ocl`
    /// context.
    ///
    /// ```
    /// # use opencl_cache::{Context, Device, ProgramCache};
    /// let context = Context::new(&[Device::first()?])?;
    /// let program = ProgramCache::new().build(&context, "kernel void nothing() {}")?;
    /// let kernel = program.kernel("nothing")?;
    /// # Ok::<(), opencl_cache::Error>(())
    /// ```
    ///
    /// # Errors
    /// Bad input, source that does not compile, or a compiler that crashes on it. Trouble with the
    /// cache is not an error: it is in the program's [`Report`](crate::Report).
    pub fn build(
        &self,
        context: impl Into<Context>,
        request: impl Into<Request>,
    ) -> Result<Program> {
        let started = Instant::now();
        let mut request = request.into();
        let check = request.check.take();
        let request = Arc::new(self.prepare(context.into(), request)?);
        let program = |built| Program::new(Arc::clone(&self.shared), Arc::clone(&request), built);
        let check =
            check.map(|check| move |built| check(&program(built)).map_err(|why| why.to_string()));

        let scope = Scope::new(&self.shared, &request);
        let dir = scope.dir.clone();
        let executor = Executor::new(scope, check.as_ref().map(|check| check as _), started);
        let built = build::run(Build::new(&request.rules), executor)?;

        let report = &built.report;
        let level = if report.reason().is_some() { log::Level::Debug } else { log::Level::Trace };
        log::log!(level, "{}: {report}", request.spec.label());
        if let Ok(dir) = dir {
            dir.count(report.reason().map(Reason::kind), report.time_saved());
        }
        for (target, follow_up) in &built.follow_ups {
            if let FollowUp::SaveOnFlush = follow_up {
                let unsaved = (request.targets[*target].device.clone(), request.spec.clone());
                lock(&self.unsaved).insert(request.rules.targets[*target].keys.key, unsaved);
            }
        }
        Ok(program(built))
    }

    /// Says for each device whether [`build`](Self::build) would find an entry, and if not, why.
    /// It compiles and loads nothing, and does not ask the remote store.
    ///
    /// ```
    /// # use opencl_cache::{Context, Device, ProgramCache, Request};
    /// # let context = Context::new(&[Device::first()?])?;
    /// # let folder = tempfile::tempdir()?;
    /// # let cache = ProgramCache::builder().dir(folder.path()).build();
    /// let tiled = |size| Request::source("kernel void k() {}").define("TILE", size);
    /// cache.build(&context, tiled(16))?;
    /// # cache.flush();
    /// let devices = cache.explain(&context, tiled(32))?;
    /// assert_eq!(devices[0].reason().unwrap().to_string(), "options changed: -DTILE=16 to -DTILE=32");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn explain(
        &self,
        context: impl Into<Context>,
        request: impl Into<Request>,
    ) -> Result<Vec<DeviceReport>> {
        let request = self.prepare(context.into(), request.into())?;
        let executor = Executor::new(Scope::new(&self.shared, &request), None, Instant::now());
        Ok(build::forecast(Build::new(&request.rules), executor))
    }

    /// The mode that the settings and the environment have given this cache.
    pub fn mode(&self) -> Mode {
        self.shared.settings.mode_for(None)
    }

    /// Finishes all saving now, and waits for it.
    ///
    /// That covers the saves in this process's workers, this cache's uploads, and the slow saves
    /// that it has put off for want of a worker. On PoCL the entries of the programs in use get the
    /// code of their launches so far, so call it after those.
    ///
    /// A worker finishes its saves after the application has exited too, so this is for a job that
    /// is about to pack the folder, to upload, or to take its container down with it.
    pub fn flush(&self) {
        let unsaved = std::mem::take(&mut *lock(&self.unsaved));
        for (device, spec) in unsaved.into_values() {
            if let Err(error) = self.save_now(device, spec) {
                log::warn!("a program whose save was put off cannot be built again: {error}");
            }
        }
        self.shared.flush();
    }

    /// The driver's own cache makes this build quick.
    fn save_now(&self, device: Device, spec: ProgramSpec) -> Result<()> {
        let settings =
            RequestSettings { mode: Some(Mode::On), insists_on_save: true, ..Default::default() };
        let request =
            Prepared::new(&self.shared.settings, Context::new(&[device])?, spec, &settings)?;
        let executor = Executor::new(Scope::new(&self.shared, &request), None, Instant::now());
        build::run(Build::new(&request.rules), executor).map(drop)
    }

    fn prepare(&self, context: Context, mut request: Request) -> Result<Prepared> {
        let settings = std::mem::take(&mut request.settings);
        Prepared::new(&self.shared.settings, context, request.into_spec()?, &settings)
    }
}

impl fmt::Debug for ProgramCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.settings.fmt_as("ProgramCache", f)
    }
}
