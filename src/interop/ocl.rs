//! Conversions to and from `ocl` 0.19, whose handles we trust as it does.

use std::sync::Once;

use crate::{Context, Device, Error, Program, Request};

impl From<&ocl::core::Context> for Context {
    fn from(context: &ocl::core::Context) -> Self {
        // SAFETY: `ocl` keeps its context valid while it is borrowed.
        unsafe { Self::from_raw(context.as_ptr()) }
    }
}

impl From<&ocl::Context> for Context {
    fn from(context: &ocl::Context) -> Self {
        context.as_core().into()
    }
}

impl From<ocl::core::DeviceId> for Device {
    fn from(device: ocl::core::DeviceId) -> Self {
        // SAFETY: `ocl` passes this same handle to the driver from safe code.
        unsafe { Self::from_raw(device.as_raw()) }
    }
}

impl From<ocl::Device> for Device {
    fn from(device: ocl::Device) -> Self {
        (*device.as_core()).into()
    }
}

impl From<Program> for ocl::core::Program {
    fn from(program: Program) -> Self {
        static WARNING: Once = Once::new();
        if program.report().lost_argument_names() {
            WARNING.call_once(|| {
                log::warn!(
                    "this driver's binaries lose argument types, so ocl no longer checks them; \
                     Request::needs_argument_names keeps the checks"
                );
            });
        }
        // SAFETY: `program` keeps the handle valid until `ocl` has taken its own reference.
        unsafe { Self::from_raw_copied_ptr(program.as_raw()) }
    }
}

impl From<Program> for ocl::Program {
    fn from(program: Program) -> Self {
        ocl::core::Program::from(program).into()
    }
}

/// Keeps the message with the build log: `ocl` lets nobody else make its typed errors.
impl From<Error> for ocl::core::Error {
    fn from(error: Error) -> Self {
        error.to_string().into()
    }
}

impl From<Error> for ocl::Error {
    fn from(error: Error) -> Self {
        ocl::core::Error::from(error).into()
    }
}

impl Request {
    /// What `builder.build(context)` would build: its source, options and devices.
    ///
    /// ```
    /// use opencl_cache::{ProgramCache, Request};
    ///
    /// let context = ocl::Context::builder().build()?;
    /// let mut builder = ocl::Program::builder();
    /// builder.src("kernel void fill(global int *out) { *out = VALUE; }").cmplr_def("VALUE", 7);
    ///
    /// let request = Request::from_ocl_0_19(&builder, &context)?;
    /// let program: ocl::Program = ProgramCache::new().build(&context, request)?.into();
    /// # Ok::<(), ocl::Error>(())
    /// ```
    pub fn from_ocl_0_19(
        builder: &ocl::builders::ProgramBuilder<'_>,
        context: impl Into<Context>,
    ) -> ocl::Result<Self> {
        // `get_src_strings` panics without source, and only `Debug` tells whether there is any.
        if !format!("{builder:?}").contains("], with: Source(") {
            return Err("the ProgramBuilder has no source; for IL use Request::il".into());
        }
        let sources = builder.get_src_strings()?;
        let request = Self::sources(sources.iter().map(|source| source.as_bytes()))
            .options(builder.get_compiler_options()?.to_string_lossy());

        let Some(specifier) = builder.get_device_spec() else { return Ok(request) };
        let platform = context.into().devices()?[0].platform()?;
        // SAFETY: a platform stays valid as long as the process.
        let platform =
            ocl::Platform::new(unsafe { ocl::core::PlatformId::from_raw(platform.as_raw()) });
        Ok(request.devices(specifier.to_device_list(Some(platform))?))
    }
}
