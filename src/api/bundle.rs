use std::collections::BTreeMap;
use std::fmt;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::UNIX_EPOCH;

use crate::base::digest::Key;
use crate::base::error::AtPath;
use crate::base::files::{replace, temporary_file};
use crate::store::{CacheDir, Entry, Prebuilt, bundle};
use crate::{EntryInfo, ProgramCache, Result, os};

/// Makes or reads a *bundle*, which is one read-only file with the binaries of any number of
/// programs, devices and drivers. An application that is shipped with a bundle has no compile even
/// at its first start.
///
/// If two sources have an entry for the same program and device, the one that was added later wins.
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
    /// The recipes in their frames, or `None` if the bundle is to have no source.
    recipes: Option<BTreeMap<Key, Vec<u8>>>,
    namespace: Option<String>,
}

impl Bundle {
    /// Makes an empty bundle.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses the [namespace](crate::Builder::namespace) that later calls of
    /// [`add_path`](Self::add_path) take from a cache's folder.
    pub fn namespace(&mut self, name: impl Into<String>) -> &mut Self {
        self.namespace = Some(name.into());
        self
    }

    /// Makes later calls add [recipes](crate::Builder::recipes) too, which hold the programs' source. Such a
    /// bundle serves any driver: [`ProgramCache::warm_with`] compiles its programs, and an application that
    /// has it as [prebuilt](crate::Builder::prebuilt) compiles them ahead.
    pub fn sources(&mut self) -> &mut Self {
        self.recipes.get_or_insert_default();
        self
    }

    /// Adds the entries in a cache's folder, after a [`flush`](ProgramCache::flush).
    ///
    /// # Errors
    /// The folder cannot be used, or an entry in it cannot be read.
    pub fn add_cache(&mut self, cache: &ProgramCache) -> Result<&mut Self> {
        cache.flush();
        let dir = cache.shared.dir()?;
        self.add_recipes_in(dir);
        Ok(self.add(dir.sound_entries().collect::<Result<_>>()?))
    }

    /// Adds the entries of another bundle, or of a cache's folder. Each entry is verified.
    ///
    /// From a folder it takes the [chosen namespace](Self::namespace). If none is chosen, it takes
    /// the entries that are in no namespace, or else those of the only namespace there is.
    ///
    /// # Errors
    /// The path cannot be read, the bundle is damaged, or there are several namespaces to choose
    /// from. A damaged entry in a folder is left out, and is no error.
    pub fn add_path(&mut self, path: impl AsRef<Path>) -> Result<&mut Self> {
        let source = Prebuilt::Path(path.as_ref().to_owned());
        if let Some(dir) = source.open_folder(self.namespace.as_deref())? {
            self.add_recipes_in(&dir);
            return Ok(self.add(dir.sound_entries().collect::<Result<_>>()?));
        }
        let entries = source.entries()?;
        if let Some(recipes) = &mut self.recipes {
            for id in source.recipe_ids()? {
                recipes.extend(source.recipe(id)?.map(|recipe| (id, recipe.encode())));
            }
        }
        Ok(self.add(entries))
    }

    /// Describes the entries, in the order of their names.
    pub fn entries(&self) -> Vec<EntryInfo> {
        let describe =
            |entry: &Entry| EntryInfo::new(entry, entry.bytes().len() as u64, UNIX_EPOCH);
        let mut entries: Vec<_> = self.entries.values().map(describe).collect();
        entries.sort_by(|a, b| (a.name(), a.device()).cmp(&(b.name(), b.device())));
        entries
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The number of recipes.
    pub fn recipe_count(&self) -> usize {
        self.recipes.as_ref().map_or(0, BTreeMap::len)
    }

    /// Whether there is no entry and no recipe.
    pub fn is_empty(&self) -> bool {
        self.len() + self.recipe_count() == 0
    }

    /// Writes the bundle to a file that all users can read. An existing file is replaced in one step,
    /// so an application that is using it is not harmed.
    ///
    /// # Errors
    /// The file cannot be written.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let file = temporary_file(path.parent().unwrap_or(path), ".tmp").at(path)?;
        let mut output = BufWriter::new(file.as_file());
        let entries = self.entries.iter().map(|(&key, entry)| (key, entry.bytes()));
        let recipes = self.recipes.iter().flatten().map(|(&id, frame)| (id, &frame[..]));
        bundle::write(&entries.chain(recipes).collect(), &mut output)
            .and_then(|()| output.flush())
            .at(path)?;
        drop(output);
        os::publish(file.as_file()).and_then(|()| file.as_file().sync_all()).at(path)?;
        let mut file = file.into_temp_path();
        replace(&file, path).at(path)?;
        file.disable_cleanup(true);
        Ok(())
    }

    /// A damaged recipe is left out, as a damaged entry is.
    fn add_recipes_in(&mut self, dir: &CacheDir) {
        if let Some(recipes) = &mut self.recipes {
            let sound =
                dir.recipe_ids(UNIX_EPOCH).into_iter().filter_map(|id| dir.recipe(id).ok()?);
            recipes.extend(sound.map(|recipe| (recipe.id, recipe.encode())));
        }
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
