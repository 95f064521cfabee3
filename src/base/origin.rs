//! Where a program came from, and what became of its binary.

use super::reason::Reason;

/// Where a program's code came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Origin {
    /// Compiled for this request, by this process or by its worker.
    Source,
    /// Loaded from the cache's folder.
    Disk,
    /// Loaded from a read-only bundle or folder.
    Prebuilt,
    /// Fetched from the shared store.
    Remote,
    /// Loaded from the bytes of [`Request::binary`](crate::Request::binary).
    Binary,
}

impl Origin {
    /// `source`, `disk`, `prebuilt`, `remote` or `binary`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Disk => "disk",
            Self::Prebuilt => "prebuilt",
            Self::Remote => "remote",
            Self::Binary => "binary",
        }
    }
}

/// What became of a compiled binary.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SaveStatus {
    /// The binary is in the cache.
    Saved,
    /// The program was built, and not saved.
    #[non_exhaustive]
    NotSaved {
        /// Why the program was not saved.
        reason: Reason,
    },
}

impl From<Reason> for SaveStatus {
    fn from(reason: Reason) -> Self {
        Self::NotSaved { reason }
    }
}
