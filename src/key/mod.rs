//! Everything that decides a binary, and the key made of it.

mod description;
mod explain;
mod identity;
mod inputs;
mod variables;

pub(crate) use self::description::Description;
pub(crate) use self::explain::{Changes, History};
pub(crate) use self::identity::Identity;
pub(crate) use self::inputs::Inputs;
pub(crate) use self::variables::digest_of_variables;

use crate::base::digest::{Digest, Hasher, Key};
use crate::base::keys::BinaryKind;

/// Changing this turns every stored entry into a miss.
pub(crate) const VERSION: u32 = 1;

pub(crate) fn key(inputs: Digest, identity: Digest, kind: BinaryKind) -> Key {
    Hasher::default()
        .number(VERSION.into())
        .number(kind as u64)
        .field(inputs.0)
        .field(identity.0)
        .finish()
}
