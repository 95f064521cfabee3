//! What only `opencl-cache-layer` needs, which depends on this very version of the crate.

use std::borrow::Cow;
use std::env::consts::EXE_SUFFIX;
use std::ffi::{CStr, OsString, c_void};
use std::path::{Path, PathBuf};

use crate::base::files::absolute;
use crate::base::step::Step;
use crate::base::{environment, libraries};
use crate::driver::{Driver, file_name, mesa_cache};
use crate::os::Library;
use crate::policy::Screening;
use crate::steps::{RequestContext, drivers_cache, own_binary, rehearsal};
use crate::{
    Builder, Context, Device, ProgramCache, Reason, Request, Result, cl, engine, os, worker,
};

/// What the layer is to do with the binaries that an application loads.
pub enum Admission {
    /// Pass them on, because they have loaded well before.
    Sound,
    /// Pass these on in their place. They gave a worker an error, and so must not leave files in the
    /// driver's cache that other programs would use.
    Doubtful(Vec<Vec<u8>>),
    /// Pass them on, although no worker could try them, for this reason.
    Untried(String),
    /// Refuse them, for this reason.
    Refused(String),
}

/// A query with which an application's own copy of this crate asks the layer to leave a program alone: to
/// `clGetProgramInfo` for that program, or to `clGetContextInfo` for the thread's next one from binaries.
/// It is sent if a library exports the function `opencl_cache_layer`.
pub const PASS_THROUGH: u32 = cl::PASS_THROUGH;

/// Makes this copy of the crate call OpenCL through `table` from now on, and not through the
/// loader, which would lead back into the layer. Only the first call counts.
///
/// The layer and the library beneath it stay in memory from then on, because a loader may close
/// them while threads still run.
///
/// # Safety
/// `table` must be the start of a `cl_icd_dispatch`, as the loader gives it to `clInitLayer`.
pub unsafe fn call_through(table: &[*const c_void]) {
    os::keep_loaded(call_through as *const _);
    if let Some(&function) = table.first() {
        os::keep_loaded(function);
    }
    // SAFETY: the caller vouches for the table.
    unsafe {
        cl::use_dispatch_table(table.iter().map(|function| function.expose_provenance()).collect())
    }
}

/// Puts into the start of a `cl_icd_dispatch` what `find` gives for each function that this crate calls.
pub fn fill_dispatch_table(table: &mut [*const c_void], find: impl Fn(&CStr) -> *const c_void) {
    cl::fill_dispatch_table(table, find);
}

/// The file of the loader that [`call_through`] was given, or else of the first that this process has loaded.
pub fn loader() -> Option<PathBuf> {
    let first = || Some(libraries::defining(c"clGetPlatformIDs").into_iter().next()?.path);
    cl::loader_beneath().map(Into::into).or_else(first)
}

/// Whether a loader has loaded a driver, after which it takes no further layer.
pub fn has_driver() -> bool {
    // Some drivers define all that a loader does, so only the name tells them apart.
    let is_driver = |library: &Library| {
        !file_name(&library.path).trim_start_matches("lib").starts_with("OpenCL")
    };
    libraries::defining(c"clGetExtensionFunctionAddress").iter().any(is_driver)
}

/// Says that a loader is starting its drivers, which may read their variables now.
pub fn note_start_of_drivers() {
    environment::note_at_load();
}

/// The variables with which `run` lets the layer carry a driver's own cache along.
pub fn placeholders() -> Vec<(&'static str, OsString)> {
    mesa_cache::placeholders()
}

/// Fills the own cache of a driver that is about to start. Returns new values for some [`placeholders`].
pub fn prepare_driver(cache: &ProgramCache, library: &Path) -> Vec<(&'static str, OsString)> {
    drivers_cache::prepare(&cache.shared, library).into_iter().flatten().collect()
}

/// Says that the application has a program for this device.
pub fn note_use(device: &Device) {
    if let Ok(driver) = Driver::of(device) {
        drivers_cache::note_use(driver);
    }
}

/// Whether this process is a worker, in which the layer must stay out of the way.
pub fn is_in_worker() -> bool {
    worker::is_started_as_worker()
}

/// The options that this device's driver takes a null pointer for.
pub fn null_options(device: &Device) -> &'static str {
    Driver::of(device).map_or("", |driver| driver.vendor.null_options)
}

/// Decides on the [`binaries`] of a request.
///
/// # Errors
/// A device is not the context's, or the driver cannot describe it.
pub fn admit(cache: &ProgramCache, context: Context, request: Request) -> Result<Admission> {
    let request = cache.prepare(context, request)?;
    Ok(match engine::screen(&RequestContext::new(&cache.shared, &request), false) {
        Screening::Sound => Admission::Sound,
        Screening::Doubtful => {
            let isolated = own_binary::binaries(&request, true).into_iter();
            Admission::Doubtful(isolated.map(|(_, binary)| Cow::into_owned(binary)).collect())
        }
        Screening::Untried(why) => Admission::Untried(why.to_string()),
        Screening::Refused(why) => Admission::Refused(why.to_string()),
    })
}

/// The source of a request that stands for a program which the layer cannot describe.
pub const ANY_PROGRAM: &str = rehearsal::ANY_PROGRAM;

/// How a worker has died of compiling `request`, which the application is about to leave to the driver.
pub fn crash_in_compile(
    cache: &ProgramCache,
    context: Context,
    request: Request,
) -> Option<Reason> {
    let request = cache.prepare(context, request).ok()?;
    engine::rehearse(&RequestContext::new(&cache.shared, &request), Step::Compile).err()
}

/// Lets `ask` query the driver for the binaries of the program that `request` describes.
///
/// # Errors
/// A worker has died of that query.
pub fn guard_query<T>(
    cache: &ProgramCache,
    context: Context,
    request: Request,
    ask: impl FnOnce() -> T,
) -> Result<T, Reason> {
    let any = Request::source(ANY_PROGRAM);
    match cache.prepare(context.clone(), request).or_else(|_| cache.prepare(context, any)) {
        Ok(request) => engine::guard_query(RequestContext::new(&cache.shared, &request), ask),
        Err(_) => Ok(ask()),
    }
}

/// The request for one binary for each of `devices`, which must all be different.
pub fn binaries(devices: Vec<Device>, binaries: Vec<Vec<u8>>) -> Request {
    Request::binaries(binaries).devices(devices)
}

/// A builder whose worker is the tool that was installed with the layer, unless the environment names one.
pub fn builder() -> Builder {
    let builder = ProgramCache::builder();
    let is_wanted = builder.settings.worker.is_none() && !os::is_set_uid();
    match is_wanted.then(tool_beside_layer).flatten() {
        Some(tool) => builder.worker(tool),
        None => builder,
    }
}

/// Why no worker protects this process, if that is so.
pub fn worker_trouble(cache: &ProgramCache) -> Option<&str> {
    match cache.shared.settings.worker {
        Some(_) => cache.shared.worker_trouble.get().map(String::as_str),
        None => Some("the tool is not beside the layer, and OPENCL_CACHE_WORKER names no worker"),
    }
}

/// The other layers that this process has loaded, in their order, and then ours.
pub fn loaded_layers() -> [Vec<PathBuf>; 2] {
    [libraries::other_layers(), libraries::own_layers()]
        .map(|layers| layers.into_iter().map(|layer| layer.path).collect())
}

fn tool_beside_layer() -> Option<PathBuf> {
    let layer = absolute(&libraries::own_layers().pop()?.path);
    let (layer, name) = (layer.canonicalize().ok()?, format!("opencl-cache{EXE_SUFFIX}"));
    let places = [layer.with_file_name(&name), layer.ancestors().nth(2)?.join("bin").join(name)];
    places.into_iter().find(|place| place.is_file())
}
