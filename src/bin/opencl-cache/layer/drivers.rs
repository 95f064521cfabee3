//! Which drivers each kind of OpenCL loader finds, and in which order.

use std::collections::HashSet;
use std::env;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::variables::{list, setting};

/// What an `.icd` file holds: a line with the name of a driver's library.
type Driver = Vec<u8>;

/// The drivers that Khronos's loader finds. It takes a library once, by however many names it is
/// listed.
pub fn of_khronos_loader(in_folder: &[Driver], with_named: bool) -> Vec<Driver> {
    let named = list("OCL_ICD_FILENAMES").into_iter().filter(|_| with_named);
    let named = named.map(|name| line(name.as_os_str().as_bytes()));
    let mut seen = HashSet::new();
    let is_new = |driver: &Driver| {
        let name = Path::new(OsStr::from_bytes(driver.trim_ascii()));
        seen.insert(libraries_named(name).next().unwrap_or(name.to_owned()))
    };
    named.chain(in_folder.iter().cloned()).filter(is_new).collect()
}

/// The files that the dynamic linker may take for `name`, the likeliest first.
pub fn libraries_named(name: &Path) -> impl Iterator<Item = PathBuf> {
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let system = [&multiarch, "/usr/lib64", "/usr/lib", "/usr/local/lib"].map(PathBuf::from);
    let folders = list("LD_LIBRARY_PATH").into_iter().chain(system);
    folders.filter_map(move |folder| folder.join(name).canonicalize().ok())
}

/// The drivers in ocl-icd's folder, with its sorting of platforms switched off.
pub fn of_ocl_icd() -> Vec<Driver> {
    let folder = setting("OCL_ICD_VENDORS").map_or("/etc/OpenCL/vendors".into(), PathBuf::from);
    icd_files(&folder).into_iter().flat_map(fs::read).map(|text| line(&text)).collect()
}

/// Fills `folder` so that ocl-icd finds `drivers` there, in their order.
pub fn list_in(folder: PathBuf, drivers: &[Driver]) -> io::Result<PathBuf> {
    // The file is never emptied, because a program may be reading it.
    let open = |path| File::options().write(true).create(true).truncate(false).open(path);
    for number in 0..drivers.len() {
        open(folder.join(format!("{number}.icd")))?;
    }
    // ocl-icd takes the files as the file system lists them, whatever their names.
    for (path, driver) in icd_files(&folder).into_iter().zip(drivers) {
        let mut file = open(path)?;
        file.write_all(driver)?;
        file.set_len(driver.len() as u64)?;
    }
    Ok(folder)
}

fn icd_files(folder: &Path) -> Vec<PathBuf> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path());
    files.filter(|file| file.extension().is_some_and(|ending| ending == "icd")).collect()
}

fn line(name: &[u8]) -> Driver {
    [name.trim_ascii(), b"\n"].concat()
}
