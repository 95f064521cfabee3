//! PoCL's binary format, as `pocl_binary.c` has it in versions 3 to 7. Numbers are little-endian.
//!
//! ```text
//! binary  = header, root entries, kernels
//! root    = length: u64, files
//! kernel  = whole length: u64, length of the files: u64, description, files
//! file    = length: u32, path, length: u32, content
//! ```

use std::ops::{Range, RangeInclusive};

use crate::driver::bitcode;

pub(super) const MAGIC: &[u8] = b"poclbin\0";
const VERSIONS: RangeInclusive<u32> = 9..=12;
const VERSION: Range<usize> = 16..20;
const ROOT_COUNT: Range<usize> = 32..36;
/// The name of the program's folder in PoCL's cache, padded with NULs.
pub(super) const FOLDER_NAME: Range<usize> = 36..77;
/// The flag which says that the header ends in the size of the program-scope variables.
const HAS_VARIABLE_SIZE: u64 = 2;
pub(super) const BITCODE: &str = "/program.bc";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Archive<'a> {
    header: Vec<u8>,
    roots: Vec<Vec<File<'a>>>,
    /// Each kernel's description, and its files.
    kernels: Vec<(&'a [u8], Vec<File<'a>>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct File<'a> {
    /// The path from the program's folder on, with a leading slash.
    pub path: &'a str,
    pub content: &'a [u8],
}

impl<'a> Archive<'a> {
    /// Reads a binary. `None` unless every byte is where the format has it, and there is bitcode.
    pub fn parse(binary: &'a [u8]) -> Option<Self> {
        let (archive, rest) = Self::parse_start(binary).filter(|_| has_known_format(binary))?;
        (rest.is_empty() && !archive.bitcode().is_empty()).then_some(archive)
    }

    /// The archive with which `binary` begins, and the bytes that follow it.
    fn parse_start(binary: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let mut input = Input(binary.strip_prefix(MAGIC)?);
        let (_device, _version, kernels) = (input.u64()?, input.u32()?, input.u32()?);
        let (flags, roots) = (input.u64()?, input.u32()?);
        input.take(FOLDER_NAME.len() as u64)?;
        if flags & HAS_VARIABLE_SIZE != 0 {
            input.u64()?;
        }
        let header = binary[..binary.len() - input.0.len()].to_vec();
        let roots = (0..roots).map(|_| input.root()).collect::<Option<_>>()?;
        let kernels = (0..kernels).map(|_| input.kernel()).collect::<Option<_>>()?;
        Some((Self { header, roots, kernels }, input.0))
    }

    pub fn encode(&self) -> Vec<u8> {
        // PoCL asserts that no root entry is empty.
        let roots: Vec<_> = self.roots.iter().filter(|files| !files.is_empty()).collect();
        let mut bytes = self.header.clone();
        bytes[ROOT_COUNT].copy_from_slice(&(roots.len() as u32).to_le_bytes());
        for files in roots {
            bytes.extend(length_of(files).to_le_bytes());
            write_files(&mut bytes, files);
        }
        for (description, files) in &self.kernels {
            bytes.extend((16 + description.len() as u64 + length_of(files)).to_le_bytes());
            bytes.extend(length_of(files).to_le_bytes());
            bytes.extend_from_slice(description);
            write_files(&mut bytes, files);
        }
        bytes
    }

    pub fn folder_name(&self) -> &[u8] {
        &self.header[FOLDER_NAME]
    }

    pub fn rename_folder(&mut self, name: &str) {
        let padded = name.bytes().chain(std::iter::repeat(0));
        for (old, new) in self.header[FOLDER_NAME].iter_mut().zip(padded) {
            *old = new;
        }
    }

    pub fn has_variables(&self) -> bool {
        self.header[FOLDER_NAME.end..].iter().any(|&byte| byte != 0)
    }

    pub fn kernel_count(&self) -> usize {
        self.kernels.len()
    }

    pub fn bitcode(&self) -> &'a [u8] {
        self.roots
            .iter()
            .flatten()
            .find(|file| file.path == BITCODE)
            .map_or(&[], |file| file.content)
    }

    /// The files that PoCL has generated from the bitcode, and can generate again.
    pub fn code(&self) -> impl Iterator<Item = &File<'a>> {
        let of_kernels = self.kernels.iter().map(|(_, files)| files);
        self.roots.iter().chain(of_kernels).flatten().filter(|file| file.is_code())
    }

    pub fn retain_code(&mut self, keeps: impl Fn(&File<'a>) -> bool) {
        let of_kernels = self.kernels.iter_mut().map(|(_, files)| files);
        for files in self.roots.iter_mut().chain(of_kernels) {
            files.retain(|file| !file.is_code() || keeps(file));
        }
    }

    /// PoCL unpacks a file by its path alone, so any kernel can carry it.
    pub fn add_code(&mut self, file: File<'a>) {
        if let Some((_, files)) = self.kernels.last_mut() {
            files.push(file);
        }
    }
}

impl File<'_> {
    fn is_code(&self) -> bool {
        self.path.matches(['/', '\\']).count() > 1
    }
}

/// Whether a binary of a known format has a length that leads past its end, or broken bitcode. PoCL checks
/// neither.
pub(super) fn is_damaged(binary: &[u8]) -> bool {
    let has_broken_bitcode =
        |(archive, _): (Archive<'_>, _)| bitcode::is_damaged(archive.bitcode());
    has_known_format(binary) && Archive::parse_start(binary).is_none_or(has_broken_bitcode)
}

fn has_known_format(binary: &[u8]) -> bool {
    let version = binary.get(VERSION).and_then(|bytes| Input(bytes).u32());
    binary.starts_with(MAGIC) && version.is_some_and(|version| VERSIONS.contains(&version))
}

fn length_of(files: &[File<'_>]) -> u64 {
    files.iter().map(|file| (8 + file.path.len() + file.content.len()) as u64).sum()
}

fn write_files(bytes: &mut Vec<u8>, files: &[File<'_>]) {
    for piece in files.iter().flat_map(|file| [file.path.as_bytes(), file.content]) {
        bytes.extend((piece.len() as u32).to_le_bytes());
        bytes.extend_from_slice(piece);
    }
}

/// The bytes that are still to be read.
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..length as usize)
    }

    fn u32(&mut self) -> Option<u32> {
        self.take(4)?.try_into().ok().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.take(8)?.try_into().ok().map(u64::from_le_bytes)
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.u32()?;
        self.take(length.into())
    }

    fn files(&mut self, length: u64) -> Option<Vec<File<'a>>> {
        let (mut input, mut files) = (Self(self.take(length)?), Vec::new());
        while !input.0.is_empty() {
            files.push(File {
                path: str::from_utf8(input.string()?).ok()?,
                content: input.string()?,
            });
        }
        Some(files)
    }

    fn root(&mut self) -> Option<Vec<File<'a>>> {
        let length = self.u64()?;
        self.files(length)
    }

    fn kernel(&mut self) -> Option<(&'a [u8], Vec<File<'a>>)> {
        let (whole, files) = (self.u64()?, self.u64()?);
        Some((self.take(whole.checked_sub(files)?.checked_sub(16)?)?, self.files(files)?))
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// A binary as PoCL 7.1 lays it out, with one kernel and the code that sets up its variables.
    pub fn sample(variable_size: u8) -> Vec<u8> {
        let pieces: [&[u8]; 7] = [
            b"poclbin\0deviceid\x0b\0\0\0\x01\0\0\0\x02\0\0\0\x04\0\0\0\x02\0\0\0",
            b"AB/CDEFGHIJKLMNOPABCDEFGHIJKLMNOPABCDEFG\0",
            &[variable_size, 0, 0, 0, 0, 0, 0, 0],
            b"\x17\0\0\0\0\0\0\0\x0b\0\0\0/program.bc\x04\0\0\0BC\xC0\xDE",
            b"\x16\0\0\0\0\0\0\0\x0d\0\0\0/i/0-0-0/i.so\x01\0\0\0I",
            b"\x29\0\0\0\0\0\0\0\x16\0\0\0\0\0\0\0the",
            b"\x0d\0\0\0/k/8-1-1/k.so\x01\0\0\0K",
        ];
        pieces.concat()
    }

    #[test]
    fn a_binary_is_read_and_written_byte_for_byte() {
        let binary = sample(4);
        let mut archive = Archive::parse(&binary).unwrap();
        assert_eq!(archive.encode(), binary);
        assert!(archive.has_variables() && archive.bitcode() == b"BC\xC0\xDE");
        assert!(archive.code().map(|file| file.content).eq([b"I", b"K"]));

        archive.retain_code(|_| false);
        archive.add_code(File { path: "/k/64-1-1/k.so", content: b"L" });
        let changed = archive.encode();
        assert_eq!(changed[ROOT_COUNT], [1, 0, 0, 0]);
        assert!(Archive::parse(&changed).unwrap().code().eq(archive.code()));
    }

    #[test]
    fn anything_unexpected_is_refused_and_nothing_panics() {
        let binary = sample(0);
        assert!((0..binary.len()).all(|length| Archive::parse(&binary[..length]).is_none()));
        assert!(Archive::parse(&[&binary[..], b"x"].concat()).is_none());
        for at in 0..binary.len() {
            for byte in [0, 8, 13, 0xFF] {
                let mut changed = binary.clone();
                changed[at] = byte;
                let again = Archive::parse(&changed).map(|archive| archive.encode());
                assert!(again.is_none_or(|again| again == changed && at != 16));
            }
        }
    }

    #[test]
    fn only_a_known_format_that_lacks_bytes_is_damaged() {
        let mut binary = sample(0);
        assert!((VERSION.end..binary.len()).all(|length| is_damaged(&binary[..length])));
        assert!(!is_damaged(&binary) && !is_damaged(&[&binary[..], b"\0"].concat()));
        binary[VERSION.start] = 99;
        assert!(!is_damaged(&binary[..100]));
    }
}
