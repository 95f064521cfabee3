//! Whether NVIDIA's machine code computes what the source build computes, and as fast.

use std::fs;
use std::path::Path;
use std::time::Instant;

use opencl_cache::{Context, Mode, ProgramCache, Request};
use opencl3::command_queue::CommandQueue;
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::*;
use opencl3::types::{CL_BLOCKING, cl_image_desc, cl_image_format};
use serde_json::json;

use crate::Result;
use crate::kernels::Application;
use crate::rig::{Rig, Samples, Table};
use crate::sample::milliseconds;
use crate::work::BUILD;

const ITEMS: usize = 1024;
const OPTIONS: [&str; 6] = [
    "",
    "-cl-fast-relaxed-math",
    "-cl-nv-maxrregcount=24",
    "-cl-nv-opt-level=0",
    "-cl-nv-verbose -cl-kernel-arg-info",
    "-cl-opt-disable",
];

#[repr(C)]
struct Settings(i8, i32, f32, i64);

pub fn run(rig: &Rig<'_>) -> Result<Table> {
    let (own, file) = (rig.folder()?, rig.folder()?.join("features.cl"));
    fs::write(&file, include_str!("features.cl"))?;
    let application = Application { name: String::new(), files: vec![file], work: BUILD };
    let mut rows = Vec::new();
    for options in OPTIONS {
        let take = |way| {
            rig.measure(
                rig.own(&format!("features {way} {options}"))?,
                &application,
                &own,
                &rig.folder()?,
            )
        };
        let (source, _filling, cached) = (take("source")?, take("cached")?, take("cached")?);
        let is_same = |field| source[field] == cached[field];
        if !is_same("results") || !is_same("printed") || source["printed"] != "printed 133 1.50" {
            return Err(format!("with {options:?} the results differ:\n{source}\n{cached}").into());
        }
        let times = |sample: &serde_json::Value| {
            Samples(
                sample["times"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|time| time.as_f64())
                    .collect(),
            )
        };
        let form = if cached["is_native"] == true { "machine code" } else { "PTX or source" };
        rows.push((
            vec![format!("`{options}`"), form.to_owned(), "equal".to_owned()],
            vec![times(&source), times(&cached)],
        ));
    }
    Ok(Table {
        headings: &["options", "loaded as", "results", "source build's run, ms", "its run, ms"],
        rows,
    })
}

/// `way` is `source` or `cached`, a space, and the options.
pub fn sample(context: &Context, queue: &CommandQueue, file: &Path, way: &str) -> Result<()> {
    let (way, options) = way.split_once(' ').unwrap_or((way, ""));
    let cache = ProgramCache::builder()
        .native_code(true)
        .mode(if way == "source" { Mode::Off } else { Mode::On })
        .build();
    let program = cache.build(context, Request::file(file).options(options))?;
    let context = opencl3::context::Context::try_from(context)?;

    let (mut results, mut times) = (serde_json::Map::new(), Vec::new());
    let mut numbers: Vec<u32> = (0..256).map(|number| number * 0x0101_0203).collect();
    let copy = CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR;
    // SAFETY: each kernel gets the arguments that it declares, and each buffer has the size that
    // it is created with.
    unsafe {
        let table =
            Buffer::<u32>::create(&context, copy, numbers.len(), numbers.as_mut_ptr().cast())?;
        let format = cl_image_format {
            image_channel_order: CL_RGBA,
            image_channel_data_type: CL_UNORM_INT8,
        };
        let shape = cl_image_desc {
            image_type: CL_MEM_OBJECT_IMAGE2D,
            image_width: 16,
            image_height: 16,
            ..std::mem::zeroed()
        };
        let image = Image::create(
            &context,
            copy,
            &raw const format,
            &raw const shape,
            numbers.as_mut_ptr().cast(),
        )?;
        #[allow(deprecated, reason = "OpenCL 1.2 has no other way")]
        let sampler = Sampler::create(&context, 1, CL_ADDRESS_REPEAT, CL_FILTER_LINEAR)?;

        for name in program.kernel_names() {
            let kernel: Kernel = program.kernel(name)?.into();
            let mut words = vec![0_u32; ITEMS];
            let out = Buffer::<u32>::create(&context, copy, ITEMS, words.as_mut_ptr().cast())?;
            for _ in 0..if name == "heavy" { 9 } else { 1 } {
                let mut launch = ExecuteKernel::new(&kernel);
                launch
                    .set_arg(&out)
                    .set_global_work_offset(128)
                    .set_global_work_size(ITEMS)
                    .set_local_work_size(64);
                match name.as_str() {
                    "local_memory" => launch.set_arg_local_buffer(256),
                    "constants" => launch.set_arg(&table),
                    "structure" => launch.set_arg(&Settings(3, 5, 1.5, 7 << 40)),
                    "image_and_sampler" => launch.set_arg(&image).set_arg(&sampler.get()),
                    _ => &mut launch,
                };
                let started = Instant::now();
                launch.enqueue_nd_range(queue)?;
                queue.finish()?;
                times.extend((name == "heavy").then(|| milliseconds(started)));
            }
            queue.enqueue_read_buffer(&out, CL_BLOCKING, 0, &mut words, &[])?;
            assert!(words.iter().any(|&word| word != 0), "{name} wrote nothing");
            let digest = xxhash_rust::xxh3::xxh3_64(
                &words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(),
            );
            let device = program.report().devices()[0].device().as_raw();
            results.insert(
                name.clone(),
                json!([
                    digest,
                    kernel.get_work_group_size(device)?,
                    kernel.get_local_mem_size(device)?
                ]),
            );
        }
        // The driver prints through C's buffers.
        #[cfg(unix)]
        libc::fflush(std::ptr::null_mut());
    }
    println!(
        "{}",
        json!({ "results": results, "times": times, "is_native": program.report().is_native_code() })
    );
    Ok(())
}
