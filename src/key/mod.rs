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

use crate::base::digest::{Digest, Hasher, Key};

/// Changing this turns every stored entry into a miss.
pub(crate) const VERSION: u32 = 1;

/// The ways in which a program is stored, each under a key of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BinaryKind {
    /// What the driver returns for a built program.
    Executable = 0,
    /// A part that is compiled and not yet linked.
    Object = 1,
    /// NVIDIA's machine code.
    Native = 2,
    /// A binary of PoCL's with a generic library for every kernel, for a program that asks for one.
    Complete = 3,
}

pub(crate) fn key(inputs: Digest, identity: Digest, kind: BinaryKind) -> Key {
    Hasher::default()
        .number(VERSION.into())
        .number(kind as u64)
        .field(inputs.0)
        .field(identity.0)
        .finish()
}
