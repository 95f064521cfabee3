//! How a worker is started.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::base::digest::Digest;
use crate::cl;
use crate::driver::file_name;
use crate::key::Identity;
use crate::os::{self, Invocation};

/// All that a worker inherits. Drivers read their settings once, so a worker serves only jobs
/// that are made in the same surroundings as it was started in.
#[derive(Clone, PartialEq)]
pub(crate) struct Launch {
    pub(super) invocation: Invocation,
    pub(super) environment: Vec<(OsString, OsString)>,
    /// The digest of the driver's files, some of which it looks for in the working directory.
    driver_files: Digest,
    /// The working directory's identity, if it has no path with which a job could name it.
    nameless_directory: Option<u128>,
    /// The variable that gives the driver an empty cache which no other process uses, if it is to get one.
    pub(super) cache_variable: Option<&'static str>,
    /// The variables and values that go with such a cache.
    pub(super) cache_switches: &'static [(&'static str, &'static str)],
}

/// The working directory, if a worker can get there by its path.
pub(crate) fn working_directory() -> Option<PathBuf> {
    env::current_dir().ok().filter(|path| path.join(".").metadata().is_ok())
}

impl Launch {
    /// The worker loads our loader, and the driver and the layers that `identity` has.
    pub fn here_and_now(
        invocation: Invocation,
        identity: &Identity,
        has_private_cache: bool,
    ) -> Self {
        let (driver, layers, here) = (identity.driver_library(), identity.layers(), Path::new("."));
        let nameless = working_directory().is_none().then(|| here.metadata().ok()).flatten();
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
                Some("LD_PRELOAD") => Ok(needed_preloads(list, identity)),
                _ => continue,
            };
            *list = whole.unwrap_or_else(|_| list.clone());
        }
        // A program may bring a loader that looks for drivers in folders of its own, as conda's does.
        environment
            .extend(cl::loader_beneath().map(|path| ("OPENCL_DYLIB_PATH".into(), path.into())));
        Self {
            invocation,
            environment,
            driver_files: identity.files_digest(),
            nameless_directory: nameless.map(|metadata| os::file_id(here, &metadata)),
            cache_variable: has_private_cache.then_some(identity.vendor().cache_variable),
            cache_switches: identity.vendor().cache_switches,
        }
    }
}

/// Those of the preloaded libraries that are the loader or a part of the driver. Any other is meant for the
/// application, and a tracer among them would write over its log.
fn needed_preloads(list: &OsStr, identity: &Identity) -> OsString {
    let loader = cl::loader_beneath().map(file_name);
    let is_needed = |path: &&str| {
        let name = file_name(Path::new(path));
        let is_loader = loader.as_ref().map_or(name.starts_with("libOpenCL"), |own| *own == name);
        is_loader || identity.may_need(&name)
    };
    let needed = |list: &str| Vec::from_iter(list.split([' ', ':']).filter(is_needed)).join(":");
    list.to_str().map_or_else(|| list.to_owned(), |list| needed(list).into())
}
