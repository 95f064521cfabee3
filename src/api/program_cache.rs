use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::program::Fallback;
use crate::base::digest::Key;
use crate::base::spec::ProgramSpec;
use crate::base::sync::{PerProcess, lock};
use crate::engine::{self, Building, Executor};
use crate::policy::Build;
use crate::steps::{self, Prepared, RequestContext, Shared, recipes};
use crate::{
    Context, Device, DeviceReport, Error, Mode, Program, Reason, Request, Result, SaveStatus,
};

type Unsaved = BTreeMap<Key, (Device, ProgramSpec)>;

/// Builds OpenCL programs, and keeps their binaries for the next start.
///
/// Clones share one cache. The [crate's page](crate) has an example, the terms and the guarantees.
#[derive(Clone)]
pub struct ProgramCache {
    pub(super) shared: Arc<Shared>,
    /// The programs whose slow saves have been put off, by their keys.
    pub(super) unsaved: Arc<PerProcess<Mutex<Unsaved>>>,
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
    /// compiler crashes on it, its [binary](Request::binary) cannot be used, or a [required](crate::Builder::require_worker) worker is missing.
    /// Trouble with the cache is not an error: it is in the program's [`Report`](crate::Report).
    pub fn build(
        &self,
        context: impl Into<Context>,
        request: impl Into<Request>,
    ) -> Result<Program> {
        let started = Instant::now();
        let mut request = request.into();
        let (check, is_binary) = (request.check.take(), request.is_binary());
        let fallback = request.fallback.take_if(|_| is_binary).map(|mut source| {
            source.settings.devices = source.settings.devices.or(request.settings.devices.clone());
            let cache = self.clone();
            Fallback::new(move |context| cache.build(context, (*source).clone()))
        });
        let is_in_batch = request.settings.is_in_batch;
        let request = Arc::new(self.prepare(context.into(), request)?);
        let program = |built| Program::new(Arc::clone(&self.shared), Arc::clone(&request), built);
        let check =
            check.map(|check| move |built| check(&program(built)).map_err(|why| why.to_string()));

        let cx = RequestContext::new(&self.shared, &request);
        if is_binary {
            let check = check.as_ref().map(|check| check as _);
            return match (engine::load_own(cx, check, fallback.is_some(), started), fallback) {
                (Err(error @ Error::BadBinary { .. }), Some(fallback)) => {
                    log::debug!("{}: {error}", request.spec.label());
                    fallback.build(&request.context)
                }
                (built, fallback) => Ok(program(built?).with_fallback(fallback)),
            };
        }
        let building = Building::begin(&self.shared, &request);
        let guess =
            || building.iter().for_each(|own| own.guess_what_follows(&self.shared, &request));
        let mut executor = Executor::new(cx, check.as_ref().map(|check| check as _), started);
        // A batch has its own list of what follows.
        executor.on_compile = (!is_in_batch).then_some(&guess);
        let mut built = engine::run(Build::new(&request.rules), executor)?;
        building.iter().for_each(|own| own.report_guesses(&request, &mut built.report));

        let cx = RequestContext::new(&self.shared, &request);
        let report = &built.report;
        let level = if report.reason().is_some() { log::Level::Debug } else { log::Level::Trace };
        let name = request.spec.name.as_ref().or(built.body.kernel_names().first());
        log::log!(level, "{}: {report}", name.map_or("a program", String::as_str));
        if let Some(building) = building
            && report.save_status().is_none_or(|status| *status == SaveStatus::Saved)
        {
            recipes::keep(
                &cx,
                building.recipe,
                report.reason().is_some(),
                building.is_alone && !is_in_batch,
            );
        }
        if let Ok(dir) = cx.dir {
            dir.count(report.reason().map(Reason::kind), report.time_saved());
        }
        for &target in &built.put_off {
            let put_off = (request.targets[target].device.clone(), request.spec.clone());
            lock(self.unsaved.get()).insert(request.rules.targets[target].keys.key, put_off);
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
        let cx = RequestContext::new(self.shared.read_only(), &request);
        let executor = Executor::new(cx, None, Instant::now());
        Ok(engine::forecast(Build::new(&request.rules), executor))
    }

    /// The mode that the settings and the environment have given this cache.
    pub fn mode(&self) -> Mode {
        self.shared.settings.mode_for(None)
    }

    /// Makes the slow saves on PoCL that were put off because there is no worker, and adds the code of
    /// PoCL's launches so far to the programs' entries.
    ///
    /// An application that has a worker does not need this. Its builds have saved their programs when
    /// they return, and the launches' code is added by itself.
    pub fn flush(&self) {
        let unsaved = std::mem::take(&mut *lock(self.unsaved.get()));
        for (device, spec) in unsaved.into_values() {
            let label = spec.label().to_owned();
            if let SaveStatus::NotSaved { reason } =
                engine::save_now(&self.shared, device, spec, Mode::On)
            {
                log::debug!("{label} is not saved: {reason}");
            }
        }
        steps::add_launch_code();
    }

    pub(super) fn prepare(&self, context: Context, mut request: Request) -> Result<Prepared> {
        let settings = std::mem::take(&mut request.settings);
        Prepared::new(&self.shared.settings, context, request.into_spec()?, &settings)
    }
}

impl fmt::Debug for ProgramCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.settings.fmt_as("ProgramCache", f)
    }
}
