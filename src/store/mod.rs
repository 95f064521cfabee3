//! Bytes at rest: the cache's folder, bundles and the remote store. Nothing here knows OpenCL.

pub(crate) mod bundle;
mod dir;
pub(crate) mod entry;
mod eviction;
pub(crate) mod frame;
mod locks;
mod prebuilt;
mod read;
#[cfg(feature = "remote")]
pub(crate) mod remote;
mod slots;
mod stats;

pub(crate) use dir::{Bucket, CacheDir};
pub(crate) use entry::Entry;
pub use eviction::Removed;
pub(crate) use eviction::scratch_in;
pub(crate) use locks::{KeyLock, LockState, LockedFile};
pub(crate) use prebuilt::Prebuilt;
pub(crate) use read::ReadError;
pub(crate) use slots::{Slot, Slots};
pub(crate) use stats::Totals;
