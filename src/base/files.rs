//! File operations that must neither hang nor kill the process.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{self, Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

use super::error::{AtPath, Error, Result};
use super::sync::poll;
use crate::os;

/// Reads a source, header or dependency, in bounded time and memory.
pub(crate) fn read_file(path: &Path, limit: u64) -> Result<Vec<u8>> {
    // The kind of file is checked first, because opening a pipe waits for a writer.
    let metadata = path.metadata().at(path)?;
    if !metadata.is_file() {
        let what = if metadata.is_dir() { "a folder" } else { "a device, pipe or socket" };
        return Err(Error::invalid(format!("{} is {what}, not a file", path.display())));
    }
    let name = path.display().to_string();
    check_size(&name, metadata.len(), limit)?;
    let file = File::open(path).at(path)?;
    let mut bytes = read_up_to(&file, metadata.len() + 1).at(path)?;
    // The file has grown since, or is one of the system's files that state no size.
    if bytes.len() as u64 > metadata.len() {
        file.take(limit).read_to_end(&mut bytes).at(path)?;
    }
    check_size(&name, bytes.len() as u64, limit)?;
    Ok(bytes)
}

/// Reads at most `length` bytes, as a rule in one system call. `read_to_end` would take several.
pub(crate) fn read_up_to(mut file: &File, length: u64) -> io::Result<Vec<u8>> {
    let (mut bytes, mut filled) = (Vec::new(), 0);
    bytes.try_reserve_exact(length as usize)?;
    bytes.resize(length as usize, 0);
    while filled < bytes.len() {
        match file.read(&mut bytes[filled..]) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    bytes.truncate(filled);
    Ok(bytes)
}

pub(crate) fn check_size(what: &str, size: u64, limit: u64) -> Result<()> {
    if size > limit {
        return Err(Error::invalid(format!("{what} is over the limit of {} MiB", limit >> 20)));
    }
    Ok(())
}

/// Checks a size before every write, because one past `ulimit -f` kills the process with `SIGXFSZ`.
pub(crate) fn check_write_size(file_size: u64) -> io::Result<()> {
    if file_size > os::file_size_limit() {
        let problem = format!("{file_size} bytes are over this process's file size limit");
        return Err(io::Error::new(ErrorKind::FileTooLarge, problem));
    }
    Ok(())
}

/// [`std::fs::write`], within the file size limit.
pub(crate) fn write_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    check_write_size(bytes.len() as u64)?;
    fs::write(path, bytes)
}

/// A new file in `folder`, which is deleted unless it is put in place with [`replace`].
pub(crate) fn temporary_file(folder: &Path, prefix: &str) -> io::Result<NamedTempFile> {
    // The file is opened our way, because tempfile's marks it as temporary for good on Windows.
    let create = |path: &Path| os::careful_options().write(true).create_new(true).open(path);
    tempfile::Builder::new().prefix(prefix).make_in(folder, create)
}

/// Renames a file over another. The error is `ResourceBusy` if Windows refuses that because
/// another program keeps the old one open.
pub(crate) fn replace(new: &Path, old: &Path) -> io::Result<()> {
    once_free(|| fs::rename(new, old)).map_err(|error| match os::may_be_in_use(&error) {
        true => io::Error::new(
            ErrorKind::ResourceBusy,
            format!("it may be open in another program: {error}"),
        ),
        false => error,
    })
}

/// Repeats `action` for a moment if it fails as it does on Windows while a file is being read or
/// deleted by another process.
pub(crate) fn once_free<T>(action: impl Fn() -> io::Result<T>) -> io::Result<T> {
    let attempt = || Some(action()).filter(|result| !result.as_ref().is_err_and(os::may_be_in_use));
    poll(Duration::from_millis(200), attempt).unwrap_or_else(action)
}

/// Whether a driver would find no file either. Any other error may pass, and proves nothing.
pub(crate) fn means_absent(error: &io::Error) -> bool {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound, PermissionDenied};
    matches!(
        error.kind(),
        NotFound | NotADirectory | PermissionDenied | InvalidFilename | InvalidInput
    )
}

/// A path that still means the same after the working directory has changed.
pub(crate) fn absolute(path: &Path) -> PathBuf {
    path::absolute(path).unwrap_or_else(|_| path.to_owned())
}
