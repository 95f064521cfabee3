//! Which of a context's devices the application means.

use cl3::device::CL_DEVICE_PARENT_DEVICE;
use cl3::program::CL_PROGRAM_BUILD_STATUS;

use crate::driver::{Handle, handles, source_program};

/// No driver divides a device more often.
const MAX_DEPTH: usize = 16;

/// What stands for `device` among those that the driver lists. PoCL lists a sub-device's root in its place.
///
/// # Safety
/// `context` must be valid.
pub unsafe fn listed_as(context: Handle, device: Handle, listed: &[Handle]) -> Option<Handle> {
    if listed.contains(&device) {
        return Some(device);
    }
    // SAFETY: the caller vouches for the context, and the device is asked only if the driver takes it.
    unsafe {
        let probe = source_program(context, b" ");
        let is_taken =
            ask!(clGetProgramBuildInfo(probe, device, CL_PROGRAM_BUILD_STATUS)).is_some();
        let _: i32 = next!(clReleaseProgram(probe));
        let parent = |&device: &Handle| {
            handles(ask!(clGetDeviceInfo(device, CL_DEVICE_PARENT_DEVICE))).pop()
        };
        let lineage = std::iter::successors(is_taken.then_some(device), parent);
        lineage.take(MAX_DEPTH).find(|device| listed.contains(device))
    }
}

/// What stands for each of `devices`, without repeats. `None` if one is foreign, or is named twice.
///
/// # Safety
/// `context` must be valid.
pub unsafe fn all_listed_as(
    context: Handle,
    devices: &[Handle],
    listed: &[Handle],
) -> Option<Vec<Handle>> {
    let mut found = Vec::new();
    for (place, &device) in devices.iter().enumerate() {
        if devices[..place].contains(&device) {
            return None;
        }
        // SAFETY: the caller vouches for the context.
        let own = unsafe { listed_as(context, device, listed) }?;
        if !found.contains(&own) {
            found.push(own);
        }
    }
    Some(found)
}
