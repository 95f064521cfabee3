//! The driver behind its version strings: its libraries and configuration files.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::facts::{Fact, Topic};
use super::vendors::{BYSTANDERS, COMPANIONS};
use crate::digest::{Digest, Hasher};
use crate::error::AtPath;
use crate::files::{means_absent, read_file};
use crate::{Error, Result, os};

/// Holds a library's headers and, as a rule, its build id.
const HEAD: u64 = 1024;
/// Holds its section table.
const SAMPLE: u64 = 4096;

/// The driver's files.
pub(super) struct DriverFiles {
    pub library: PathBuf,
    pub facts: Vec<Fact>,
    /// Those that it reads anew for each program, present or absent.
    pub configuration: Vec<PathBuf>,
}

/// An error means that the driver cannot be known, at least for now.
pub(super) fn driver_files(addresses: &[usize]) -> Result<DriverFiles> {
    let is_bystander =
        |name: &[u8]| BYSTANDERS.iter().any(|start| name.starts_with(start.as_bytes()));
    let libraries = os::driver_libraries(addresses, is_bystander).unwrap_or_default();
    let not_found = || Error::unavailable("the driver's library cannot be found");
    let driver = &libraries.first().ok_or_else(not_found)?.path;

    let mut files =
        DriverFiles { library: driver.clone(), facts: Vec::new(), configuration: Vec::new() };
    for library in &libraries {
        let digest = fingerprint(&library.path, &library.loaded_head).at(&library.path)?;
        files.facts.push(Fact::new(Topic::DriverFile, file_name(&library.path), digest));
    }

    let driver_name = file_name(driver);
    let companions = COMPANIONS.iter().filter(|(start, _)| driver_name.starts_with(start));
    for &name in companions.flat_map(|(_, names)| *names) {
        let found = find_companion(driver, name)?;
        if name.ends_with(".cfg") {
            // Intel's runtime looks in the working directory first.
            files.configuration.extend([name.into()].into_iter().chain(found));
        } else if let Some(path) = found
            && let Some(digest) = unless_absent(fingerprint(&path, &[])).at(&path)?
        {
            files.facts.push(Fact::new(Topic::DriverFile, name, digest));
        }
    }
    Ok(files)
}

/// A configuration file as it is now.
pub(super) fn configuration(path: &Path) -> Result<Fact> {
    let digest = match read_file(path) {
        Ok(bytes) => Digest::of(bytes),
        Err(Error::Io { path, cause }) if !means_absent(&cause) => {
            return Err(Error::Io { path, cause });
        }
        Err(_) => Digest([0; 32]),
    };
    Ok(Fact::new(Topic::DriverFile, file_name(path), digest))
}

fn find_companion(driver: &Path, name: &str) -> Result<Option<PathBuf>> {
    let find = |path: PathBuf| Ok(unless_absent(path.metadata()).at(&path)?.map(|_| path));
    if let Some(found) = find(driver.with_file_name(name))? {
        return Ok(Some(found));
    }
    // A driver that is reached through a link looks beside its real file.
    let beside_real_file = driver.canonicalize().at(driver)?.with_file_name(name);
    let in_system = os::library_folders().into_iter().map(|folder| folder.join(name));
    let mut candidates = [beside_real_file].into_iter().chain(in_system);
    candidates.find_map(|path| find(path).transpose()).transpose()
}

fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if means_absent(&error) { Ok(None) } else { Err(error) })
}

/// Size, headers and section table. Hashing a whole compiler takes most of a second.
fn fingerprint(path: &Path, loaded_head: &[u8]) -> io::Result<Digest> {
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

fn file_name(path: &Path) -> String {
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
