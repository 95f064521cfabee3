//! The few parts of 64-bit, little-endian ELF files that we need. None that is read is trusted.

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
const PT_GNU_STACK: u64 = 0x6474_E551;
const DT_NEEDED: u64 = 1;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_STRSZ: u64 = 10;
const DT_SYMENT: u64 = 11;
const DT_RPATH: u64 = 15;
const DT_RUNPATH: u64 = 29;
const SYMBOL: u64 = 24;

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

/// The libraries that a library links to, and the lists of folders that it names to look for them in.
#[derive(Default)]
pub(crate) struct Links {
    pub needed: Vec<String>,
    pub rpath: String,
    pub runpath: String,
}

/// `None` if it is no ELF file.
pub(crate) fn links(mut file: &File) -> Option<Links> {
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
    let mut text = |offset| {
        let bytes = read(strings.checked_add(offset)?, 4096)?;
        Some(String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?).into_owned())
    };
    let [rpath, runpath] = [DT_RPATH, DT_RUNPATH]
        .map(|tag| values(tag).next().and_then(&mut text).unwrap_or_default());
    Some(Links { needed: values(DT_NEEDED).map(text).collect::<Option<_>>()?, rpath, runpath })
}

/// A library that exports `symbols`, and has no code. It is for the processor of the library that
/// begins with `model`. `None` if that is no ELF file.
pub(crate) fn empty_library(model: &[u8; 64], symbols: &[String]) -> Option<Vec<u8>> {
    const READ_WRITE: u64 = 6 << 32;
    /// A global object in the first section.
    const EXPORTED: u64 = 0x0001_0011 << 32;
    let mut file = model.starts_with(MAGIC).then(|| model.to_vec())?;

    let (mut names, mut table) = (vec![0], vec![0; 3]);
    for symbol in symbols {
        table.extend([EXPORTED | names.len() as u64, 64, 1]);
        names.extend(symbol.bytes().chain([0]));
    }
    // The hash table has one bucket, whose chain runs from the last symbol to the first.
    let count = symbols.len() as u32;
    let hashes: Vec<u32> = [1, count + 1, count, 0].into_iter().chain(0..count).collect();

    let dynamic_at = 64 + 3 * PROGRAM_HEADER as u64;
    let table_at = dynamic_at + 6 * 16;
    let hashes_at = table_at + SYMBOL * u64::from(count + 1);
    let names_at = hashes_at + 4 * hashes.len() as u64;
    let length = names_at + names.len() as u64;
    let segment = |kind, at, length, align| [READ_WRITE | kind, at, at, at, length, length, align];
    let segments = [
        segment(PT_LOAD, 0, length, 1 << 16),
        segment(PT_DYNAMIC, dynamic_at, table_at - dynamic_at, 8),
        segment(PT_GNU_STACK, 0, 0, 16),
    ];
    let dynamic = [
        [DT_HASH, hashes_at],
        [DT_SYMTAB, table_at],
        [DT_SYMENT, SYMBOL],
        [DT_STRTAB, names_at],
        [DT_STRSZ, names.len() as u64],
        [0, 0],
    ];

    // It has no entry point and no sections, and its three segments follow the header.
    file[24..48].copy_from_slice([0_u64, 64, 0].map(u64::to_le_bytes).as_flattened());
    file[56..].copy_from_slice(&[3, 0, 0, 0, 0, 0, 0, 0]);
    let words = segments.as_flattened().iter().chain(dynamic.as_flattened()).chain(&table);
    file.extend(words.flat_map(|word| word.to_le_bytes()));
    file.extend(hashes.into_iter().flat_map(u32::to_le_bytes).chain(names));
    Some(file)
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
        let needed = links(&File::open(&path).unwrap()).unwrap().needed;
        assert!(needed.contains(&"libc.so.6".to_owned()));

        let bytes = std::fs::read(path).unwrap();
        assert!(sections(&bytes).unwrap().iter().any(|section| section.is_code));
        assert!(
            [0, 63, 5000, bytes.len() - 1].iter().all(|&end| sections(&bytes[..end]).is_none())
        );
    }
}
