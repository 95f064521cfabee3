//! The lines for `opencl-cache run --report`. Each has its text, an event's name and the microseconds
//! saved, with tabs between them.

use std::env;
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::time::Duration;

use log::Level;
use opencl_cache::Report;
use opencl_cache::layer::worker_trouble;

use crate::settings;

/// The tool knows these by their names.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// A loader that the layer can get at has been used.
    Reached,
    Off,
    /// The text names a file that has a loader built in.
    #[cfg(preloadable)]
    OutOfReach,
    /// The application's own copy of the library takes care of a program.
    LeftAlone,
    /// The text says why no worker went first.
    NoWorker,
    Warning,
    Hit,
    Compiled,
    Crashed,
    Uncached,
    Guarded,
    Refused,
    Unguarded,
    QueryRefused,
}

pub fn note(event: Event) {
    append("", event, Duration::ZERO);
}

#[cfg(preloadable)]
pub fn out_of_reach(file: &str) {
    append(file, Event::OutOfReach, Duration::ZERO);
}

pub fn warning(text: impl Display) {
    append(format_args!("warning: {text}"), Event::Warning, Duration::ZERO);
}

/// Says what has become of one program.
pub fn program(event: Event, label: &str, outcome: impl Display) {
    let level = if matches!(event, Event::Guarded) { Level::Trace } else { Level::Debug };
    log::log!(level, "{label}: {outcome}");
    append_program(format_args!("{label}: {outcome}"), event, Duration::ZERO);
}

pub fn built(label: &str, report: &Report) {
    let event = if report.reason().is_none() { Event::Hit } else { Event::Compiled };
    append_program(format_args!("{label}: {report}"), event, report.time_saved());
}

pub fn uncached(why: &str) {
    program(Event::Uncached, "a program", format_args!("left to the driver ({why})"));
}

fn append_program(text: impl Display, event: Event, saved: Duration) {
    append(text, event, saved);
    if let Some(why) = worker_trouble(settings::cache()) {
        append(why, Event::NoWorker, Duration::ZERO);
    }
}

fn append(text: impl Display, event: Event, saved: Duration) {
    if let Some(path) = env::var_os("OPENCL_CACHE_LAYER_REPORT") {
        let text = text.to_string().replace(['\n', '\t'], " ");
        // The line goes out in one write, because other processes append too.
        let line = format!("{text}\t{event:?}\t{}\n", saved.as_micros());
        let file = File::options().append(true).open(path);
        let _ = file.and_then(|mut file| file.write_all(line.as_bytes()));
    }
}
