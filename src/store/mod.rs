//! Bytes at rest: the cache's folder, bundles and the remote store. Nothing here knows OpenCL.

pub(crate) mod bundle;
pub(crate) mod entry;
mod eviction;
mod folder;
pub(crate) mod frame;
mod locks;
mod prebuilt;
#[cfg(feature = "remote")]
pub(crate) mod remote;
pub(crate) mod tally;

pub(crate) use entry::Entry;
pub use eviction::Removed;
pub(crate) use eviction::scratch_in;
pub(crate) use folder::{Area, Folder};
pub(crate) use locks::{FileLock, Slot, slots_in};
pub(crate) use prebuilt::Prebuilt;
