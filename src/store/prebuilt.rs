//! Read-only sources of entries: a bundle, in a file or in memory, or somebody's cache folder.

use std::fs::File;
use std::path::{Path, PathBuf};

use memmap2::Mmap;

use super::bundle::{Medium, Reader};
use super::frame::Damage;
use super::{Bucket, CacheDir, Entry};
use crate::digest::Key;
use crate::error::AtPath;
use crate::{Error, Result, os};

#[derive(Clone)]
pub(crate) enum Prebuilt {
    Path(PathBuf),
    Embedded(&'static [u8]),
}

impl Prebuilt {
    /// Opened for each look-up, so that nothing stays mapped while the file may be replaced.
    pub fn find(
        &self,
        key: Key,
        namespace: Option<&str>,
        may_be_shared: bool,
    ) -> Result<Option<Entry>> {
        if let Self::Path(path) = self {
            let metadata = path.metadata().at(path)?;
            if os::is_writable_by_all(&metadata) && !may_be_shared {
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
                Ok(CacheDir::open_prebuilt(path, None)?.sound_entries().collect())
            }
            _ => self.read_bundle(|reader| reader.entries()),
        }
    }

    fn read_bundle<T>(&self, read: impl FnOnce(&Reader<'_>) -> Result<T, Damage>) -> Result<T> {
        let read = |medium: Medium<'_>, name: &dyn std::fmt::Display| {
            let value = Reader::new(medium).and_then(|reader| read(&reader));
            value.map_err(|damage| {
                Error::invalid(format!("{name} is not a usable bundle: {damage}"))
            })
        };
        let path = match self {
            Self::Embedded(bytes) => return read(Medium::Memory(bytes), &"the embedded bundle"),
            Self::Path(path) => path,
        };
        // Asked first, because opening a pipe waits for a writer.
        if !path.metadata().at(path)?.is_file() {
            return Err(Error::invalid(format!("{} is not a file", path.display())));
        }
        let file = File::open(path).at(path)?;
        if os::is_on_network(path) {
            return read(Medium::File(&file), &path.display());
        }
        // SAFETY: the map lasts for one look-up, and all that is read from it is copied and then
        // checked. Bundles are replaced by rename; only truncation during the look-up could fault.
        let map = unsafe { Mmap::map(&file) }.at(path)?;
        read(Medium::Memory(&map), &path.display())
    }
}

impl CacheDir {
    /// Every entry that passes its checks.
    pub fn sound_entries(&self) -> impl Iterator<Item = Entry> {
        self.list(Bucket::Entries).filter_map(|file| self.inspect_entry(file.key).ok()?)
    }
}

fn damaged_entry(folder: &Path, why: &str) -> Error {
    Error::invalid(format!("an entry in {} cannot be used: {why}", folder.display()))
}
