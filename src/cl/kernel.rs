use std::ffi::c_void;
use std::mem::ManuallyDrop;

use cl3::kernel::{CL_KERNEL_ARG_NAME, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, CL_KERNEL_NUM_ARGS};

use super::Device;
use crate::Result;

/// A kernel, from [`Program::kernel`](crate::Program::kernel).
///
/// Convert it into `opencl3`'s kernel, or take its raw handle, to set arguments and launch it.
/// It is not `Sync`, because setting arguments is not thread-safe.
#[derive(Debug)]
pub struct Kernel(pub(super) *mut c_void);

// SAFETY: OpenCL lets a kernel be used from any thread, one at a time.
unsafe impl Send for Kernel {}

/// What must be the same in a kernel, compiled or loaded.
#[derive(Debug)]
pub(crate) struct Signature {
    pub arguments: u32,
    pub required_work_group: [u64; 3],
    /// Empty where the driver keeps none.
    pub argument_names: Vec<String>,
}

impl Kernel {
    /// Adopts a `cl_kernel`. The caller keeps its own reference.
    ///
    /// # Safety
    /// `raw` must be a valid kernel, which no other thread uses while this handle does.
    pub unsafe fn from_raw(raw: *mut c_void) -> Self {
        // SAFETY: the caller vouches for the kernel, and so retaining it cannot fail.
        let _ = unsafe { call!(clRetainKernel(raw)) };
        Self(raw)
    }

    /// The `cl_kernel`, valid as long as this handle.
    pub fn as_raw(&self) -> *mut c_void {
        self.0
    }

    /// The `cl_kernel`, which the caller must release.
    pub fn into_raw(self) -> *mut c_void {
        ManuallyDrop::new(self).0
    }

    pub(crate) fn signature(&self, device: &Device) -> Result<Signature> {
        let name_of = |index| {
            // SAFETY: the kernel is valid; an index out of range is an error, no more.
            unsafe { query!(clGetKernelArgInfo(self.0, index, CL_KERNEL_ARG_NAME)) }.ok()
        };
        // SAFETY: the kernel is valid.
        let arguments = unsafe { query!(clGetKernelInfo(self.0, CL_KERNEL_NUM_ARGS)) }?.uint()?;
        let mut work_group = [0_u64; 3];
        // SAFETY: kernel and device are valid, and the buffer is as large as the call says.
        unsafe {
            call!(clGetKernelWorkGroupInfo(
                self.0,
                device.as_raw(),
                CL_KERNEL_COMPILE_WORK_GROUP_SIZE,
                size_of_val(&work_group),
                work_group.as_mut_ptr().cast(),
                std::ptr::null_mut(),
            ))
        }?;
        let names = (0..arguments).map_while(name_of).map(|name| name.text());
        Ok(Signature {
            arguments,
            required_work_group: work_group,
            argument_names: names.take_while(|name| !name.is_empty()).collect(),
        })
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: this gives up the handle's one reference.
        let _ = unsafe { call!(clReleaseKernel(self.0)) };
    }
}
