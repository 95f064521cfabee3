//! Conversions to and from `ocl` 0.19, whose handles we trust as it does.

use crate::{Context, Device, Error, Program, Request};

/// This needs the feature `ocl-0_19`.
impl From<&ocl::core::Context> for Context {
    fn from(context: &ocl::core::Context) -> Self {
        // SAFETY: `ocl` keeps its context valid while it is borrowed.
        unsafe { Self::from_raw(context.as_ptr()) }
    }
}

/// This needs the feature `ocl-0_19`.
impl From<&ocl::Context> for Context {
    fn from(context: &ocl::Context) -> Self {
        context.as_core().into()
    }
}

/// This needs the feature `ocl-0_19`.
impl From<ocl::core::DeviceId> for Device {
    fn from(device: ocl::core::DeviceId) -> Self {
        // SAFETY: `ocl` passes this same handle to the driver from safe code.
        unsafe { Self::from_raw(device.as_raw()) }
    }
}

/// This needs the feature `ocl-0_19`.
impl From<ocl::Device> for Device {
    fn from(device: ocl::Device) -> Self {
        (*device.as_core()).into()
    }
}

/// `ocl` checks the types of arguments only if it can ask for them. So a program whose binary has lost
/// them is built from source here, unless its request [allows that](Request::may_lose_argument_types).
///
/// This needs the feature `ocl-0_19`.
impl From<Program> for ocl::core::Program {
    fn from(program: Program) -> Self {
        program.restore_argument_types();
        // SAFETY: `program` keeps the handle valid until `ocl` has taken its own reference.
        unsafe { Self::from_raw_copied_ptr(program.as_raw()) }
    }
}

/// This needs the feature `ocl-0_19`.
impl From<Program> for ocl::Program {
    fn from(program: Program) -> Self {
        ocl::core::Program::from(program).into()
    }
}

/// Makes a `ProQue` with the program, its context, and a new queue on its device. This needs the feature `ocl-0_19`.
///
/// ```
/// # use opencl_cache::{Context, Device, ProgramCache};
/// # let folder = tempfile::tempdir()?;
/// # let cache = ProgramCache::builder().dir(folder.path()).build();
/// let context = Context::new(&[Device::first()?])?;
/// let program = cache.build(&context, "kernel void zero(global int *out) { *out = 0; }")?;
/// let mut pro_que = ocl::ProQue::try_from(program)?;
/// pro_que.set_dims(1);
/// let buffer = pro_que.create_buffer::<i32>()?;
/// let kernel = pro_que.kernel_builder("zero").arg(&buffer).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Errors
/// The program was built for several devices, or the driver cannot create a queue.
impl TryFrom<Program> for ocl::ProQue {
    type Error = ocl::Error;

    fn try_from(program: Program) -> ocl::Result<Self> {
        let [only] = program.report().devices() else {
            return Err("a ProQue has one device, so choose one with Request::devices".into());
        };
        // SAFETY: `program` keeps both handles valid, until the context has its own reference and
        // so holds the device.
        let (context, device) = unsafe {
            let context = ocl::core::Context::from_raw_copied_ptr(program.context().as_raw());
            (ocl::Context::from(context), ocl::core::DeviceId::from_raw(only.device().as_raw()))
        };
        let queue = ocl::Queue::new(&context, device.into(), None)?;
        Ok(Self::new(context, queue, program.into(), None::<ocl::SpatialDims>))
    }
}

/// Keeps the message with the build log: `ocl` lets nobody else make its typed errors. This needs the feature `ocl-0_19`.
impl From<Error> for ocl::core::Error {
    fn from(error: Error) -> Self {
        error.to_string().into()
    }
}

/// This needs the feature `ocl-0_19`.
impl From<Error> for ocl::Error {
    fn from(error: Error) -> Self {
        ocl::core::Error::from(error).into()
    }
}

impl Request {
    /// Gives up `ocl`'s checks of the types of arguments on a driver whose binaries lose the types.
    /// Without this, a program for `ocl` is built from source on such a driver.
    ///
    /// This needs the feature `ocl-0_19`.
    pub fn may_lose_argument_types(mut self) -> Self {
        self.settings.may_lose_argument_types = true;
        self
    }

    /// Makes the request for what `builder.build(context)` would build, with the same source,
    /// options and devices.
    ///
    /// This needs the feature `ocl-0_19`.
    ///
    /// ```
    /// # use opencl_cache::{ProgramCache, Request};
    /// # let folder = tempfile::tempdir()?;
    /// # let cache = ProgramCache::builder().dir(folder.path()).build();
    /// let context = ocl::Context::builder().build()?;
    /// let mut builder = ocl::Program::builder();
    /// builder.src("kernel void fill(global int *out) { *out = VALUE; }").cmplr_def("VALUE", 7);
    ///
    /// let request = Request::from_ocl_0_19(&builder, &context)?;
    /// let program: ocl::Program = cache.build(&context, request)?.into();
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// The builder has no source, one of its files cannot be read, or its devices cannot be found.
    pub fn from_ocl_0_19(
        builder: &ocl::builders::ProgramBuilder<'_>,
        context: impl Into<Context>,
    ) -> ocl::Result<Self> {
        // `get_src_strings` panics without source, and only `Debug` tells whether there is any.
        if !format!("{builder:?}").contains("], with: Source(") {
            return Err("the ProgramBuilder has no source; for IL use Request::il".into());
        }
        let sources = builder.get_src_strings()?;
        let mut request = Self::sources(sources.iter().map(|source| source.as_bytes()))
            .options(builder.get_compiler_options()?.to_string_lossy());
        request.settings.is_for_ocl = true;

        let Some(specifier) = builder.get_device_spec() else { return Ok(request) };
        let platform = context.into().devices()?[0].platform()?;
        // SAFETY: a platform stays valid as long as the process.
        let platform =
            ocl::Platform::new(unsafe { ocl::core::PlatformId::from_raw(platform.as_raw()) });
        Ok(request.devices(specifier.to_device_list(Some(platform))?))
    }
}
