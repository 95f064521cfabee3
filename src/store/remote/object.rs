//! What the clients for Redis and S3 have in common.

use crate::base::digest::Key;
use crate::store::frame::VERSION;

pub(super) const MAX_OBJECT: usize = 256 << 20;

pub(super) enum Fetched {
    Object(Vec<u8>),
    Missing,
    TooLarge,
}

/// An object's name, below the prefix that the URL gives.
pub(super) fn path(key: Key) -> String {
    format!("opencl-cache-v{VERSION}/{key}")
}
