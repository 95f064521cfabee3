use std::ffi::c_void;
use std::ptr;

use cl3::context::{CL_CONTEXT_DEVICES, CL_CONTEXT_PLATFORM};
use cl3::device::CL_DEVICE_TYPE_ALL;

use super::device::{Device, Platform, raw_devices};
use crate::{Error, Result};

/// An OpenCL context.
///
/// An application that has an `opencl3` or `ocl` context needs none of these: it passes its own
/// to [`ProgramCache::build`](crate::ProgramCache::build).
///
/// ```
/// use opencl_cache::{Context, Device};
///
/// let device = Device::first()?;
/// let context = Context::new(&[device.clone()])?;
/// assert_eq!(context.devices()?, [device]);
/// # Ok::<(), opencl_cache::Error>(())
/// ```
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Context(*mut c_void);

// SAFETY: OpenCL's context calls are thread-safe, and the handle holds a reference.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

impl Context {
    /// Creates a context for devices of one platform. A device named twice counts once.
    ///
    /// # Errors
    /// There is no device, the devices belong to several platforms, or the driver cannot create the
    /// context.
    pub fn new(devices: &[Device]) -> Result<Self> {
        let Some(first) = devices.first() else {
            return Err(Error::invalid("a context needs at least one device"));
        };
        let platform = first.platform()?;
        let mut distinct = Vec::new();
        for device in devices {
            if device.platform()? != platform {
                return Err(Error::invalid(format!(
                    "{} and {} belong to different platforms, and need a context each",
                    first.name(),
                    device.name()
                )));
            }
            if !distinct.contains(device) {
                distinct.push(device.clone());
            }
        }

        let properties = properties(&platform, distinct.iter().any(Device::is_offline));
        let ids = raw_devices(&distinct);
        let count = ids.len() as u32;
        // SAFETY: the properties end in zero, and `ids` holds `count` valid devices.
        unsafe {
            create!(clCreateContext(
                properties.as_ptr(),
                count,
                ids.as_ptr(),
                None,
                ptr::null_mut()
            ))
        }
        .map(Self)
    }

    /// A stand-in for a request that leaves all calls to a worker. No driver takes it.
    pub(crate) fn none() -> Self {
        Self(ptr::null_mut())
    }

    /// The stand-ins for GPUs that are not there. Only a context lists them, and a driver that has none
    /// refuses the property.
    pub(crate) fn offline_devices(platform: &Platform) -> Vec<Device> {
        let properties = properties(platform, true);
        // SAFETY: the properties end in zero.
        let context = unsafe {
            create!(clCreateContextFromType(
                properties.as_ptr(),
                CL_DEVICE_TYPE_ALL,
                None,
                ptr::null_mut()
            ))
        };
        let mut devices = context.and_then(|raw| Self(raw).devices()).unwrap_or_default();
        devices.retain(Device::is_offline);
        devices
    }

    /// The devices as the driver lists them. For sub-devices PoCL lists their root.
    ///
    /// # Errors
    /// The driver refuses the query.
    pub fn devices(&self) -> Result<Vec<Device>> {
        // SAFETY: the context is valid, and `query!` passes a buffer of the size that it names.
        let reply = unsafe { query!(clGetContextInfo(self.0, CL_CONTEXT_DEVICES)) }?;
        // SAFETY: a context keeps its devices alive.
        let devices: Vec<_> = reply.handles().map(|id| unsafe { Device::from_raw(id) }).collect();
        if devices.is_empty() { Err(reply.malformed()) } else { Ok(devices) }
    }

    /// Adopts a `cl_context`. The caller keeps its own reference.
    ///
    /// # Safety
    /// `raw` must be a valid context.
    pub unsafe fn from_raw(raw: *mut c_void) -> Self {
        // SAFETY: the caller vouches for the context, and so retaining it cannot fail.
        let _ = unsafe { call!(clRetainContext(raw)) };
        Self(raw)
    }

    /// The `cl_context`, valid as long as this handle.
    pub fn as_raw(&self) -> *mut c_void {
        self.0
    }
}

fn properties(platform: &Platform, is_offline: bool) -> [isize; 5] {
    const OFFLINE_DEVICES_AMD: isize = 0x403F;
    let next = if is_offline { OFFLINE_DEVICES_AMD } else { 0 };
    [CL_CONTEXT_PLATFORM, platform.as_raw().expose_provenance() as isize, next, 1, 0]
}

impl Clone for Context {
    fn clone(&self) -> Self {
        // SAFETY: `self` keeps the context valid.
        unsafe { Self::from_raw(self.0) }
    }
}

impl From<&Context> for Context {
    fn from(context: &Context) -> Self {
        context.clone()
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: this gives up the handle's one reference.
            let _ = unsafe { call!(clReleaseContext(self.0)) };
        }
    }
}
