//! `clCreateProgramWithBinary`: the application's own binaries are tried in a worker first.

use std::cell::Cell;
use std::{ptr, slice};

use cl3::context::CL_CONTEXT_DEVICES;
use cl3::error_codes::CL_INVALID_BINARY;
use opencl_cache::layer::{self, Admission};
use opencl_cache::{Context, Device, Request};

use crate::devices::all_listed_as;
use crate::driver::{Handle, handles, list};
use crate::registry::{self, Kind};
use crate::report::{self, Event};
use crate::settings;

thread_local! {
    /// Whether the thread's next load or query for binaries is one of the application's own copy of the library.
    static IS_LEFT_ALONE: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy)]
pub struct Arguments {
    pub context: Handle,
    pub count: u32,
    pub devices: *const Handle,
    pub lengths: *const usize,
    pub binaries: *mut *const u8,
    pub statuses: *mut i32,
    pub status: *mut i32,
}

pub fn leave_next_alone() {
    IS_LEFT_ALONE.set(true);
}

pub fn is_left_alone() -> bool {
    IS_LEFT_ALONE.take()
}

/// `next` makes the same call to the driver.
pub unsafe fn create(arguments: Arguments, next: impl FnOnce() -> Handle) -> Handle {
    const LABEL: &str = "the application's own binary";
    if is_left_alone() {
        report::note(Event::LeftAlone);
        return next();
    }
    let Arguments { context, count, devices, lengths, statuses, status, .. } = arguments;
    // SAFETY: the application vouches for its arguments, of which `statuses` has room for `count` codes.
    // A doubtful binary keeps its length.
    unsafe {
        let Some((admission, request)) = screen(arguments) else { return next() };
        match admission {
            Admission::Sound => report::program(Event::Guarded, LABEL, "checked, and safe to load"),
            Admission::Untried(why) => {
                report::program(Event::Unguarded, LABEL, format_args!("not checked ({why})"));
            }
            Admission::Doubtful(binaries) => {
                report::program(Event::Guarded, LABEL, "checked; it gives an error, but no crash");
                let mut starts: Vec<_> = binaries.iter().map(Vec::as_ptr).collect();
                let starts = starts.as_mut_ptr();
                return next!(clCreateProgramWithBinary(
                    context, count, devices, lengths, starts, statuses, status
                ));
            }
            Admission::Refused(why) => {
                report::program(Event::Refused, LABEL, format_args!("refused ({why})"));
                if !statuses.is_null() {
                    slice::from_raw_parts_mut(statuses, count as usize).fill(CL_INVALID_BINARY);
                }
                if let Some(status) = status.as_mut() {
                    *status = CL_INVALID_BINARY;
                }
                return ptr::null_mut();
            }
        }
        registry::add_program(next(), Kind::Binary(request.into()))
    }
}

/// `None` if the arguments are wrong, for which the driver knows the error.
unsafe fn screen(
    Arguments { context, count, devices, lengths, binaries, .. }: Arguments,
) -> Option<(Admission, Request)> {
    // SAFETY: the application vouches for its lists, and the driver for the context's devices.
    unsafe {
        let devices = list(count, devices).filter(|devices| !devices.is_empty())?;
        let available = handles(ask!(clGetContextInfo(context, CL_CONTEXT_DEVICES)));
        let devices =
            all_listed_as(context, devices, &available).filter(|own| own.len() == devices.len())?;
        let read = |(&start, &length): (&*const u8, &usize)| {
            (!start.is_null() && length > 0).then(|| slice::from_raw_parts(start, length).to_vec())
        };
        let binaries = list(count, binaries.cast_const())?.iter().zip(list(count, lengths)?);
        let binaries = binaries.map(read).collect::<Option<_>>()?;
        let devices: Vec<_> = devices.iter().map(|&device| Device::from_raw(device)).collect();
        devices.iter().for_each(layer::note_use);
        let request = layer::binaries(devices, binaries);
        let admission =
            layer::admit(settings::cache(), Context::from_raw(context), request.clone());
        Some((admission.ok()?, request))
    }
}
