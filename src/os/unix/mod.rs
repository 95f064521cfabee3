mod files;
mod libraries;
mod process;

pub(crate) use files::*;
pub(crate) use libraries::*;
pub(crate) use process::*;
