use std::collections::BTreeMap;
use std::fmt;
use std::io::{BufWriter, Write};
use std::path::Path;

use crate::digest::Key;
use crate::error::AtPath;
use crate::files::{replace, temporary_file};
use crate::store::{Entry, Prebuilt, bundle};
use crate::{ProgramCache, Result, os};

/// Makes a bundle: one read-only file with entries for any number of devices and drivers, so that
/// a first start is a warm one.
///
/// Where two sources have an entry for the same program and device, the later one wins.
///
/// ```
/// # use opencl_cache::{Bundle, Context, Device, Origin, ProgramCache};
/// # let context = Context::new(&[Device::first()?])?;
/// # let folder = tempfile::tempdir()?;
/// # let [ours, theirs, file] = ["ours", "theirs", "kernels.bundle"].map(|name| folder.path().join(name));
/// let cache = ProgramCache::builder().dir(ours).build();
/// cache.build(&context, "kernel void k() {}")?;
/// Bundle::new().add_cache(&cache)?.write(&file)?;
///
/// // On the user's machine:
/// let cache = ProgramCache::builder().dir(theirs).prebuilt(&file).build();
/// assert_eq!(cache.build(&context, "kernel void k() {}")?.report().origin(), Origin::Prebuilt);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Default)]
pub struct Bundle {
    entries: BTreeMap<Key, Entry>,
}

impl Bundle {
    /// An empty bundle.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the entries in a cache's folder, once its saves are over.
    pub fn add_cache(&mut self, cache: &ProgramCache) -> Result<&mut Self> {
        cache.flush();
        Ok(self.add(cache.shared.dir()?.sound_entries().collect::<Result<_>>()?))
    }

    /// Adds the entries of another bundle, or of another cache folder.
    pub fn add_path(&mut self, path: impl AsRef<Path>) -> Result<&mut Self> {
        Ok(self.add(Prebuilt::Path(path.as_ref().to_owned()).entries()?))
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there is no entry.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Writes the file, readable by all. An application that is using an older one is unharmed.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let file = temporary_file(path.parent().unwrap_or(path), ".tmp").at(path)?;
        let mut output = BufWriter::new(file.as_file());
        bundle::write(&self.entries, &mut output).and_then(|()| output.flush()).at(path)?;
        drop(output);
        os::publish(file.as_file()).and_then(|()| file.as_file().sync_all()).at(path)?;
        let mut file = file.into_temp_path();
        replace(&file, path).at(path)?;
        file.disable_cleanup(true);
        Ok(())
    }

    fn add(&mut self, entries: Vec<Entry>) -> &mut Self {
        self.entries.extend(entries.into_iter().map(|entry| (entry.key, entry)));
        self
    }
}

impl fmt::Debug for Bundle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bundle").field("entries", &self.len()).finish()
    }
}
