//! The layer's one cache, and what it says when it is asked to.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::sync::LazyLock;
use std::{env, panic};

use opencl_cache::{Mode, ProgramCache};

static CACHE: LazyLock<ProgramCache> = LazyLock::new(|| {
    // The logger and the hook belong to this library's own copy of `std` and `log`.
    let level = env::var("OPENCL_CACHE_LAYER_LOG").ok().and_then(|level| level.trim().parse().ok());
    if let Some(level) = level.filter(|_| log::set_logger(&Logger).is_ok()) {
        log::set_max_level(level);
    }
    panic::set_hook(Box::new(|panic| log::error!("{panic}")));
    let mut builder = ProgramCache::builder().allow_shared_dir(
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
    // An empty line shows that the layer was reached.
    append(if is_on { "" } else { "the cache is off" });
    is_on
}

pub fn cache() -> &'static ProgramCache {
    &CACHE
}

/// Says what has become of one program.
pub fn report(label: &str, outcome: impl Display) {
    append(format_args!("{label}: {outcome}"));
}

pub fn report_uncached(why: &str) {
    log::debug!("a program is left to the driver: {why}");
    report("a program", format_args!("left to the driver ({why})"));
}

fn append(line: impl Display) {
    if let Some(path) = env::var_os("OPENCL_CACHE_LAYER_REPORT") {
        // The line goes out in one write, because other processes append too.
        let line = line.to_string().replace('\n', " ") + "\n";
        let _ = File::options()
            .append(true)
            .open(path)
            .and_then(|mut file| file.write_all(line.as_bytes()));
    }
}

struct Logger;

impl log::Log for Logger {
    /// Shows only our own log, because the storage clients' logs may show credentials.
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("opencl_cache")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            let _ = writeln!(io::stderr(), "opencl-cache: {}", record.args());
        }
    }

    fn flush(&self) {}
}
