//! One device's binary of one program.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

use super::frame::{self, Damage, Decoded, Stored};
use crate::base::digest::{Digest, Key};

/// An entry that has passed its checks: there is no other way to get one.
pub(crate) struct Entry {
    pub key: Key,
    /// The checksum by which a proof knows the entry. Adding launch code does not change it.
    pub checksum: u64,
    pub metadata: Metadata,
    bytes: Box<dyn AsRef<[u8]> + Send + Sync>,
    binary: Range<usize>,
}

/// What the source build was like.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Metadata {
    pub name: String,
    pub device: String,
    pub driver: String,
    pub compile_time: Duration,
    pub kernels: Vec<KernelMetadata>,
    pub log: String,
    #[serde(deserialize_with = "frame::appended")]
    pub supplement: Supplement,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Supplement {
    /// The options as the driver was given them.
    pub options: String,
    /// The names and digests of those parts of the driver that are not in the key.
    pub unkeyed_driver_files: Vec<(String, Digest)>,
    /// What the driver said of the program. It stays encoded, because few hits need it.
    #[serde(deserialize_with = "in_one_piece")]
    pub answers: Vec<u8>,
    /// False for a link of loaded parts, whose answers may not be those of a source build.
    pub are_answers_exact: bool,
    /// This field only keeps its place in the format.
    pub unused: bool,
    /// The inputs of the entry's key, to explain a miss by. They stay encoded too.
    #[serde(deserialize_with = "in_one_piece")]
    pub inputs: Vec<u8>,
    /// The entry's checksum before any launch code was added to it.
    #[serde(deserialize_with = "frame::appended")]
    pub first_checksum: Option<u64>,
    /// The stamp and the digest of the driver's own headers and built-in functions.
    #[serde(deserialize_with = "frame::appended")]
    pub builtins: Option<[Digest; 2]>,
}

fn in_one_piece<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    <&[u8]>::deserialize(deserializer).map(<[u8]>::to_vec)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct KernelMetadata {
    pub name: String,
    pub arguments: u32,
    pub required_work_group: [u64; 3],
    pub argument_names: Vec<String>,
}

impl Stored for Metadata {
    const MAGIC: [u8; 8] = *b"OCLC-ENT";
}

impl Entry {
    pub fn new(key: Key, binary: &[u8], metadata: &Metadata) -> Result<Self, Damage> {
        Self::verify(key, frame::encode(key, binary, metadata))
    }

    pub fn verify(
        key: Key,
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
    ) -> Result<Self, Damage> {
        let Decoded { value, payload, checksum } = frame::decode::<Metadata>(key, bytes.as_ref())?;
        if payload.is_empty() {
            return Err(Damage::Length);
        }
        let checksum = value.supplement.first_checksum.unwrap_or(checksum);
        Ok(Self { key, checksum, metadata: value, bytes: Box::new(bytes), binary: payload })
    }

    /// An entry for another kind of binary of the same program, which needs a proof of its own.
    pub fn derive(&self, key: Key, binary: &[u8]) -> Result<Self, Damage> {
        self.with_binary(key, binary, None)
    }

    /// This entry with more launch code in its binary. Its proof still holds.
    pub fn extend(&self, binary: &[u8]) -> Result<Self, Damage> {
        self.with_binary(self.key, binary, Some(self.checksum))
    }

    fn with_binary(&self, key: Key, binary: &[u8], first: Option<u64>) -> Result<Self, Damage> {
        let mut metadata = self.metadata.clone();
        metadata.supplement.first_checksum = first;
        Self::new(key, binary, &metadata)
    }

    pub fn binary(&self) -> &[u8] {
        &self.bytes()[self.binary.clone()]
    }

    /// An entry without a supplement is filed under a key that lacks some inputs, so it may hold
    /// another program than the key stands for today.
    pub fn has_full_key(&self) -> bool {
        !self.metadata.supplement.inputs.is_empty()
    }

    pub fn has_exact_answers(&self) -> bool {
        self.metadata.supplement.are_answers_exact
    }

    /// The options as the driver was given them.
    pub fn options(&self) -> &str {
        &self.metadata.supplement.options
    }

    /// The name of a part of the driver in which the entry's maker differed from `ours`.
    pub fn foreign_part<'a>(&'a self, ours: &'a [(String, Digest)]) -> Option<&'a str> {
        let theirs = &self.metadata.supplement.unkeyed_driver_files;
        let is_shared = |part: &&(String, Digest)| ours.contains(part) && theirs.contains(part);
        Some(&ours.iter().chain(theirs).find(|part| !is_shared(part))?.0)
    }

    /// The whole entry, as it is stored.
    pub fn bytes(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    const KEY: Key = Digest([7; 32]);
    const FIXTURE: &[u8] = include_bytes!("../../tests/formats/entry-v1-appended.bin");

    /// What the fixtures with appended fields hold.
    pub fn sample(key: Key) -> Entry {
        let kernel = KernelMetadata {
            name: "fill".to_owned(),
            arguments: 1,
            required_work_group: [8, 1, 1],
            argument_names: vec!["out".to_owned()],
        };
        let supplement = Supplement {
            options: "-w".to_owned(),
            unkeyed_driver_files: vec![("a".to_owned(), KEY)],
            answers: vec![1, 200],
            are_answers_exact: true,
            unused: true,
            inputs: vec![9],
            first_checksum: None,
            builtins: None,
        };
        let metadata = Metadata {
            name: "fill.cl".to_owned(),
            device: "cpu".to_owned(),
            driver: "3.1".to_owned(),
            compile_time: Duration::from_millis(1500),
            kernels: vec![kernel],
            log: "warning".to_owned(),
            supplement,
        };
        Entry::new(key, b"machine code", &metadata).unwrap()
    }

    /// Checks an entry from one of the fixtures.
    pub fn assert_is_sample(entry: &Entry, has_appended_fields: bool) {
        let mut expected = sample(KEY).metadata;
        if !has_appended_fields {
            expected.supplement = Supplement::default();
        }
        assert_eq!((entry.binary(), &entry.metadata), (&b"machine code"[..], &expected));
        assert_eq!(entry.has_full_key(), has_appended_fields);
    }

    fn damage(change: impl FnOnce(&mut Vec<u8>)) -> Damage {
        let mut bytes = FIXTURE.to_vec();
        change(&mut bytes);
        Entry::verify(KEY, bytes).err().expect("damage")
    }

    #[test]
    fn version_1_is_read_and_what_is_written_begins_with_it() {
        let first = include_bytes!("../../tests/formats/entry-v1.bin");
        assert_is_sample(&Entry::verify(KEY, first).unwrap(), false);
        assert_is_sample(&Entry::verify(KEY, FIXTURE).unwrap(), true);
        assert!(sample(KEY).bytes()[24..].starts_with(&FIXTURE[24..]));
    }

    #[test]
    fn any_part_of_the_driver_that_only_one_side_has_is_foreign() {
        let entry = sample(KEY);
        assert_eq!(entry.foreign_part(&[("a".to_owned(), KEY)]), None);
        assert_eq!(entry.foreign_part(&[("a".to_owned(), Digest([8; 32]))]), Some("a"));
        assert_eq!(entry.foreign_part(&[]), Some("a"));
    }

    #[test]
    fn each_field_has_its_own_damage() {
        assert_eq!(damage(|bytes| bytes.truncate(63)), Damage::NoHeader);
        assert_eq!(damage(|bytes| bytes[0] = b'X'), Damage::Magic);
        assert_eq!(damage(|bytes| bytes[8] ^= 1), Damage::Checksum);
        assert_eq!(damage(|bytes| bytes[16] = 2), Damage::Version(2));
        assert_eq!(damage(|bytes| bytes[20] += 1), Damage::Length);
        assert_eq!(damage(|bytes| bytes[24..32].fill(0xFF)), Damage::Length);
        assert_eq!(damage(|bytes| bytes[32] = 8), Damage::Key);
        assert_eq!(damage(|bytes| bytes[64] = 0), Damage::Checksum);
        assert_eq!(damage(|bytes| bytes.push(0)), Damage::Length);
    }

    #[test]
    fn every_truncation_and_every_changed_byte_is_refused() {
        for at in 0..FIXTURE.len() {
            damage(|bytes| bytes.truncate(at));
            for flip in 1..=u8::MAX {
                damage(|bytes| bytes[at] ^= flip);
            }
        }
    }

    #[test]
    fn random_entries_come_back_whole_and_random_damage_is_refused() {
        let mut random = fastrand::Rng::with_seed(crate::base::random::test_seed());
        for _ in 0..2000 {
            let binary: Vec<u8> = (0..random.usize(1..3000)).map(|_| random.u8(..)).collect();
            let entry = Entry::new(KEY, &binary, &sample(KEY).metadata).unwrap();
            assert_eq!(entry.binary(), binary);

            let mut bytes = entry.bytes().to_vec();
            let start = random.usize(..bytes.len());
            let end = random.usize(start..=bytes.len());
            bytes.splice(
                start..end,
                vec![random.u8(..); random.choice([end - start, 0, 9]).unwrap()],
            );
            assert_eq!(Entry::verify(KEY, bytes.clone()).is_ok(), bytes == entry.bytes());
        }
    }
}
