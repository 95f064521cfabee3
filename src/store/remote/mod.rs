//! The shared store: signed entries on Redis or S3, behind a blocking interface.

mod aws_profile;
mod connection;
mod object;
mod redis;
mod s3;
mod signing;
mod url;

use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use log::Level;
use serde::{Deserialize, Serialize};

use self::connection::Connection;
use self::object::{Fetched, MAX_OBJECT};
pub use self::signing::{PublicKey, SigningKey};
use super::frame::Stored;
use super::{Bucket, CacheDir, Entry};
use crate::clock::now;
use crate::digest::{Digest, Key};
use crate::sync::{get_or_try_init, lock};
use crate::{Error, Result};

/// How long a store that failed is left alone, by every process that shares the folder.
const BACKOFF: Duration = Duration::from_secs(60);
/// This many bad objects in a row are a lying store and not an accident.
const BAD_OBJECTS_TOLERATED: u32 = 3;

#[derive(Clone)]
pub(crate) struct Settings {
    /// May hold a password.
    pub url: Option<String>,
    pub public_keys: Vec<PublicKey>,
    pub signing_key: Option<SigningKey>,
    pub timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            url: None,
            public_keys: Vec::new(),
            signing_key: None,
            timeout: Duration::from_secs(2),
        }
    }
}

pub(crate) struct Remote {
    settings: Settings,
    /// Made at the first miss, so that a hit starts no thread.
    connection: OnceLock<Connection>,
    shared: Arc<Shared>,
}

/// What uploads in the background need too.
struct Shared {
    dir: Option<Arc<CacheDir>>,
    /// Names the store without giving away its password.
    id: Digest,
    state: Mutex<State>,
    upload_ended: Condvar,
}

#[derive(Default)]
struct State {
    backoff: Backoff,
    bad_objects: u32,
    uploads: usize,
    /// That no client could be made.
    has_warned: bool,
}

/// When fetching and uploading last failed, in seconds. A full store still serves.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Backoff {
    fetch: u64,
    upload: u64,
}

impl Stored for Backoff {
    const MAGIC: [u8; 8] = *b"OCLC-RST";
}

impl Remote {
    pub fn new(settings: &Settings, dir: Option<Arc<CacheDir>>) -> Option<Self> {
        let id = Digest::of(url::describe(settings.url.as_ref()?));
        let mut settings = settings.clone();
        settings.public_keys.extend(settings.signing_key.as_ref().map(SigningKey::public_key));
        if settings.public_keys.is_empty() {
            log::warn!(
                "the remote store is not used without a key: set OPENCL_CACHE_REMOTE_PUBLIC_KEYS"
            );
            return None;
        }
        let shared = Shared { dir, id, state: Mutex::default(), upload_ended: Condvar::new() };
        Some(Self { settings, connection: OnceLock::new(), shared: Arc::new(shared) })
    }

    /// The entry, if the store has one that a trusted key signed for this very key.
    pub fn fetch(&self, key: Key) -> Option<Entry> {
        if is_backing_off(self.shared.backoff().fetch) {
            // A build has been warned of the failure, but one who asks why it misses may not have.
            let level = if self.shared.is_read_only() { Level::Warn } else { Level::Debug };
            log::log!(level, "the remote store is not asked, because it has just failed");
            return None;
        }
        let connection = self.connection().ok()?;
        let opened = match connection.get(key, self.settings.timeout) {
            Ok(Fetched::Missing) => return None,
            Ok(Fetched::TooLarge) => Err("it is over the size limit".to_owned()),
            Ok(Fetched::Object(object)) => signing::open(key, object, &self.settings.public_keys),
            Err(failure) => {
                self.shared.back_off(&failure, |backoff| {
                    *backoff = Backoff { fetch: now(), upload: now() }
                });
                return None;
            }
        };
        let bad_objects = {
            let mut state = lock(&self.shared.state);
            state.bad_objects = if opened.is_ok() { 0 } else { state.bad_objects + 1 };
            state.bad_objects
        };
        if bad_objects >= BAD_OBJECTS_TOLERATED {
            self.shared.back_off("the remote store keeps giving bad objects", |backoff| {
                backoff.fetch = now()
            });
        }
        opened.inspect_err(|why| log::warn!("the remote object {key} is not used: {why}")).ok()
    }

    /// Uploads in the background, if there is a key to sign with.
    pub fn upload(&self, entry: &Entry) {
        let Some(signing_key) = &self.settings.signing_key else { return };
        if is_backing_off(self.shared.backoff().upload) {
            return;
        }
        let Ok(connection) = self.connection() else { return };
        let shared = Arc::clone(&self.shared);
        lock(&shared.state).uploads += 1;
        connection.put(
            entry.key,
            signing::seal(entry, signing_key),
            self.settings.timeout,
            move |result| {
                if let Err(failure) = result {
                    shared.back_off(&failure, |backoff| backoff.upload = now());
                }
                lock(&shared.state).uploads -= 1;
                shared.upload_ended.notify_all();
            },
        );
    }

    /// Uploads now, even while backing off, unless the store has a sound object. Returns whether it did.
    pub fn push(&self, entry: &Entry) -> Result<bool> {
        let Some(signing_key) = &self.settings.signing_key else {
            return Err(Error::unavailable(
                "pushing needs a signing key: set OPENCL_CACHE_REMOTE_SIGNING_KEY_FILE",
            ));
        };
        let (connection, timeout) =
            (self.connection().map_err(Error::unavailable)?, self.settings.timeout);
        // Signed by our own key, so that pushing again after a rotation signs afresh.
        if let Fetched::Object(object) =
            connection.get(entry.key, timeout).map_err(Error::unavailable)?
            && signing::open(entry.key, object, &[signing_key.public_key()])
                .is_ok_and(|stored| stored.has_full_key() || !entry.has_full_key())
        {
            return Ok(false);
        }
        let (sender, outcome) = std::sync::mpsc::channel();
        connection.put(entry.key, signing::seal(entry, signing_key), timeout, move |result| {
            drop(sender.send(result))
        });
        outcome.recv().map_err(Error::unavailable)?.map_err(Error::unavailable)?;
        Ok(true)
    }

    /// Waits for the uploads under way, each of which has its own time limit.
    pub fn flush(&self) {
        let state = lock(&self.shared.state);
        let limit = connection::upload_limit(self.settings.timeout, MAX_OBJECT);
        let waited =
            self.shared.upload_ended.wait_timeout_while(state, limit, |state| state.uploads > 0);
        drop(waited.unwrap_or_else(PoisonError::into_inner));
    }

    fn connection(&self) -> Result<&Connection, String> {
        let url = self.settings.url.as_deref().unwrap_or_default();
        get_or_try_init(&self.connection, || Connection::new(url)).inspect_err(|why| {
            if !std::mem::replace(&mut lock(&self.shared.state).has_warned, true) {
                log::warn!("the remote store is not used: {why}");
            }
        })
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.flush();
    }
}

impl Shared {
    fn is_read_only(&self) -> bool {
        self.dir.as_ref().is_some_and(|dir| dir.is_read_only)
    }

    fn backoff(&self) -> Backoff {
        let stored: Backoff = self
            .dir
            .as_ref()
            .and_then(|dir| dir.read(Bucket::History, self.id).ok()?)
            .unwrap_or_default();
        let own = lock(&self.state).backoff;
        Backoff { fetch: own.fetch.max(stored.fetch), upload: own.upload.max(stored.upload) }
    }

    fn back_off(&self, why: &str, change: impl FnOnce(&mut Backoff)) {
        log::warn!("{why}; leaving it alone for {} s", BACKOFF.as_secs());
        let mut backoff = self.backoff();
        change(&mut backoff);
        lock(&self.state).backoff = backoff;
        if let Some(dir) = self.dir.as_ref().filter(|dir| !dir.is_read_only) {
            // Without it, other processes find out for themselves.
            let _ = dir.writer().put_value(Bucket::History, self.id, &backoff);
        }
    }
}

fn is_backing_off(since: u64) -> bool {
    now().abs_diff(since) < BACKOFF.as_secs()
}
