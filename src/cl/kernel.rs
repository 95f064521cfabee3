use std::ffi::c_void;
use std::mem::ManuallyDrop;

/// A kernel, from [`Program::kernel`](crate::Program::kernel).
///
/// Convert it into `opencl3`'s kernel, or take its raw handle, to set arguments and launch it.
/// It is not `Sync`, because setting arguments is not thread-safe.
#[derive(Debug)]
pub struct Kernel(pub(super) *mut c_void);

// SAFETY: OpenCL lets a kernel be used from any thread, one at a time.
unsafe impl Send for Kernel {}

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
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: this gives up the handle's one reference.
        let _ = unsafe { call!(clReleaseKernel(self.0)) };
    }
}
