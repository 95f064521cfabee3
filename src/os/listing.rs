//! Linux can go on with a folder's listing where an earlier process stopped.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{Dir, Mode, OFlags};

/// The names from `position` on, each with the position after it. A link has none. Once the folder
/// has changed, a position may skip or repeat some.
pub(crate) fn list_from(
    folder: &Path,
    position: u64,
) -> impl Iterator<Item = (OsString, u64)> + use<> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let listing = rustix::fs::open(folder, flags, Mode::empty()).and_then(Dir::new);
    let listing = listing.and_then(|mut listing| listing.seek(position as i64).map(|()| listing));
    let files = listing.into_iter().flatten().map_while(Result::ok);
    files.map(|file| (OsStr::from_bytes(file.file_name().to_bytes()).into(), file.offset() as u64))
}
