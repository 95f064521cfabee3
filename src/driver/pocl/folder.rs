//! A program's folder in PoCL's own cache. Generated code is in `KERNEL/VARIANT/KERNEL.so`, where a
//! *variant* is a work-group size such as `64-1-1-goffs0`.

use std::fs;
use std::path::{Path, PathBuf};

use super::archive::{BITCODE, FOLDER_NAME, MAGIC};
use super::damage::is_sound;
use super::settings::cache_folder;
use crate::base::files::{absolute, read_file};
use crate::base::limits::MAX_FILE;

/// The variant that serves every work-group size.
pub(super) const GENERIC: &str = "0-0-0";
/// The kernel that PoCL adds to set up a program's variables.
pub(super) const VARIABLE_KERNEL: &str = "pocl.gvar.init";
/// How much of a long kernel name stays in the name of its library.
const KEPT_OF_NAME: usize = 18;

pub(super) struct Folder(pub PathBuf);

impl Folder {
    /// Where PoCL unpacks `binary`. `None` if the binary has no such header.
    pub fn of(binary: &[u8]) -> Option<Self> {
        let name = binary.get(FOLDER_NAME).filter(|_| binary.starts_with(MAGIC))?;
        let name = str::from_utf8(name.split(|&byte| byte == 0).next()?).ok()?;
        Some(Self(absolute(&cache_folder()?.join(name))))
    }

    /// The paths of the libraries in it, as a binary has them. Those of a variant that `is_wanted`
    /// turns down, by its kernel and its name, cost no system call.
    pub(super) fn libraries(&self, is_wanted: impl Fn(&str, &str) -> bool) -> Vec<String> {
        let mut paths = Vec::new();
        for (kernel, folder) in children(&self.0) {
            for (variant, folder) in children(&folder).filter(|(own, _)| is_wanted(&kernel, own)) {
                let names = fs::read_dir(folder).into_iter().flatten().flatten();
                let mut names = names.filter_map(|file| file.file_name().into_string().ok());
                let library = names.find(|name| is_library_of(&kernel, name));
                paths.extend(library.map(|name| format!("/{kernel}/{variant}/{name}")));
            }
        }
        paths
    }

    /// A library's content, unless it is damaged.
    pub(super) fn read(&self, path: &str) -> Option<Vec<u8>> {
        let path = self.path(path);
        read_file(&path, MAX_FILE).ok().filter(|content| is_sound(content, &path))
    }

    pub(super) fn has_bitcode(&self, bitcode: &[u8]) -> bool {
        read_file(&self.path(BITCODE), bitcode.len() as u64).is_ok_and(|own| own == bitcode)
    }

    pub(super) fn path(&self, in_binary: &str) -> PathBuf {
        self.0.join(in_binary.trim_start_matches('/'))
    }
}

/// Whether `file` is the kernel's finished library. PoCL writes it under another name first.
fn is_library_of(kernel: &str, file: &str) -> bool {
    let Some((stem, "so" | "dll")) = file.rsplit_once('.') else { return false };
    stem.bytes().take(KEPT_OF_NAME).eq(kernel.bytes().take(KEPT_OF_NAME))
}

/// The names and paths of the folders in `folder`.
pub(super) fn children(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let folders = all.filter(|child| child.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.filter_map(|child| Some((child.file_name().into_string().ok()?, child.path())))
}
