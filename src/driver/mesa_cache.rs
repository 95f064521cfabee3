//! rusticl's binaries hold no machine code. That is in Mesa's own cache, as files called *items*, which
//! Mesa checks itself: a damaged one, or one of another version, is a clean miss.
//!
//! Under `run`, the driver gets a folder of its own inside that cache, and the items in it travel as one
//! entry. The folder is named after the driver and its variables, because Mesa's own key lacks some:
//! 25.0 gives the code of one `LP_NATIVE_VECTOR_WIDTH` for another.

use std::cmp::Reverse;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use super::fingerprint::{file_name, fingerprint};
use super::recognise::all_vendors;
use super::vendor::Vendor;
use crate::base::digest::{Digest, Hasher, Key};
use crate::base::files::{
    absolute, check_write_size, read_file, replace, temporary_file, write_file,
};
use crate::base::limits::MAX_FILE;
use crate::base::patterns::Patterns;
use crate::os;

/// Where Mesa puts the folder of its cache. `run` keeps the first value in a variable of its own.
const PARENT: &str = "MESA_SHADER_CACHE_DIR";
const FIRST_PARENT: &str = "OPENCL_CACHE_LAYER_MESA";
/// Makes each item a file. Mesa's other formats are databases, and a bad one crashes 22.3.
const AS_FILES: &str = "MESA_DISK_CACHE_MULTI_FILE";
const CACHE: &str = "mesa_shader_cache";
const PREFIX: &str = "opencl-cache-";
/// The file that says what the folder and its entry were like when they last had the same items.
const STAMP: &str = "stamp";
/// How long the folder of a driver that is no longer used stays.
const MEMORY: Duration = Duration::from_secs(30 * 24 * 3600);

/// Each item's name of hexadecimal digits, with its content.
type Items = Vec<(String, Vec<u8>)>;

/// The folder of one driver with one set of variables.
pub(crate) struct MesaCache {
    pub key: Key,
    pub vendor: &'static Vendor,
    folder: PathBuf,
}

/// What `run` sets. These values change nothing, but the layer can replace them safely while other threads
/// read the environment, which it could not do if they were absent.
pub(crate) fn placeholders() -> Vec<(&'static str, OsString)> {
    let chosen = [FIRST_PARENT, PARENT, "MESA_GLSL_CACHE_DIR"].into_iter().find_map(env::var_os);
    let Some(parent) = chosen.or_else(|| Some(dirs::cache_dir()?.into())) else {
        return Vec::new();
    };
    let as_files = env::var_os(AS_FILES).unwrap_or_default();
    vec![(FIRST_PARENT, parent.clone()), (PARENT, parent), (AS_FILES, as_files)]
}

impl MesaCache {
    /// The folder for a driver that has been loaded and has not started yet, if it needs one and `run` allows it.
    pub fn of(library: &Path, variables: impl FnOnce(&'static Vendor) -> Digest) -> Option<Self> {
        let name = file_name(library);
        let is_it = |vendor: &&Vendor| Patterns::of(vendor.libraries).has(name.as_bytes());
        let vendor = all_vendors().filter(|vendor| vendor.carries_own_cache).find(is_it)?;
        let [Some(parent), Some(_), Some(_)] = [FIRST_PARENT, PARENT, AS_FILES].map(env::var_os)
        else {
            return None;
        };
        let library = fingerprint(library, &[]).ok()?;
        let key =
            Hasher::default().field(CACHE).field(library.0).field(variables(vendor).0).finish();
        let parent = absolute(&Path::new(&parent).join(CACHE));
        let folder = parent.join(format!("{PREFIX}{}", key.short()));
        if !folder.exists() {
            remove_unused(&parent);
            os::create_private_folder(&folder).ok()?;
        }
        Some(Self { key, vendor, folder })
    }

    /// The variables that make the driver use this folder.
    pub fn variables(&self) -> [(&'static str, OsString); 2] {
        [(PARENT, self.folder.clone().into()), (AS_FILES, "1".into())]
    }

    /// Calls `exchange` if there are other items, or another `state` of their entry, than after the last call.
    pub fn when_changed(&self, state: impl Fn() -> Digest, exchange: impl FnOnce() -> usize) {
        let path = self.folder.join(STAMP);
        let stamp =
            |items: usize| Hasher::default().number(items as u64).field(state().0).finish().0;
        if fs::read(&path).ok().is_none_or(|known| known != stamp(self.items().len())) {
            let _ = write_file(&path, &stamp(exchange()));
        }
    }

    /// Adds those of an entry's items that the folder lacks.
    pub fn unpack(&self, packed: &[u8]) {
        for (name, content) in postcard::from_bytes::<Items>(packed).unwrap_or_default() {
            if is_item(&name) {
                let path = self.folder.join(CACHE).join(&name[..2]).join(&name[2..]);
                // An item that is missing costs only its compile.
                let _ = add(&path, &content);
            }
        }
    }

    /// The newest items that fit into `limit` bytes, if there is any, and the number of all items.
    pub fn pack(&self, limit: u64) -> (Option<Vec<u8>>, usize) {
        let mut all = self.items();
        all.sort_by_cached_key(|(name, path)| {
            (Reverse(path.metadata().and_then(|file| file.modified()).ok()), name.clone())
        });
        let (mut items, mut room) = (Items::new(), limit);
        for (name, path) in &all {
            if let Ok(content) = read_file(path, room.min(MAX_FILE)) {
                room -= content.len() as u64;
                items.push((name.clone(), content));
            }
        }
        items.sort();
        (postcard::to_stdvec(&items).ok().filter(|_| !items.is_empty()), all.len())
    }

    fn items(&self) -> Vec<(String, PathBuf)> {
        let named = |path: PathBuf| Some((file_name(path.parent()?) + &file_name(&path), path));
        let files = children(&self.folder.join(CACHE)).flat_map(|folder| children(&folder));
        files.filter_map(named).filter(|(name, _)| is_item(name)).collect()
    }
}

fn is_item(name: &str) -> bool {
    name.len() > 2 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn add(path: &Path, content: &[u8]) -> io::Result<()> {
    let Some(folder) = path.parent().filter(|_| !path.exists()) else { return Ok(()) };
    check_write_size(content.len() as u64)?;
    os::create_private_folder(folder)?;
    let mut file = temporary_file(folder, ".incoming-")?;
    file.write_all(content)?;
    replace(&file.into_temp_path(), path)
}

/// A folder that is removed too early is filled again from its entry.
fn remove_unused(parent: &Path) {
    for folder in children(parent).filter(|folder| file_name(folder).starts_with(PREFIX)) {
        let written = folder.join(STAMP).metadata().and_then(|stamp| stamp.modified());
        if written.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MEMORY)) {
            let _ = fs::remove_dir_all(folder);
        }
    }
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|child| child.path())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_items_are_unpacked_and_as_many_as_fit_are_packed() {
        let root = tempfile::tempdir().unwrap();
        let vendor = all_vendors().next().unwrap();
        let cache = MesaCache { key: Digest([0; 32]), vendor, folder: root.path().join("a") };
        let items =
            ["0a1b", "0a2c", "../../x", "é1", ""].map(|name| (name.to_owned(), vec![1; 10]));
        cache.unpack(&postcard::to_stdvec(&items[..]).unwrap());
        cache.unpack(b"not a list of items");

        assert_eq!(cache.pack(20), (postcard::to_stdvec(&items[..2]).ok(), 2));
        assert_eq!(postcard::from_bytes::<Items>(&cache.pack(19).0.unwrap()).unwrap().len(), 1);
        assert_eq!(children(root.path()).count(), 1);
    }
}
