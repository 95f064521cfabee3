//! Puts an OpenCL loader that has layers in the place of one that has none, such as NVIDIA's.
//!
//! The loader is `libOpenCL.so`, the library that passes an application's calls to the drivers.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs, mem};

use sha2::{Digest, Sha256};

use super::variables::{Variables, list};

/// Programs ask for the loader by either name, and each may lead to another file.
const NAMES: [&CStr; 2] = [c"libOpenCL.so.1", c"libOpenCL.so"];

pub fn variables() -> Variables {
    let Some(lacking) = NAMES.into_iter().filter_map(locate).find(|file| !has_layers(file)) else {
        return Vec::new();
    };
    let Some(loader) = installed_loaders().find(|file| has_layers(file)) else {
        log::warn!(
            "programs that use {} are not cached, because that OpenCL loader has no layers. \
             Install one that has: ocl-icd-libopencl1 on Debian and Ubuntu, or ocl-icd elsewhere",
            lacking.display()
        );
        return Vec::new();
    };
    let first_in = |name, path: PathBuf| {
        let others = list(name).into_iter().filter(|other| *other != path);
        Some((name, env::join_paths([path.clone()].into_iter().chain(others)).ok()?))
    };
    // Preloading serves programs that link to the loader, and the folder those that open it.
    let folder = folder_of_links(&loader).and_then(|folder| first_in("LD_LIBRARY_PATH", folder));
    first_in("LD_PRELOAD", loader).into_iter().chain(folder).collect()
}

/// The file that a program gets when it opens `name`. Opening a loader starts no driver.
fn locate(name: &CStr) -> Option<PathBuf> {
    // SAFETY: each pointer is checked before it is used, and the library stays loaded.
    unsafe {
        let library = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY).as_mut()?;
        let function = libc::dlsym(library, c"clGetPlatformIDs".as_ptr());
        let mut found: libc::Dl_info = mem::zeroed();
        (libc::dladdr(function, &raw mut found) != 0)
            .then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
}

/// Loaders cannot be asked, but one that has layers must hold the name of their variable.
fn has_layers(loader: &Path) -> bool {
    fs::read(loader).is_ok_and(|bytes| memchr::memmem::find(&bytes, b"OPENCL_LAYERS").is_some())
}

fn installed_loaders() -> impl Iterator<Item = PathBuf> {
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let system = [&multiarch, "/usr/lib64", "/usr/lib", "/usr/local/lib"].map(PathBuf::from);
    let folders = list("LD_LIBRARY_PATH").into_iter().chain(system);
    folders.filter_map(|folder| folder.join("libOpenCL.so.1").canonicalize().ok())
}

/// A folder that holds nothing but the loader, so that searching it first changes no other
/// library. It is never in the cache's folder, to which other users may be allowed to write.
fn folder_of_links(loader: &Path) -> Option<PathBuf> {
    let digest = hex::encode(&Sha256::digest(loader.as_os_str().as_bytes())[..8]);
    let folder = dirs::cache_dir()?.join("opencl-cache-loader").join(digest);
    fs::DirBuilder::new().recursive(true).mode(0o755).create(&folder).ok()?;
    for name in NAMES {
        let link = folder.join(OsStr::from_bytes(name.to_bytes()));
        // It is there already after the first run.
        let _ = symlink(loader, &link);
        fs::read_link(link).ok().filter(|target| target == loader)?;
    }
    Some(folder)
}
