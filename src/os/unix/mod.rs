mod child;
mod files;
#[cfg_attr(target_os = "macos", path = "libraries_macos.rs")]
mod libraries;
mod process;
mod resources;

pub(crate) use child::*;
pub(crate) use files::*;
pub(crate) use libraries::*;
pub(crate) use process::*;
pub(crate) use resources::*;

/// Why `driver_libraries` has found nothing.
pub(crate) fn why_no_driver() -> &'static str {
    "the driver's library cannot be found"
}
