//! Digests of a driver's files that are quick to make.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use xxhash_rust::xxh3::xxh3_128;

use crate::base::digest::{Digest, Hasher};
use crate::base::files::means_absent;

/// This many bytes hold a library's headers and, as a rule, its build id.
const HEAD: u64 = 1024;
/// This many bytes hold a library's section table.
const SAMPLE: u64 = 4096;
/// A file up to this size can count by all of its bytes.
const WHOLE: u64 = 1 << 20;
const MAX_FOLDER: usize = 1000;

/// The content of a small file, and the fingerprint of a large one.
pub(super) fn content(path: &Path, loaded_head: &[u8]) -> io::Result<Digest> {
    let fingerprint = fingerprint(path, loaded_head)?;
    if path.metadata()?.len() > WHOLE {
        return Ok(fingerprint);
    }
    Ok(Digest::of(xxh3_128(&fs::read(path)?).to_le_bytes()))
}

/// What a variable names: a file, or the files directly in a folder. `None` for anything else.
pub(crate) fn named_content(path: &Path) -> io::Result<Option<Digest>> {
    let Some(metadata) = unless_absent(path.metadata())? else { return Ok(None) };
    if !metadata.is_dir() {
        return unless_absent(metadata.is_file().then(|| content(path, &[])).transpose())
            .map(Option::flatten);
    }
    let Some(children) = unless_absent(fs::read_dir(path))? else { return Ok(None) };
    let mut files = children
        .take(MAX_FOLDER + 1)
        .map(|child| Ok(child?.path()))
        .collect::<io::Result<Vec<_>>>()?;
    if files.len() > MAX_FOLDER {
        return Err(io::Error::other(format!(
            "a variable names this folder of over {MAX_FOLDER} files"
        )));
    }
    files.sort();
    let mut hasher = Hasher::default();
    for file in files.iter().filter(|file| file.is_file()) {
        let digest = unless_absent(content(file, &[]))?;
        hasher.field(file_name(file)).field(digest.map_or([0; 32], |digest| digest.0));
    }
    Ok(Some(hasher.finish()))
}

pub(super) fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if means_absent(&error) { Ok(None) } else { Err(error) })
}

/// The digest of a file's size, headers and section table. Hashing a whole compiler takes most of a second.
pub(super) fn fingerprint(path: &Path, loaded_head: &[u8]) -> io::Result<Digest> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut buffer = [0; SAMPLE as usize];
    let head = &mut buffer[..size.min(HEAD) as usize];
    file.read_exact(head)?;
    if !head.starts_with(loaded_head) {
        return Err(io::Error::other("it was replaced after this process loaded it"));
    }
    let mut hasher = Hasher::default();
    hasher.number(size).field(&head);

    let start = elf_section_table(head)
        .filter(|&table| table < size)
        .unwrap_or(size.saturating_sub(SAMPLE));
    let sample = &mut buffer[..(size - start).min(SAMPLE) as usize];
    file.seek(SeekFrom::Start(start))?;
    file.read_exact(sample)?;
    Ok(hasher.field(sample).finish())
}

fn elf_section_table(head: &[u8]) -> Option<u64> {
    let offset = head.strip_prefix(b"\x7fELF")?.get(36..)?.first_chunk()?;
    Some(u64::from_ne_bytes(*offset)).filter(|&offset| offset > 0)
}

pub(crate) fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' entries are filed under these. If one changes, all of theirs become misses.
    #[test]
    fn fingerprints_are_pinned() {
        let plain: Vec<u8> = (0..20_000_u32).map(|at| (at % 251) as u8).collect();
        let elf = [b"\x7fELF", &plain[4..40], &9000_u64.to_le_bytes(), &plain[48..]].concat();
        let digests = [plain, elf].map(|bytes| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, bytes).unwrap();
            fingerprint(file.path(), &[]).unwrap().short()
        });
        assert_eq!(digests, ["19fb492eb1bb0113", "ad195937560e15ef"]);
    }

    #[test]
    fn a_library_replaced_since_it_was_loaded_is_unknown() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "new library").unwrap();
        assert!(fingerprint(file.path(), b"new").is_ok());
        assert!(fingerprint(file.path(), b"old").unwrap_err().to_string().contains("replaced"));
    }
}
