//! What a source build says of a program, whether or not this one was loaded.

use crate::Query;
use crate::base::answers::{Answers, KernelAnswers, Replies};
use crate::steps::without_own_defines;

/// Holds what a source build says about a program on one device. It comes from
/// [`Program::info`](crate::Program::info).
///
/// Here and in [`KernelInfo`] and [`ArgumentInfo`], `None` means that the driver gives no answer.
///
/// ```
/// # use opencl_cache::{Context, Device, ProgramCache, Request};
/// # let folder = tempfile::tempdir()?;
/// # let cache = ProgramCache::builder().dir(folder.path()).build();
/// # let device = Device::first()?;
/// # let context = Context::new(&[device.clone()])?;
/// let source = "kernel __attribute__((reqd_work_group_size(8, 1, 1))) void k(global float *x) {}";
/// let program = cache.build(&context, Request::source(source).needs_argument_names())?;
///
/// let info = program.info(&device)?;
/// let kernel = info.kernel("k").unwrap();
/// assert_eq!(kernel.required_work_group_size(), Some([8, 1, 1]));
/// assert_eq!(kernel.arguments()[0].type_name().unwrap(), "float*");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct ProgramInfo {
    replies: Replies,
    kernels: Vec<KernelInfo>,
    build_log: String,
}

/// One kernel of a [`ProgramInfo`].
#[derive(Clone, Debug, PartialEq)]
pub struct KernelInfo {
    name: String,
    replies: Replies,
    arguments: Vec<ArgumentInfo>,
}

/// One argument of a [`KernelInfo`]. Most drivers answer only after
/// [`Request::needs_argument_names`](crate::Request::needs_argument_names).
#[derive(Clone, Debug, PartialEq)]
pub struct ArgumentInfo {
    replies: Replies,
}

impl ProgramInfo {
    pub(super) fn new(mut answers: Answers, build_log: String) -> Self {
        if let Some(Ok(options)) = answers.program.0.get_mut(&Query::BuildOptions.number()) {
            *options = without_own_defines(&String::from_utf8_lossy(options)).into_bytes();
        }
        let kernel = |KernelAnswers { name, replies, arguments }| {
            let arguments = arguments.into_iter().map(|replies| ArgumentInfo { replies }).collect();
            KernelInfo { name, replies, arguments }
        };
        Self {
            replies: answers.program,
            kernels: answers.kernels.into_iter().map(kernel).collect(),
            build_log,
        }
    }

    /// The build log as the driver wrote it, even if that is only white space.
    #[doc(hidden)]
    pub fn build_log(&self) -> &str {
        &self.build_log
    }

    /// The kernels, in the order of the source build.
    pub fn kernels(&self) -> &[KernelInfo] {
        &self.kernels
    }

    /// The kernel of that name.
    pub fn kernel(&self, name: &str) -> Option<&KernelInfo> {
        self.kernels.iter().find(|kernel| kernel.name == name)
    }

    /// The bytes that program-scope variables take.
    pub fn global_variable_size(&self) -> Option<u64> {
        self.replies.number(Query::GlobalVariableSize)
    }

    /// The bytes or the error code with which the driver answered. `None` for a query that is not
    /// about a program.
    pub fn raw(&self, query: Query) -> Option<Result<&[u8], i32>> {
        self.replies.raw(query)
    }
}

impl KernelInfo {
    /// The kernel's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The kernel's arguments.
    pub fn arguments(&self) -> &[ArgumentInfo] {
        &self.arguments
    }

    /// The kernel's attributes, such as `vec_type_hint(float4)`.
    pub fn attributes(&self) -> Option<String> {
        self.replies.text(Query::Attributes)
    }

    /// The largest work-group that the kernel can be launched with.
    pub fn work_group_size(&self) -> Option<u64> {
        self.replies.number(Query::WorkGroupSize)
    }

    /// The kernel's `reqd_work_group_size`, if it has one.
    pub fn required_work_group_size(&self) -> Option<[u64; 3]> {
        Some(self.replies.required_work_group()).filter(|size| *size != [0; 3])
    }

    /// The number that a work-group's size should be a multiple of.
    pub fn preferred_work_group_multiple(&self) -> Option<u64> {
        self.replies.number(Query::PreferredWorkGroupMultiple)
    }

    /// The bytes of local memory that the kernel uses, without any for its arguments.
    pub fn local_memory_size(&self) -> Option<u64> {
        self.replies.number(Query::LocalMemorySize)
    }

    /// The bytes of private memory that each work-item uses.
    pub fn private_memory_size(&self) -> Option<u64> {
        self.replies.number(Query::PrivateMemorySize)
    }

    /// The bytes or the error code with which the driver answered. `None` for a query that is not
    /// about a kernel.
    pub fn raw(&self, query: Query) -> Option<Result<&[u8], i32>> {
        self.replies.raw(query)
    }
}

impl ArgumentInfo {
    /// The argument's name.
    pub fn name(&self) -> Option<String> {
        self.replies.text(Query::ArgumentName)
    }

    /// The argument's type without qualifiers, such as `float*`.
    pub fn type_name(&self) -> Option<String> {
        self.replies.text(Query::TypeName)
    }

    /// One of OpenCL's `CL_KERNEL_ARG_ADDRESS_*`.
    pub fn address_qualifier(&self) -> Option<u32> {
        self.replies.number(Query::AddressQualifier)?.try_into().ok()
    }

    /// One of OpenCL's `CL_KERNEL_ARG_ACCESS_*`.
    pub fn access_qualifier(&self) -> Option<u32> {
        self.replies.number(Query::AccessQualifier)?.try_into().ok()
    }

    /// The bits of OpenCL's `CL_KERNEL_ARG_TYPE_*` that apply.
    pub fn type_qualifiers(&self) -> Option<u64> {
        self.replies.number(Query::TypeQualifier)
    }

    /// The bytes or the error code with which the driver answered. `None` for a query that is not
    /// about an argument.
    pub fn raw(&self, query: Query) -> Option<Result<&[u8], i32>> {
        self.replies.raw(query)
    }
}
