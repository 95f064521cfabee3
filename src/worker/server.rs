//! The worker's side.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufReader, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use std::{env, thread};

use super::protocol::{self, Envelope, Event};
use crate::crash::process_id;
use crate::os;
use crate::sync::lock;

const IDLE_LIMIT: Duration = Duration::from_secs(5);

static LINE: OnceLock<Mutex<Line>> = OnceLock::new();

/// The line to the application.
struct Line {
    replies: File,
    /// Restarts the watchdog's clock with a limit, or stops it.
    clock: Sender<Duration>,
    limit: Duration,
    may_outlive: bool,
    /// What is being done now is worth finishing alone.
    carries_on: bool,
    is_orphan: bool,
    scratch: Option<OsString>,
}

/// True before `init` is reached as well, so that a worker never starts one of its own.
pub(crate) fn is_started_as_worker() -> bool {
    env::args_os().nth(1).is_some_and(|argument| argument == protocol::ARGUMENT)
}

pub(crate) fn is_worker() -> bool {
    LINE.get().is_some()
}

/// Whether this is a worker whose death the application would see, so that it needs no marker.
pub(crate) fn is_witnessed() -> bool {
    LINE.get().is_some_and(|line| !lock(line).carries_on)
}

/// Tells the application how far the job has come. Outside a worker it does nothing.
pub(crate) fn announce(event: Event) {
    let Some(mut line) = LINE.get().map(lock) else { return };
    match event {
        Event::Opening | Event::Step(..) => drop(line.clock.send(line.limit)),
        Event::Done(_) => drop(line.clock.send(Duration::MAX)),
        Event::Compiled => line.carries_on = line.may_outlive,
        Event::Extracted | Event::TimedOut => {}
    }
    // An application that has gone is noticed by the reader.
    let _ = protocol::encode(&event).and_then(|bytes| line.replies.write_all(&bytes));
}

/// Does jobs until the application goes or none comes for a while.
pub(crate) fn serve(mut work: impl FnMut(&[u8]) -> Vec<u8>) -> ! {
    if let Ok((line, envelopes)) = connect() {
        while let Ok(Envelope { assignment, scratch }) = envelopes.recv_timeout(IDLE_LIMIT) {
            let mut state = lock(line);
            state.scratch = scratch;
            state.limit = assignment.limit;
            state.may_outlive = assignment.may_outlive;
            state.carries_on = assignment.may_outlive && assignment.is_backlog;
            if state.is_orphan && !state.carries_on {
                break;
            }
            drop(state);
            announce(Event::Done(work(&assignment.job)));
        }
    }
    leave()
}

fn connect() -> io::Result<(&'static Mutex<Line>, Receiver<Envelope>)> {
    let (requests, replies) = os::detach_worker()?;
    protocol::greet(&replies, process_id())?;
    let (clock, limits) = mpsc::channel();
    let line = LINE.get_or_init(|| {
        let limit = Duration::MAX;
        Mutex::new(Line {
            replies,
            clock,
            limit,
            may_outlive: false,
            carries_on: false,
            is_orphan: false,
            scratch: None,
        })
    });

    thread::Builder::new().spawn(move || {
        let mut limit = Duration::MAX;
        loop {
            match limits.recv_timeout(limit) {
                Ok(next) => limit = next,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    announce(Event::TimedOut);
                    leave();
                }
            }
        }
    })?;

    let (sender, envelopes) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut requests = BufReader::new(requests);
        let mut has_backlog = false;
        while let Ok(envelope) = protocol::read::<Envelope>(&mut requests) {
            has_backlog = envelope.assignment.is_backlog && envelope.assignment.may_outlive;
            let _ = sender.send(envelope);
        }
        let mut state = lock(line);
        state.is_orphan = true;
        if !state.carries_on && !has_backlog {
            drop(state);
            leave();
        }
    })?;
    Ok((line, envelopes))
}

fn leave() -> ! {
    if let Some(scratch) = LINE.get().and_then(|line| lock(line).scratch.take()) {
        let _ = fs::remove_dir_all(scratch);
    }
    os::exit_now()
}

/// The folder that the application made for this worker.
pub(crate) fn scratch() -> Option<std::path::PathBuf> {
    lock(LINE.get()?).scratch.clone().map(Into::into)
}
