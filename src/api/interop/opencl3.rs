//! Conversions to and from `opencl3` 0.12, whose handles we trust as it does.

use std::mem::ManuallyDrop;

use crate::{Context, Device, Error, Kernel};

/// This needs the feature `opencl3-0_12`.
impl From<&opencl3::context::Context> for Context {
    fn from(context: &opencl3::context::Context) -> Self {
        // SAFETY: `opencl3` keeps its context valid while it is borrowed.
        unsafe { Self::from_raw(context.get()) }
    }
}

/// This needs the feature `opencl3-0_12`.
impl TryFrom<&Context> for opencl3::context::Context {
    type Error = Error;

    fn try_from(context: &Context) -> Result<Self, Error> {
        let devices = context.devices()?;
        let ids: Vec<_> = devices.iter().map(Device::as_raw).collect();
        // `opencl3` takes over the clone's reference.
        Ok(Self::new(ManuallyDrop::new(context.clone()).as_raw(), &ids))
    }
}

/// This needs the feature `opencl3-0_12`.
impl From<opencl3::device::Device> for Device {
    fn from(device: opencl3::device::Device) -> Self {
        // SAFETY: `opencl3` passes this same handle to the driver from safe code.
        unsafe { Self::from_raw(device.id()) }
    }
}

/// This needs the feature `opencl3-0_12`.
impl From<&Device> for opencl3::device::Device {
    fn from(device: &Device) -> Self {
        Self::new(device.as_raw())
    }
}

/// This needs the feature `opencl3-0_12`.
impl From<Kernel> for opencl3::kernel::Kernel {
    fn from(kernel: Kernel) -> Self {
        Self::new(kernel.into_raw())
    }
}

/// Keeps only the code: `opencl3`'s error has no room for a message. This needs the feature `opencl3-0_12`.
impl From<Error> for opencl3::error_codes::ClError {
    fn from(error: Error) -> Self {
        Self(error.code().unwrap_or(opencl3::error_codes::CL_BUILD_PROGRAM_FAILURE))
    }
}
