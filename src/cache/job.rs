//! The jobs that a worker takes, and the way into one.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::load::{load, prove};
use super::make::CompileJob;
use crate::crash::{CrashKeys, Step};
use crate::digest::Digest;
use crate::key::Identity;
use crate::reason::SentReason;
use crate::store::Entry;
use crate::worker::{self, Event};
use crate::{Context, Device, Platform, os};

static OWN_EXECUTABLE: OnceLock<PathBuf> = OnceLock::new();

/// Lets risky driver calls run in a copy of this executable, so that a driver which crashes or
/// hangs does not take the application with it, not even once.
///
/// Call it first in `main`. In the copy it never returns, and whatever comes before it runs
/// again. It does nothing in a shared library or a set-uid process; a library names a
/// [worker](crate::Builder::worker) instead.
///
/// ```
/// fn main() {
///     opencl_cache::init();
///     // The application starts here.
/// }
/// ```
#[allow(clippy::needless_doctest_main, reason = "where the call stands is the point")]
pub fn init() {
    if os::is_set_uid() || !os::is_part_of_executable() {
        return;
    }
    if worker::is_started_as_worker() {
        let mut contexts = Contexts::default();
        worker::serve(|job| {
            let job =
                postcard::from_bytes(job).map_err(|error| format!("cannot read its job: {error}"));
            let outcome =
                job.and_then(|job| work(job, &mut contexts)).unwrap_or_else(Outcome::Unable);
            postcard::to_stdvec(&outcome).unwrap_or_default()
        });
    }
    if let Ok(executable) = os::own_executable() {
        OWN_EXECUTABLE.get_or_init(|| executable);
    }
}

pub(super) fn own_executable() -> Option<PathBuf> {
    OWN_EXECUTABLE.get().cloned()
}

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    /// Spares the worker from waking other drivers.
    pub platform: String,
    /// The identities of the devices to work on.
    pub devices: Vec<Digest>,
    pub key_variables: Vec<String>,
    pub task: Task,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Task {
    CompileJob(Box<CompileJob>),
    /// Loads one entry per device, and proves the program.
    Try {
        entries: Vec<(CrashKeys, Vec<u8>)>,
        options: String,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Outcome {
    /// It compiled, in this time, and was not to be saved.
    Compiled(Duration),
    Saved,
    NotSaved(SentReason),
    DoesNotCompile {
        code: i32,
        options: String,
        log: String,
    },
    /// Whether argument names are lost, or why the load failed.
    Tried(Result<bool, String>),
    /// An error that is no crash, and that the application had better meet itself.
    Failed,
    /// Completes "the worker ...".
    Unable(String),
}

impl Outcome {
    pub fn decode(bytes: &[u8]) -> Self {
        postcard::from_bytes(bytes)
            .unwrap_or_else(|_| Self::Unable("gave a reply that cannot be read".to_owned()))
    }
}

/// The contexts made so far: on NVIDIA each costs a third of a second.
#[derive(Default)]
struct Contexts(Vec<(Vec<Device>, Context)>);

impl Contexts {
    fn open(&mut self, job: &Job) -> Result<(Vec<Device>, Context), String> {
        worker::announce(Event::Opening);
        let platforms = Platform::all().map_err(|error| format!("has {error}"))?;
        let platforms = platforms.iter().filter(|platform| platform.name() == job.platform);
        let mut available: Vec<_> = platforms.flat_map(Platform::devices).flatten().collect();
        let mut devices = Vec::new();
        for &wanted in &job.devices {
            let is_it = |device: &Device| {
                Identity::of(device, &job.key_variables)
                    .is_ok_and(|identity| identity.digest == wanted)
            };
            let found =
                available.iter().position(is_it).ok_or("does not see the application's device")?;
            devices.push(available.remove(found));
        }
        if let Some(known) = self.0.iter().find(|(known, _)| *known == devices) {
            return Ok(known.clone());
        }
        let context = Context::new(&devices).map_err(|error| format!("has no context: {error}"))?;
        self.0.push((devices.clone(), context.clone()));
        Ok((devices, context))
    }
}

fn work(job: Job, contexts: &mut Contexts) -> Result<Outcome, String> {
    let (devices, context) = contexts.open(&job)?;
    match job.task {
        Task::CompileJob(make) => Ok(make.run(context, job.key_variables)),
        Task::Try { entries, options } => {
            let subject =
                entries.first().map(|(subject, _)| *subject).ok_or("has nothing to load")?;
            let verify = |(subject, bytes): (CrashKeys, Vec<u8>)| Entry::verify(subject.key, bytes);
            let entries: Vec<_> = entries
                .into_iter()
                .map(verify)
                .collect::<Result<_, _>>()
                .map_err(|why| format!("got a bad entry: {why}"))?;
            let entries: Vec<_> = devices.iter().zip(&entries).collect();
            worker::announce(Event::Step(Step::Load, subject));
            Ok(Outcome::Tried(
                load(&context, &entries, &options).and_then(|handle| prove(&handle, &entries)),
            ))
        }
    }
}
