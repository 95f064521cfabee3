//! Many entries, and perhaps recipes, in one read-only file: a header, a sorted index, and their frames.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use xxhash_rust::xxh3::xxh3_64;

use super::entry::{Entry, Metadata};
use super::frame::{self, Damage, Fields, Stored, VERSION};
use super::recipe::{self, BadRecipe, Recipe};
use crate::base::digest::{Digest, Key};
use crate::base::files::check_write_size;
use crate::base::limits::MAX_RECIPE;

const MAGIC: [u8; 8] = *b"OCLC-BND";
const HEADER_LENGTH: u64 = 32;
/// A key, an offset and a length.
const ROW_LENGTH: usize = 48;
const MAX_DESCRIPTION: u64 = 16 << 20;

/// Where a bundle's bytes are.
#[derive(Clone, Copy)]
pub(crate) enum Medium<'a> {
    Memory(&'a [u8]),
    /// A file is read and never mapped: if `cp` shortened it, reading a map would raise SIGBUS.
    File(&'a File),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BundleError {
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error("it cannot be read now: {0}")]
    Unreadable(#[from] io::Error),
}

pub(crate) struct Reader<'a> {
    medium: Medium<'a>,
    index: Cow<'a, [u8]>,
    index_checksum: u64,
}

/// Where the index says that a frame is.
#[derive(Clone, Copy)]
struct Row {
    key: Key,
    offset: u64,
    length: u64,
}

impl Row {
    fn of(bytes: &[u8; ROW_LENGTH]) -> Self {
        let number = |at: usize| u64::from_le_bytes(std::array::from_fn(|index| bytes[at + index]));
        Self {
            key: Digest(std::array::from_fn(|index| bytes[index])),
            offset: number(32),
            length: number(40),
        }
    }
}

impl<'a> Medium<'a> {
    fn length(self) -> io::Result<u64> {
        match self {
            Self::Memory(bytes) => Ok(bytes.len() as u64),
            Self::File(file) => Ok(file.metadata()?.len()),
        }
    }

    /// The description of the entry at `offset`. Its binary is not read, so its checksum is not
    /// verified: this is good for the wording of a reason, and for nothing else.
    pub(super) fn description(self, offset: u64) -> Option<Metadata> {
        let header = self.slice(offset, frame::HEADER_LENGTH as u64).ok()??;
        let (start, length) = frame::value_position(&header)?;
        let start = offset.checked_add(start).filter(|_| length <= MAX_DESCRIPTION)?;
        postcard::from_bytes(&self.slice(start, length).ok()??).ok()
    }

    /// Reads a part of the bundle. `None` if the bundle ends before the part does.
    fn slice(self, offset: u64, length: u64) -> io::Result<Option<Cow<'a, [u8]>>> {
        let end = offset.saturating_add(length);
        if end > self.length()? {
            return Ok(None);
        }
        match self {
            Self::Memory(bytes) => Ok(Some(bytes[offset as usize..end as usize].into())),
            Self::File(mut file) => {
                let mut bytes = Vec::new();
                bytes.try_reserve_exact(length as usize)?;
                file.seek(SeekFrom::Start(offset))?;
                file.take(length).read_to_end(&mut bytes)?;
                Ok((bytes.len() as u64 == length).then(|| bytes.into()))
            }
        }
    }
}

impl<'a> Reader<'a> {
    pub fn new(medium: Medium<'a>) -> Result<Self, BundleError> {
        let header = medium.slice(0, HEADER_LENGTH)?.ok_or(Damage::NoHeader)?;
        let mut fields = Fields(&header);
        let magic = fields.take()?;
        let index_checksum = u64::from_le_bytes(fields.take()?);
        let version = u32::from_le_bytes(fields.take()?);
        let rows = u32::from_le_bytes(fields.take()?);
        let length = u64::from_le_bytes(fields.take()?);

        if magic != MAGIC {
            return Err(Damage::Magic.into());
        }
        if version != VERSION {
            return Err(Damage::Version(version).into());
        }
        if length != medium.length()? {
            return Err(Damage::Length.into());
        }
        let index = medium
            .slice(HEADER_LENGTH, u64::from(rows) * ROW_LENGTH as u64)?
            .ok_or(Damage::Length)?;
        Ok(Self { medium, index, index_checksum })
    }

    /// An entry checks itself, so only a miss has to pay for checking the index.
    pub fn find(&self, key: Key) -> Result<Option<Entry>, BundleError> {
        self.row(key)?.map(|row| self.entry(row)).transpose()
    }

    pub fn entries(&self) -> Result<Vec<Entry>, BundleError> {
        self.checked_rows()?
            .filter(|row| !self.is_recipe(*row))
            .map(|row| self.entry(row))
            .collect()
    }

    /// The ids of the recipes, and of any row that is too damaged to tell.
    pub fn recipe_ids(&self) -> Result<Vec<Key>, BundleError> {
        let rows = self.checked_rows()?.filter(|row| !self.begins_with(*row, Metadata::MAGIC));
        Ok(rows.map(|row| row.key).collect())
    }

    pub fn recipe(&self, id: Key) -> Result<Option<Result<Recipe, BadRecipe>>, BundleError> {
        let Some(row) = self.row(id)? else { return Ok(None) };
        if row.length > MAX_RECIPE {
            return Ok(Some(Err(BadRecipe::TooLarge)));
        }
        let bytes = self.medium.slice(row.offset, row.length)?.unwrap_or_default();
        Ok(Some(Recipe::decode(id, &bytes)))
    }

    pub fn descriptions(&self) -> impl Iterator<Item = Metadata> {
        let rows = self.rows().iter().map(Row::of).filter(|row| !self.is_recipe(*row));
        rows.filter_map(|row| self.medium.description(row.offset))
    }

    fn row(&self, key: Key) -> Result<Option<Row>, BundleError> {
        match self.rows().binary_search_by(|row| row[..32].cmp(&key.0)) {
            Ok(found) => Ok(Some(Row::of(&self.rows()[found]))),
            Err(_) => self.check_index().map(|()| None),
        }
    }

    fn checked_rows(&self) -> Result<impl Iterator<Item = Row>, BundleError> {
        self.check_index()?;
        // Rows that all named one entry would copy it without end.
        if !self.rows().is_sorted_by(|a, b| a[..32] < b[..32]) {
            return Err(Damage::Key.into());
        }
        Ok(self.rows().iter().map(Row::of))
    }

    fn is_recipe(&self, row: Row) -> bool {
        self.begins_with(row, recipe::MAGIC)
    }

    fn begins_with(&self, row: Row, magic: [u8; 8]) -> bool {
        self.medium.slice(row.offset, 8).is_ok_and(|start| start.as_deref() == Some(&magic[..]))
    }

    fn rows(&self) -> &[[u8; ROW_LENGTH]] {
        self.index.as_chunks().0
    }

    fn check_index(&self) -> Result<(), BundleError> {
        if xxh3_64(&self.index) == self.index_checksum {
            Ok(())
        } else {
            Err(Damage::Checksum.into())
        }
    }

    fn entry(&self, Row { key, offset, length }: Row) -> Result<Entry, BundleError> {
        let bytes = self.medium.slice(offset, length)?.ok_or(Damage::Length)?;
        Ok(Entry::verify(key, bytes.into_owned())?)
    }
}

pub(crate) fn write(frames: &BTreeMap<Key, &[u8]>, mut output: impl Write) -> io::Result<()> {
    let mut offset = HEADER_LENGTH + (frames.len() * ROW_LENGTH) as u64;
    let mut index = Vec::new();
    for (key, frame) in frames {
        let length = frame.len() as u64;
        index.extend([&key.0[..], &offset.to_le_bytes(), &length.to_le_bytes()].concat());
        offset += length;
    }
    check_write_size(offset)?;
    let rows = u32::try_from(frames.len()).map_err(io::Error::other)?;
    let checksum = xxh3_64(&index).to_le_bytes();
    output.write_all(
        &[
            &MAGIC[..],
            &checksum,
            &VERSION.to_le_bytes(),
            &rows.to_le_bytes(),
            &offset.to_le_bytes(),
            &index,
        ]
        .concat(),
    )?;
    frames.values().try_for_each(|frame| output.write_all(frame))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::entry::tests::{assert_is_sample, sample};

    const KEYS: [Key; 2] = [Digest([1; 32]), Digest([7; 32])];

    fn bundle_of(entries: impl IntoIterator<Item = Entry>) -> Vec<u8> {
        let mut bytes = Vec::new();
        let entries: Vec<_> = entries.into_iter().collect();
        write(&entries.iter().map(|entry| (entry.key, entry.bytes())).collect(), &mut bytes)
            .unwrap();
        bytes
    }

    #[test]
    fn version_1_is_written_and_read_byte_for_byte() {
        assert_pinned(include_bytes!("../../tests/formats/bundle-v1.bin"), false);
        assert_pinned(include_bytes!("../../tests/formats/bundle-v1-appended.bin"), true);
    }

    fn assert_pinned(fixture: &[u8], has_appended_fields: bool) {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(fixture).unwrap();
        for medium in [Medium::Memory(fixture), Medium::File(&file)] {
            let reader = Reader::new(medium).unwrap();
            let entries = KEYS.map(|key| reader.find(key).unwrap().unwrap());
            for entry in &entries {
                assert_is_sample(entry, has_appended_fields);
            }
            assert!(reader.find(Digest([2; 32])).unwrap().is_none());
            assert!(reader.descriptions().eq(entries.map(|entry| entry.metadata)));
            assert_eq!(bundle_of(reader.entries().unwrap()), fixture);
        }
    }

    #[test]
    fn a_bad_recipe_is_refused_alone() {
        let [sound, damaged, huge] = [2, 3, 4].map(|byte| Digest([byte; 32]));
        let (entry, recipe) = (sample(KEYS[0]), recipe::tests::sample(sound).encode());
        let filler = [&recipe[..], &vec![0; MAX_RECIPE as usize]].concat();
        let frames =
            [(entry.key, entry.bytes()), (sound, &recipe), (damaged, &recipe), (huge, &filler)];
        let mut bytes = Vec::new();
        write(&frames.into(), &mut bytes).unwrap();

        let reader = Reader::new(Medium::Memory(&bytes)).unwrap();
        assert_eq!((reader.entries().unwrap().len(), reader.descriptions().count()), (1, 1));
        assert_eq!(reader.recipe_ids().unwrap(), [sound, damaged, huge]);
        let problem = |id| reader.recipe(id).unwrap().unwrap().err().map(|why| why.to_string());
        assert_eq!(problem(sound), None);
        assert!(
            problem(damaged).unwrap().contains("damaged")
                && problem(huge).unwrap().contains("64 MiB")
        );
    }

    #[test]
    fn damage_gives_the_right_entry_or_an_error_and_never_a_silent_miss() {
        let mut random = fastrand::Rng::with_seed(crate::base::random::test_seed());
        for _ in 0..3000 {
            let keys: Vec<_> =
                (0..random.usize(1..6)).map(|_| Digest::of([random.u8(..)])).collect();
            let whole = bundle_of(keys.iter().copied().map(sample));
            let mut bytes = whole.clone();
            for _ in 0..random.usize(..3) {
                bytes[random.usize(..whole.len())] = random.u8(..);
            }
            if random.u8(..8) == 0 {
                bytes.truncate(random.usize(..whole.len()));
            }
            let reader = Reader::new(Medium::Memory(&bytes));
            for &key in &keys {
                match reader.as_ref().ok().and_then(|reader| reader.find(key).ok()) {
                    Some(entry) => assert_eq!(entry.unwrap().bytes(), sample(key).bytes()),
                    None => assert_ne!(bytes, whole),
                }
            }
            assert_eq!(reader.and_then(|reader| reader.entries()).is_ok(), bytes == whole);
        }
    }
}
