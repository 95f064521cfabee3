//! PoCL does not sync the files in its cache, so a power cut can empty them, wholly or in part.

use std::path::Path;

use crate::driver::elf::{self, Section};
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
    // Only the first section of a sound file is of no kind.
    let is_whole = |all: &Vec<Section>| all.len() > 1 && all[1..].iter().all(|one| one.kind != 0);
    let Some(sections) = elf::sections(library).filter(is_whole) else { return Harm::Certain };
    let sectors = library.chunks(SECTOR).zip((0..).step_by(SECTOR));
    let blank = sectors.filter(|(sector, _)| sector.iter().all(|&byte| byte == 0));
    let damage = |start: usize, Section { range, is_code, .. }: &Section| {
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
