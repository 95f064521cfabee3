//! Reads the few parts of a 64-bit, little-endian ELF file that we need, trusting none of them.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;

const MAGIC: &[u8] = b"\x7fELF\x02\x01";
const SECTION_HEADER: usize = 64;
const PROGRAM_HEADER: usize = 56;
const SHT_NOBITS: u64 = 8;
const SHF_EXECINSTR: u64 = 4;
const PT_LOAD: u64 = 1;
const PT_DYNAMIC: u64 = 2;
const DT_NEEDED: u64 = 1;
const DT_STRTAB: u64 = 5;

pub(crate) struct Section {
    /// Zero for the one that every file begins with.
    pub kind: u64,
    pub is_code: bool,
    /// Where in the file it is.
    pub range: Range<usize>,
}

/// The sections of a whole file. `None` if it is no ELF file, or if any lies outside it.
pub(crate) fn sections(file: &[u8]) -> Option<Vec<Section>> {
    file.starts_with(MAGIC).then_some(())?;
    let (start, count) = (number(file, 40..48)? as usize, number(file, 60..62)? as usize);
    let table = file.get(start..)?.get(..count * SECTION_HEADER)?;
    let section = |header: &[u8]| {
        let (kind, start) = (number(header, 4..8)?, number(header, 24..32)? as usize);
        let length = if kind == SHT_NOBITS { 0 } else { number(header, 32..40)? as usize };
        let range = start..start.checked_add(length)?;
        let is_code = number(header, 8..16)? & SHF_EXECINSTR != 0;
        (range.end <= file.len()).then_some(Section { kind, is_code, range })
    };
    table.chunks(SECTION_HEADER).map(section).collect()
}

/// The names of the libraries that a library links to. `None` if it is no ELF file.
pub(crate) fn needed(mut file: &File) -> Option<Vec<String>> {
    let mut read = |start: u64, length: u64| {
        let mut bytes = Vec::with_capacity(length as usize);
        file.seek(SeekFrom::Start(start))
            .and_then(|_| file.take(length).read_to_end(&mut bytes))
            .ok()?;
        Some(bytes)
    };
    let head = read(0, 64).filter(|head| head.starts_with(MAGIC))?;
    let table = read(number(&head, 32..40)?, number(&head, 56..58)? * PROGRAM_HEADER as u64)?;
    let segments = |kind| {
        table.chunks(PROGRAM_HEADER).filter(move |header| number(header, 0..4) == Some(kind))
    };

    let dynamic = read(number(segments(PT_DYNAMIC).next()?, 8..16)?, 4096)?;
    let values = |tag| {
        let entries = dynamic.chunks(16).take_while(|entry| number(entry, 0..8) != Some(0));
        entries
            .filter(move |entry| number(entry, 0..8) == Some(tag))
            .filter_map(|entry| number(entry, 8..16))
    };
    let address = values(DT_STRTAB).next()?;
    let strings = segments(PT_LOAD).find_map(|segment| {
        let within = address.checked_sub(number(segment, 16..24)?)?;
        (within < number(segment, 32..40)?).then_some(())?;
        within.checked_add(number(segment, 8..16)?)
    })?;
    let name = |offset| {
        let bytes = read(strings.checked_add(offset)?, 256)?;
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned())
    };
    values(DT_NEEDED).map(name).collect()
}

fn number(bytes: &[u8], field: Range<usize>) -> Option<u64> {
    Some(bytes.get(field)?.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte)))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn our_own_executable_is_read_and_a_part_of_it_is_not() {
        let path = std::env::current_exe().unwrap();
        assert!(needed(&File::open(&path).unwrap()).unwrap().contains(&"libc.so.6".to_owned()));

        let bytes = std::fs::read(path).unwrap();
        assert!(sections(&bytes).unwrap().iter().any(|section| section.is_code));
        assert!(
            [0, 63, 5000, bytes.len() - 1].iter().all(|&end| sections(&bytes[..end]).is_none())
        );
    }
}
