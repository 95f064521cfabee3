//! PoCL does not sync the files in its cache, so a power cut can empty them, wholly or in part.

use std::ops::Range;
use std::path::Path;

use object::LittleEndian as LE;
use object::elf::{SHF_EXECINSTR, SHT_NULL};
use object::read::elf::{FileHeader, SectionHeader};

use crate::driver::elf::Header;
use crate::os;

/// A disk loses data in pieces of at least this size.
const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    None,
    /// A stretch of zeros, which may also be the program's own data.
    Possible,
    Certain,
}

/// Whether generated code is fit to be kept. `path` is the file that `content` was read from.
pub(super) fn is_sound(content: &[u8], path: &Path) -> bool {
    if !cfg!(target_os = "linux") || path.extension().is_none_or(|ending| ending != "so") {
        return !content.is_empty();
    }
    match library_damage(content) {
        Harm::None => true,
        Harm::Possible => is_from_this_boot(path),
        Harm::Certain => false,
    }
}

fn is_from_this_boot(path: &Path) -> bool {
    let written = path.metadata().and_then(|metadata| metadata.modified());
    written.is_ok_and(|time| time.elapsed().unwrap_or_default() < os::uptime())
}

fn library_damage(library: &[u8]) -> Harm {
    let Some(sections) = sections(library) else { return Harm::Certain };
    let sectors = library.chunks(SECTOR).zip((0..).step_by(SECTOR));
    let blank = sectors.filter(|(sector, _)| sector.iter().all(|&byte| byte == 0));
    let damage = |start: usize, (range, is_code): &(Range<usize>, bool)| {
        let overlap = range.end.min(start + SECTOR).saturating_sub(range.start.max(start));
        // Some sections end in a few zeros, and padding follows them.
        match (overlap > 0 && overlap >= range.len().min(64), is_code) {
            (false, _) => Harm::None,
            (true, false) => Harm::Possible,
            (true, true) => Harm::Certain,
        }
    };
    let all =
        blank.flat_map(|(_, start)| sections.iter().map(move |section| damage(start, section)));
    all.max().unwrap_or(Harm::None)
}

/// Where each section is, and whether it is code. `None` if the table of sections is not whole.
fn sections(library: &[u8]) -> Option<Vec<(Range<usize>, bool)>> {
    let table = Header::parse(library).ok()?.section_headers(LE, library).ok()?;
    // Only the first section of a sound file is of no kind.
    let (_, sections) = table.split_first().filter(|(_, rest)| !rest.is_empty())?;
    let describe = |section: &<Header as FileHeader>::SectionHeader| {
        let (start, length) =
            (section.sh_offset(LE) as usize, section.data(LE, library).ok()?.len());
        let is_code = section.sh_flags(LE).contains(SHF_EXECINSTR);
        (section.sh_type(LE) != SHT_NULL).then(|| (start..start.saturating_add(length), is_code))
    };
    sections.iter().map(describe).collect()
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_library_that_is_damaged_or_has_a_blank_sector_of_code_is_damaged() {
        let mut library = std::fs::read("/bin/sh").unwrap();
        assert!(library_damage(&library) < Harm::Certain);
        for end in [0, 63, 5000, library.len() - 1] {
            assert_eq!(library_damage(&library[..end]), Harm::Certain);
        }
        let code = sections(&library).unwrap().into_iter().filter(|(_, is_code)| *is_code);
        let start = code.max_by_key(|(range, _)| range.len()).unwrap().0.start;
        library[start.next_multiple_of(SECTOR)..][..SECTOR].fill(0);
        assert_eq!(library_damage(&library), Harm::Certain);
    }
}
