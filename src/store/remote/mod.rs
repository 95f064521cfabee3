//! The shared store: signed entries on Redis or S3, behind a blocking interface.

mod aws_profile;
mod connection;
mod object;
mod redis;
mod s3;
mod signing;
mod url;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use log::Level;
use serde::{Deserialize, Serialize};

use self::connection::Connection;
use self::object::Fetched;
pub use self::signing::{PublicKey, SigningKey};
use crate::base::clock::now;
use crate::base::digest::{Digest, Key};
use crate::base::sync::lock;
use crate::store::dir::{Bucket, CacheDir};
use crate::store::entry::Entry;
use crate::store::frame::Stored;
use crate::{Error, Result};

/// How long a store that failed is left alone, by every process that shares the folder.
const BACKOFF: Duration = Duration::from_secs(60);
/// This many bad objects in a row are a lying store and not an accident.
const BAD_OBJECTS_TOLERATED: u32 = 3;

#[derive(Clone)]
pub(crate) struct RemoteSettings {
    /// The store's URL, which may hold a password.
    pub url: Option<String>,
    pub public_keys: Vec<PublicKey>,
    pub signing_key: Option<SigningKey>,
    pub timeout: Duration,
}

impl Default for RemoteSettings {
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
    settings: RemoteSettings,
    dir: Option<Arc<CacheDir>>,
    /// Names the store without giving away its password.
    id: Digest,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Made at the first miss, so that a hit needs no client.
    connection: Option<Arc<Connection>>,
    backoff: Backoff,
    bad_objects: u32,
    /// Whether the log has said that no client could be made.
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
    pub fn new(settings: &RemoteSettings, dir: Option<Arc<CacheDir>>) -> Option<Self> {
        let id = Digest::of(url::describe(settings.url.as_ref()?));
        let mut settings = settings.clone();
        settings.public_keys.extend(settings.signing_key.as_ref().map(SigningKey::public_key));
        if settings.public_keys.is_empty() {
            log::warn!(
                "the remote store is not used without a key: set OPENCL_CACHE_REMOTE_PUBLIC_KEYS"
            );
            return None;
        }
        Some(Self { settings, dir, id, state: Mutex::default() })
    }

    /// The entry, if the store has one that a trusted key signed for this very key.
    pub fn fetch(&self, key: Key) -> Option<Entry> {
        if is_backing_off(self.backoff().fetch) {
            // A build has been warned of the failure, but one who asks why it misses may not have.
            let level = if self.is_read_only() { Level::Warn } else { Level::Debug };
            log::log!(level, "the remote store is not asked, because it has just failed");
            return None;
        }
        let connection = self.connection().ok()?;
        let opened = match connection.get(key, self.settings.timeout) {
            Ok(Fetched::Missing) => return None,
            Ok(Fetched::TooLarge) => Err("it is over the size limit".to_owned()),
            Ok(Fetched::Object(object)) => signing::open(key, object, &self.settings.public_keys),
            Err(failure) => {
                self.back_off(&failure, |backoff| {
                    *backoff = Backoff { fetch: now(), upload: now() }
                });
                return None;
            }
        };
        let bad_objects = {
            let mut state = lock(&self.state);
            state.bad_objects = if opened.is_ok() { 0 } else { state.bad_objects + 1 };
            state.bad_objects
        };
        if bad_objects >= BAD_OBJECTS_TOLERATED {
            self.back_off("the remote store keeps giving bad objects", |backoff| {
                backoff.fetch = now()
            });
        }
        opened.inspect_err(|why| log::warn!("the remote object {key} is not used: {why}")).ok()
    }

    /// Uploads an entry, if there is a key to sign with.
    pub fn upload(&self, entry: &Entry) {
        let Some(signing_key) = &self.settings.signing_key else { return };
        if is_backing_off(self.backoff().upload) {
            return;
        }
        let Ok(connection) = self.connection() else { return };
        let object = signing::seal(entry, signing_key);
        if let Err(failure) = connection.put(entry.key, object, self.settings.timeout) {
            self.back_off(&failure, |backoff| backoff.upload = now());
        }
    }

    /// Uploads even while backing off, unless the store has a sound object. Returns whether it did.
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
        let object = signing::seal(entry, signing_key);
        connection.put(entry.key, object, timeout).map_err(Error::unavailable)?;
        Ok(true)
    }

    fn connection(&self) -> Result<Arc<Connection>, String> {
        let known = lock(&self.state).connection.clone();
        if let Some(connection) = known.filter(|known| known.is_ours()) {
            return Ok(connection);
        }
        let made = Connection::new(self.settings.url.as_deref().unwrap_or_default()).map(Arc::new);
        let mut state = lock(&self.state);
        state.connection = made.as_ref().ok().cloned();
        made.inspect_err(|why| {
            if !std::mem::replace(&mut state.has_warned, true) {
                log::warn!("the remote store is not used: {why}");
            }
        })
    }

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
            // If this note cannot be written, other processes find out for themselves.
            let _ = dir.writer().removing_nothing().put_value(Bucket::History, self.id, &backoff);
        }
    }
}

fn is_backing_off(since: u64) -> bool {
    now().abs_diff(since) < BACKOFF.as_secs()
}
