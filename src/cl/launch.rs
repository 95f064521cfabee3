//! The one kind of launch that the library makes, to test a driver.

use std::ffi::c_void;
use std::ptr;

use cl3::memory::{CL_MEM_COPY_HOST_PTR, CL_MEM_READ_WRITE};
use cl3::types::CL_BLOCKING;

use super::context::Context;
use super::device::Device;
use super::kernel::Kernel;
use crate::Result;

struct Queue(*mut c_void);
struct Buffer(*mut c_void);

impl Kernel {
    /// Launches a kernel of our own, whose one argument is a buffer with a word for each work-item.
    /// Returns the words, which start as zeros.
    pub(crate) fn launch_on_words(
        &self,
        context: &Context,
        device: &Device,
        items: usize,
        group: usize,
    ) -> Result<Vec<u32>> {
        let mut words = vec![0_u32; items];
        let (size, start) = (size_of_val(&words[..]), words.as_mut_ptr().cast());
        let (flags, none, no_event) =
            (CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, ptr::null(), ptr::null_mut());
        // SAFETY: the handles are valid, `words` has `size` bytes, and the read blocks until they
        // are written. The kernel stays within its buffer.
        unsafe {
            let queue = Queue(create!(clCreateCommandQueue(context.as_raw(), device.as_raw(), 0))?);
            let buffer = Buffer(create!(clCreateBuffer(context.as_raw(), flags, size, start))?);
            call!(clSetKernelArg(self.0, 0, size_of::<Buffer>(), (&raw const buffer.0).cast()))?;
            let (offset, items, group) = (ptr::null(), &raw const items, &raw const group);
            call!(clEnqueueNDRangeKernel(
                queue.0, self.0, 1, offset, items, group, 0, none, no_event
            ))?;
            call!(clEnqueueReadBuffer(
                queue.0,
                buffer.0,
                CL_BLOCKING,
                0,
                size,
                start,
                0,
                none,
                no_event
            ))?;
        }
        Ok(words)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: this gives up the handle's one reference.
        let _ = unsafe { call!(clReleaseCommandQueue(self.0)) };
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this gives up the handle's one reference.
        let _ = unsafe { call!(clReleaseMemObject(self.0)) };
    }
}
