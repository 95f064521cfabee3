//! `clLinkProgram`.

use std::sync::Arc;

use cl3::context::CL_CONTEXT_DEVICES;
use cl3::error_codes::{CL_LINK_PROGRAM_FAILURE, CL_SUCCESS};
use opencl_cache::Request;

use crate::building::Arguments;
use crate::driver::{Handle, handles, list, source_program};
use crate::registry::{self, Kind, State};
use crate::report;
use crate::twin::{Call, Failure, Twin};

pub unsafe fn link(
    context: Handle,
    arguments: Arguments,
    count: u32,
    objects: *const Handle,
    status: *mut i32,
) -> Option<Handle> {
    // SAFETY: the application vouches for its arguments, and the twins for their context.
    unsafe {
        let objects = list(count, objects)?;
        let twins: Vec<_> = objects.iter().map(|&object| registry::twin(object)).collect();
        if twins.iter().all(Option::is_none) {
            return None;
        }

        let (program, state, code) = match through_cache(context, arguments, &twins) {
            Ok(twin) => (
                registry::add_program(twin.program.as_raw(), Kind::Link),
                State::Cached(Arc::new(twin)),
                CL_SUCCESS,
            ),
            Err(Failure::Crashed(call, log)) => {
                // The application needs some program to ask for the log.
                let carrier = registry::add_program(source_program(context, b" "), Kind::LeftAlone);
                (carrier, State::Crashed(Arc::new((call, log))), CL_LINK_PROGRAM_FAILURE)
            }
            Err(Failure::StepAside(why)) => {
                report::uncached(&why);
                let objects: Vec<_> = objects
                    .iter()
                    .zip(&twins)
                    .map(|(&object, twin)| {
                        twin.as_ref().map_or(object, |twin| twin.build_real_or_twin(object))
                    })
                    .collect();
                let Arguments { device_count, devices, options, notify, data } = arguments;
                return Some(next!(clLinkProgram(
                    context,
                    device_count,
                    devices,
                    options,
                    count,
                    objects.as_ptr(),
                    notify,
                    data,
                    status
                )));
            }
        };
        registry::set_state(program, state);
        if let Some(status) = status.as_mut() {
            *status = code;
        }
        arguments.notify(program);
        Some(program)
    }
}

unsafe fn through_cache(
    context: Handle,
    arguments: Arguments,
    twins: &[Option<Arc<Twin>>],
) -> Result<Twin, Failure> {
    const FOREIGN: &str = "it links a binary, or objects of other devices";
    let twins: Vec<_> = twins.iter().map(Option::as_deref).collect::<Option<_>>().ok_or(FOREIGN)?;
    if twins.iter().any(|twin| twin.program.context().as_raw() != context) {
        return Err(FOREIGN.into());
    }
    // SAFETY: the twins keep the context valid, and the application vouches for the rest.
    let call = unsafe {
        arguments.read(context, &handles(ask!(clGetContextInfo(context, CL_CONTEXT_DEVICES))))?
    };
    let call = Call { is_link: true, ..call };
    let parts = twins.iter().map(|twin| {
        (twin.is_part && twin.call.devices == call.devices).then(|| twin.request.clone())
    });
    let request = Request::link(parts.collect::<Option<Vec<_>>>().ok_or(FOREIGN)?);
    // The link reads headers and settings anew, and must be of the objects as they were compiled.
    let check = || match twins.iter().all(|twin| twin.program.is_up_to_date()) {
        true => Ok(()),
        false => Err(Failure::from("an input may have changed between compile and link")),
    };
    check()?;
    let linked = Twin::build(request, call);
    check().and(linked)
}
