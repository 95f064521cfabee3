//! PoCL's binary is an archive of one folder in PoCL's own cache. Saving packs whatever is in that
//! folder, sound or not, and loading unpacks it there again.
//!
//! The format is not documented. As seen in versions 3 to 7, the folder's name is at offset 36,
//! and each file is its path and then its content, both behind a 32-bit length.

use std::borrow::Cow;
use std::env;

use memchr::memmem;

use crate::elf::{self, Section};
use crate::random::random;

const MAGIC: &[u8] = b"poclbin\0";
const FOLDER_NAME_AT: usize = 36;
const MAX_PATH: usize = 4096;
/// A disk loses data in pieces of at least this size.
const SECTOR: usize = 512;

/// What a power cut or a full disk has done to the files in a binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Damage {
    None,
    /// A stretch of zeros, which may also be the program's own data.
    Possible,
    Certain,
}

/// `Damage::None` for another driver's binary.
pub(super) fn damage(binary: &[u8]) -> Damage {
    let (mut worst, mut rest) = (Damage::None, binary.strip_prefix(MAGIC).unwrap_or_default());
    if let Some((bitcode, after)) = next_file(rest, "/program.bc") {
        if !bitcode.starts_with(b"BC\xC0\xDE") && !bitcode.starts_with(b"\xDE\xC0\x17\x0B") {
            return Damage::Certain;
        }
        rest = after;
    }
    // Elsewhere its libraries are not ELF files.
    while let Some((library, after)) = next_file(rest, ".so") {
        let is_empty = if library.is_empty() { Damage::Certain } else { Damage::None };
        let found = if cfg!(target_os = "linux") { library_damage(library) } else { is_empty };
        (worst, rest) = (worst.max(found), after);
    }
    worst
}

/// Whether PoCL's own cache is on.
pub(super) fn keeps_files() -> bool {
    env::var_os("POCL_KERNEL_CACHE").is_none_or(|value| value.as_encoded_bytes().starts_with(b"1"))
}

/// The binary to load. With `POCL_KERNEL_CACHE=0`, PoCL deletes a program's folder when the program
/// is released, so each load needs a folder that no other program or process uses.
pub(super) fn for_loading(binary: &[u8]) -> Cow<'_, [u8]> {
    let mut binary = Cow::Borrowed(binary);
    if binary.starts_with(MAGIC) && !keeps_files() {
        let name = binary.to_mut().iter_mut().skip(FOLDER_NAME_AT);
        let name = name.take_while(|byte| byte.is_ascii_alphanumeric() || b"/_".contains(byte));
        name.zip(format!("{:016x}", random()).bytes().cycle()).for_each(|(old, new)| *old = new);
    }
    binary
}

/// The content of the next file whose path has this ending, and what follows it.
fn next_file<'a>(archive: &'a [u8], ending: &str) -> Option<(&'a [u8], &'a [u8])> {
    let length = |bytes: &[u8; 4]| u32::from_le_bytes(*bytes) as usize;
    memmem::find_iter(archive, ending).find_map(|at| {
        let (before, after) = archive.split_at(at + ending.len());
        // The last byte of the path's length is zero.
        let path = before.iter().rev().take(MAX_PATH).position(|&byte| byte == 0)?;
        (length(before[..before.len() - path].last_chunk()?) == path).then_some(())?;
        let (size, after) = after.split_first_chunk()?;
        after.split_at_checked(length(size))
    })
}

fn library_damage(library: &[u8]) -> Damage {
    // Only the first section of a sound file is of no kind.
    let is_whole = |all: &Vec<Section>| all.len() > 1 && all[1..].iter().all(|one| one.kind != 0);
    let Some(sections) = elf::sections(library).filter(is_whole) else { return Damage::Certain };
    let sectors = library.chunks(SECTOR).zip((0..).step_by(SECTOR));
    let blank = sectors.filter(|(sector, _)| sector.iter().all(|&byte| byte == 0));
    let damage = |start: usize, Section { range, is_code, .. }: &Section| {
        let overlap = range.end.min(start + SECTOR).saturating_sub(range.start.max(start));
        // Some sections end in a few zeros, and padding follows them.
        match (overlap > 0 && overlap >= range.len().min(64), is_code) {
            (false, _) => Damage::None,
            (true, false) => Damage::Possible,
            (true, true) => Damage::Certain,
        }
    };
    let all =
        blank.flat_map(|(_, start)| sections.iter().map(move |section| damage(start, section)));
    all.max().unwrap_or(Damage::None)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
        let mut bytes = [MAGIC, &[0; 60]].concat();
        for piece in files.iter().flat_map(|(path, content)| [path.as_bytes(), content]) {
            bytes.extend((piece.len() as u32).to_le_bytes());
            bytes.extend(piece);
        }
        bytes
    }

    #[test]
    fn an_emptied_file_is_found_and_a_name_in_other_bytes_is_no_file() {
        let sound: (_, &[u8]) = ("/program.bc", b"BC\xC0\xDE libm.so\0\0\0\0");
        assert_eq!(damage(&archive(&[sound])), Damage::None);
        assert_eq!(damage(&archive(&[("/program.bc", b"")])), Damage::Certain);
        let emptied = archive(&[sound, ("/k/0-0-0/k.so", b"")]);
        assert_eq!(damage(&emptied), Damage::Certain);
        for length in 0..emptied.len() {
            assert_eq!(damage(&emptied[..length]), Damage::None);
        }
    }
}
