//! A cache's settings. `api/settings.rs` reads them from the environment.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::os::Invocation;
use crate::store::{CacheDir, DEFAULT_LIMIT, KeySettings, Prebuilt};
use crate::{Error, Mode, Result};

/// A cache's settings. A worker is sent only what it needs: no secret of the remote store.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Settings {
    /// The folder, or `None` where there is no home. It is no `PathBuf`, which serde takes only as
    /// UTF-8.
    pub dir: Option<OsString>,
    pub namespace: Option<String>,
    pub allows_shared_dir: bool,
    #[serde(with = "SerializedMode")]
    pub mode: Mode,
    /// `OPENCL_CACHE_MODE=off`, which no code overrides.
    pub is_forced_off: bool,
    pub max_size: Option<u64>,
    pub timeout: Option<Duration>,
    pub keeps_native_code: bool,
    pub min_compile_time: Duration,
    pub salt: Vec<u8>,
    pub key_variables: Vec<String>,
    #[serde(skip)]
    pub keeps_recipes: bool,
    #[serde(skip)]
    pub worker: Option<Invocation>,
    #[serde(skip)]
    pub requires_worker: bool,
    #[serde(skip)]
    pub jobs: Option<usize>,
    #[serde(skip)]
    pub prebuilt: Vec<Prebuilt>,
    #[cfg(feature = "remote")]
    #[serde(skip)]
    pub remote: crate::store::remote::RemoteSettings,
}

/// Keeps serde out of the public API.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Mode")]
enum SerializedMode {
    On,
    Off,
    ReadOnly,
    Rebuild,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            dir: None,
            namespace: None,
            allows_shared_dir: false,
            mode: Mode::On,
            is_forced_off: false,
            max_size: None,
            timeout: None,
            keeps_recipes: true,
            worker: None,
            requires_worker: false,
            jobs: None,
            prebuilt: Vec::new(),
            keeps_native_code: true,
            min_compile_time: Duration::ZERO,
            salt: Vec::new(),
            key_variables: Vec::new(),
            #[cfg(feature = "remote")]
            remote: Default::default(),
        }
    }
}

impl Settings {
    pub fn root(&self) -> Result<&Path> {
        let no_home = || Error::unavailable("there is no home folder; set OPENCL_CACHE_DIR");
        self.dir.as_deref().map(Path::new).ok_or_else(no_home)
    }

    pub fn open_dir(&self, is_read_only: bool) -> Result<CacheDir> {
        let (root, namespace) = (self.root()?, self.namespace.as_deref());
        match is_read_only {
            true => CacheDir::open_read_only(root, namespace, self.allows_shared_dir),
            false => CacheDir::open(root, namespace, self.max_size, self.allows_shared_dir),
        }
    }

    pub fn key_settings(&self) -> KeySettings {
        let (salt, variables) = (self.salt.clone(), self.key_variables.clone());
        KeySettings { salt, variables, keeps_native_code: self.keeps_native_code }
    }

    pub fn with_key_settings(self, keys: KeySettings) -> Self {
        let KeySettings { salt, variables, keeps_native_code } = keys;
        Self { salt, key_variables: variables, keeps_native_code, ..self }
    }

    pub fn max_entry_size(&self) -> u64 {
        self.max_size.unwrap_or(DEFAULT_LIMIT)
    }

    /// The mode of a request that asks for `wanted`, or for none.
    pub fn mode_for(&self, wanted: Option<Mode>) -> Mode {
        if self.is_forced_off { Mode::Off } else { wanted.unwrap_or(self.mode) }
    }
}
