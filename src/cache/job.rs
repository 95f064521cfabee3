//! What a worker does: the same steps as the application, in a process that may die.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::compile::{Compiled, Objects, Site};
use super::core::Core;
use super::load::{load, prove};
use super::plan::{Plan, Target};
use super::settings::Settings;
use crate::digest::Digest;
use crate::guard::worker::{self, Event};
use crate::guard::{Proof, Standing, Step, Subject};
use crate::key::{Form, Identity};
use crate::reason::SentReason;
use crate::recipe::Recipe;
use crate::request::Policy;
use crate::store::{Area, Entry, Folder};
use crate::sync::poll;
use crate::{Context, Device, Error, Mode, Platform, Reason, ReasonKind, os};

/// The name of the lock that a worker holds until its save is over.
pub(super) const SAVE_LOCK: &str = "save";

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
    Make(Box<Make>),
    /// Loads one entry per device, and proves the program.
    Try {
        entries: Vec<(Subject, Vec<u8>)>,
        options: String,
    },
}

/// Compiles for one device, and saves if told to.
#[derive(Serialize, Deserialize)]
pub(super) struct Make {
    pub recipe: Recipe,
    /// The inputs as the application saw them.
    pub stamp: Digest,
    pub saving: Saving,
    pub detour: Option<u64>,
    pub uses_objects: bool,
    pub dir: Option<OsString>,
    pub namespace: Option<String>,
    pub allows_shared_dir: bool,
    pub max_size: u64,
    pub is_read_only: bool,
    pub is_rebuild: bool,
    pub keeps_native_code: bool,
    pub min_compile_time: Duration,
    pub limit: Duration,
    pub salt: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Saving {
    No,
    /// The application waits for the compile.
    Now,
    /// From a queue, by which time another may have saved it.
    IfMissing,
    /// After whatever save is under way.
    Replace,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Outcome {
    /// It compiled. `Err` says why nothing was saved, if saving was asked for.
    Made(Result<(), SentReason>),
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
        Task::Make(make) => Ok(make.run(context, job.key_variables)),
        Task::Try { entries, options } => {
            let subject =
                entries.first().map(|(subject, _)| *subject).ok_or("has nothing to load")?;
            let verify = |(subject, bytes): (Subject, Vec<u8>)| Entry::verify(subject.key, bytes);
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

impl Make {
    fn run(self, context: Context, key_variables: Vec<String>) -> Outcome {
        let settings = Settings {
            dir: self.dir.map(Into::into),
            namespace: self.namespace,
            allows_shared_dir: self.allows_shared_dir,
            max_size: self.max_size,
            mode: match (self.is_read_only, self.is_rebuild) {
                (true, _) => Mode::ReadOnly,
                (_, true) => Mode::Rebuild,
                _ => Mode::On,
            },
            keeps_native_code: self.keeps_native_code,
            min_compile_time: self.min_compile_time,
            timeout: self.limit,
            salt: self.salt,
            key_variables,
            ..Settings::default()
        };
        let Ok(plan) = Plan::new(
            &Arc::new(Core::new(settings)),
            context,
            None,
            self.recipe,
            Policy::default(),
        ) else {
            return Outcome::Failed;
        };
        let target = &plan.targets[0];
        let key = plan.subject(target, Form::Executable).key;

        // Taken before the compile is announced, while the application still keeps others out.
        let patience = if self.saving == Saving::Replace { self.limit / 2 } else { Duration::ZERO };
        let folder = plan.folder().ok().filter(|_| self.saving != Saving::No);
        let lock =
            folder.map(|folder| poll(patience, || folder.try_lock(key, SAVE_LOCK).transpose()));
        let standing = plan.standing(target, Form::Executable);
        let permission = match &lock {
            Some(None) => Err(pending_elsewhere()),
            _ if plan.inputs.stamp != self.stamp => {
                Err(Reason::new(ReasonKind::Uncacheable, "a header changed since the request"))
            }
            _ => plan.may_save(target, &standing),
        };
        match (&permission, self.saving) {
            (Err(reason), Saving::IfMissing | Saving::Replace) => {
                return Outcome::Made(Err(reason.clone().into()));
            }
            (Ok(folder), Saving::IfMissing) if folder.path(Area::Entries, key).exists() => {
                return Outcome::Made(Ok(()));
            }
            _ => {}
        }

        let objects = if self.uses_objects { Objects::LoadAndSave } else { Objects::Ignore };
        let site = Site {
            context: &plan.context,
            devices: &plan.all_devices(),
            targets: &[target],
            detour: self.detour,
            objects,
        };
        let harvest =
            (plan.forms().contains(&Form::Native)).then(super::native::Harvest::begin).flatten();
        let compiled = match plan.compile(site) {
            Ok(compiled) => compiled,
            Err(Error::Build { code, options, logs }) => {
                return Outcome::DoesNotCompile {
                    code,
                    options,
                    log: logs.into_iter().map(|log| log.text).collect(),
                };
            }
            Err(_) => return Outcome::Failed,
        };
        worker::announce(Event::Compiled);
        if self.saving == Saving::No {
            return Outcome::Made(Ok(()));
        }
        let saved = permission
            .and_then(|folder| plan.save_proven(&compiled, target, &standing, folder, harvest));
        Outcome::Made(saved.map_err(Into::into))
    }
}

impl Plan {
    fn save_proven(
        &self,
        compiled: &Compiled,
        target: &Target,
        standing: &Standing,
        folder: &Folder,
        harvest: Option<super::native::Harvest>,
    ) -> Result<(), Reason> {
        self.is_worth_saving(compiled)?;
        let entry = self.prepare_entry(compiled, 0, target, standing, folder)?;
        worker::announce(Event::Extracted);
        // Before the trial load, which may add to the driver's files.
        let image = harvest.map(|harvest| harvest.image(entry.binary()));
        self.keep_proven(&entry, target, standing, folder)?;

        let standing = self.standing(target, Form::Native);
        if let Some(image) = image.filter(|_| self.may_save(target, &standing).is_ok()) {
            let native =
                image.and_then(|image| Entry::new(standing.subject.key, &image, &entry.about).ok());
            // The program is saved either way, and the failure is on record.
            let _ = match native {
                Some(native) => {
                    self.guard().succeeded(Step::Save, &standing);
                    self.keep_proven(&native, target, &standing, folder)
                }
                None => Err(self.refuse(
                    Step::Save,
                    &[standing.subject],
                    "found no machine code in the driver's cache",
                )),
            };
        }
        Ok(())
    }

    /// Keeps an entry only after it has loaded.
    fn keep_proven(
        &self,
        entry: &Entry,
        target: &Target,
        standing: &Standing,
        folder: &Folder,
    ) -> Result<(), Reason> {
        let entries = [(&target.device, entry)];
        let canary = self.guard().watch(Step::Load, &[standing.subject]);
        let proven = load(&self.context, &entries, &self.recipe.options)
            .and_then(|handle| prove(&handle, &entries));
        drop(canary);
        let loses_argument_names =
            proven.map_err(|why| self.refuse(Step::Load, &[standing.subject], &why))?;
        self.guard().driver_succeeded(Step::Load, standing);
        self.note_proof(entry.key, Proof { checksum: entry.checksum, loses_argument_names });
        self.keep(folder, entry)
    }
}

pub(super) fn pending_elsewhere() -> Reason {
    Reason::new(ReasonKind::SavePending, "an earlier build is still being saved")
}
