//! What a sample does with a program once it is built.

use std::ptr;

use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::*;
use opencl3::types::{CL_BLOCKING, cl_image_desc, cl_image_format};

use crate::Result;

/// Nothing: the program's kernels are not known.
pub const BUILD: &str = "build";
/// One launch of `run(global float *)`, for 256 work-items in groups of 64.
pub const LAUNCH: &str = "launch";
/// A picture goes through the kernels in [`STAGES`].
pub const DEVELOP: &str = "develop";

/// Kernels of darktable's `basic.cl`. Each takes two images and their size, and then these
/// arguments: `i` is an integer, `f` a float and `t` a table in an image.
pub const STAGES: &str = "exposure:ff highlights_4f_clip:if box_blur_5x5: flip:i \
    colorcorrection:fffff profilegamma_log:fff levels:tfff monochrome_filter:fff";
const SIDE: usize = 256;

type KernelSource<'a> = &'a dyn Fn(&str) -> Result<Kernel>;

pub struct Runner {
    pub context: Context,
    pub queue: CommandQueue,
    work: String,
    /// The sum of all results so far.
    pub value: f64,
}

impl Runner {
    pub fn new(context: &opencl_cache::Context, work: &str) -> Result<Self> {
        let context = Context::try_from(context)?;
        let queue = CommandQueue::create_default(&context, 0)?;
        Ok(Self { context, queue, work: work.to_owned(), value: 0.0 })
    }

    pub fn run(&mut self, kernel: KernelSource<'_>) -> Result<()> {
        self.value += match self.work.as_str() {
            LAUNCH => self.launch(&kernel("run")?)?,
            DEVELOP => self.develop(kernel)?,
            _ => 0.0,
        };
        Ok(())
    }

    fn launch(&self, kernel: &Kernel) -> Result<f64> {
        let mut values = [0.0; 256];
        // SAFETY: the kernel's one argument is a buffer with a float for each work-item.
        unsafe {
            let buffer =
                Buffer::<f32>::create(&self.context, CL_MEM_READ_WRITE, 256, ptr::null_mut())?;
            ExecuteKernel::new(kernel)
                .set_arg(&buffer)
                .set_global_work_size(256)
                .set_local_work_size(64)
                .enqueue_nd_range(&self.queue)?;
            self.queue.enqueue_read_buffer(&buffer, CL_BLOCKING, 0, &mut values, &[])?;
        }
        Ok(values[255].into())
    }

    fn develop(&self, kernel: KernelSource<'_>) -> Result<f64> {
        let mut pixels: Vec<f32> =
            (0..4 * SIDE * SIDE).map(|at| (at % 251) as f32 / 251.0).collect();
        let (table, mut input, mut output) =
            (self.image(&mut pixels)?, self.image(&mut pixels)?, self.image(&mut pixels)?);
        // SAFETY: each kernel gets the arguments that it declares, and `pixels` holds a whole image.
        unsafe {
            for (name, arguments) in STAGES.split(' ').flat_map(|stage| stage.split_once(':')) {
                let (kernel, side) = (kernel(name)?, SIDE as i32);
                let mut launch = ExecuteKernel::new(&kernel);
                launch.set_arg(&input).set_arg(&output).set_arg(&side).set_arg(&side);
                for (place, kind) in arguments.chars().enumerate() {
                    match kind {
                        'i' => launch.set_arg(&1_i32),
                        'f' => launch.set_arg(&(0.1 + 0.4 * place as f32)),
                        _ => launch.set_arg(&table),
                    };
                }
                launch.set_global_work_sizes(&[SIDE, SIDE]).enqueue_nd_range(&self.queue)?;
                std::mem::swap(&mut input, &mut output);
            }
            let (origin, region, all) = ([0; 3], [SIDE, SIDE, 1], pixels.as_mut_ptr().cast());
            let (origin, region) = (origin.as_ptr(), region.as_ptr());
            self.queue.enqueue_read_image(&input, CL_BLOCKING, origin, region, 0, 0, all, &[])?;
        }
        Ok(pixels.into_iter().map(f64::from).sum())
    }

    fn image(&self, pixels: &mut [f32]) -> Result<Image> {
        let format =
            cl_image_format { image_channel_order: CL_RGBA, image_channel_data_type: CL_FLOAT };
        let (copy, pixels) = (CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, pixels.as_mut_ptr().cast());
        // SAFETY: a description of zeros is valid, and `pixels` holds a whole image.
        unsafe {
            let shape = cl_image_desc {
                image_type: CL_MEM_OBJECT_IMAGE2D,
                image_width: SIDE,
                image_height: SIDE,
                ..std::mem::zeroed()
            };
            Ok(Image::create(&self.context, copy, &raw const format, &raw const shape, pixels)?)
        }
    }
}
