//! `clBuildProgram` and `clCompileProgram`.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;
use std::sync::Arc;
use std::{mem, ptr, thread};

use cl3::error_codes::{
    CL_BUILD_PROGRAM_FAILURE, CL_COMPILE_PROGRAM_FAILURE, CL_INVALID_OPERATION, CL_SUCCESS,
};
use cl3::program::{
    CL_BUILD_NONE, CL_BUILD_SUCCESS, CL_PROGRAM_BUILD_STATUS, CL_PROGRAM_CONTEXT,
    CL_PROGRAM_DEVICES, CL_PROGRAM_IL, CL_PROGRAM_SOURCE,
};
use opencl_cache::layer::crash_in_compile;
use opencl_cache::{Device, Request};

use crate::devices::all_listed_as;
use crate::driver::{Handle, handles, list, number};
use crate::registry::{self, Kind, Record, State};
use crate::twin::{Call, Failure, Twin};
use crate::{report, settings};

pub type Notify = Option<unsafe extern "C" fn(Handle, *mut c_void)>;
/// The count, the programs and the names of a compile's embedded headers.
pub type Headers = (u32, *const Handle, *const *const c_char);

/// What builds, compiles and links all take.
#[derive(Clone, Copy)]
pub struct Arguments {
    pub device_count: u32,
    pub devices: *const Handle,
    pub options: *const c_char,
    pub notify: Notify,
    pub data: *mut c_void,
}

impl Arguments {
    /// `available` are the devices that an empty list stands for.
    pub unsafe fn read(self, context: Handle, available: &[Handle]) -> Result<Call, Failure> {
        // SAFETY: the application vouches for its list and its string, and the driver for the
        // devices that it lists.
        unsafe {
            let listed = list(self.device_count, self.devices)
                .filter(|_| self.notify.is_some() || self.data.is_null());
            let listed = listed.ok_or("its arguments are wrong")?;
            let devices = if listed.is_empty() { available } else { listed };
            let devices = all_listed_as(context, devices, available)
                .ok_or("it is built for a foreign device, or for one device twice")?;
            let options = text(self.options).ok_or("its options are not UTF-8")?;
            Ok(Call {
                context: context.expose_provenance(),
                devices: devices.iter().map(|&device| Device::from_raw(device)).collect(),
                options: (!self.options.is_null()).then_some(options),
                headers: None,
                is_link: false,
            })
        }
    }

    pub unsafe fn notify(self, program: Handle) {
        if let Some(notify) = self.notify {
            // SAFETY: the application has asked for this call.
            unsafe { notify(program, self.data) }
        }
    }
}

/// `headers` is `None` for a build. `next` makes the same call to the driver.
pub unsafe fn build(
    program: Handle,
    arguments: Arguments,
    headers: Option<Headers>,
    next: impl FnOnce() -> i32,
) -> i32 {
    let kernels_of_link =
        |record: &mut Record| matches!(record.kind, Kind::Link).then_some(record.kernels);
    if let Some(kernels) = registry::with(program, kernels_of_link).flatten() {
        if registry::twin(program).is_some_and(|twin| twin.is_part) {
            // Some drivers build a library into an executable, and then know best how that answers.
            registry::hand_over_link(program);
            return next();
        }
        // OpenCL forbids building a link. Drivers allow it, to no effect, but PoCL 3.1 aborts if
        // the link was loaded, and there is no real program to hand over.
        if kernels > 0 || headers.is_some() {
            return CL_INVALID_OPERATION;
        }
        // SAFETY: the arguments are the application's.
        unsafe { arguments.notify(program) };
        return CL_SUCCESS;
    }
    let claim = |record: &mut Record| {
        let is_ours = matches!(record.kind, Kind::Source | Kind::Il(_));
        is_ours.then(|| Record {
            state: mem::replace(&mut record.state, State::Building),
            ..record.clone()
        })
    };
    let Some(before) = registry::with(program, claim).flatten() else { return next() };
    if matches!(before.state, State::Building) {
        return CL_INVALID_OPERATION;
    }
    let _claim = Claim(program);
    // SAFETY: the registry holds a reference to the program, and the rest is the application's.
    unsafe {
        let (state, status) = match through_cache(program, &before, arguments, headers) {
            Ok(twin) => (State::Cached(Arc::new(twin)), CL_SUCCESS),
            Err(Failure::Crashed(call, log)) => {
                let status = if headers.is_some() {
                    CL_COMPILE_PROGRAM_FAILURE
                } else {
                    CL_BUILD_PROGRAM_FAILURE
                };
                (State::Crashed(Arc::new((call, log))), status)
            }
            Err(Failure::StepAside(why)) => {
                report::uncached(&why);
                return step_aside(program, before, next);
            }
        };
        drop(before);
        registry::set_state(program, state);
        arguments.notify(program);
        status
    }
}

/// Frees a program that a panic would leave in the state of being built.
struct Claim(Handle);

impl Drop for Claim {
    fn drop(&mut self) {
        if thread::panicking() && matches!(registry::state(self.0), Some(State::Building)) {
            registry::set_state(self.0, State::Real);
        }
    }
}

unsafe fn through_cache(
    program: Handle,
    before: &Record,
    arguments: Arguments,
    headers: Option<Headers>,
) -> Result<Twin, Failure> {
    // SAFETY: the program is valid, and keeps its context and devices so.
    unsafe {
        let available = handles(ask!(clGetProgramInfo(program, CL_PROGRAM_DEVICES)));
        let context = handles(ask!(clGetProgramInfo(program, CL_PROGRAM_CONTEXT))).pop();
        let mut call = arguments.read(context.ok_or("it has no context")?, &available)?;
        call.headers = headers.map(|headers| read_headers(headers)).transpose()?;

        if before.kernels > 0 {
            return Err("it is built again while it has kernels".into());
        }
        let request = code_of(program, &before.kind);
        // Drivers differ in what they keep of an earlier call, unless a build replaces a build.
        let is_replaced = |earlier: &Call| {
            earlier.devices == call.devices && earlier.headers.is_none() && call.headers.is_none()
        };
        let is_unbuilt = |&device: &Handle| build_status(program, device) == Some(CL_BUILD_NONE);
        if matches!(&before.state, State::Cached(twin) if !is_replaced(&twin.call))
            || !available.iter().all(is_unbuilt)
        {
            let crash = crash_in_compile(settings::cache(), call.context(), call.complete(request));
            return Err(match crash {
                Some(how) => Failure::crashed(call, how),
                None => "an earlier build of it may count".into(),
            });
        }

        let twin = Twin::build(request, call)?;
        // Only the real program can stand for the other devices, and it could not be built later.
        if twin.call.devices.len() < available.len() && !twin.program.is_up_to_date() {
            return Err("it cannot be cached, and is not built for all of its devices".into());
        }
        Ok(twin)
    }
}

/// Brings the real program to the state that the application believes it to be in, and then lets
/// the driver take the call.
unsafe fn step_aside(program: Handle, before: Record, next: impl FnOnce() -> i32) -> i32 {
    let State::Cached(twin) = &before.state else {
        registry::set_state(program, State::Real);
        return next();
    };
    // SAFETY: the twin stands for this program, and the name ends in a NUL.
    unsafe {
        if twin.build_real_or_twin(program) != program && before.kernels > 0 {
            registry::set_state(program, before.state.clone());
            return CL_INVALID_OPERATION;
        }
        // The driver must see that there are kernels.
        let name = twin.program.kernel_names().first().filter(|_| before.kernels > 0);
        let name = name.and_then(|name| CString::new(name.as_str()).ok());
        let stand_in: Option<Handle> =
            name.map(|name| next!(clCreateKernel(program, name.as_ptr(), ptr::null_mut())));

        // The application's callback may use the program, and even release it.
        registry::retain_program(program);
        registry::set_state(program, State::Real);
        let status = next();
        if let Some(kernel) = stand_in {
            let _ = next!(clReleaseKernel(kernel));
        }
        let is_built =
            |device: &Device| build_status(program, device.as_raw()) == Some(CL_BUILD_SUCCESS);
        if status != CL_SUCCESS && twin.call.devices.iter().all(is_built) {
            // The call has changed nothing, and the twin has the program-scope variables.
            registry::set_state(program, before.state.clone());
        }
        registry::release_program(program);
        status
    }
}

unsafe fn read_headers(
    (count, programs, names): Headers,
) -> Result<BTreeMap<String, Vec<u8>>, Failure> {
    // SAFETY: the application vouches for its lists, and the registry for the programs in it.
    unsafe {
        let (programs, names) =
            list(count, programs).zip(list(count, names)).ok_or("its arguments are wrong")?;
        let mut headers = BTreeMap::new();
        for (&program, &name) in programs.iter().zip(names) {
            let is_source = registry::with(program, |record| matches!(record.kind, Kind::Source));
            let name = text(name)
                .filter(|_| is_source == Some(true))
                .ok_or("one of its headers is not source")?;
            // Drivers differ in which of the two they take.
            if Path::new(&name).exists() {
                return Err(
                    "a file in the working directory has the name of one of its headers".into()
                );
            }
            if headers.insert(name, source_of(program)).is_some() {
                return Err("two of its headers have one name".into());
            }
        }
        Ok(headers)
    }
}

/// A request with a program's source, or with its IL and constants.
pub unsafe fn code_of(program: Handle, kind: &Kind) -> Request {
    // SAFETY: the caller vouches for the program.
    unsafe {
        let Kind::Il(constants) = kind else { return Request::source(source_of(program)) };
        let request =
            Request::il(ask!(clGetProgramInfo(program, CL_PROGRAM_IL)).unwrap_or_default());
        constants.iter().fold(request, |request, (&id, value)| request.specialize(id, value))
    }
}

unsafe fn source_of(program: Handle) -> Vec<u8> {
    // SAFETY: the caller vouches for the program.
    let mut source =
        unsafe { ask!(clGetProgramInfo(program, CL_PROGRAM_SOURCE)) }.unwrap_or_default();
    while source.pop_if(|byte| *byte == 0).is_some() {}
    source
}

unsafe fn build_status(program: Handle, device: Handle) -> Option<i32> {
    // SAFETY: the caller vouches for both.
    number(unsafe { ask!(clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_STATUS)) })
        .map(|status| status as i32)
}

/// Reads a C string, of which null counts as empty. `None` if the string is not UTF-8.
pub unsafe fn text(string: *const c_char) -> Option<String> {
    // SAFETY: the caller vouches for the string.
    let string = if string.is_null() { c"" } else { unsafe { CStr::from_ptr(string) } };
    string.to_str().ok().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    use super::*;

    #[test]
    fn a_program_can_be_built_again_after_a_panic() {
        let program = registry::add_program(ptr::without_provenance_mut(8), Kind::Source);
        let build_and_panic = || {
            registry::set_state(program, State::Building);
            let _claim = Claim(program);
            panic!("in the cache");
        };
        assert!(catch_unwind(AssertUnwindSafe(build_and_panic)).is_err());

        let (devices, options, data) = (ptr::null(), ptr::null(), ptr::null_mut());
        let arguments = Arguments { device_count: 0, devices, options, notify: None, data };
        // SAFETY: there is no driver beneath, so the handle is never used.
        assert_eq!(unsafe { build(program, arguments, None, || CL_SUCCESS) }, CL_SUCCESS);
    }
}
