use std::fs::{self, File, Metadata, OpenOptions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::windows::fs::{MetadataExt, OpenOptionsExt};
use std::os::windows::io::AsRawHandle;
use std::path::{self, Component, Path, PathBuf};
use std::time::SystemTime;
use std::{env, io};

use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_DELETE_PENDING, ERROR_SHARING_VIOLATION, ERROR_USER_MAPPED_FILE,
};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_FLAG_OPEN_REPARSE_POINT, FILE_WRITE_ATTRIBUTES, GetDriveTypeW,
    GetFileInformationByHandle,
};

use super::{check, wide};

pub(crate) fn careful_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.custom_flags(FILE_FLAG_OPEN_REPARSE_POINT);
    options
}

pub(crate) fn file_size_limit() -> u64 {
    u64::MAX
}

/// Whether replacing or opening a file may have failed only because another process has it open.
pub(crate) fn may_be_in_use(error: &io::Error) -> bool {
    let codes = [
        ERROR_ACCESS_DENIED,
        ERROR_DELETE_PENDING,
        ERROR_SHARING_VIOLATION,
        ERROR_USER_MAPPED_FILE,
    ];
    error.raw_os_error().is_some_and(|code| codes.contains(&(code as u32)))
}

pub(crate) fn is_deleted(file: &File, path: &Path) -> bool {
    let number = |file: &File| {
        let mut found = BY_HANDLE_FILE_INFORMATION::default();
        // SAFETY: the file is open, and the call fills in the structure.
        check(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &raw mut found) }).ok()?;
        Some((found.nFileIndexHigh, found.nFileIndexLow))
    };
    careful_options().access_mode(0).open(path).map_or(true, |named| number(&named) != number(file))
}

/// By the true path, because not every file system gives each file a number of its own.
pub(crate) fn file_id(path: &Path, _: &Metadata) -> u128 {
    let mut hasher = DefaultHasher::new();
    fs::canonicalize(path).as_deref().unwrap_or(path).hash(&mut hasher);
    hasher.finish().into()
}

pub(crate) fn change_stamp(metadata: &Metadata) -> u64 {
    metadata.last_write_time()
}

pub(crate) fn touch(_: &File, path: &Path) {
    let file = careful_options().access_mode(FILE_WRITE_ATTRIBUTES).open(path);
    let _ = file.and_then(|file| file.set_modified(SystemTime::now()));
}

pub(crate) fn is_on_network(path: &Path) -> bool {
    const DRIVE_REMOTE: u32 = 4;
    let Ok(path) = path::absolute(without_prefix(path)) else { return true };
    let root = wide(path.ancestors().last().unwrap_or(&path));
    // SAFETY: the path ends in a NUL.
    unsafe { GetDriveTypeW(root.as_ptr()) == DRIVE_REMOTE }
}

pub(crate) fn host_name() -> Vec<u8> {
    env::var_os("COMPUTERNAME").unwrap_or_default().into_encoded_bytes()
}

pub(crate) fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// Compilers look for a name such as `/a.h` in each include folder, because it names no drive.
pub(crate) fn header_path(name: &[u8]) -> PathBuf {
    let name = String::from_utf8_lossy(name);
    let path = Path::new(&*name);
    match path.components().next() {
        Some(Component::RootDir | Component::Prefix(_)) if !path.is_absolute() => {
            format!("./{name}").into()
        }
        _ => path.into(),
    }
}

/// A folder as every driver takes it after `-I`, unless its path needs a stand-in.
pub(crate) fn spell_folder(path: &Path) -> Option<String> {
    let plain = without_prefix(path);
    // Without its prefix, a name such as `a.` or `nul` means something else.
    if plain != path && path::absolute(&plain).ok()? != plain {
        return None;
    }
    let text = plain.to_str()?.replace('\\', "/");
    Some(if text.contains(' ') { format!("\"{text}\"") } else { text })
}

/// Takes off the `\\?\` that `canonicalize` puts before a path, and that compilers do not expect.
fn without_prefix(path: &Path) -> PathBuf {
    match path.to_str().and_then(|text| text.strip_prefix(r"\\?\")) {
        Some(rest) if rest.starts_with(r"UNC\") => format!(r"\{}", &rest[3..]).into(),
        Some(rest) => rest.into(),
        None => path.into(),
    }
}

pub(crate) fn link_folder(folder: &Path, link: &Path) -> io::Result<()> {
    std::os::windows::fs::symlink_dir(path::absolute(folder)?, link)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_spelled_without_its_prefix() {
        for (path, spelled) in [
            (r"\\?\C:\a\b", Some("C:/a/b")),
            (r"\\?\UNC\host\share\a b", Some("\"//host/share/a b\"")),
            (r"inc\", Some("inc/")),
            (r"\\?\C:\a.", None),
        ] {
            assert_eq!(spell_folder(path.as_ref()).as_deref(), spelled);
        }
    }
}
