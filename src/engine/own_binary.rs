//! The way of an application's own binary: a look at its record, a worker's trial, and the load.

use std::time::{Duration, Instant};

use super::built::{Body, Built, Loaded};
use super::executor::Check;
use super::report::{DeviceReport, Report};
use super::screening;
use crate::base::query::Differences;
use crate::base::step::{Place, Refusal, Step};
use crate::crash::Change;
use crate::policy::Screening;
use crate::steps::{RequestContext, own_binary};
use crate::worker::Delegate;
use crate::{Device, Error, Origin, Reason, Result};

/// Says whether the application may load the request's binaries.
pub(crate) fn screen(cx: &RequestContext<'_>, has_source: bool) -> Screening {
    let is_damaged = || {
        let is_damaged = cx.request.targets[0].identity.vendor().is_damaged;
        own_binary::binaries(cx.request, false).iter().any(|(_, binary)| is_damaged(binary))
    };
    let keys = own_binary::keys(cx.request, Step::Load);
    screening::screen(cx, (Step::Load, keys), has_source, is_damaged, || {
        Delegate::default().try_own(cx, keys)
    })
}

/// Screens the request's binaries, and loads them under a canary.
pub(crate) fn load_own(
    mut cx: RequestContext<'_>,
    check: Option<Check<'_>>,
    has_source: bool,
    started: Instant,
) -> Result<Built> {
    cx.crash_log.sweep();
    let bad = |cause: Reason| Error::BadBinary { cause: cause.to_string() };
    let is_sound = match screen(&cx, has_source) {
        Screening::Refused(reason) => return Err(bad(reason)),
        Screening::Untried(why) if cx.rules.requires_worker => {
            return Err(Error::NoWorker { cause: why.to_string() });
        }
        screening => matches!(screening, Screening::Sound),
    };
    let keys = own_binary::keys(cx.request, Step::Load);
    let load = || load(&cx, is_sound, started).map_err(|error| (Step::Load, Refusal::of(error)));
    let built = cx.watch(Step::Load, &[keys], || {
        // The check gets a program of its own, because a launch changes program-scope variables.
        if let Some(check) = check {
            check(load()?).map_err(|why| (Step::Check, Refusal::of(why)))?;
        }
        load()
    });
    let built = built.map_err(|(step, refusal)| bad(cx.refuse(step, &[keys], &refusal)))?;
    cx.record(keys, &Change::Succeeded(Step::Load, Place::Application));
    if check.is_some() {
        cx.record(keys, &Change::Succeeded(Step::Check, Place::Application));
    }
    Ok(built)
}

/// A binary that is not known to be sound is isolated, and has each kernel created at once.
fn load(cx: &RequestContext<'_>, is_sound: bool, started: Instant) -> Result<Built> {
    let request = cx.request;
    let binaries = own_binary::binaries(request, !is_sound);
    let (handle, kernel_names) =
        own_binary::load(&request.context, &binaries, &request.spec.options, !is_sound)?;
    let differences = Differences::unknown_if(true);
    let body = Body::Loaded(Loaded {
        launch_code: Vec::new(),
        handle,
        kernel_names,
        keys: vec![own_binary::keys(request, Step::Load)],
        differences,
        answers: vec![Vec::new(); request.targets.len()],
        binaries: Vec::new(),
        has_created_kernels: true,
    });
    let describe = |(device, _): &(Device, usize)| DeviceReport {
        device: device.clone(),
        origin: Origin::Binary,
        reason: None,
        save_status: None,
        build_log: String::new(),
    };
    let report = Report {
        devices: request.devices.iter().map(describe).collect(),
        elapsed: started.elapsed(),
        compile_time: Duration::ZERO,
        differences,
        is_native_code: false,
        is_compiled_ahead: false,
        had_canaries: cx.crash_log.has_canaries(),
        has_fatal_binaries: false,
    };
    Ok(Built { body, report, put_off: Vec::new() })
}
