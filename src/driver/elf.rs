//! The few parts of 64-bit, little-endian ELF files that we need. None that is read is trusted.

use std::fs::File;

use object::elf::{self, FileHeader64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache, StringTable};

pub(super) type Header = FileHeader64<LE>;

/// The libraries that a library links to, and the lists of folders that it names to look for them in.
#[derive(Default)]
pub(crate) struct Links {
    pub needed: Vec<String>,
    pub rpath: String,
    pub runpath: String,
}

/// Reads what a library links to. `None` if the file is no ELF file.
pub(crate) fn links(file: &File) -> Option<Links> {
    let data = &ReadCache::new(file);
    let segments = Header::parse(data).ok()?.program_headers(LE, data).ok()?;
    let dynamic = segments.iter().find_map(|segment| segment.dynamic(LE, data).ok()?)?;
    let dynamic = dynamic.split(|entry| entry.d_tag(LE) == elf::DT_NULL).next()?;
    let tagged = |tag| dynamic.iter().filter(move |entry| entry.d_tag(LE) == tag);

    // The strings are found by their address, because a library need not have sections.
    let address = tagged(elf::DT_STRTAB).next()?.d_val(LE);
    let mut loaded = segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
    let segment = loaded.rfind(|segment| segment.p_vaddr(LE) <= address)?;
    let start = (address - segment.p_vaddr(LE)).checked_add(segment.p_offset(LE))?;
    let strings = StringTable::lazy(data, start, file.metadata().ok()?.len());
    let texts = |tag| {
        let texts = tagged(tag).filter_map(|entry| strings.get(entry.val32(LE)?).ok());
        texts.map(|text| String::from_utf8_lossy(text).into_owned())
    };
    let [rpath, runpath] =
        [elf::DT_RPATH, elf::DT_RUNPATH].map(|tag| texts(tag).next().unwrap_or_default());
    Some(Links { needed: texts(elf::DT_NEEDED).collect(), rpath, runpath })
}

/// A library that exports `symbols`, and has no code. It is for the processor of the library that
/// begins with `model`. `None` if that is no ELF file.
pub(crate) fn empty_library(model: &[u8; 64], symbols: &[String]) -> Option<Vec<u8>> {
    const SYMBOL: u64 = 24;
    const PROGRAM_HEADER: u64 = 56;
    const READ_WRITE: u64 = 6 << 32;
    /// A global object in the first section.
    const EXPORTED: u64 = 0x0001_0011 << 32;
    Header::parse(&model[..]).and_then(Header::endian).ok()?;
    let mut file = model.to_vec();

    let (mut names, mut table) = (vec![0], vec![0; 3]);
    for symbol in symbols {
        table.extend([EXPORTED | names.len() as u64, 64, 1]);
        names.extend(symbol.bytes().chain([0]));
    }
    // The hash table has one bucket, whose chain runs from the last symbol to the first.
    let count = symbols.len() as u32;
    let hashes: Vec<u32> = [1, count + 1, count, 0].into_iter().chain(0..count).collect();

    let dynamic_at = 64 + 3 * PROGRAM_HEADER;
    let table_at = dynamic_at + 6 * 16;
    let hashes_at = table_at + SYMBOL * u64::from(count + 1);
    let names_at = hashes_at + 4 * hashes.len() as u64;
    let length = names_at + names.len() as u64;
    let segment = |kind: elf::ProgramType, at, length, align| {
        [READ_WRITE | u64::from(kind.0), at, at, at, length, length, align]
    };
    let segments = [
        segment(elf::PT_LOAD, 0, length, 1 << 16),
        segment(elf::PT_DYNAMIC, dynamic_at, table_at - dynamic_at, 8),
        segment(elf::PT_GNU_STACK, 0, 0, 16),
    ];
    let dynamic = [
        [elf::DT_HASH.0 as u64, hashes_at],
        [elf::DT_SYMTAB.0 as u64, table_at],
        [elf::DT_SYMENT.0 as u64, SYMBOL],
        [elf::DT_STRTAB.0 as u64, names_at],
        [elf::DT_STRSZ.0 as u64, names.len() as u64],
        [0, 0],
    ];

    // The library has no entry point and no sections, and its three segments follow the header.
    file[24..48].copy_from_slice([0_u64, 64, 0].map(u64::to_le_bytes).as_flattened());
    file[56..].copy_from_slice(&[3, 0, 0, 0, 0, 0, 0, 0]);
    let words = segments.as_flattened().iter().chain(dynamic.as_flattened()).chain(&table);
    file.extend(words.flat_map(|word| word.to_le_bytes()));
    file.extend(hashes.into_iter().flat_map(u32::to_le_bytes).chain(names));
    Some(file)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn our_own_executable_links_to_the_c_library() {
        let path = std::env::current_exe().unwrap();
        let needed = links(&File::open(&path).unwrap()).unwrap().needed;
        assert!(needed.contains(&"libc.so.6".to_owned()));
    }
}
