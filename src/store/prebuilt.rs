//! Read-only sources of entries: a bundle, in a file or in memory, or somebody's cache folder.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::bundle::{BundleError, Medium, Reader};
use super::{CacheDir, Entry, ReadError};
use crate::digest::Key;
use crate::error::AtPath;
use crate::{Error, Result, os};

#[derive(Clone)]
pub(crate) enum Prebuilt {
    Path(PathBuf),
    Embedded(&'static [u8]),
}

impl Prebuilt {
    /// Opened for each look-up, because the file may be replaced at any time.
    pub fn find(
        &self,
        key: Key,
        namespace: Option<&str>,
        may_be_shared: bool,
    ) -> Result<Option<Entry>> {
        if let Self::Path(path) = self {
            let metadata = path.metadata().at(path)?;
            if !may_be_shared && os::access(path, &metadata).at(path)?.is_writable_by_all {
                return Err(Error::unavailable(format!(
                    "{} can be written by all users",
                    path.display()
                )));
            }
            if metadata.is_dir() {
                return CacheDir::open_prebuilt(path, namespace)?
                    .use_entry(key)
                    .map_err(|why| damaged_entry(path, &why));
            }
        }
        self.read_bundle(|reader| reader.find(key))
    }

    pub fn entries(&self) -> Result<Vec<Entry>> {
        match self {
            Self::Path(path) if path.is_dir() => {
                CacheDir::open_prebuilt(path, None)?.sound_entries().collect()
            }
            _ => self.read_bundle(|reader| reader.entries()),
        }
    }

    fn read_bundle<T>(
        &self,
        read: impl FnOnce(&Reader<'_>) -> Result<T, BundleError>,
    ) -> Result<T> {
        let read = |medium: Medium<'_>, name: &dyn std::fmt::Display| {
            let value = Reader::new(medium).and_then(|reader| read(&reader));
            value.map_err(|why| Error::invalid(format!("{name} is not a usable bundle: {why}")))
        };
        let path = match self {
            Self::Embedded(bytes) => return read(Medium::Memory(bytes), &"the embedded bundle"),
            Self::Path(path) => path,
        };
        // Asked first, because opening a pipe waits for a writer.
        if !path.metadata().at(path)?.is_file() {
            return Err(Error::invalid(format!("{} is not a file", path.display())));
        }
        read(Medium::File(&File::open(path).at(path)?), &path.display())
    }
}

fn damaged_entry(folder: &Path, why: &ReadError) -> Error {
    Error::invalid(format!("an entry in {} cannot be used: {why}", folder.display()))
}
