//! PoCL does not sync the files in its cache, so a power cut can empty them, wholly or in part.

use std::path::Path;

use crate::elf::{self, Section};
use crate::os;

/// A disk loses data in pieces of at least this size.
const SECTOR: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Damage {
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
        Damage::None => true,
        Damage::Possible => is_from_this_boot(path),
        Damage::Certain => false,
    }
}

fn is_from_this_boot(path: &Path) -> bool {
    let written = path.metadata().and_then(|metadata| metadata.modified());
    written.is_ok_and(|time| time.elapsed().unwrap_or_default() < os::uptime())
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
