use super::init::own_invocation;
use super::settings::executable;
use crate::base::environment;
use crate::base::files::absolute;
use crate::steps::{Settings, Shared};
use crate::store::Prebuilt;
use crate::{Mode, ProgramCache, worker};
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

/// Configures a [`ProgramCache`].
///
/// Many settings can also be made with an environment variable, which each method names. What you
/// set here wins over the variable, except that `OPENCL_CACHE_MODE=off` always wins.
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
    /// Makes a cache with the default settings and those of the environment. This cannot fail, and
    /// it touches neither the disk nor a driver.
    pub fn new() -> Self {
        Self::builder().build()
    }

    /// Starts from the same settings as [`new`](Self::new), and lets you change them.
    pub fn builder() -> Builder {
        environment::note();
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
    /// Sets the folder in which binaries are kept, as `OPENCL_CACHE_DIR` does. The default is
    /// `opencl-cache` in the user's cache folder.
    pub fn dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.settings.dir = Some(absolute(dir.as_ref()).into());
        self
    }

    /// Gives this application a part of the folder to itself, with a size limit of its own. The
    /// tool reaches that part with `--namespace`.
    pub fn namespace(mut self, name: impl Into<String>) -> Self {
        self.settings.namespace = Some(name.into());
        self
    }

    /// Uses the folder even if other users can write to it, and lets them use the files that this
    /// cache makes.
    ///
    /// Whoever can write to the folder can run code in this application.
    pub fn allow_shared_dir(mut self, allow: bool) -> Self {
        self.settings.allows_shared_dir = allow;
        self
    }

    /// Sets what the cache may do, as `OPENCL_CACHE_MODE` does.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.settings.mode = mode;
        self
    }

    /// Sets the folder's size limit in bytes, as `OPENCL_CACHE_MAX_SIZE` does. Past the limit, the
    /// least recently used entries are removed. The default is 1 GiB, or a higher limit that the folder
    /// was last written with. The limit of a [shared folder](Self::allow_shared_dir) is lowered only by
    /// [`ProgramCache::prune`].
    pub fn max_size(mut self, bytes: u64) -> Self {
        self.settings.max_size = Some(bytes);
        self
    }

    /// Sets how long a worker may spend on one compile, save or load, as `OPENCL_CACHE_TIMEOUT`
    /// does. Time spent suspended does not count.
    ///
    /// By default the limit is ten minutes, but a compile that may still be at work is never cut short.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.settings.timeout = Some(limit);
        self
    }

    /// Names the executable to start as a worker, as `OPENCL_CACHE_WORKER` does. It can be the
    /// `opencl-cache` tool, or any program that calls [`init`](crate::init), and it must use the
    /// same release of this crate.
    ///
    /// This is for plug-ins and tests, which have no `main` of their own.
    pub fn worker(mut self, path: impl AsRef<Path>) -> Self {
        self.settings.worker = Some(executable(path.as_ref()));
        self
    }

    /// Makes every driver call in this process, whatever `init` and the environment say.
    pub fn no_worker(mut self) -> Self {
        self.settings.worker = None;
        self
    }

    /// Makes a build fail with [`Error::NoWorker`](crate::Error::NoWorker) if no worker can be
    /// started. By default the cache then carries on in this process.
    pub fn require_worker(mut self, require: bool) -> Self {
        self.settings.requires_worker = require;
        self
    }

    /// Sets how many programs [`ProgramCache::build_all`] builds at once. The default depends on
    /// the cores, the memory and the driver. A higher number also allows that many workers.
    pub fn jobs(mut self, jobs: usize) -> Self {
        self.settings.jobs = Some(jobs.max(1));
        self
    }

    /// Adds a [bundle](crate::Bundle), or another cache's folder, in which to look for entries. It
    /// is never written to. It is searched after the cache's own folder, and before the paths in
    /// `OPENCL_CACHE_PREBUILT`.
    pub fn prebuilt(mut self, path: impl AsRef<Path>) -> Self {
        self.settings.prebuilt.insert(0, Prebuilt::Path(absolute(path.as_ref())));
        self
    }

    /// Adds a [bundle](crate::Bundle) that `include_bytes!` has made part of the executable.
    pub fn prebuilt_bytes(mut self, bundle: &'static [u8]) -> Self {
        self.settings.prebuilt.insert(0, Prebuilt::Embedded(bundle));
        self
    }

    /// Sets whether to keep NVIDIA's machine code, as `OPENCL_CACHE_NATIVE` does.
    ///
    /// NVIDIA's own binaries are PTX, which the driver must still assemble, so they save only half
    /// the compile time. By default the cache keeps the assembled code too, if there is a worker to
    /// test it.
    pub fn native_code(mut self, keep: bool) -> Self {
        self.settings.keeps_native_code = keep;
        self
    }

    /// Sets whether to keep *recipes*, as `OPENCL_CACHE_RECIPES` does. A recipe is a request as it was
    /// given, its source included.
    ///
    /// By default they are kept, except in a [shared folder](Self::allow_shared_dir). With them,
    /// [`ProgramCache::warm`] can compile for a new driver, and after a miss idle cores compile the
    /// programs that came next last time.
    pub fn recipes(mut self, keep: bool) -> Self {
        self.settings.keeps_recipes = keep;
        self
    }

    /// Leaves a program unsaved if it compiles faster than this. That suits applications which
    /// generate many kernels and use each once.
    pub fn min_compile_time(mut self, time: Duration) -> Self {
        self.settings.min_compile_time = time;
        self
    }

    /// Adds these bytes to every key. Use it for an input that the cache cannot see: when the bytes
    /// change, every program is compiled again.
    pub fn salt(mut self, salt: impl AsRef<[u8]>) -> Self {
        self.settings.salt = salt.as_ref().to_vec();
        self
    }

    /// Makes an environment variable part of the key, besides those that the driver is known to
    /// read. A final `*` in the name stands for any ending.
    pub fn key_variable(mut self, name: impl Into<String>) -> Self {
        self.settings.key_variables.push(name.into());
        self
    }

    /// Sets the URL of a store on Redis or S3, as `OPENCL_CACHE_REMOTE` does. The store is used
    /// only if there is also a public key or a signing key.
    ///
    /// This needs the feature `remote`.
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

    /// Trusts the entries that this key's owner has signed. The keys in
    /// `OPENCL_CACHE_REMOTE_PUBLIC_KEYS` are trusted too.
    ///
    /// This needs the feature `remote`.
    #[cfg(feature = "remote")]
    pub fn remote_public_key(mut self, key: crate::PublicKey) -> Self {
        self.settings.remote.public_keys.push(key);
        self
    }

    /// Signs and uploads what is compiled here, as `OPENCL_CACHE_REMOTE_SIGNING_KEY_FILE` does.
    ///
    /// This needs the feature `remote`.
    #[cfg(feature = "remote")]
    pub fn remote_signing_key(mut self, key: crate::SigningKey) -> Self {
        self.settings.remote.signing_key = Some(key);
        self
    }

    /// Sets how long a build waits for the remote store, as `OPENCL_CACHE_REMOTE_TIMEOUT` does. The
    /// default is two seconds.
    ///
    /// This needs the feature `remote`.
    #[cfg(feature = "remote")]
    pub fn remote_timeout(mut self, limit: Duration) -> Self {
        self.settings.remote.timeout = limit;
        self
    }

    /// Makes the cache. This cannot fail, and touches neither the disk nor a driver.
    pub fn build(mut self) -> ProgramCache {
        // What comes before `init` runs in a worker too, and must not start a worker of its own.
        self.settings.worker.take_if(|_| worker::is_started_as_worker());
        ProgramCache { shared: Arc::new(Shared::new(self.settings)), unsaved: Arc::default() }
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt_as("Builder", f)
    }
}
