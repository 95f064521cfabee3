//! The keys under which a program is stored.

use serde::{Deserialize, Serialize};

use super::digest::Key;

/// The ways in which a program is stored, each under a key of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum BinaryKind {
    /// What the driver returns for a built program.
    Executable = 0,
    /// A part that is compiled and not yet linked.
    Object = 1,
    /// The machine code that a driver has assembled from its own binary.
    Native = 2,
    /// A binary with all the code that a quick save leaves out, for a program that asks for one.
    Complete = 3,
}

impl BinaryKind {
    /// Whether only a worker may make and first load this kind, because no driver documents that it works.
    pub fn needs_worker(self) -> bool {
        self == Self::Native
    }
}

/// The two records that a failure is counted in: the program's own, and its driver's. The keys are equal
/// where a failure says nothing about the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CrashKeys {
    pub key: Key,
    pub driver: Key,
}
