//! PoCL's quick save.
//!
//! Asked for a binary, PoCL first generates a generic library for every kernel, which takes up to 15
//! times as long as the compile. No launch uses those where PoCL has a compiler, and PoCL skips any
//! whose file exists. So a stand-in is put in their places, and is taken out of the binary again.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use sha1::{Digest, Sha1};

use super::archive::Archive;
use super::folder::{GENERIC, VARIABLE_KERNEL, children};
use crate::base::files::write_file;
use crate::driver::elf;
use crate::driver::vendor::EndQuickSave;

/// The longest names of a kernel's folder and of its library, up to PoCL 5, in 6, and from 7 on.
const NAME_LIMITS: [(usize, usize); 3] = [(255, 250), (64, 59), (59, 59)];

/// Plants the stand-ins for the program that was built last. They are all one library, which exports
/// what PoCL looks for in each kernel's, and is for the processor of PoCL's own `library`.
pub(super) fn plant(cache: &Path, kernels: &[String], library: &Path) -> Option<EndQuickSave> {
    let kernels: Vec<_> = kernels.iter().map(String::as_str).chain([VARIABLE_KERNEL]).collect();
    let mut model = [0; 64];
    File::open(library).and_then(|mut file| file.read_exact(&mut model)).ok()?;
    let symbols = kernels.iter().map(|kernel| format!("_pocl_kernel_{kernel}_workgroup"));
    let stand_in = elf::empty_library(&model, &symbols.collect::<Vec<_>>())?;

    for program in latest_programs(cache) {
        let original = program.join("stand-in");
        write_file(&original, &stand_in).ok()?;
        for kernel in &kernels {
            let mut places = NAME_LIMITS.map(|limits| place(kernel, limits)).to_vec();
            places.dedup();
            for (folder, file) in places {
                // Where this fails, PoCL generates the real library.
                let _ = fs::create_dir_all(program.join(&folder))
                    .and_then(|()| fs::hard_link(&original, program.join(folder).join(file)));
            }
        }
    }
    Some(Box::new(move |binary| {
        let mut archive = Archive::parse(binary)?;
        archive.retain_code(|file| file.content != stand_in);
        Some(archive.encode())
    }))
}

/// Empties a private cache, so that no two compiles share a folder in it.
pub(super) fn empty_cache(cache: &Path) -> bool {
    children(cache).filter(|(_, folder)| fs::remove_dir_all(folder).is_err()).count() == 0
}

/// The folders whose bitcode was written last. A link's objects have folders too.
fn latest_programs(cache: &Path) -> Vec<PathBuf> {
    let written = |folder: &PathBuf| folder.join("program.bc").metadata().ok()?.modified().ok();
    let folders = children(cache).flat_map(|(_, group)| children(&group));
    let programs: Vec<_> = folders.map(|(_, folder)| (written(&folder), folder)).collect();
    let latest = programs.iter().filter_map(|(time, _)| *time).max();
    let is_latest = |time: &Option<_>| time.is_some() && *time == latest;
    programs.into_iter().filter(|(time, _)| is_latest(time)).map(|(_, folder)| folder).collect()
}

/// The folder and the name of a kernel's generic library.
fn place(kernel: &str, (folder_limit, file_limit): (usize, usize)) -> (PathBuf, String) {
    let folder = Path::new(&shortened(kernel, folder_limit)).join(GENERIC);
    (folder, format!("{}.so", shortened(kernel, file_limit)))
}

/// Shortens a long name as `pocl_hash_clipped_name` does.
fn shortened(name: &str, limit: usize) -> String {
    let Some(start) = name.get(..limit - 41).filter(|_| name.len() > limit) else {
        return name.to_owned();
    };
    let halves = Sha1::digest(name).into_iter().flat_map(|byte| [byte & 15, byte >> 4]);
    format!("{start}.{}", halves.map(|half| char::from(b'A' + half)).collect::<String>())
}
