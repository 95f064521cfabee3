//! The programs to measure.

use std::fs;
use std::path::PathBuf;

use crate::rig::Rig;
use crate::{Arguments, Result};

pub struct Program {
    pub name: String,
    pub file: PathBuf,
    /// Ours have a kernel `run(global float *)`, for 256 work-items in groups of 64.
    pub launches: bool,
}

pub fn programs(arguments: &Arguments, rig: &Rig<'_>) -> Result<Vec<Program>> {
    let mut files = Vec::new();
    for path in &arguments.kernels {
        match fs::read_dir(path) {
            Ok(folder) => files.extend(
                folder
                    .flatten()
                    .map(|file| file.path())
                    .filter(|file| file.extension().is_some_and(|ending| ending == "cl")),
            ),
            Err(_) => files.push(path.clone()),
        }
    }
    files.sort();
    let launches = arguments.kernels.is_empty();
    if launches {
        let folder = rig.folder()?;
        for (name, stages) in [("tiny", 0), ("medium", 8), ("large", 48)] {
            if arguments.sizes.iter().any(|size| size == name) {
                files.push(folder.join(format!("{name}.cl")));
                fs::write(&files[files.len() - 1], filter_chain(stages))?;
            }
        }
    }
    let program = |file: PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Program { name, file: std::path::absolute(file)?, launches })
    };
    files.into_iter().map(program).collect()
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
