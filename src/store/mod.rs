//! Bytes at rest: the cache's folder, bundles and the remote store. Nothing here knows OpenCL.

pub(crate) mod bundle;
mod dir;
pub(crate) mod entry;
mod eviction;
pub(crate) mod frame;
pub(crate) mod limit;
mod litter;
mod locks;
mod prebuilt;
mod read;
#[cfg(feature = "remote")]
pub(crate) mod remote;
mod slots;
mod stats;
mod usage;
mod writer;

pub(crate) use dir::{Bucket, CacheDir};
pub(crate) use entry::Entry;
pub use eviction::Removed;
pub(crate) use litter::{Scratch, scratch_in};
pub(crate) use locks::{KeyLock, LockedFile};
pub(crate) use prebuilt::Prebuilt;
pub(crate) use read::ReadError;
pub(crate) use slots::{Slot, Slots};
pub(crate) use stats::Totals;
pub(crate) use writer::Writer;
