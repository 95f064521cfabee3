//! The driver behind its version strings: its libraries and configuration files.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use super::facts::{Fact, Topic};
use super::vendors::{BYSTANDERS, COMPANIONS};
use crate::digest::{Digest, Hasher};
use crate::os;

/// Files up to this size are hashed whole. Hashing a compiler whole takes most of a second.
const SMALL: u64 = 64 << 10;
const SAMPLE: u64 = 4096;

/// `Err` says why the driver cannot be known.
pub(super) fn driver_files(addresses: &[usize]) -> Result<Vec<Fact>, String> {
    let libraries = os::driver_libraries(addresses).unwrap_or_default();
    let driver = libraries.first().ok_or("the driver's library cannot be found")?;

    let mut facts = Vec::new();
    for library in &libraries {
        let name = file_name(&library.path);
        if !BYSTANDERS.iter().any(|bystander| name.starts_with(bystander)) {
            let digest = fingerprint(&library.path, &library.loaded_head)
                .map_err(|error| format!("{}: {error}", library.path.display()))?;
            facts.push(Fact::new(Topic::DriverFile, name, digest));
        }
    }

    let driver_name = file_name(&driver.path);
    let companions = COMPANIONS.iter().filter(|(start, _)| driver_name.starts_with(start));
    for &name in companions.flat_map(|(_, names)| *names) {
        let find = |folder: &Path| fingerprint(&folder.join(name), &[]).ok();
        let found = (driver.path.parent().and_then(find))
            // A driver that is reached through a link looks beside its real file.
            .or_else(|| find(driver.path.canonicalize().ok()?.parent()?))
            .or_else(|| os::library_folders().iter().find_map(|folder| find(folder)));
        facts.extend(found.map(|digest| Fact::new(Topic::DriverFile, name, digest)));
    }
    Ok(facts)
}

/// Size, headers and section table. The headers hold the build id where there is one.
fn fingerprint(path: &Path, loaded_head: &[u8]) -> io::Result<Digest> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let mut head = vec![0; if size <= SMALL { size } else { SAMPLE } as usize];
    file.read_exact(&mut head)?;
    if !head.starts_with(loaded_head) {
        return Err(io::Error::other("it was replaced after this process loaded it"));
    }

    let mut hasher = Hasher::default();
    hasher.number(size).field(&head);
    if size > SMALL {
        let table = elf_section_table(&head).unwrap_or(u64::MAX).min(size - SAMPLE);
        file.seek(SeekFrom::Start(table))?;
        file.read_exact(&mut head)?;
        hasher.field(&head);
    }
    Ok(hasher.finish())
}

fn elf_section_table(head: &[u8]) -> Option<u64> {
    let offset = head.strip_prefix(b"\x7fELF")?.get(36..)?.first_chunk()?;
    Some(u64::from_ne_bytes(*offset))
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_replaced_since_it_was_loaded_is_unknown() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "new library").unwrap();
        assert!(fingerprint(file.path(), b"new").is_ok());
        assert!(fingerprint(file.path(), b"old").unwrap_err().to_string().contains("replaced"));
    }
}
