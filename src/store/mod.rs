//! Bytes at rest: the cache's folder, bundles and the remote store. Nothing here knows OpenCL.

pub(crate) mod bundle;
mod dir;
mod entry;
mod eviction;
pub(crate) mod frame;
mod limit;
mod litter;
mod locks;
mod prebuilt;
mod read;
mod recipe;
#[cfg(feature = "remote")]
pub(crate) mod remote;
mod slots;
mod stats;
mod usage;
mod writer;

pub(crate) use self::dir::{Bucket, CacheDir};
pub(crate) use self::entry::{Entry, KernelMetadata, Metadata, Supplement};
pub(crate) use self::limit::DEFAULT_LIMIT;
pub(crate) use self::litter::{Scratch, scratch_in};
pub(crate) use self::locks::KeyLock;
pub(crate) use self::prebuilt::Prebuilt;
pub(crate) use self::read::ReadError;
pub(crate) use self::recipe::{KeySettings, Recipe, Trail};
pub(crate) use self::slots::{Slot, Slots};
pub(crate) use self::stats::Totals;
pub(crate) use self::writer::Writer;
pub use eviction::Removed;
