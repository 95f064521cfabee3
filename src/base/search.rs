//! A search for an entry, and what it finds.

use std::time::Duration;

use super::keys::BinaryKind;
use super::origin::Origin;
use super::reason::Reason;

#[derive(Debug)]
pub(crate) struct Search {
    pub target: usize,
    pub kind: BinaryKind,
    pub sources: Sources,
    /// The checksums of entries that have failed in this request.
    pub skip: Vec<u64>,
    /// Whether to work out why the folder has no entry.
    pub explains: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sources {
    None,
    Folder,
    FolderAndPrebuilt,
}

pub(crate) enum Miss {
    Absent(Reason),
    Damaged(Reason),
    /// The entry, or the whole folder, could not be read. That says nothing about the entry.
    Unreadable(Reason),
}

/// An entry that has passed its checks. The executor holds its bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hit {
    pub kind: BinaryKind,
    pub origin: Origin,
    pub checksum: u64,
    pub compile_time: Duration,
    /// The entry's size in bytes.
    pub size: u64,
}

/// What a link may do with the cached objects of its parts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Objects {
    Ignore,
    /// Load the objects that have been linked before, and save none.
    LoadProven,
    LoadAndSave,
}
