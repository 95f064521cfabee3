//! Elsewhere a listing goes on by skipping names, which takes longer in a large folder.

use std::ffi::OsString;
use std::path::Path;

/// The names from `position` on, each with the position after it. A link has none.
pub(crate) fn list_from(
    folder: &Path,
    position: u64,
) -> impl Iterator<Item = (OsString, u64)> + use<> {
    let listing = (!folder.is_symlink()).then(|| folder.read_dir().ok()).flatten();
    let files = listing.into_iter().flatten().map_while(Result::ok);
    files.zip(1..).skip(position as usize).map(|(file, next)| (file.file_name(), next))
}
