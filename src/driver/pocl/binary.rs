//! PoCL's binary is an archive of one folder in PoCL's own cache. Saving packs whatever is in that
//! folder, sound or not, and loading unpacks it there again, but keeps the files that exist.

use std::borrow::Cow;

use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::archive::{Archive, FOLDER_NAME, MAGIC};
use super::damage;
use super::folder::Folder;
use super::settings::is_cache_on;
use crate::base::random::random;

/// How the names of the folders that we choose begin. PoCL's own have no lower-case letter.
const OWN_FOLDER: &str = "oc/";

/// The binary to store, of one that the driver has just given.
pub(super) fn for_saving<'a>(binary: &'a [u8], options: &str) -> Cow<'a, [u8]> {
    let Some((mut archive, folder)) = Archive::parse(binary).zip(Folder::of(binary)) else {
        return binary.into();
    };
    archive.retain_code(|file| damage::is_sound(file.content, &folder.path(file.path)));
    with_own_folder(archive, options).encode().into()
}

/// The binary to load, of a stored one.
pub(crate) fn for_loading<'a>(binary: &'a [u8], options: &str) -> Cow<'a, [u8]> {
    let mut binary = match Archive::parse(binary) {
        Some(archive) if has_own_folder(&archive) => Cow::Borrowed(binary),
        Some(archive) => Cow::Owned(with_own_folder(archive, options).encode()),
        None => in_folder_of_its_hash(binary),
    };
    // With its cache off, PoCL deletes a program's folder when the program is released, so each load
    // needs a folder that no other program or process uses.
    if binary.starts_with(MAGIC) && !is_cache_on() {
        let name = binary.to_mut().iter_mut().skip(FOLDER_NAME.start + OWN_FOLDER.len());
        let name = name.take_while(|byte| byte.is_ascii_alphanumeric() || b"/_".contains(byte));
        for (old, new) in name.zip(format!("{:016x}", random()).bytes().cycle()) {
            *old = new;
        }
    }
    binary
}

/// PoCL names a folder after the source. But two compiles of one source can lay out its variables
/// differently, so that the code of one is wrong for the other. We name it after the bitcode, and
/// after the options, through which a cache buster gets away from damaged files.
pub(super) fn with_own_folder<'a>(mut archive: Archive<'a>, options: &str) -> Archive<'a> {
    if has_own_folder(&archive) {
        return archive;
    }
    if archive.has_variables() {
        // The code comes from a folder that two compiles may have shared.
        archive.retain_code(|_| false);
    }
    let hash = xxh3_128_with_seed(archive.bitcode(), xxh3_64(options.as_bytes()));
    archive.rename_folder(&format!("{OWN_FOLDER}{hash:032x}"));
    archive
}

/// This needs no more of the format than a folder's name in the usual place.
pub(super) fn in_folder_of_its_hash(binary: &[u8]) -> Cow<'_, [u8]> {
    let is_name = |name: &[u8]| {
        name.starts_with(OWN_FOLDER.as_bytes())
            || name[..35].iter().all(|byte| matches!(byte, b'A'..=b'P' | b'/'))
    };
    let mut binary = Cow::Borrowed(binary);
    if binary.starts_with(MAGIC) && binary.get(FOLDER_NAME).is_some_and(is_name) {
        let name = format!("{OWN_FOLDER}{:032x}", xxh3_128_with_seed(&binary, 0));
        binary.to_mut()[FOLDER_NAME][..name.len()].copy_from_slice(name.as_bytes());
    }
    binary
}

fn has_own_folder(archive: &Archive<'_>) -> bool {
    archive.folder_name().starts_with(OWN_FOLDER.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::super::archive::tests::sample;
    use super::*;

    #[test]
    fn code_from_a_shared_folder_is_kept_only_if_no_variables_can_make_it_wrong() {
        for (variable_size, libraries) in [(0, 2), (4, 0)] {
            let binary = sample(variable_size);
            let own = with_own_folder(Archive::parse(&binary).unwrap(), "");
            assert!(has_own_folder(&own) && own.code().count() == libraries);
            assert_eq!(with_own_folder(own.clone(), "-w"), own);
        }
    }
}
