//! Adds the code that PoCL has generated in a program's folder to its binary. That needs no driver
//! call, because a binary is an archive of the folder.

use std::collections::HashSet;
use std::path::Path;

use super::archive::{Archive, File};
use super::binary::with_own_folder;
use super::folder::{Folder, GENERIC, VARIABLE_KERNEL};
use super::settings::is_on;
use crate::driver::vendor::{CodeFiles, LaunchCode};

/// The bounds on one entry's launch code. Every hit reads all of it, and PoCL unpacks all of it.
const MAX_LIBRARIES: usize = 1024;
const MAX_BYTES: usize = 32 << 20;

/// The code that PoCL generates at a kernel's first launch with each work-group size.
struct Variants {
    folder: Folder,
    /// The variants that the binary has or that have been looked at, each as `/KERNEL/VARIANT`.
    seen: HashSet<String>,
    launches_generic_code: bool,
}

/// Begins to follow a loaded binary's folder. `None` if the binary has an unknown format, or no
/// room.
pub(super) fn follow(binary: &[u8]) -> Option<Box<dyn LaunchCode>> {
    let archive = Archive::parse(binary).filter(|archive| room(archive).0 > 0)?;
    Some(Box::new(Variants {
        folder: Folder::of(binary)?,
        seen: archive.code().map(|file| variant_of(file.path).to_owned()).collect(),
        launches_generic_code: !is_on("POCL_WORK_GROUP_SPECIALIZATION"),
    }))
}

impl LaunchCode for Variants {
    fn folder(&self) -> &Path {
        &self.folder.0
    }

    fn take_new(&mut self) -> Option<CodeFiles> {
        let paths = self.folder.libraries(|kernel, variant| {
            // A query for binaries generates the other generic ones, which would only slow hits down.
            (variant != GENERIC || kernel == VARIABLE_KERNEL || self.launches_generic_code)
                && !self.seen.contains(&format!("/{kernel}/{variant}"))
        });
        self.seen.extend(paths.iter().map(|path| variant_of(path).to_owned()));
        Some(CodeFiles::read(&self.folder, paths)).filter(|new| !new.0.is_empty())
    }

    fn add(&self, new: &CodeFiles, binary: &[u8], options: &str) -> Option<Vec<u8>> {
        let archive = with_own_folder(Archive::parse(binary)?, options);
        if !self.folder.has_bitcode(archive.bitcode()) {
            return None;
        }
        let (before, room) = (archive.code().count(), room(&archive));
        let archive = new.add_to(archive, room);
        (archive.code().count() > before).then(|| archive.encode())
    }
}

/// A binary that a PoCL with no compiler can run. PoCL must have loaded `binary`, and have been asked
/// for its size since. `None` if a kernel's library is missing.
pub(super) fn complete(binary: &[u8], options: &str) -> Option<Vec<u8>> {
    let (archive, folder) = (Archive::parse(binary)?, Folder::of(binary)?);
    let generic = CodeFiles::read(&folder, folder.libraries(|_, variant| variant == GENERIC));
    let of_kernels = generic.0.iter().filter(|(path, _)| !path[1..].starts_with(VARIABLE_KERNEL));
    let is_whole = of_kernels.count() == archive.kernel_count();
    let archive = generic.add_to(with_own_folder(archive, options), (usize::MAX, usize::MAX));
    (is_whole && folder.has_bitcode(archive.bitcode())).then(|| archive.encode())
}

impl CodeFiles {
    fn read(folder: &Folder, paths: Vec<String>) -> Self {
        let read = |path: String| folder.read(&path).map(|content| (path, content));
        Self(paths.into_iter().filter_map(read).collect())
    }

    /// Adds the files that `archive` lacks, up to a number of files and of bytes.
    fn add_to<'a>(&'a self, mut archive: Archive<'a>, mut room: (usize, usize)) -> Archive<'a> {
        let present: HashSet<_> = archive.code().map(|file| file.path).collect();
        for (path, content) in self.0.iter().filter(|(path, _)| !present.contains(&**path)) {
            if let Some(left) = room.0.checked_sub(1).zip(room.1.checked_sub(content.len())) {
                archive.add_code(File { path, content });
                room = left;
            }
        }
        archive
    }
}

/// How many more libraries an archive may take, and how many bytes of them.
fn room(archive: &Archive<'_>) -> (usize, usize) {
    let launched = archive.code().filter(|file| !variant_of(file.path).ends_with(GENERIC));
    launched.fold((MAX_LIBRARIES, MAX_BYTES), |(files, bytes), file| {
        (files.saturating_sub(1), bytes.saturating_sub(file.content.len()))
    })
}

fn variant_of(path: &str) -> &str {
    path.rsplit_once(['/', '\\']).map_or(path, |(folder, _)| folder)
}

#[cfg(test)]
mod tests {
    use super::super::archive::tests::sample;
    use super::*;

    #[test]
    fn launch_code_stops_at_either_bound_and_no_library_is_added_twice() {
        let binary = sample(0);
        for (offered, size, added) in [(9, 1, 8), (2000, 1, MAX_LIBRARIES - 1), (40, 1 << 20, 31)] {
            let library = |items| (format!("/k/{items}-1-1/k.so"), vec![1; size]);
            let new = CodeFiles((1..=offered).map(library).collect());
            let archive = Archive::parse(&binary).unwrap();
            assert_eq!(new.add_to(archive.clone(), room(&archive)).code().count(), 2 + added);
        }
    }
}
