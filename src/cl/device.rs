use std::ffi::c_void;
use std::hash::{Hash, Hasher};
use std::sync::Mutex;
use std::{fmt, ptr};

use cl3::device::{
    CL_DEVICE_ADDRESS_BITS, CL_DEVICE_AVAILABLE, CL_DEVICE_EXTENSIONS, CL_DEVICE_IL_VERSION,
    CL_DEVICE_NAME, CL_DEVICE_OPENCL_C_VERSION, CL_DEVICE_PARENT_DEVICE, CL_DEVICE_PLATFORM,
    CL_DEVICE_PROFILE, CL_DEVICE_TYPE, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_VENDOR,
    CL_DEVICE_VERSION, CL_DRIVER_VERSION,
};
use cl3::error_codes::{CL_DEVICE_NOT_FOUND, CL_PLATFORM_NOT_FOUND_KHR};
use cl3::ext::{
    CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV, CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV,
    CL_DEVICE_IP_VERSION_INTEL,
};
use cl3::platform::{
    CL_PLATFORM_EXTENSIONS, CL_PLATFORM_NAME, CL_PLATFORM_PROFILE, CL_PLATFORM_VENDOR,
    CL_PLATFORM_VERSION,
};

use super::api::is_in_layer;
use super::call::Reply;
use crate::base::codes::NO_LIBRARY;
use crate::base::environment;
use crate::base::sync::{PerProcess, lock};
use crate::{Error, Result};

/// More platforms or devices than this are ignored.
const MAX_LISTED: u32 = 1024;

/// One OpenCL driver.
///
/// ```
/// for platform in opencl_cache::Platform::all()? {
///     println!("{}: {} devices", platform.name(), platform.devices()?.len());
/// }
/// # Ok::<(), opencl_cache::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Platform(*mut c_void);

// SAFETY: OpenCL's platform calls are thread-safe, and a platform lives as long as the process.
unsafe impl Send for Platform {}
// SAFETY: as for `Send`.
unsafe impl Sync for Platform {}

impl Platform {
    /// Lists every installed platform.
    ///
    /// # Errors
    /// [`Error::NoDevice`] says that there is none, and what to install.
    pub fn all() -> Result<Vec<Self>> {
        environment::note();
        // SAFETY: `list` passes a buffer of the length that it names.
        let listed = list(|room, ids, count| unsafe { call!(clGetPlatformIDs(room, ids, count)) });
        let cause = match listed {
            Ok(ids) if !ids.is_empty() => return Ok(ids.into_iter().map(Self).collect()),
            Err(error) if error.code() == Some(NO_LIBRARY) => "the OpenCL library is not installed",
            Err(error) if error.code() != Some(CL_PLATFORM_NOT_FOUND_KHR) => return Err(error),
            _ => "no OpenCL driver is installed",
        };
        Err(Error::NoDevice { cause: cause.to_owned() })
    }

    /// Lists the platform's devices, of every type.
    ///
    /// # Errors
    /// The driver refuses the query.
    pub fn devices(&self) -> Result<Vec<Device>> {
        // SAFETY: the platform is valid, and `list` passes a buffer of the length that it names.
        let listed = list(|room, ids, count| unsafe {
            call!(clGetDeviceIDs(self.0, CL_DEVICE_TYPE_ALL, room, ids, count))
        });
        match listed {
            Err(error) if error.code() == Some(CL_DEVICE_NOT_FOUND) => Ok(Vec::new()),
            // SAFETY: the driver has just listed these devices.
            _ => Ok(listed?.into_iter().map(|id| unsafe { Device::from_raw(id) }).collect()),
        }
    }

    /// The platform's name, or an empty string if the driver gives none.
    pub fn name(&self) -> String {
        self.info(CL_PLATFORM_NAME).map(|name| name.text()).unwrap_or_default()
    }

    /// Adopts a `cl_platform_id`.
    ///
    /// # Safety
    /// `raw` must be a valid platform.
    pub unsafe fn from_raw(raw: *mut c_void) -> Self {
        Self(raw)
    }

    /// The `cl_platform_id`.
    pub fn as_raw(&self) -> *mut c_void {
        self.0
    }

    fn info(&self, name: u32) -> Result<Reply> {
        // SAFETY: the platform is valid, and `query!` passes a buffer of the size that it names.
        unsafe { query!(clGetPlatformInfo(self.0, name)) }
    }

    /// Addresses likely to lie in the driver's own library, the likeliest first.
    fn driver_addresses(&self) -> Vec<usize> {
        let is_icd = |extensions: Reply| extensions.text().contains("cl_khr_icd");
        if !self.info(CL_PLATFORM_EXTENSIONS).is_ok_and(is_icd) {
            return Vec::new();
        }
        // SAFETY: `cl_khr_icd` makes every object begin with a pointer to the driver's dispatch
        // table, an array of function pointers whose fourth is `clGetDeviceInfo`.
        unsafe {
            let table = self.0.cast::<*const usize>().read();
            vec![table.add(3).read(), table.addr()]
        }
    }
}

impl fmt::Debug for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Platform").field(&self.name()).finish()
    }
}

/// An OpenCL device or sub-device.
///
/// ```
/// let device = opencl_cache::Device::first()?;
/// println!("{}, driver {}", device.name(), device.driver_version());
/// # Ok::<(), opencl_cache::Error>(())
/// ```
pub struct Device {
    raw: *mut c_void,
    /// Whether this handle holds a reference.
    is_counted: bool,
}

// SAFETY: OpenCL's device calls are thread-safe, and the handle holds a reference.
unsafe impl Send for Device {}
// SAFETY: as for `Send`.
unsafe impl Sync for Device {}

/// What the driver says of a device, as far as that decides its code.
pub(crate) struct DeviceDescription {
    /// The raw replies to a fixed list of queries, names and driver version among them.
    pub replies: Vec<Vec<u8>>,
    pub platform: String,
    pub platform_version: String,
    /// Intel's number for the design of a chip.
    pub chip: Option<Vec<u8>>,
    pub is_cpu: bool,
    pub extensions: String,
    pub driver_addresses: Vec<usize>,
}

impl Device {
    /// Returns the first device of the first platform that has one.
    ///
    /// # Errors
    /// [`Error::NoDevice`] says that there is none, and what to install.
    pub fn first() -> Result<Self> {
        let platforms = Platform::all()?;
        let first =
            platforms.iter().find_map(|platform| platform.devices().ok()?.into_iter().next());
        first.ok_or_else(|| none_offered(&platforms))
    }

    /// Lists every device of every platform that works.
    ///
    /// # Errors
    /// [`Error::NoDevice`] says that there is none, and what to install.
    pub fn all() -> Result<Vec<Self>> {
        let platforms = Platform::all()?;
        let devices: Vec<_> = platforms.iter().flat_map(Platform::devices).flatten().collect();
        if devices.is_empty() { Err(none_offered(&platforms)) } else { Ok(devices) }
    }

    /// The device's name, or an empty string if the driver gives none.
    pub fn name(&self) -> String {
        self.text(CL_DEVICE_NAME)
    }

    /// The driver's version, or an empty string if the driver gives none.
    pub fn driver_version(&self) -> String {
        self.text(CL_DRIVER_VERSION)
    }

    /// The platform that the device belongs to.
    ///
    /// # Errors
    /// The driver refuses the query.
    pub fn platform(&self) -> Result<Platform> {
        let reply = self.info(CL_DEVICE_PLATFORM)?;
        reply.handles().next().map(Platform).ok_or_else(|| reply.malformed())
    }

    /// Adopts a `cl_device_id`. The caller keeps its own reference.
    ///
    /// # Safety
    /// `raw` must be a valid device.
    pub unsafe fn from_raw(raw: *mut c_void) -> Self {
        // A layer's references would show in a sub-device's count. It has only the devices of contexts that
        // it holds.
        let is_counted = !is_in_layer();
        if is_counted {
            // SAFETY: the caller vouches for the device. Only OpenCL 1.1, where devices are not
            // counted, can refuse.
            let _ = unsafe { call!(clRetainDevice(raw)) };
        }
        Self { raw, is_counted }
    }

    /// The device that this one was split from at first, or else this one. A root device is never
    /// freed, so cloning and dropping this handle makes no call to the driver.
    pub(crate) fn root(&self) -> Self {
        Self { raw: self.lineage().last().map_or(self.raw, |root| root.raw), is_counted: false }
    }

    /// The `cl_device_id`, valid as long as this handle.
    pub fn as_raw(&self) -> *mut c_void {
        self.raw
    }

    /// This device, then the one that it was split from, and so on.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = Self> {
        let parent = |device: &Self| {
            let raw = device.info(CL_DEVICE_PARENT_DEVICE).ok()?.handles().next()?;
            // SAFETY: a sub-device keeps its parent alive.
            Some(unsafe { Self::from_raw(raw) })
        };
        // The bound is for a driver that names a device as its own ancestor.
        std::iter::successors(Some(self.clone()), parent).take(16)
    }

    /// The place of the root device in the platform's list, by which another process can find it.
    pub(crate) fn position(&self) -> Option<usize> {
        let root = self.root();
        self.platform().ok()?.devices().ok()?.iter().position(|device| *device == root)
    }

    /// Whether the device is a stand-in for a GPU that is not there, which can only compile and which its
    /// platform does not list.
    pub(super) fn is_offline(&self) -> bool {
        self.info(CL_DEVICE_AVAILABLE).and_then(|reply| reply.uint()).is_ok_and(|reply| reply == 0)
            && self.position().is_none()
    }

    /// Refuses IL where the driver may lack the functions for it. A loader calls them regardless. Returns
    /// whether the driver takes IL only through its extension.
    pub(super) fn check_takes_il(&self, has_constants: bool) -> Result<bool> {
        let version = self.platform()?.info(CL_PLATFORM_VERSION)?.text();
        let (what, needed) =
            if has_constants { ("specialization constants", "2.2") } else { ("SPIR-V", "2.1") };
        let is_old = version.strip_prefix("OpenCL ").is_none_or(|number| number < needed);
        let has_extension = || self.text(CL_DEVICE_EXTENSIONS).contains("cl_khr_il_program");
        let lack = if is_old && (has_constants || !has_extension()) {
            format!("that needs OpenCL {needed}, and its driver has {version}")
        } else if self.text(CL_DEVICE_IL_VERSION).is_empty() {
            "its driver lists no version of SPIR-V".to_owned()
        } else {
            return Ok(is_old);
        };
        Err(Error::invalid(format!("{} does not take {what}: {lack}", self.name())))
    }

    pub(crate) fn describe(&self) -> Result<DeviceDescription> {
        let platform = self.platform()?;
        let mut replies = Vec::new();
        for name in [CL_PLATFORM_NAME, CL_PLATFORM_VENDOR, CL_PLATFORM_VERSION] {
            replies.push(platform.info(name)?.bytes);
        }
        // `CL_DEVICE_VENDOR_ID` is left out, because PoCL numbers it by device.
        for name in [
            CL_DEVICE_NAME,
            CL_DEVICE_VENDOR,
            CL_DEVICE_VERSION,
            CL_DRIVER_VERSION,
            CL_DEVICE_OPENCL_C_VERSION,
            CL_DEVICE_PROFILE,
            CL_DEVICE_ADDRESS_BITS,
        ] {
            // ROCm crashes when an offline device is asked for its profile.
            let is_fatal = name == CL_DEVICE_PROFILE && self.is_offline();
            replies.push(
                if is_fatal { platform.info(CL_PLATFORM_PROFILE) } else { self.info(name) }?.bytes,
            );
        }
        let extensions = self.info(CL_DEVICE_EXTENSIONS)?;
        if extensions.text().contains("cl_nv_device_attribute_query") {
            replies.push(self.info(CL_DEVICE_COMPUTE_CAPABILITY_MAJOR_NV)?.bytes);
            replies.push(self.info(CL_DEVICE_COMPUTE_CAPABILITY_MINOR_NV)?.bytes);
        }
        let has_chip = extensions.text().contains("cl_intel_device_attribute_query");
        let chip = has_chip.then(|| self.info(CL_DEVICE_IP_VERSION_INTEL).ok()).flatten();
        let names = extensions.text();
        replies.push(extensions.bytes);

        let types = self.info(CL_DEVICE_TYPE)?.words().next().unwrap_or(0) as u64;
        Ok(DeviceDescription {
            replies,
            platform: platform.name(),
            platform_version: platform.info(CL_PLATFORM_VERSION)?.text(),
            chip: chip.map(|reply| reply.bytes),
            is_cpu: types & CL_DEVICE_TYPE_CPU != 0,
            extensions: names,
            driver_addresses: platform.driver_addresses(),
        })
    }

    fn info(&self, name: u32) -> Result<Reply> {
        // SAFETY: the device is valid, and `query!` passes a buffer of the size that it names.
        unsafe { query!(clGetDeviceInfo(self.raw, name)) }
    }

    fn text(&self, name: u32) -> String {
        self.info(name).map(|reply| reply.text().trim().to_owned()).unwrap_or_default()
    }
}

impl Clone for Device {
    fn clone(&self) -> Self {
        if !self.is_counted {
            return Self { ..*self };
        }
        // SAFETY: `self` keeps the device valid.
        unsafe { Self::from_raw(self.raw) }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.raw.hash(state);
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.is_counted {
            // SAFETY: this gives up the reference that `from_raw` took.
            let _ = unsafe { call!(clReleaseDevice(self.raw)) };
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}

pub(super) fn raw_devices(devices: &[Device]) -> Vec<*mut c_void> {
    devices.iter().map(Device::as_raw).collect()
}

fn none_offered(platforms: &[Platform]) -> Error {
    let names: Vec<_> = platforms.iter().map(Platform::name).collect();
    Error::NoDevice { cause: format!("the installed drivers ({}) offer none", names.join(", ")) }
}

fn list(ask: impl Fn(u32, *mut *mut c_void, *mut u32) -> Result<()>) -> Result<Vec<*mut c_void>> {
    // Drivers set themselves up in the first of these calls, and not all do so thread-safely.
    static LISTING: PerProcess<Mutex<()>> = PerProcess::new();
    let _alone = lock(LISTING.get());

    let mut count = 0;
    ask(0, ptr::null_mut(), &raw mut count)?;
    let count = count.min(MAX_LISTED);
    let mut ids = vec![ptr::null_mut(); count as usize];
    if count > 0 {
        ask(count, ids.as_mut_ptr(), ptr::null_mut())?;
    }
    ids.retain(|id| !id.is_null());
    Ok(ids)
}
