//! The layer's one cache, and its log.

use std::io::{self, Write};
use std::sync::{LazyLock, OnceLock};
use std::{env, panic};

use log::{Level, LevelFilter};
use opencl_cache::{Mode, ProgramCache};

use crate::report::{self, Event};

static CACHE: LazyLock<ProgramCache> = LazyLock::new(|| {
    // The logger and the hook belong to this library's own copy of `std` and `log`.
    let level = env::var("OPENCL_CACHE_LAYER_LOG").ok().and_then(|level| level.trim().parse().ok());
    let printed = level.unwrap_or(LevelFilter::Off);
    if log::set_logger(LOGGER.get_or_init(|| Logger { printed })).is_ok() {
        log::set_max_level(printed.max(LevelFilter::Warn));
    }
    panic::set_hook(Box::new(|panic| log::error!("{panic}")));
    let mut builder = opencl_cache::layer::builder().allow_shared_dir(
        env::var_os("OPENCL_CACHE_LAYER_SHARED").is_some_and(|value| value == "1"),
    );
    if let Ok(namespace) = env::var("OPENCL_CACHE_LAYER_NAMESPACE") {
        builder = builder.namespace(namespace);
    }
    builder.build()
});

/// Returns whether the layer has anything to do.
pub fn start() -> bool {
    let is_on = cache().mode() != Mode::Off;
    report::note(if is_on { Event::Reached } else { Event::Off });
    #[cfg(unix)]
    restore_layers();
    is_on
}

pub fn cache() -> &'static ProgramCache {
    &CACHE
}

/// ocl-icd cuts `OPENCL_LAYERS` short as it reads it, so a child process would lose this layer.
#[cfg(unix)]
fn restore_layers() {
    let Some(listed) = env::var_os("OPENCL_LAYERS") else { return };
    let [others, ours] = opencl_cache::layer::loaded_layers();
    let is_ours =
        |layer: std::path::PathBuf| ours.iter().any(|own| own.file_name() == layer.file_name());
    if !listed.is_empty()
        && !env::split_paths(&listed).any(is_ours)
        && let Ok(whole) = env::join_paths(others.iter().chain(&ours))
    {
        // SAFETY: for a variable that exists, the C library replaces one pointer and frees nothing, so
        // another thread reads either value.
        unsafe { env::set_var("OPENCL_LAYERS", whole) };
    }
}

static LOGGER: OnceLock<Logger> = OnceLock::new();

/// Prints what the user has asked for, and adds the warnings to the report.
struct Logger {
    printed: LevelFilter,
}

impl log::Log for Logger {
    /// Shows only our own log, because the storage clients' logs may show credentials.
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("opencl_cache")
    }

    fn log(&self, record: &log::Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        if record.level() <= Level::Warn {
            report::warning(record.args());
        }
        if record.level() <= self.printed {
            let _ = writeln!(io::stderr(), "opencl-cache: {}", record.args());
        }
    }

    fn flush(&self) {}
}
