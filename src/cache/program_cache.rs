use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::program::Program;
use crate::build::{
    self, Build, Executor, FollowUp, LateSaves, Prepared, RequestSettings, Scope, Shared,
};
use crate::digest::Key;
use crate::spec::ProgramSpec;
use crate::sync::lock;
use crate::{Context, Device, DeviceReport, Mode, Reason, ReasonKind, Request, Result, SaveStatus};

/// Builds OpenCL programs, and keeps their binaries for the next start.
///
/// Clones share one cache. The [crate's page](crate) has an example, the terms and the guarantees.
#[derive(Clone)]
pub struct ProgramCache {
    pub(super) shared: Arc<Shared>,
    /// The programs whose slow saves have been put off, by their keys.
    pub(super) unsaved: Arc<Mutex<BTreeMap<Key, PutOff>>>,
}

/// A program whose slow save has been put off.
pub(super) struct PutOff {
    device: Device,
    spec: ProgramSpec,
    /// The builds whose reports wait for the outcome, each with its target.
    builds: Vec<(LateSaves, usize)>,
}

impl ProgramCache {
    /// Returns the program that a plain source build would return. It is loaded from the cache if
    /// it is there, and otherwise compiled and saved.
    ///
    /// `context` is a reference to a [`Context`], or to the application's own `opencl3` or `ocl`
    /// context. `request` is a [`Request`], or just the source as a string.
    ///
    /// ```
    /// # use opencl_cache::{Context, Device, ProgramCache};
    /// # let folder = tempfile::tempdir()?;
    /// # let cache = ProgramCache::builder().dir(folder.path()).build();
    /// let context = Context::new(&[Device::first()?])?;
    /// let program = cache.build(&context, "kernel void nothing() {}")?;
    /// let kernel = program.kernel("nothing")?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// The request is invalid or names a file that cannot be read, the source does not compile, the
    /// compiler crashes on it, or a [required](crate::Builder::require_worker) worker is missing.
    /// Trouble with the cache is not an error: it is in the program's [`Report`](crate::Report).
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
                let (device, spec) =
                    (request.targets[*target].device.clone(), request.spec.clone());
                let mut unsaved = lock(&self.unsaved);
                let put_off = unsaved.entry(request.rules.targets[*target].keys.key);
                let put_off = put_off.or_insert(PutOff { device, spec, builds: Vec::new() });
                put_off.builds.push((built.late_saves.clone(), *target));
            }
        }
        Ok(program(built))
    }

    /// Says for each device whether [`build`](Self::build) would find an entry, and if not, why.
    ///
    /// It looks wherever a build would: in the folder, in the bundles and in the remote store. It
    /// compiles and loads nothing, changes no file, and does not count as a use of an entry.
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
    ///
    /// # Errors
    /// The request is invalid, it names a file that cannot be read, or the driver cannot describe a
    /// device.
    pub fn explain(
        &self,
        context: impl Into<Context>,
        request: impl Into<Request>,
    ) -> Result<Vec<DeviceReport>> {
        let request = self.prepare(context.into(), request.into())?;
        let scope = Scope::new(self.shared.read_only(), &request);
        let executor = Executor::new(scope, None, Instant::now());
        Ok(build::forecast(Build::new(&request.rules), executor))
    }

    /// The mode that the settings and the environment have given this cache.
    pub fn mode(&self) -> Mode {
        self.shared.settings.mode_for(None)
    }

    /// Finishes all saving now, and waits for it.
    ///
    /// That covers the saves in this process's workers, this cache's uploads, and the slow saves
    /// that were put off because there is no worker. On PoCL it also adds the code of the launches
    /// so far to the programs' entries, so call it after those launches.
    ///
    /// Most applications do not need this, because a worker finishes its saves even after the
    /// application has exited. Call it before you pack the folder, or before the application's
    /// container ends.
    pub fn flush(&self) {
        let unsaved = std::mem::take(&mut *lock(&self.unsaved));
        for PutOff { device, spec, builds } in unsaved.into_values() {
            let status = self.save_now(device, spec).unwrap_or_else(|error| {
                log::warn!("a program whose save was put off cannot be built again: {error}");
                Reason::new(ReasonKind::Rejected, error).into()
            });
            builds.iter().for_each(|(saves, target)| saves.set(*target, status.clone()));
        }
        self.shared.flush();
    }

    /// The driver's own cache makes this build quick.
    fn save_now(&self, device: Device, spec: ProgramSpec) -> Result<SaveStatus> {
        let settings =
            RequestSettings { mode: Some(Mode::On), insists_on_save: true, ..Default::default() };
        let request =
            Prepared::new(&self.shared.settings, Context::new(&[device])?, spec, &settings)?;
        let executor = Executor::new(Scope::new(&self.shared, &request), None, Instant::now());
        let built = build::run(Build::new(&request.rules), executor)?;
        Ok(built.report.save_status().cloned().unwrap_or(SaveStatus::Saved))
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
