//! How a worker is started.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::jobs::{Job, Role};
use crate::os::{self, Invocation};

/// All that a worker inherits. Drivers read their settings once, so a worker serves only jobs
/// that are made in the same surroundings as it was started in.
#[derive(Clone, PartialEq)]
pub(crate) struct Launch {
    pub(super) invocation: Invocation,
    pub(super) environment: Vec<(OsString, OsString)>,
    directory: Option<u128>,
    pub(super) role: Role,
    may_outlive: bool,
    /// Whether it needs an empty folder of its own for NVIDIA's cache.
    pub(super) has_scratch: bool,
}

impl Launch {
    /// `driver` and `layers` are the libraries that the worker must load, as we have.
    pub fn here_and_now(
        invocation: Invocation,
        driver: Option<&Path>,
        layers: &[PathBuf],
        job: &Job,
    ) -> Self {
        let here = Path::new(".");
        let directory = here.metadata().ok().map(|metadata| os::file_id(here, &metadata));
        let mut environment: Vec<_> = env::vars_os().collect();
        // Some loaders, NVIDIA's among them, cut these lists short in our environment.
        for (name, list) in &mut environment {
            let whole = match name.to_ascii_uppercase().to_str() {
                Some("OCL_ICD_FILENAMES") => {
                    env::join_paths(env::split_paths(list).chain(driver.map(Into::into)))
                }
                Some("OPENCL_LAYERS") if env::split_paths(list).count() < layers.len() => {
                    env::join_paths(layers)
                }
                _ => continue,
            };
            *list = whole.unwrap_or_else(|_| list.clone());
        }
        Self {
            invocation,
            environment,
            directory,
            role: job.role(),
            may_outlive: job.settings.worker_may_outlive,
            has_scratch: job.makes_native_code(),
        }
    }

    /// The variables that make NVIDIA's driver keep all that it compiles in `scratch`.
    pub fn scratch_variables(scratch: &Path) -> [(OsString, OsString); 3] {
        [
            ("CUDA_CACHE_PATH".into(), scratch.into()),
            ("CUDA_CACHE_DISABLE".into(), "0".into()),
            ("CUDA_CACHE_MAXSIZE".into(), (1 << 30).to_string().into()),
        ]
    }
}
