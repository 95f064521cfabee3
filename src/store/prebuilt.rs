//! Read-only sources of entries: a bundle, in a file or in memory, or somebody's cache folder.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::bundle::{BundleError, Medium, Reader};
use super::dir::{Bucket, CacheDir};
use super::entry::{Entry, Metadata};
use super::read::ReadError;
use super::recipe::Recipe;
use crate::base::digest::Key;
use crate::base::error::AtPath;
use crate::{Error, Result, os};

/// A miss is compared with no more entries than this, so that a huge bundle does not slow it down.
const MAX_DESCRIBED: usize = 1000;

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
        self.check_trust(may_be_shared)?;
        if let Some(path) = self.folder() {
            let folder = CacheDir::open_prebuilt(path, namespace)?;
            return folder.use_entry(key).map_err(|why| damaged_entry(path, &why));
        }
        self.read_bundle(|reader| reader.find(key))
    }

    /// Whoever can write to the source can run code in the application.
    pub fn check_trust(&self, may_be_shared: bool) -> Result<()> {
        let Self::Path(path) = self else { return Ok(()) };
        let metadata = path.metadata().at(path)?;
        if !may_be_shared && os::access(path, &metadata).at(path)?.is_writable_by_all {
            return Err(Error::unavailable(format!(
                "{} can be written by all users",
                path.display()
            )));
        }
        Ok(())
    }

    /// A bundle's recipes. Those in another cache's folder are private to it.
    pub fn recipe_ids(&self) -> Result<Vec<Key>> {
        if self.folder().is_some() {
            Ok(Vec::new())
        } else {
            self.read_bundle(|reader| reader.recipe_ids())
        }
    }

    pub fn recipe(&self, id: Key) -> Result<Option<Recipe>> {
        if self.folder().is_some() {
            return Ok(None);
        }
        self.read_bundle(|reader| reader.recipe(id))?.transpose().map_err(|why| {
            Error::invalid(format!(
                "the recipe {} in {} is refused: {why}",
                id.short(),
                self.name()
            ))
        })
    }

    /// A bundle's entries.
    pub fn entries(&self) -> Result<Vec<Entry>> {
        self.read_bundle(|reader| reader.entries())
    }

    /// `None` for a bundle. With no `namespace`, this is the part outside all namespaces, or else the only one.
    pub fn open_folder(&self, namespace: Option<&str>) -> Result<Option<CacheDir>> {
        let open = |root| match namespace {
            Some(name) => open_namespace(root, name),
            None => CacheDir::open_prebuilt(root, choose_namespace(root)?.as_deref()),
        };
        self.folder().map(open).transpose()
    }

    /// Shows `visit` the entries' descriptions, to explain a miss by.
    pub fn describe(&self, namespace: Option<&str>, visit: impl FnMut(Metadata)) -> Result<()> {
        match self.folder() {
            Some(root) => CacheDir::open_prebuilt(root, namespace)
                .map(|dir| dir.descriptions().take(MAX_DESCRIBED).for_each(visit)),
            None => self.read_bundle(|reader| {
                reader.descriptions().take(MAX_DESCRIBED).for_each(visit);
                Ok(())
            }),
        }
    }

    /// What to call the source in a reason.
    pub fn name(&self) -> String {
        match self {
            Self::Path(path) => path.file_name().unwrap_or(path.as_os_str()).display().to_string(),
            Self::Embedded(_) => "the embedded bundle".to_owned(),
        }
    }

    fn folder(&self) -> Option<&Path> {
        match self {
            Self::Path(path) if path.is_dir() => Some(path),
            _ => None,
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
            Self::Embedded(bytes) => return read(Medium::Memory(bytes), &self.name()),
            Self::Path(path) => path,
        };
        // The kind of file is checked first, because opening a pipe waits for a writer.
        if !path.metadata().at(path)?.is_file() {
            return Err(Error::invalid(format!("{} is not a file", path.display())));
        }
        read(Medium::File(&File::open(path).at(path)?), &path.display())
    }
}

fn open_namespace(root: &Path, name: &str) -> Result<CacheDir> {
    CacheDir::open_prebuilt(root, Some(name)).map_err(|error| {
        let found = CacheDir::namespaces(root, &[Bucket::Entries]);
        let others: Vec<_> = found.into_iter().flatten().collect();
        if others.is_empty() {
            return error;
        }
        let (root, others) = (root.display(), others.join(", "));
        Error::invalid(format!(
            "the namespace {name} cannot be read ({error}); {root} has these: {others}"
        ))
    })
}

fn choose_namespace(root: &Path) -> Result<Option<String>> {
    let found = CacheDir::namespaces(root, &[Bucket::Entries]);
    let names = found.iter().flatten().cloned().collect::<Vec<_>>().join(", ");
    match &found[..] {
        [] => Ok(None),
        [only] => Ok(only.clone()),
        [None, ..] => {
            log::warn!("these namespaces in {} are left out: {names}", root.display());
            Ok(None)
        }
        _ => Err(Error::invalid(format!(
            "{} has entries in several namespaces; choose one of {names}",
            root.display()
        ))),
    }
}

fn damaged_entry(folder: &Path, why: &ReadError) -> Error {
    Error::invalid(format!("an entry in {} cannot be used: {why}", folder.display()))
}
