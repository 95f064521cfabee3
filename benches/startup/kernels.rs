//! The applications to measure.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::Result;
use crate::rig::Rig;
use crate::work::{BUILD, DEVELOP, LAUNCH};

/// The programs that an application builds, and what it does with each.
pub struct Application {
    pub name: String,
    pub files: Vec<PathBuf>,
    pub work: &'static str,
}

/// One for each file in `--kernels`, or else those that `--only` names.
pub fn applications(rig: &Rig<'_>) -> Result<Vec<Application>> {
    if !rig.arguments.kernels.is_empty() {
        let building = |file: PathBuf| Application {
            name: file.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            files: vec![file],
            work: BUILD,
        };
        return Ok(real_files(rig)?.into_iter().map(building).collect());
    }
    let write = |source: String| -> Result<PathBuf> {
        let file = rig.folder()?.join("program.cl");
        fs::write(&file, source)?;
        Ok(file)
    };
    let application = |name: &String| {
        let tiny = |number| write(filter_chain(0).replace("0.5f", &format!("{number}.5f")));
        let (files, work) = match name.as_str() {
            "tiny" => (vec![tiny(0)?], LAUNCH),
            "twelve" => ((0..12).map(tiny).collect::<Result<_>>()?, LAUNCH),
            "medium" => (vec![write(filter_chain(8))?], LAUNCH),
            "large" => (vec![write(filter_chain(48))?], LAUNCH),
            "darktable" => (vec![darktable(rig)?.join("basic.cl")], DEVELOP),
            _ => return Err(format!("there is no application {name}").into()),
        };
        Ok(Application { name: name.clone(), files, work })
    };
    rig.arguments.only.iter().map(application).collect()
}

/// The programs in `--kernels`, or else darktable's.
pub fn real_files(rig: &Rig<'_>) -> Result<Vec<PathBuf>> {
    let given = &rig.arguments.kernels;
    let mut files = Vec::new();
    for path in if given.is_empty() { vec![darktable(rig)?] } else { given.clone() } {
        let path = std::path::absolute(path)?;
        match fs::read_dir(&path) {
            Ok(folder) => files.extend(
                folder
                    .flatten()
                    .map(|file| file.path())
                    .filter(|file| file.extension().is_some_and(|ending| ending == "cl")),
            ),
            Err(_) => files.push(path),
        }
    }
    // darktable builds its programs in the order of this file.
    let order = files
        .first()
        .and_then(|file| fs::read_to_string(file.with_file_name("programs.conf")).ok());
    let place = |file: &Path| order.as_ref()?.find(&format!("\n{}", file.file_name()?.display()));
    files.sort_by_cached_key(|file| (place(file), file.clone()));
    Ok(files)
}

fn darktable(rig: &Rig<'_>) -> Result<PathBuf> {
    let installed = env::var_os("OPENCL_CACHE_DEV_TOOLS")
        .map(|tools| Path::new(&tools).join("darktable/usr/share/darktable/kernels"));
    let folder = rig.arguments.darktable.clone().or(installed);
    let missing = "darktable's kernels are missing; scripts/with-opencl cargo bench installs them";
    Ok(std::path::absolute(folder.ok_or(missing)?)?)
}

/// Stages that each smooth a tile in local memory and pass it through a curve of their own.
fn filter_chain(stages: usize) -> String {
    let stage = |n: usize| {
        let curve = ["sin", "tanh", "atan", "cos"][n % 4];
        format!(
            "    tile[me] = x;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 1; k <= {reach}; k++)
        x += tile[(me + k * {step}) & 63] * exp(-0.{n}5f * k);
    barrier(CLK_LOCAL_MEM_FENCE);
    x = {curve}(x) + pow(fabs(x) + 1.0f, 0.{n}1f) * 0.1f;\n",
            reach = 2 + n % 5,
            step = 1 + 2 * (n % 7),
        )
    };
    let body: String = (0..stages).map(stage).collect();
    format!(
        "kernel void run(global float *data) {{
    local float tile[64];
    const int me = get_local_id(0);
    float x = 0.5f + get_global_id(0) * 0.01f;
{body}    data[get_global_id(0)] = x;
}}\n"
    )
}
