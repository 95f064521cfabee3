//! Loads an application's own binaries, of which nothing is known beforehand.

use std::borrow::Cow;

use super::prepared::Prepared;
use super::staging::c_options;
use crate::base::digest::Hasher;
use crate::base::keys::CrashKeys;
use crate::base::spec::Code;
use crate::base::step::Step;
use crate::cl::ProgramHandle;
use crate::{Context, Device, Result};

/// The record of a step that the application takes by itself, with this request on these devices. No
/// failure in it counts against the driver, because the application may have nothing to fall back to.
pub(crate) fn keys(request: &Prepared, step: Step) -> CrashKeys {
    let mut hasher = Hasher::default();
    for (_, target) in &request.devices {
        hasher.field(request.rules.targets[*target].keys.key.0);
    }
    let key = hasher.field("own step").number(step as u64).finish();
    CrashKeys { key, driver: key }
}

/// Each device with its binary. `is_isolated` keeps its files apart from others in the driver's cache.
pub(crate) fn binaries(request: &Prepared, is_isolated: bool) -> Vec<(&Device, Cow<'_, [u8]>)> {
    let Code::Binary(binaries) = &request.spec.code else { return Vec::new() };
    let isolated = request.targets[0].identity.vendor().isolated.filter(|_| is_isolated);
    let binaries = binaries.iter().map(|own| isolated.map_or(own.into(), |isolated| isolated(own)));
    request.devices.iter().map(|(device, _)| device).zip(binaries.cycle()).collect()
}

/// Returns the built program and its kernels' names. An object or a library is not built.
pub(crate) fn load(
    context: &Context,
    binaries: &[(&Device, impl AsRef<[u8]>)],
    options: &str,
    creates_kernels: bool,
) -> Result<(ProgramHandle, Vec<String>)> {
    let binaries: Vec<_> = binaries.iter().map(|(device, own)| (*device, own.as_ref())).collect();
    let handle = ProgramHandle::from_binaries(context, &binaries)?;
    let devices: Vec<_> = binaries.iter().map(|&(device, _)| device.clone()).collect();
    if devices.iter().any(|device| handle.is_unlinked(device)) {
        return Ok((handle, Vec::new()));
    }
    handle.build(&devices, &c_options(options))?;
    let names = handle.kernel_names()?;
    for name in names.iter().filter(|_| creates_kernels) {
        handle.kernel(name)?;
    }
    Ok((handle, names))
}
