//! Queries about programs, and about the contexts that they hold on to.

use std::ffi::c_void;
use std::slice;

use cl3::context::CL_CONTEXT_REFERENCE_COUNT;
use cl3::error_codes::CL_SUCCESS;
use cl3::program::{
    CL_BUILD_ERROR, CL_BUILD_IN_PROGRESS, CL_BUILD_SUCCESS, CL_PROGRAM_BINARIES,
    CL_PROGRAM_BINARY_SIZES, CL_PROGRAM_BUILD_LOG, CL_PROGRAM_BUILD_OPTIONS,
    CL_PROGRAM_BUILD_STATUS, CL_PROGRAM_CONTEXT, CL_PROGRAM_DEVICES, CL_PROGRAM_IL,
    CL_PROGRAM_NUM_DEVICES, CL_PROGRAM_REFERENCE_COUNT, CL_PROGRAM_SOURCE,
};
use opencl_cache::Query;
use opencl_cache::layer::PASS_THROUGH;

use crate::driver::{Handle, Reply, number, source_program};
use crate::registry::{self, Kind, State};
use crate::report::{self, Event};
use crate::{binaries, loading};

/// The queries about a program that only a build can answer, and then those about one device.
const OF_PROGRAM: [Query; 4] =
    [Query::KernelCount, Query::KernelNames, Query::HasConstructors, Query::HasDestructors];
const OF_BUILD: [Query; 3] = [Query::BuildOptions, Query::BinaryType, Query::GlobalVariableSize];
/// What the real program answers in the same way, built or not.
const OF_SOURCE: [u32; 5] = [
    CL_PROGRAM_CONTEXT,
    CL_PROGRAM_NUM_DEVICES,
    CL_PROGRAM_DEVICES,
    CL_PROGRAM_SOURCE,
    CL_PROGRAM_IL,
];

/// Notes a constant that the driver has answered with `status`, and returns that.
pub unsafe fn specialize(
    program: Handle,
    id: u32,
    size: usize,
    value: *const c_void,
    status: i32,
) -> i32 {
    registry::with(program, |record| {
        if let (Kind::Il(constants), CL_SUCCESS, false) =
            (&mut record.kind, status, value.is_null())
        {
            // SAFETY: the application vouches for the value's size.
            constants.insert(id, unsafe { slice::from_raw_parts(value.cast(), size) }.to_vec());
        }
    });
    status
}

/// `ask` passes the query on, to any program.
pub unsafe fn info(
    program: Handle,
    query: u32,
    reply: Reply,
    ask: impl Fn(Handle) -> i32,
) -> Option<i32> {
    match query {
        PASS_THROUGH => {
            report::note(Event::LeftAlone);
            if registry::with(program, |record| record.kind = Kind::LeftAlone).is_none() {
                loading::leave_next_alone();
            }
            Some(CL_SUCCESS)
        }
        CL_PROGRAM_REFERENCE_COUNT => Some(reply.bytes(&references(program)?.to_ne_bytes())),
        // SAFETY: the arguments are the application's.
        CL_PROGRAM_BINARY_SIZES | CL_PROGRAM_BINARIES => unsafe {
            binaries::answer(program, query, reply, ask)
        },
        _ if OF_SOURCE.contains(&query) => None,
        _ => {
            let twin = registry::twin(program)?;
            let stored = || twin.info(0)?.raw(known(&OF_PROGRAM, query)?)?.ok();
            // SAFETY: the twin stands for this program.
            let ask_driver = || ask(unsafe { twin.build_real_or_twin(program) });
            Some(stored().map_or_else(ask_driver, |answer| reply.bytes(answer)))
        }
    }
}

/// `ask` passes the query on, to any program.
pub fn build_info(
    program: Handle,
    device: Handle,
    query: u32,
    reply: Reply,
    ask: impl Fn(Handle) -> i32,
) -> Option<i32> {
    let status = |status: i32| Some(reply.bytes(&status.to_ne_bytes()));
    match (registry::state(program)?, query) {
        (State::Building, CL_PROGRAM_BUILD_STATUS) => status(CL_BUILD_IN_PROGRESS),
        (State::Real | State::Building, _) => None,
        (State::Crashed(crash), _) => {
            let (call, log) = &*crash;
            call.place_of(device)?;
            let options = call.options.as_deref().unwrap_or_default();
            match query {
                CL_PROGRAM_BUILD_STATUS => status(CL_BUILD_ERROR),
                CL_PROGRAM_BUILD_OPTIONS => Some(reply.text(options.as_bytes())),
                CL_PROGRAM_BUILD_LOG => Some(reply.text(log.as_bytes())),
                _ => None,
            }
        }
        (State::Cached(twin), _) => {
            let stored = |place| match query {
                CL_PROGRAM_BUILD_STATUS => status(CL_BUILD_SUCCESS),
                CL_PROGRAM_BUILD_OPTIONS if twin.call.options.is_none() => Some(reply.text(b"")),
                CL_PROGRAM_BUILD_LOG => Some(reply.text(twin.info(place)?.build_log().as_bytes())),
                _ => Some(reply.bytes(twin.info(place)?.raw(known(&OF_BUILD, query)?)?.ok()?)),
            };
            let place = twin.call.place_of(device);
            place.and_then(stored).or_else(|| {
                // SAFETY: the twin stands for this program.
                let built = unsafe { twin.build_real_or_twin(program) };
                // A loaded twin does not know the program's other devices.
                place.map(|_| ask(built))
            })
        }
    }
}

/// The one of `queries` that has this number.
pub fn known(queries: &[Query], number: u32) -> Option<Query> {
    queries.iter().copied().find(|query| query.number() == number)
}

/// Leaves out of a context's reference count what the twins have added.
pub unsafe fn context_info(context: Handle, query: u32, reply: Reply) -> Option<i32> {
    if query == PASS_THROUGH {
        loading::leave_next_alone();
        return Some(CL_SUCCESS);
    }
    let mut twins = (query == CL_CONTEXT_REFERENCE_COUNT).then(registry::twins)?;
    twins.retain(|(_, twin)| twin.program.context().as_raw() == context);
    twins.first()?;
    // SAFETY: the twins keep the context valid.
    let (count, per_program) = unsafe {
        let count = || number(ask!(clGetContextInfo(context, query)));
        // Some drivers count a context's programs, and some do not.
        let (before, probe) = (count()?, source_program(context, b" "));
        let with_probe = count();
        let _: i32 = next!(clReleaseProgram(probe));
        (before, u64::from(with_probe? > before))
    };
    // Each twin holds one reference to the context, and one more if the driver counts programs.
    let added = twins.iter().map(|(real, twin)| {
        1 + if twin.program.as_raw().addr() == *real { 0 } else { per_program }
    });
    Some(reply.bytes(&(count.saturating_sub(added.sum()) as u32).to_ne_bytes()))
}

/// The application's references, and those that the driver holds for kernels and launches.
fn references(program: Handle) -> Option<u32> {
    let own = registry::with(program, |record| record.references)?;
    let twin = registry::twin(program);
    let twin_handle =
        twin.as_ref().map(|twin| twin.program.as_raw()).filter(|&twin| twin != program);
    // SAFETY: the registry holds one reference to each.
    let drivers =
        |handle| number(unsafe { ask!(clGetProgramInfo(handle, CL_PROGRAM_REFERENCE_COUNT)) });
    let others: u64 = [program]
        .into_iter()
        .chain(twin_handle)
        .filter_map(drivers)
        .map(|count| count.saturating_sub(1))
        .sum();
    Some(own + others as u32)
}
