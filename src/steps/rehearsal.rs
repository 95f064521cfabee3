//! What a worker does to learn whether the application would survive a step that it takes by itself.

use super::compile::compile;
use super::compiled::CompileArgs;
use super::context::RequestContext;
use super::own_binary;
use crate::base::keys::CrashKeys;
use crate::base::search::Objects;
use crate::base::spec::Code;
use crate::base::step::Step;
use crate::cl::ProgramHandle;
use crate::{Device, Result};

/// What stands in for a program that cannot be built again. It meets a fault that concerns all programs.
pub(crate) const ANY_PROGRAM: &str = "kernel void any(void) {}";

pub(crate) fn rehearse(cx: &RequestContext<'_>, step: Step, keys: CrashKeys) -> Result<()> {
    let devices: Vec<_> = cx.request.devices.iter().map(|(device, _)| device.clone()).collect();
    let built = build(cx, &devices);
    if step != Step::Save {
        return built.map(drop);
    }
    let handle = built.or_else(|_| {
        let handle = ProgramHandle::from_source(&cx.request.context, ANY_PROGRAM.as_bytes())?;
        handle.build(&devices, c"").map(|()| handle)
    })?;
    // Any reply will do.
    let _ = cx.watch(Step::Save, &[keys], || handle.binaries(&devices));
    Ok(())
}

fn build(cx: &RequestContext<'_>, devices: &[Device]) -> Result<ProgramHandle> {
    let request = cx.request;
    if matches!(request.spec.code, Code::Binary(_)) {
        let binaries = own_binary::binaries(request, false);
        return Ok(own_binary::load(&request.context, &binaries, &request.spec.options, false)?.0);
    }
    let args = CompileArgs {
        context: &request.context,
        devices,
        targets: &(0..request.targets.len()),
        cache_buster: None,
        objects: Objects::Ignore,
        permits: &|_, _| false,
        monitor: &request.monitor(),
    };
    Ok(compile(cx, args)?.handle)
}
