//! How a worker finds the application's devices.

use std::sync::Mutex;

use super::jobs::{DeviceId, Job};
use crate::base::sync::lock;
use crate::driver::Driver;
use crate::key::Identity;
use crate::policy::WorkerError;
use crate::{Context, Device, Platform};

/// The job's devices, and a context of them.
pub(super) fn open(job: &Job) -> Result<(Vec<Device>, Context), WorkerError> {
    // Contexts are kept for later jobs, because making one can take a third of a second.
    static CONTEXTS: Mutex<Vec<(Vec<Device>, Context)>> = Mutex::new(Vec::new());

    let platforms = Platform::all().map_err(|error| WorkerError::NoPlatform(error.to_string()))?;
    let platforms = platforms.iter().filter(|platform| platform.name() == job.platform);
    // The application's platform does not list an offline device.
    let may_be_offline = job.devices.iter().any(|device| device.position.is_none());
    let lists = platforms.map(|platform| {
        let offline = may_be_offline.then(|| Context::offline_devices(platform));
        [platform.devices().unwrap_or_default(), offline.unwrap_or_default()].concat()
    });
    let mut available: Vec<_> = lists.flat_map(|devices| devices.into_iter().enumerate()).collect();
    let mut devices = Vec::new();
    for &DeviceId { position, identity } in &job.devices {
        let is_equal = |device: &Device| {
            let own = |driver| Identity::of(driver, &job.settings.key_variables).digest;
            identity.is_none() || Driver::of(device).ok().map(own) == identity
        };
        // The caller's own device if we see it, because an equal one may be busy or reserved.
        available.sort_by_key(|(own, _)| Some(*own) != position);
        let found = available.iter().position(|(_, device)| is_equal(device));
        devices.push(available.remove(found.ok_or(WorkerError::NoDevice)?).1);
    }

    let mut contexts = lock(&CONTEXTS);
    if let Some(known) = contexts.iter().find(|(known, _)| *known == devices) {
        return Ok(known.clone());
    }
    let context =
        Context::new(&devices).map_err(|error| WorkerError::NoContext(error.to_string()))?;
    contexts.push((devices.clone(), context.clone()));
    Ok((devices, context))
}
