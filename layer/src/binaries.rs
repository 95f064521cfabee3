//! The application asks for a program's binaries, or for their sizes. They come from the entries. Where there
//! are none, the driver is asked after a worker has survived the same query.

use cl3::error_codes::CL_OUT_OF_RESOURCES;
use cl3::program::{
    CL_PROGRAM_BINARIES, CL_PROGRAM_BINARY_TYPE, CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT,
    CL_PROGRAM_BUILD_OPTIONS, CL_PROGRAM_CONTEXT, CL_PROGRAM_DEVICES,
};
use opencl_cache::layer::{ANY_PROGRAM, guard_query};
use opencl_cache::{Context, Device, Request};

use crate::building::code_of;
use crate::driver::{Handle, Reply, handles, number};
use crate::registry::{self, Kind};
use crate::report::{self, Event};
use crate::twin::Twin;
use crate::{loading, settings};

/// `ask` passes the query on, to any program.
pub unsafe fn answer(
    program: Handle,
    query: u32,
    reply: Reply,
    ask: impl Fn(Handle) -> i32,
) -> Option<i32> {
    let kind = registry::with(program, |record| record.kind.clone());
    if loading::is_left_alone() || matches!(kind, Some(Kind::LeftAlone)) {
        return None;
    }
    // SAFETY: the application vouches for the program, and for the room behind each of its pointers.
    unsafe {
        let Some(twin) = registry::twin(program) else {
            let first = *devices_of(program).first()?;
            return guarded(program, describe(program, first, kind), ask);
        };
        if twin.program.report().has_fatal_binaries() {
            return Some(CL_OUT_OF_RESOURCES);
        }
        match source_of_answer(program, &twin) {
            Ok(all) if query == CL_PROGRAM_BINARIES => Some(reply.buffers(&all)),
            Ok(all) => {
                let sizes: Vec<_> = all.iter().map(|one| one.len().to_ne_bytes()).collect();
                Some(reply.bytes(sizes.as_flattened()))
            }
            Err(Some(built)) => guarded(built, twin.request.clone(), ask),
            Err(None) => Some(CL_OUT_OF_RESOURCES),
        }
    }
}

/// The binaries by the program's devices, or else the program for which the driver can give them.
unsafe fn source_of_answer(program: Handle, twin: &Twin) -> Result<Vec<&[u8]>, Option<Handle>> {
    // SAFETY: the caller vouches for the program, and that the twin stands for it.
    unsafe {
        let listed = devices_of(program);
        let has_same_devices = devices_of(twin.program.as_raw()) == listed;
        // Drivers differ in what they say of devices that a program was not built for.
        let is_for_all = has_same_devices && listed.len() == twin.call.devices.len();
        if !is_for_all && twin.build_real_or_twin(program) == program {
            return Err(Some(program));
        }
        twin.binaries(&listed).ok_or_else(|| {
            // Applications expect the driver's own binary, and not machine code.
            if twin.program.report().is_native_code() && is_for_all {
                return Some(twin.build_real_or_twin(program));
            }
            has_same_devices.then(|| twin.program.as_raw())
        })
    }
}

unsafe fn guarded(program: Handle, request: Request, ask: impl Fn(Handle) -> i32) -> Option<i32> {
    // SAFETY: the caller vouches for the program, which keeps its context and devices alive.
    let (context, devices) = unsafe {
        let context = handles(ask!(clGetProgramInfo(program, CL_PROGRAM_CONTEXT))).pop()?;
        (
            Context::from_raw(context),
            devices_of(program).into_iter().map(|device| Device::from_raw(device)),
        )
    };
    let status = guard_query(settings::cache(), context, request.devices(devices), || ask(program));
    Some(status.unwrap_or_else(|why| {
        report::program(
            Event::QueryRefused,
            "a query for binaries",
            format_args!("is refused ({why})"),
        );
        CL_OUT_OF_RESOURCES
    }))
}

/// A request for the same as a program that the driver has built by itself, as far as that can be known.
unsafe fn describe(program: Handle, device: Handle, kind: Option<Kind>) -> Request {
    // SAFETY: the caller vouches for the program and its device.
    unsafe {
        let request = match kind {
            Some(Kind::Binary(request)) => return (*request).clone(),
            Some(kind @ (Kind::Source | Kind::Il(_))) => code_of(program, &kind),
            _ => return Request::source(ANY_PROGRAM),
        };
        let options = ask!(clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_OPTIONS));
        let options = String::from_utf8_lossy(&options.unwrap_or_default()).replace('\0', "");
        let request = request.options(options).needs_exact_info();
        let kind = number(ask!(clGetProgramBuildInfo(program, device, CL_PROGRAM_BINARY_TYPE)));
        if kind == Some(CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT.into()) {
            request.compile_only()
        } else {
            request
        }
    }
}

unsafe fn devices_of(program: Handle) -> Vec<Handle> {
    // SAFETY: the caller vouches for the program.
    handles(unsafe { ask!(clGetProgramInfo(program, CL_PROGRAM_DEVICES)) })
}
