use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::sync::LazyLock;

use cl3::error_codes::{
    CL_INVALID_BINARY, CL_INVALID_KERNEL_NAME, CL_INVALID_PROGRAM_EXECUTABLE,
    CL_LINK_PROGRAM_FAILURE,
};
use cl3::program::{
    CL_PROGRAM_BINARY_TYPE, CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT, CL_PROGRAM_BINARY_TYPE_LIBRARY,
    CL_PROGRAM_BUILD_LOG, CL_PROGRAM_KERNEL_NAMES,
};

use super::api::{Api, is_in_layer};
use super::call::invoke;
use super::context::Context;
use super::device::{Device, Platform, raw_devices};
use super::kernel::Kernel;
use crate::base::libraries;
use crate::{Error, Result};

/// A query that only our own layer knows. Asked of a program, it makes the layer leave that alone, or
/// the thread's next query for binaries if the layer has no record of it. Asked
/// of a context, it does so for the binaries that this thread loads next.
pub(crate) const PASS_THROUGH: u32 = u32::from_be_bytes(*b"OCLC");

static IS_UNDER_OUR_LAYER: LazyLock<bool> =
    LazyLock::new(|| !is_in_layer() && !libraries::own_layers().is_empty());

/// One reference to a `cl_program`.
#[derive(Debug)]
pub(crate) struct ProgramHandle(*mut c_void);

// SAFETY: OpenCL's program calls are thread-safe, and the handle holds a reference.
unsafe impl Send for ProgramHandle {}
// SAFETY: as for `Send`.
unsafe impl Sync for ProgramHandle {}

impl ProgramHandle {
    pub fn from_source(context: &Context, source: &[u8]) -> Result<Self> {
        // A length of zero means "up to the NUL", and some drivers read that far regardless.
        let terminated = [source, b"\0"].concat();
        let (text, length) = (terminated.as_ptr().cast(), source.len());
        // SAFETY: one string of the stated length, which the driver copies.
        unsafe {
            create!(clCreateProgramWithSource(
                context.as_raw(),
                1,
                &raw const text,
                &raw const length
            ))
        }
        .map(Self::past_our_layer)
    }

    /// `devices` are those that the program will be built for.
    pub fn from_il(
        context: &Context,
        devices: &[Device],
        il: &[u8],
        has_constants: bool,
    ) -> Result<Self> {
        let (context, start, length) = (context.as_raw(), il.as_ptr().cast(), il.len());
        for device in devices {
            if device.check_takes_il(has_constants)? {
                return Self::from_il_by_extension(context, &device.platform()?, il);
            }
        }
        // SAFETY: a buffer of the stated length, which the driver copies.
        unsafe { create!(clCreateProgramWithIL(context, start, length)) }.map(Self::past_our_layer)
    }

    fn from_il_by_extension(context: *mut c_void, platform: &Platform, il: &[u8]) -> Result<Self> {
        type Create =
            unsafe extern "system" fn(*mut c_void, *const u8, usize, *mut i32) -> *mut c_void;
        // SAFETY: the extension's function has this type, and gets a buffer of the stated length.
        let create = |api: Api| unsafe {
            let name = c"clCreateProgramWithILKHR".as_ptr();
            let address = api.clGetExtensionFunctionAddressForPlatform(platform.as_raw(), name)?;
            let create = std::mem::transmute::<*mut c_void, Option<Create>>(address)?;
            let mut status = 0;
            let program = create(context, il.as_ptr(), il.len(), &raw mut status);
            (!program.is_null() || status != 0).then_some((program, status))
        };
        invoke("clCreateProgramWithILKHR", create).map(Self::past_our_layer)
    }

    /// Keeps our own layer from caching a program that is being cached already.
    fn past_our_layer(program: *mut c_void) -> Self {
        let handle = Self(program);
        handle.ask_to_be_left_alone();
        handle
    }

    pub(super) fn ask_to_be_left_alone(&self) {
        if *IS_UNDER_OUR_LAYER {
            // SAFETY: the program is valid, and no reply is asked for.
            let _ = unsafe {
                call!(clGetProgramInfo(self.0, PASS_THROUGH, 0, ptr::null_mut(), ptr::null_mut()))
            };
        }
    }

    pub fn from_binaries(context: &Context, binaries: &[(&Device, &[u8])]) -> Result<Self> {
        let ids: Vec<_> = binaries.iter().map(|(device, _)| device.as_raw()).collect();
        let lengths: Vec<_> = binaries.iter().map(|(_, bytes)| bytes.len()).collect();
        let starts: Vec<_> = binaries.iter().map(|(_, bytes)| bytes.as_ptr()).collect();
        // Zeroed, because drivers leave the slots behind a bad binary unwritten.
        let mut statuses = vec![0; binaries.len()];
        if *IS_UNDER_OUR_LAYER {
            let (context, none) = (context.as_raw(), ptr::null_mut());
            // SAFETY: the context is valid, and no reply is asked for.
            let _ = unsafe { call!(clGetContextInfo(context, PASS_THROUGH, 0, none, none.cast())) };
        }
        // SAFETY: all four arrays have one element per device, and each binary has its length.
        let program = unsafe {
            create!(clCreateProgramWithBinary(
                context.as_raw(),
                ids.len() as u32,
                ids.as_ptr(),
                lengths.as_ptr(),
                starts.as_ptr(),
                statuses.as_mut_ptr(),
            ))
        }
        .map(Self)?;
        if statuses.iter().any(|&status| status != 0) {
            return Err(Error::Driver {
                call: "clCreateProgramWithBinary",
                code: CL_INVALID_BINARY,
            });
        }
        Ok(program)
    }

    pub fn specialize(&self, id: u32, value: &[u8]) -> Result<()> {
        // SAFETY: the program is valid, and the value has the stated length.
        unsafe {
            call!(clSetProgramSpecializationConstant(
                self.0,
                id,
                value.len(),
                value.as_ptr().cast()
            ))
        }
    }

    pub fn build(&self, devices: &[Device], options: &CStr) -> Result<()> {
        let ids = raw_devices(devices);
        let (count, options) = (ids.len() as u32, options.as_ptr());
        // SAFETY: program and devices are valid. With no callback the call keeps no pointer.
        unsafe {
            call!(clBuildProgram(self.0, count, ids.as_ptr(), options, None, ptr::null_mut()))
        }
    }

    /// Compiles to an object, for [`Self::link`]. `headers` are source programs with their names.
    pub fn compile(
        &self,
        devices: &[Device],
        options: &CStr,
        headers: &[(CString, Self)],
    ) -> Result<()> {
        let ids = raw_devices(devices);
        let (names, programs): (Vec<_>, Vec<_>) =
            headers.iter().map(|(name, header)| (name.as_ptr(), header.0)).unzip();
        // An empty list must be null.
        let (names, programs) = if headers.is_empty() {
            (ptr::null(), ptr::null())
        } else {
            (names.as_ptr(), programs.as_ptr())
        };
        // SAFETY: as in `build`; both lists have one element for each header.
        unsafe {
            call!(clCompileProgram(
                self.0,
                ids.len() as u32,
                ids.as_ptr(),
                options.as_ptr(),
                headers.len() as u32,
                programs,
                names,
                None,
                ptr::null_mut(),
            ))
        }
    }

    /// A link that fails may still give a program, which holds the log.
    pub fn link(
        context: &Context,
        devices: &[Device],
        options: &CStr,
        objects: &[&Self],
    ) -> Result<Self, (Error, Option<Self>)> {
        let ids = raw_devices(devices);
        let objects: Vec<_> = objects.iter().map(|object| object.0).collect();
        let mut linked = None;
        // SAFETY: as in `build`; `objects` holds as many valid programs as the call says.
        let link = |api: Api| unsafe {
            let mut status = 0;
            let raw = api.clLinkProgram(
                context.as_raw(),
                ids.len() as u32,
                ids.as_ptr(),
                options.as_ptr(),
                objects.len() as u32,
                objects.as_ptr(),
                None,
                ptr::null_mut(),
                &raw mut status,
            )?;
            linked = (!raw.is_null()).then(|| Self(raw));
            Some(((), status))
        };
        let call = "clLinkProgram";
        match (invoke(call, link), linked) {
            (Ok(()), Some(program)) => Ok(program),
            (Ok(()), None) => Err((Error::Driver { call, code: CL_LINK_PROGRAM_FAILURE }, None)),
            (Err(error), program) => Err((error, program)),
        }
    }

    /// The build log. Ask only a program that was built from source: asking a loaded one crashes
    /// some drivers.
    pub fn log(&self, device: &Device) -> String {
        // SAFETY: program and device are valid.
        let log =
            unsafe { query!(clGetProgramBuildInfo(self.0, device.as_raw(), CL_PROGRAM_BUILD_LOG)) };
        log.map(|log| log.text()).unwrap_or_default()
    }

    /// Whether the driver says that this is an object or a library, which is for a link and not a build.
    pub fn is_unlinked(&self, device: &Device) -> bool {
        const UNLINKED: u32 =
            CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT | CL_PROGRAM_BINARY_TYPE_LIBRARY;
        // SAFETY: program and device are valid.
        let kind = unsafe {
            query!(clGetProgramBuildInfo(self.0, device.as_raw(), CL_PROGRAM_BINARY_TYPE))
        };
        let kind = kind.ok().and_then(|kind| kind.bytes.first_chunk().copied());
        kind.is_some_and(|kind| matches!(u32::from_ne_bytes(kind), 1..=UNLINKED))
    }

    pub fn kernel_names(&self) -> Result<Vec<String>> {
        // SAFETY: the program is valid.
        let names = match unsafe { query!(clGetProgramInfo(self.0, CL_PROGRAM_KERNEL_NAMES)) } {
            // Intel's runtime says this of a program that has been built and has no kernels.
            Err(error) if error.code() == Some(CL_INVALID_PROGRAM_EXECUTABLE) => String::new(),
            reply => reply?.text(),
        };
        Ok(names.split(';').filter(|name| !name.is_empty()).map(str::to_owned).collect())
    }

    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let name = CString::new(name)
            .map_err(|_| Error::Driver { call: "clCreateKernel", code: CL_INVALID_KERNEL_NAME })?;
        // SAFETY: the program is valid, and the name ends in a NUL.
        unsafe { create!(clCreateKernel(self.0, name.as_ptr())) }.map(Kernel)
    }

    pub fn as_raw(&self) -> *mut c_void {
        self.0
    }
}

impl Drop for ProgramHandle {
    fn drop(&mut self) {
        // SAFETY: this gives up the handle's one reference.
        let _ = unsafe { call!(clReleaseProgram(self.0)) };
    }
}
