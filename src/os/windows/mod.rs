mod access;
mod child;
mod files;
mod libraries;
mod process;
mod resources;

use std::ffi::OsStr;
use std::io;
use std::os::windows::ffi::OsStrExt;

pub(crate) use access::*;
pub(crate) use child::*;
pub(crate) use files::*;
pub(crate) use libraries::*;
pub(crate) use process::*;
pub(crate) use resources::*;

/// Text as Windows takes it, with a NUL at its end.
fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

/// Checks the result of a call that returns zero when it fails.
fn check(result: i32) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
