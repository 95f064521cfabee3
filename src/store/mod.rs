//! Bytes at rest: the cache's folder, bundles and the remote store. Nothing here knows OpenCL.

pub(crate) mod bundle;
mod dir;
pub(crate) mod entry;
mod eviction;
pub(crate) mod frame;
mod locks;
mod prebuilt;
#[cfg(feature = "remote")]
pub(crate) mod remote;
pub(crate) mod stats;

pub(crate) use dir::{Bucket, CacheDir};
pub(crate) use entry::Entry;
pub use eviction::Removed;
pub(crate) use eviction::scratch_in;
pub(crate) use locks::{FileLock, Slot, slots_in};
pub(crate) use prebuilt::Prebuilt;
