mod files;
#[cfg_attr(target_os = "macos", path = "libraries_macos.rs")]
mod libraries;
mod process;
mod resources;

pub(crate) use files::*;
pub(crate) use libraries::*;
pub(crate) use process::*;
pub(crate) use resources::*;
