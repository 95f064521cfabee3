//! Puts an OpenCL loader that has layers in the place of one that has none, such as NVIDIA's.
//!
//! The loader is `libOpenCL.so`, the library that passes an application's calls to the drivers.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::{env, fs, io, mem};

use sha2::{Digest, Sha256};

use super::drivers;
use super::variables::{Variables, list};

/// Programs ask for the loader by either name, and each may lead to another file.
const NAMES: [&CStr; 2] = [c"libOpenCL.so.1", c"libOpenCL.so"];

pub fn variables() -> Variables {
    let in_use: Vec<_> = NAMES.into_iter().filter_map(locate).map(Loader::read).collect();
    // Most programs use the first. A loader of another kind would show them other platforms.
    let is_lacking =
        |loader: &&Loader| !loader.has_layers() && loader.is_ocl_icd() == in_use[0].is_ocl_icd();
    let Some(lacking) = in_use.iter().find(is_lacking) else { return Vec::new() };
    replacement_for(lacking).unwrap_or_else(|remedy| {
        let file = lacking.file.display();
        log::warn!(
            "programs that use {file} are not cached, because that OpenCL loader has no layers. {remedy}"
        );
        Vec::new()
    })
}

fn replacement_for(lacking: &Loader) -> Result<Variables, String> {
    let installed = drivers::libraries_named(Path::new("libOpenCL.so.1"));
    let loader = installed.map(Loader::read).find(Loader::has_layers).ok_or(
        "Install one that has: ocl-icd-libopencl1 on Debian and Ubuntu, or ocl-icd elsewhere",
    )?;
    let mut variables = Vec::new();
    if loader.is_ocl_icd() && !lacking.is_ocl_icd() {
        // Programs must see the same platforms as before, and in the same order.
        variables.push(("OCL_ICD_PLATFORM_SORT", "none".into()));
        // Only the latest versions of ocl-icd read this variable.
        let would_miss_named = lacking.has("OCL_ICD_FILENAMES") && !loader.has("OCL_ICD_FILENAMES");
        let in_folder = drivers::of_ocl_icd();
        let wanted = drivers::of_khronos_loader(&in_folder, would_miss_named);
        if wanted != in_folder {
            let folder =
                own_folder(&wanted.concat()).and_then(|folder| drivers::list_in(folder, &wanted));
            let folder =
                folder.map_err(|error| format!("Another cannot be given its drivers: {error}"))?;
            variables.push(("OCL_ICD_VENDORS", folder.into()));
        }
    }
    let first_in = |name, path: PathBuf| {
        let others = list(name).into_iter().filter(|other| *other != path);
        Some((name, env::join_paths([path.clone()].into_iter().chain(others)).ok()?))
    };
    // Preloading serves programs that link to the loader, and the folder those that open it.
    let folder =
        folder_of_links(&loader.file).and_then(|folder| first_in("LD_LIBRARY_PATH", folder));
    variables.extend(first_in("LD_PRELOAD", loader.file).into_iter().chain(folder));
    Ok(variables)
}

/// Loaders cannot be asked what they do, but they hold the names of the variables that they read.
struct Loader {
    file: PathBuf,
    bytes: Vec<u8>,
}

impl Loader {
    fn read(file: PathBuf) -> Self {
        Self { bytes: fs::read(&file).unwrap_or_default(), file }
    }

    fn has(&self, name: &str) -> bool {
        memchr::memmem::find(&self.bytes, name.as_bytes()).is_some()
    }

    fn has_layers(&self) -> bool {
        self.has("OPENCL_LAYERS")
    }

    /// Linux distributions ship ocl-icd. Vendors build theirs from Khronos's code.
    fn is_ocl_icd(&self) -> bool {
        self.has("OCL_ICD_PLATFORM_SORT")
    }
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

/// A folder that is named after what it is to hold. It is never in the cache's folder, to which
/// other users may be allowed to write.
fn own_folder(content: &[u8]) -> io::Result<PathBuf> {
    let parent = dirs::cache_dir().ok_or_else(|| io::Error::other("there is no home folder"))?;
    let folder =
        parent.join("opencl-cache-loader").join(hex::encode(&Sha256::digest(content)[..8]));
    fs::DirBuilder::new().recursive(true).mode(0o755).create(&folder).map(|()| folder)
}

/// A folder that holds nothing but the loader, so that searching it first changes no other library.
fn folder_of_links(loader: &Path) -> Option<PathBuf> {
    let folder = own_folder(loader.as_os_str().as_bytes()).ok()?;
    for name in NAMES {
        let link = folder.join(OsStr::from_bytes(name.to_bytes()));
        // The link is there already after the first run.
        let _ = symlink(loader, &link);
        fs::read_link(link).ok().filter(|target| target == loader)?;
    }
    Some(folder)
}
