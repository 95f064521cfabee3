//! Elsewhere a listing cannot be resumed, so all names are read and sorted, which takes longer in a
//! large folder. A position is the start of a name: a count of names would skip some after a removal.

use std::ffi::{OsStr, OsString};
use std::path::Path;

/// The names from `position` on, each with the position after it. A link has none.
pub(crate) fn list_from(
    folder: &Path,
    position: u64,
) -> impl Iterator<Item = (OsString, u64)> + use<> {
    let listing = (!folder.is_symlink()).then(|| folder.read_dir().ok()).flatten();
    let names = listing.into_iter().flatten().map_while(Result::ok).map(|file| file.file_name());
    let placed = names.map(|name| (position_of(&name).unwrap_or(0), name));
    let mut rest: Vec<_> = placed.filter(|(place, _)| *place >= position).collect();
    rest.sort_unstable();
    rest.into_iter().map(|(place, name)| (name, place.saturating_add(1)))
}

/// The names that matter are hashes in hexadecimal.
fn position_of(name: &OsStr) -> Option<u64> {
    u64::from_str_radix(name.to_str()?.get(..16)?, 16).ok()
}
