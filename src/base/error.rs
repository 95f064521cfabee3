use std::fmt::{self, Write as _};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::codes::{INSTALL_HINT, describe_code};

/// The result of this crate's fallible calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error that the caller must act on.
///
/// Trouble with the cache never makes a build fail. It is given as a [`Reason`](crate::Reason) in
/// the report.
///
/// ```
/// # use opencl_cache::{Context, Device, Error, ProgramCache};
/// # let folder = tempfile::tempdir()?;
/// # let cache = ProgramCache::builder().dir(folder.path()).build();
/// # let context = Context::new(&[Device::first()?])?;
/// let error = cache.build(&context, "kernel void k() { oops; }").unwrap_err();
/// assert!(matches!(error, Error::Build { .. }));
/// assert_eq!(error.code(), Some(-11));
/// assert!(error.build_logs()[0].text().contains("oops"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// There is no OpenCL library, driver or device.
    #[non_exhaustive]
    NoDevice {
        /// Which of them is missing.
        cause: String,
    },

    /// The input cannot be used as it is.
    #[non_exhaustive]
    InvalidInput {
        /// What is wrong, and what to do about it.
        problem: String,
    },

    /// A file or folder could not be read or written.
    #[non_exhaustive]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the operating system said. It is also this error's [source](std::error::Error::source).
        cause: Arc<io::Error>,
    },

    /// The source does not compile or link.
    #[non_exhaustive]
    Build {
        /// OpenCL's error code.
        code: i32,
        /// The options that the request gave.
        options: String,
        /// What the driver wrote, per device.
        logs: Vec<BuildLog>,
    },

    /// The driver's compiler crashes or hangs on this program.
    #[non_exhaustive]
    CompilerCrashed {
        /// The device's name.
        device: String,
        /// How the compiler failed, with its last words where a worker heard them.
        detail: String,
        /// When the compile will be tried again. `None`: once the program or the driver changes,
        /// or when a worker can go first.
        retry_in: Option<Duration>,
    },

    /// The [application's own binary](crate::Request::binary) cannot be loaded, and there is no source
    /// to fall back to.
    #[non_exhaustive]
    BadBinary {
        /// How its load fails or crashes.
        cause: String,
    },

    /// The application [insists on a worker](crate::Builder::require_worker), and has none.
    #[non_exhaustive]
    NoWorker {
        /// Why there is none.
        cause: String,
    },

    /// The program has no kernel of that name.
    #[non_exhaustive]
    NoSuchKernel {
        /// The name asked for.
        name: String,
        /// The program's kernels.
        available: Vec<String>,
    },

    /// An OpenCL call failed.
    #[non_exhaustive]
    Driver {
        /// The function's name.
        call: &'static str,
        /// OpenCL's error code.
        code: i32,
    },

    /// Maintenance was asked of a folder or a remote store that cannot be used.
    #[non_exhaustive]
    Unavailable {
        /// What cannot be used, and why.
        cause: String,
    },
}

impl Error {
    /// OpenCL's error code, where the driver gave one.
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Build { code, .. } | Self::Driver { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// The compiler's output per device. Empty for any error but [`Error::Build`].
    pub fn build_logs(&self) -> &[BuildLog] {
        match self {
            Self::Build { logs, .. } => logs,
            _ => &[],
        }
    }

    pub(crate) fn invalid(problem: impl Into<String>) -> Self {
        Self::InvalidInput { problem: problem.into() }
    }

    pub(crate) fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable { cause: cause.to_string() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoDevice { cause } => write!(f, "no OpenCL device: {cause}. {INSTALL_HINT}"),
            Self::InvalidInput { problem } => f.write_str(problem),
            Self::Io { path, cause } => write!(f, "{}: {cause}", path.display()),
            Self::Build { code, options, logs } => {
                f.write_str(&describe_build(*code, options, logs))
            }
            Self::CompilerCrashed { device, detail, retry_in } => {
                write!(f, "the compiler of {device} {detail}\n{}", describe_retry(*retry_in))
            }
            Self::BadBinary { cause } => write!(f, "the binary cannot be used: {cause}"),
            Self::NoWorker { cause } => write!(f, "a worker is required, but {cause}"),
            Self::NoSuchKernel { name, available } => {
                write!(f, "the program has no kernel named {name:?}; it has {available:?}")
            }
            Self::Driver { call, code } => write!(f, "{call} failed with {}", describe_code(*code)),
            Self::Unavailable { cause } => f.write_str(cause),
        }
    }
}

// Not derived, because a derived source would be the `Arc`, which callers cannot downcast to `io::Error`.
impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        if let Self::Io { cause, .. } = self { Some(&**cause) } else { None }
    }
}

/// What one device's compiler wrote about a failed build.
#[derive(Clone, Debug)]
pub struct BuildLog {
    pub(crate) device: String,
    pub(crate) text: String,
}

impl BuildLog {
    /// The device's name.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// The log as the driver wrote it.
    pub fn text(&self) -> &str {
        &self.text
    }
}

/// Gives an I/O error its path.
pub(crate) trait AtPath<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> AtPath<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { path: path.to_owned(), cause: Arc::new(cause) })
    }
}

fn describe_build(code: i32, options: &str, logs: &[BuildLog]) -> String {
    let mut text = format!("the build failed with {}", describe_code(code));
    if !options.is_empty() {
        let _ = write!(text, " (options: {options})");
    }
    for log in logs.iter().filter(|log| !log.text.trim().is_empty()) {
        let _ = write!(text, "\non {}:\n{}", log.device, log.text.trim_end());
    }
    text
}

fn describe_retry(retry_in: Option<Duration>) -> String {
    let when = match retry_in {
        Some(Duration::ZERO) => return "The next build will try the compile again.".to_owned(),
        Some(wait) => format!("in {}", humantime::format_duration(wait)),
        None => "when the program or the driver changes".to_owned(),
    };
    format!(
        "The compile will be tried again {when}. \
         To try now, set OPENCL_CACHE_MODE=rebuild or run `opencl-cache retry`."
    )
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn the_source_of_an_io_error_is_the_systems_own() {
        let error = io::Result::<()>::Err(io::ErrorKind::NotFound.into()).at(Path::new("a.cl"));
        let error = error.unwrap_err();
        let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
        assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::NotFound));
    }
}
