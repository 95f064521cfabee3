//! Keeps the machine code in Mesa's own cache as an entry, and puts it back where that cache lacks it.

use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, Once, OnceLock};

use super::shared::Shared;
use super::timer;
use crate::base::digest::{Digest, Hasher};
use crate::driver::Driver;
use crate::driver::mesa_cache::MesaCache;
use crate::key::digest_of_variables;
use crate::store::{Bucket, Entry, Metadata, Prebuilt};
use crate::{Mode, os};

/// The entry has at most this many bytes of code, and at most this part of the folder.
const MAX_SIZE: u64 = 64 << 20;
const SHARE_OF_FOLDER: u64 = 8;

static CARRIED: OnceLock<(Arc<Shared>, MesaCache)> = OnceLock::new();
/// The driver, once a program has been built for it.
static USED: OnceLock<&'static Driver> = OnceLock::new();

/// Fills the cache of a driver that is about to start. Returns the variables that lead it there.
pub(crate) fn prepare(
    shared: &Arc<Shared>,
    library: &Path,
) -> Option<[(&'static str, OsString); 2]> {
    if CARRIED.get().is_some()
        || !matches!(shared.settings.mode_for(None), Mode::On | Mode::ReadOnly)
    {
        return None;
    }
    let cache = MesaCache::of(library, digest_of_variables)?;
    let (_, cache) = CARRIED.get_or_init(|| (Arc::clone(shared), cache));
    exchange();
    Some(cache.variables())
}

/// From now on the code that this driver makes is kept, if it is the one that was prepared.
pub(crate) fn note_use(driver: &'static Driver) {
    static START: Once = Once::new();
    if let Some((shared, cache)) = CARRIED.get()
        && driver.vendor.platform == cache.vendor.platform
    {
        START.call_once(|| {
            let _ = USED.set(driver);
            if let Ok(dir) = shared.dir() {
                dir.touch(Bucket::Entries, cache.key);
            }
            timer::keep_doing(exchange);
        });
    }
}

fn exchange() {
    let Some((shared, cache)) = CARRIED.get() else { return };
    let dir = shared.dir().ok().filter(|dir| dir.exists());
    let state = || {
        let stored = dir.and_then(|dir| dir.path(Bucket::Entries, cache.key).metadata().ok());
        let mut hasher = Hasher::default();
        hasher
            .number(stored.map_or(0, |file| file.len()))
            .field(stamp_of(&shared.settings.prebuilt).0);
        hasher.finish()
    };
    cache.when_changed(state, || {
        let stored = dir.and_then(|dir| dir.inspect_entry(cache.key).ok()?);
        let known: Vec<_> = stored.into_iter().chain(shared.prebuilt(cache.key)).collect();
        for entry in &known {
            cache.unpack(entry.binary());
        }
        let (packed, items) =
            cache.pack(MAX_SIZE.min(shared.settings.max_entry_size() / SHARE_OF_FOLDER));
        let Some(packed) = packed.filter(|new| known.iter().all(|entry| entry.binary() != new))
        else {
            return items;
        };
        // What is not stored now must count as a change next time.
        let is_stored = dir.zip(USED.get()).is_some_and(|(dir, driver)| {
            let metadata = Metadata {
                name: "Mesa's machine code".to_owned(),
                device: driver.name.clone(),
                driver: driver.version.clone(),
                ..Metadata::default()
            };
            let put =
                |entry: Entry| dir.writer().put(Bucket::Entries, entry.key, entry.bytes()).is_ok();
            shared.settings.mode == Mode::ReadOnly
                || Entry::new(cache.key, &packed, &metadata).is_ok_and(put)
        });
        if is_stored { items } else { usize::MAX }
    });
}

/// Changes when a bundle is replaced.
fn stamp_of(sources: &[Prebuilt]) -> Digest {
    let mut hasher = Hasher::default();
    for source in sources {
        if let Prebuilt::Path(path) = source {
            hasher.number(path.metadata().map_or(0, |file| os::change_stamp(&file)));
        }
    }
    hasher.finish()
}
