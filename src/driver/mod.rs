//! Recognises a driver, finds its files, and holds all that is special about it.
//!
//! Each vendor's file fills in one [`Vendor`], and the rest of the library asks only that. A driver that
//! needs no more than a few lines stands in `others.rs`.

mod amd;
mod bitcode;
mod builtins;
mod elf;
mod files;
mod fingerprint;
mod intel;
mod loaded;
mod mesa;
pub(crate) mod mesa_cache;
mod nvidia;
mod others;
mod pocl;
mod recognise;
mod vendor;

pub(crate) use self::files::DriverFiles;
pub(crate) use self::fingerprint::{file_name, named_content};
pub(crate) use self::loaded::Driver;
pub(crate) use self::recognise::all_vendors;
pub(crate) use self::vendor::{
    CodeFiles, EndQuickSave, LaunchCode, LinkOption, MachineCode, Vendor,
};

#[cfg(test)]
pub(crate) use self::loaded::{device_digest, device_facts};
#[cfg(test)]
pub(crate) use self::recognise::recognise;
