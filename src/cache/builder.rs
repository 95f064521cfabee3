use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::init::own_invocation;
use crate::build::Shared;
use crate::config::{Settings, executable};
use crate::files::absolute;
use crate::store::Prebuilt;
use crate::{Mode, ProgramCache};

/// Configures a [`ProgramCache`]. What is set here wins over the environment, except that
/// `OPENCL_CACHE_MODE=off` always wins.
///
/// ```
/// use opencl_cache::ProgramCache;
///
/// let cache = ProgramCache::builder()
///     .namespace("my-app")
///     .max_size(200 << 20)
///     .prebuilt("/usr/share/my-app/kernels.bundle")
///     .build();
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(super) settings: Settings,
}

impl ProgramCache {
    /// A cache with the defaults and the environment's settings. This cannot fail, and touches
    /// neither the disk nor a driver.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// A cache with settings of your own.
    pub fn builder() -> Builder {
        let mut settings = Settings::from_environment();
        settings.worker = settings.worker.or_else(own_invocation);
        Builder { settings }
    }
}

impl Default for ProgramCache {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    /// The writable folder: `OPENCL_CACHE_DIR`. The default is `opencl-cache` in the user's cache
    /// folder.
    pub fn dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.settings.dir = Some(absolute(dir.as_ref()).into());
        self
    }

    /// Keeps this application's entries apart in the folder, under a size limit of their own.
    pub fn namespace(mut self, name: impl Into<String>) -> Self {
        self.settings.namespace = Some(name.into());
        self
    }

    /// Uses the folder even if other users can write to it, and opens new files to them.
    ///
    /// Whoever can write there can run code in this application.
    pub fn allow_shared_dir(mut self, allow: bool) -> Self {
        self.settings.allows_shared_dir = allow;
        self
    }

    /// What the cache may do: `OPENCL_CACHE_MODE`.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.settings.mode = mode;
        self
    }

    /// The size in bytes past which the least recently used entries go: `OPENCL_CACHE_MAX_SIZE`.
    /// The default is 1 GiB.
    pub fn max_size(mut self, bytes: u64) -> Self {
        self.settings.max_size = bytes;
        self
    }

    /// How long a worker may spend in one step: `OPENCL_CACHE_TIMEOUT`. Time spent suspended does not
    /// count. By default the limit is ten minutes, but a compile that is still using the processor
    /// is never cut short.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.settings.timeout = Some(limit);
        self
    }

    /// An executable that calls [`init`](crate::init), to use as worker: `OPENCL_CACHE_WORKER`.
    /// For libraries, plug-ins and tests, which have no `main` of their own.
    pub fn worker(mut self, path: impl AsRef<Path>) -> Self {
        self.settings.worker = Some(executable(path.as_ref()));
        self
    }

    /// Makes every driver call in this process, whatever `init` and the environment say.
    pub fn no_worker(mut self) -> Self {
        self.settings.worker = None;
        self
    }

    /// Gives [`Error::NoWorker`](crate::Error::NoWorker) where the cache would otherwise carry on
    /// in this process.
    pub fn require_worker(mut self, require: bool) -> Self {
        self.settings.requires_worker = require;
        self
    }

    /// Whether a worker may finish a save after the application has exited. By default it may.
    pub fn worker_may_outlive(mut self, may: bool) -> Self {
        self.settings.worker_may_outlive = may;
        self
    }

    /// How many programs [`ProgramCache::build_all`] builds at once. The default follows from the
    /// cores, the memory and the driver.
    pub fn jobs(mut self, jobs: usize) -> Self {
        self.settings.jobs = Some(jobs.max(1));
        self
    }

    /// Adds a read-only [bundle](crate::Bundle) or cache folder, to be searched before those in
    /// `OPENCL_CACHE_PREBUILT`.
    pub fn prebuilt(mut self, path: impl AsRef<Path>) -> Self {
        self.settings.prebuilt.insert(0, Prebuilt::Path(absolute(path.as_ref())));
        self
    }

    /// Adds a [bundle](crate::Bundle) that is part of the executable, from `include_bytes!`.
    pub fn prebuilt_bytes(mut self, bundle: &'static [u8]) -> Self {
        self.settings.prebuilt.insert(0, Prebuilt::Embedded(bundle));
        self
    }

    /// Whether to keep NVIDIA's machine code as well as its PTX: `OPENCL_CACHE_NATIVE`. By default it
    /// is kept, wherever there is a worker to test it.
    pub fn native_code(mut self, keep: bool) -> Self {
        self.settings.keeps_native_code = keep;
        self
    }

    /// Saves no program that compiles faster than this, for applications that generate many
    /// kernels to use once.
    pub fn min_compile_time(mut self, time: Duration) -> Self {
        self.settings.min_compile_time = time;
        self
    }

    /// Bytes that join every key, for an input that the cache cannot see.
    pub fn salt(mut self, salt: impl AsRef<[u8]>) -> Self {
        self.settings.salt = salt.as_ref().to_vec();
        self
    }

    /// Adds to the environment variables that are part of the key. A final `*` stands for any
    /// ending.
    pub fn key_variable(mut self, name: impl Into<String>) -> Self {
        self.settings.key_variables.push(name.into());
        self
    }

    /// The URL of a shared store: `OPENCL_CACHE_REMOTE`. It is used only with a key.
    ///
    /// ```
    /// # use opencl_cache::{ProgramCache, SigningKey};
    /// # let public_key = SigningKey::generate("farm")?.public_key();
    /// let cache = ProgramCache::builder()
    ///     .remote("redis://cache.farm.example:6379")
    ///     .remote_public_key(public_key)
    ///     .build();
    /// # Ok::<(), opencl_cache::Error>(())
    /// ```
    #[cfg(feature = "remote")]
    pub fn remote(mut self, url: impl Into<String>) -> Self {
        self.settings.remote.url = Some(url.into());
        self
    }

    /// Trusts what this key has signed, besides the keys in `OPENCL_CACHE_REMOTE_PUBLIC_KEYS`.
    #[cfg(feature = "remote")]
    pub fn remote_public_key(mut self, key: crate::PublicKey) -> Self {
        self.settings.remote.public_keys.push(key);
        self
    }

    /// Signs and uploads what is compiled here: `OPENCL_CACHE_REMOTE_SIGNING_KEY_FILE`.
    #[cfg(feature = "remote")]
    pub fn remote_signing_key(mut self, key: crate::SigningKey) -> Self {
        self.settings.remote.signing_key = Some(key);
        self
    }

    /// How long a build waits for the remote store: `OPENCL_CACHE_REMOTE_TIMEOUT`. The default is
    /// two seconds.
    #[cfg(feature = "remote")]
    pub fn remote_timeout(mut self, limit: Duration) -> Self {
        self.settings.remote.timeout = limit;
        self
    }

    /// Makes the cache. This cannot fail, and touches neither the disk nor a driver.
    pub fn build(self) -> ProgramCache {
        ProgramCache { shared: Arc::new(Shared::new(self.settings)), unsaved: Arc::default() }
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt_as("Builder", f)
    }
}
