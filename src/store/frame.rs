//! The self-checking frame around everything that is stored. `docs/format.md` has the layout.

use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::base::digest::Key;

pub(super) const VERSION: u32 = 1;
/// The payload follows the header, and so is aligned for a driver that reads it in place.
pub(super) const HEADER_LENGTH: usize = 64;
/// The checksum covers everything behind itself.
const CHECKED_FROM: usize = 16;

/// A value that can be stored in a frame.
pub(crate) trait Stored: Serialize + DeserializeOwned {
    const MAGIC: [u8; 8];
}

/// Reads a field that was appended to a stored value. A value from before that ends without it, and
/// a release from before that stops reading in front of it.
pub(crate) fn appended<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(T::deserialize(deserializer).unwrap_or_default())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Damage {
    #[error("it is shorter than its header")]
    NoHeader,
    #[error("it is not one of our files")]
    Magic,
    #[error("it has format version {0}, and this release reads version {VERSION}")]
    Version(u32),
    #[error("its length is wrong")]
    Length,
    #[error("it belongs to another key")]
    Key,
    #[error("its checksum is wrong")]
    Checksum,
    #[error("its description cannot be read")]
    Description,
    #[error("it is not a file of a possible size")]
    NotAFile,
}

pub(crate) struct Decoded<T> {
    pub value: T,
    pub payload: Range<usize>,
    pub checksum: u64,
}

pub(crate) fn encode<T: Stored>(key: Key, payload: &[u8], value: &T) -> Vec<u8> {
    // Our types hold nothing that postcard refuses; if one did, decoding would say so.
    let value = postcard::to_stdvec(value).unwrap_or_default();
    let mut bytes = [
        &T::MAGIC[..],
        &[0; 8],
        &VERSION.to_le_bytes(),
        &(value.len() as u32).to_le_bytes(),
        &(payload.len() as u64).to_le_bytes(),
        &key.0,
        payload,
        &value,
    ]
    .concat();
    let checksum = xxh3_64(&bytes[CHECKED_FROM..]);
    bytes[8..CHECKED_FROM].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

pub(crate) fn decode<T: Stored>(key: Key, bytes: &[u8]) -> Result<Decoded<T>, Damage> {
    let mut fields = Fields(bytes);
    let magic = fields.take()?;
    let checksum = u64::from_le_bytes(fields.take()?);
    let version = u32::from_le_bytes(fields.take()?);
    let value_length = u32::from_le_bytes(fields.take()?) as usize;
    let payload_length = u64::from_le_bytes(fields.take()?) as usize;
    let stored_key = fields.take()?;

    if magic != T::MAGIC {
        return Err(Damage::Magic);
    }
    if version != VERSION {
        return Err(Damage::Version(version));
    }
    if payload_length.checked_add(value_length) != Some(fields.0.len()) {
        return Err(Damage::Length);
    }
    if stored_key != key.0 {
        return Err(Damage::Key);
    }
    if checksum != xxh3_64(&bytes[CHECKED_FROM..]) {
        return Err(Damage::Checksum);
    }
    let payload = HEADER_LENGTH..HEADER_LENGTH + payload_length;
    let value = postcard::from_bytes(&bytes[payload.end..]).map_err(|_| Damage::Description)?;
    Ok(Decoded { value, payload, checksum })
}

/// Where a frame that begins with `header` says that its value is: the offset and the length.
pub(super) fn value_position(header: &[u8]) -> Option<(u64, u64)> {
    let mut lengths = Fields(header.get(CHECKED_FROM + size_of_val(&VERSION)..)?);
    let value_length = u32::from_le_bytes(lengths.take().ok()?);
    let payload_length = u64::from_le_bytes(lengths.take().ok()?);
    Some((payload_length.checked_add(HEADER_LENGTH as u64)?, value_length.into()))
}

/// Fixed-size fields, read from the front.
pub(crate) struct Fields<'a>(pub &'a [u8]);

impl Fields<'_> {
    pub fn take<const N: usize>(&mut self) -> Result<[u8; N], Damage> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Damage::NoHeader)?;
        self.0 = rest;
        Ok(*field)
    }
}
