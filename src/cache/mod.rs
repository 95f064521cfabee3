//! `ProgramCache`. `way.rs` takes one request from start to end; the other files are its steps.

mod aftermath;
mod batch;
mod builder;
mod bundle;
mod candidate;
mod compile;
mod delegate;
mod job;
mod link;
mod load;
mod lookup;
mod make;
mod nvidia;
mod plan;
mod program;
mod save;
mod shared;

mod maintenance;
mod staging;
mod way;

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

pub use self::batch::Progress;
pub use self::builder::Builder;
pub use self::bundle::Bundle;
pub use self::job::init;
pub use self::maintenance::{EntryInfo, Stats};
use self::plan::Plan;
pub use self::program::Program;
use self::shared::Shared;
use self::way::Build;
use crate::config::Settings;
use crate::{Context, DeviceReport, Request, Result};

/// Builds OpenCL programs, and keeps their binaries for the next start.
///
/// Clones share one cache. See the [crate's page](crate) for an example and for what is promised.
#[derive(Clone)]
pub struct ProgramCache {
    shared: Arc<Shared>,
}

impl ProgramCache {
    /// A cache with the defaults and the environment's settings. This cannot fail, and touches
    /// neither the disk nor a driver.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// A cache with settings of your own.
    pub fn builder() -> Builder {
        let mut settings = Settings::from_environment();
        settings.worker = settings.worker.or_else(job::own_executable);
        Builder { settings }
    }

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
        let plan = Arc::new(Plan::for_request(&self.shared, context.into(), request.into())?);
        let program = Build::new(Arc::clone(&plan), started).run()?;

        let report = program.report();
        let level = if report.reason().is_some() { log::Level::Debug } else { log::Level::Trace };
        log::log!(level, "{}: {report}", plan.spec.label());
        if let Ok(folder) = plan.folder() {
            maintenance::count(folder, report);
        }
        Ok(program)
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
    /// let devices = cache.explain(&context, tiled(32))?;
    /// assert_eq!(devices[0].reason().unwrap().to_string(), "options changed: -DTILE=16 to -DTILE=32");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn explain(
        &self,
        context: impl Into<Context>,
        request: impl Into<Request>,
    ) -> Result<Vec<DeviceReport>> {
        let plan = Arc::new(Plan::for_request(&self.shared, context.into(), request.into())?);
        plan.guard().sweep(None);
        Ok(Build::new(plan, Instant::now()).forecast())
    }

    /// Waits for the saves and uploads that are under way in the background.
    ///
    /// A worker finishes its save after the application has exited too, so this is for a job that
    /// is about to pack the folder, to upload, or to take its container down with it.
    pub fn flush(&self) {
        self.shared.flush();
    }
}

impl Default for ProgramCache {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ProgramCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.settings.fmt_as("ProgramCache", f)
    }
}
