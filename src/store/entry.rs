//! One device's binary of one program.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::frame::{self, Damage, Decoded, Stored};
use crate::digest::Key;

/// An entry that has passed its checks: there is no other way to get one.
pub(crate) struct Entry {
    pub key: Key,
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
        let Decoded { value, payload, checksum } = frame::decode(key, bytes.as_ref())?;
        if payload.is_empty() {
            return Err(Damage::Length);
        }
        Ok(Self { key, checksum, metadata: value, bytes: Box::new(bytes), binary: payload })
    }

    pub fn binary(&self) -> &[u8] {
        &self.bytes()[self.binary.clone()]
    }

    /// The whole entry, as it is stored.
    pub fn bytes(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::digest::Digest;

    const KEY: Key = Digest([7; 32]);
    const FIXTURE: &[u8] = include_bytes!("../../tests/formats/entry-v1.bin");

    pub fn sample(key: Key) -> Entry {
        let kernel = KernelMetadata {
            name: "fill".to_owned(),
            arguments: 1,
            required_work_group: [8, 1, 1],
            argument_names: vec!["out".to_owned()],
        };
        let metadata = Metadata {
            name: "fill.cl".to_owned(),
            device: "cpu".to_owned(),
            driver: "3.1".to_owned(),
            compile_time: Duration::from_millis(1500),
            kernels: vec![kernel],
            log: "warning".to_owned(),
        };
        Entry::new(key, b"machine code", &metadata).unwrap()
    }

    fn damage(change: impl FnOnce(&mut Vec<u8>)) -> Damage {
        let mut bytes = FIXTURE.to_vec();
        change(&mut bytes);
        Entry::verify(KEY, bytes).err().expect("damage")
    }

    #[test]
    fn version_1_is_written_and_read_byte_for_byte() {
        assert_eq!(sample(KEY).bytes(), FIXTURE);
        let entry = Entry::verify(KEY, FIXTURE).unwrap();
        assert_eq!(entry.binary(), b"machine code");
        assert_eq!(entry.metadata, sample(KEY).metadata);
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
        let mut random = fastrand::Rng::with_seed(1);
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
