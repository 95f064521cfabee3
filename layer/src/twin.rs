//! A program from the cache, and the application's call that it stands for.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::fmt::Display;
use std::ptr;
use std::sync::OnceLock;

use opencl_cache::{Context, Device, Error, Program, ProgramInfo, Query, Request};

use crate::devices::listed_as;
use crate::driver::{Handle, source_program};
use crate::report::{self, Event};
use crate::settings;

/// A build, a compile or a link, as the application has asked for it.
pub struct Call {
    /// The address of the context, which the program keeps alive.
    pub context: usize,
    pub devices: Vec<Device>,
    /// The options, or `None` for a null pointer.
    pub options: Option<String>,
    /// For a compile, the text of each embedded header by its name.
    pub headers: Option<BTreeMap<String, Vec<u8>>>,
    pub is_link: bool,
}

pub struct Twin {
    pub program: Program,
    pub call: Call,
    pub request: Request,
    /// Whether the program is for a link to take: a compiled object, or a library.
    pub is_part: bool,
    differing: Vec<Query>,
    /// Each device's answers. They are decoded when first needed, which many applications never do.
    info: OnceLock<Vec<Option<ProgramInfo>>>,
    /// Whether the real program has been built from the same inputs, once that has been tried.
    real_build: OnceLock<bool>,
    /// Each device's binary. They are kept, so that the sizes and the bytes are those of the same
    /// binaries.
    binaries: OnceLock<Option<Vec<Vec<u8>>>>,
}

/// Why there is no twin.
pub enum Failure {
    /// The driver had better take the call itself.
    StepAside(String),
    Crashed(Call, String),
}

impl Call {
    pub fn place_of(&self, device: Handle) -> Option<usize> {
        let own: Vec<_> = self.devices.iter().map(Device::as_raw).collect();
        // SAFETY: the context is alive.
        let device =
            unsafe { listed_as(ptr::with_exposed_provenance_mut(self.context), device, &own) }?;
        own.iter().position(|&own| own == device)
    }

    pub fn context(&self) -> Context {
        // SAFETY: the context is alive.
        unsafe { Context::from_raw(ptr::with_exposed_provenance_mut(self.context)) }
    }

    /// Adds this call's arguments to a request that has the source, IL or parts.
    pub fn complete(&self, request: Request) -> Request {
        let request = request
            .options(self.options_for_library())
            .devices(self.devices.clone())
            .needs_exact_info();
        let headers = self.headers.iter().flatten();
        let request = headers.fold(request, |request, (name, text)| request.header(name, text));
        if self.makes_part() { request.compile_only() } else { request }
    }

    fn makes_part(&self) -> bool {
        self.headers.is_some()
            || self.is_link && self.options_for_library().contains("-create-library")
    }

    /// The library passes no null pointer, which a driver may take for options of its own.
    fn options_for_library(&self) -> &str {
        match &self.options {
            Some(options) => options,
            None => self.devices.first().map_or("", opencl_cache::layer::null_options),
        }
    }
}

impl Failure {
    pub fn crashed(call: Call, how: impl Display) -> Self {
        report::program(Event::Crashed, "a program", &how);
        Self::Crashed(call, format!("opencl-cache: {how}\n"))
    }
}

impl From<&str> for Failure {
    fn from(why: &str) -> Self {
        Self::StepAside(why.to_owned())
    }
}

impl Twin {
    /// `request` has the source, IL or parts.
    pub fn build(request: Request, call: Call) -> Result<Self, Failure> {
        let (request, is_part) = (call.complete(request), call.makes_part());
        let program = match settings::cache().build(call.context(), request.clone()) {
            Ok(program) => program,
            Err(error @ Error::CompilerCrashed { .. }) => {
                return Err(Failure::crashed(call, error));
            }
            // The driver's own build gives the exact error, and has been shown to survive it.
            Err(Error::Build { .. }) => return Err("it does not compile".into()),
            Err(error) => return Err(Failure::StepAside(error.to_string())),
        };
        call.devices.iter().for_each(opencl_cache::layer::note_use);
        report::built(&label(&program, is_part), program.report());
        let differing = program.report().differing_queries();
        let (info, real_build, binaries) = Default::default();
        Ok(Self { program, call, request, is_part, differing, info, real_build, binaries })
    }

    /// The stored binary of each of `devices`, which is empty for one that it was not built for.
    pub fn binaries(&self, devices: &[Handle]) -> Option<Vec<&[u8]>> {
        let all = self.binaries.get_or_init(|| self.program.stored_binaries()).as_ref()?;
        let binary = |&device: &Handle| Some(&all.get(self.call.place_of(device)?)?[..]);
        Some(devices.iter().map(|device| binary(device).unwrap_or_default()).collect())
    }

    /// What a source build says on the device that has this place in the call.
    pub fn info(&self, place: usize) -> Option<&ProgramInfo> {
        let decode =
            || self.call.devices.iter().map(|device| self.program.info(device).ok()).collect();
        self.info.get_or_init(decode).get(place)?.as_ref()
    }

    /// The queries that the twin itself would answer otherwise than a source build.
    pub fn differing(&self) -> impl Iterator<Item = Query> {
        self.differing.iter().copied()
    }

    /// Builds the application's own program after all, once, and returns it. Returns the twin instead
    /// for a link, which has no real program, or if the inputs may have changed since.
    ///
    /// # Safety
    /// `real` must be the application's program that this twin stands for.
    pub unsafe fn build_real_or_twin(&self, real: Handle) -> Handle {
        let build = || {
            if real == self.program.as_raw() || !self.program.is_up_to_date() {
                return false;
            }
            // SAFETY: the caller vouches for the program.
            unsafe { self.make_call(real) };
            self.program.is_up_to_date()
        };
        if *self.real_build.get_or_init(build) { real } else { self.program.as_raw() }
    }

    unsafe fn make_call(&self, real: Handle) {
        let devices: Vec<_> = self.call.devices.iter().map(Device::as_raw).collect();
        let (count, devices) = (devices.len() as u32, devices.as_ptr());
        let options = self.call.options.as_deref().map(c_string);
        let options = options.as_deref().map_or(ptr::null(), CStr::as_ptr);
        let (context, none) = (self.program.context().as_raw(), ptr::null_mut());
        // SAFETY: the handles are valid, the strings end in a NUL, and each list has its count.
        unsafe {
            let Some(headers) = &self.call.headers else {
                let _: i32 = next!(clBuildProgram(real, count, devices, options, None, none));
                return;
            };
            let names: Vec<_> = headers.keys().map(|name| c_string(name)).collect();
            let names: Vec<*const c_char> = names.iter().map(|name| name.as_ptr()).collect();
            let programs: Vec<_> =
                headers.values().map(|text| source_program(context, text)).collect();
            let (programs_start, names) = if headers.is_empty() {
                (ptr::null(), ptr::null())
            } else {
                (programs.as_ptr(), names.as_ptr())
            };
            let header_count = programs.len() as u32;
            let _: i32 = next!(clCompileProgram(
                real,
                count,
                devices,
                options,
                header_count,
                programs_start,
                names.cast_mut(),
                None,
                none
            ));
            for header in programs {
                let _ = next!(clReleaseProgram(header));
            }
        }
    }
}

/// The text has come from a C string, and so has no NUL.
fn c_string(text: &str) -> CString {
    CString::new(text).unwrap_or_default()
}

/// Programs have no names here, so they go by their kernels.
fn label(program: &Program, is_object: bool) -> String {
    match program.kernel_names() {
        [] if is_object => "a compiled object or library".to_owned(),
        [] => "a program without kernels".to_owned(),
        [only] => only.clone(),
        [first, _] => format!("{first} and 1 more kernel"),
        [first, others @ ..] => format!("{first} and {} more kernels", others.len()),
    }
}
