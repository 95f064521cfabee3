//! A worker's main job: compile for one device, and save what it has proven.

use std::ffi::OsString;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::compile::{Compiled, Objects, Site};
use super::job::Outcome;
use super::load::{load, prove};
use super::nvidia::Harvest;
use super::plan::Plan;
use super::shared::{COMPILER_STACK, Shared};
use crate::config::Settings;
use crate::crash::{CrashHistory, Proof, Step};
use crate::digest::Digest;
use crate::key::BinaryKind;
use crate::request::Policy;
use crate::spec::ProgramSpec;
use crate::store::{Bucket, CacheDir, Entry};
use crate::sync::poll;
use crate::worker::{self, Event};
use crate::{Context, Error, Mode, Reason, ReasonKind, os};

/// The name of the lock that a worker holds until its save is over.
pub(super) const SAVE_LOCK: &str = "save";

#[derive(Serialize, Deserialize)]
pub(super) struct CompileJob {
    spec: ProgramSpec,
    /// The inputs as the application saw them.
    stamp: Digest,
    saving: Saving,
    cache_buster: Option<u64>,
    uses_objects: bool,
    settings: SentSettings,
}

/// In the background the driver's own cache answers, so the first compile's time comes along.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Saving {
    No,
    /// The application waits for the compile.
    Now,
    /// In the background, by which time another may have saved it.
    IfMissing(Duration),
    /// In the background, after whatever save is under way.
    Replace(Duration),
}

/// The settings that concern a worker. Those of the remote store stay with the application.
#[derive(Serialize, Deserialize)]
struct SentSettings {
    dir: Option<OsString>,
    namespace: Option<String>,
    allows_shared_dir: bool,
    max_size: u64,
    is_read_only: bool,
    is_rebuild: bool,
    keeps_native_code: bool,
    min_compile_time: Duration,
    timeout: Duration,
    salt: Vec<u8>,
}

impl CompileJob {
    pub fn new(plan: &Plan, saving: Saving, cache_buster: Option<u64>, uses_objects: bool) -> Self {
        let settings = &plan.shared.settings;
        let settings = SentSettings {
            dir: settings.dir.clone().map(Into::into),
            namespace: settings.namespace.clone(),
            allows_shared_dir: settings.allows_shared_dir,
            max_size: settings.max_size,
            is_read_only: plan.mode == Mode::ReadOnly,
            is_rebuild: plan.mode == Mode::Rebuild,
            keeps_native_code: settings.keeps_native_code,
            min_compile_time: settings.min_compile_time,
            timeout: plan.limit,
            salt: settings.salt.clone(),
        };
        Self {
            spec: plan.spec.clone(),
            stamp: plan.inputs.stamp,
            saving,
            cache_buster,
            uses_objects,
            settings,
        }
    }

    pub fn run(self, context: Context, key_variables: Vec<String>) -> Outcome {
        let Self { spec, stamp, saving, cache_buster, uses_objects, settings } = self;
        let shared = Arc::new(Shared::new(settings.received(key_variables)));
        let Ok(plan) = Plan::new(&shared, context, None, spec, Policy::default()) else {
            return Outcome::Failed;
        };
        let objects = if uses_objects { Objects::LoadAndSave } else { Objects::Ignore };
        let make = || plan.make(stamp, saving, cache_buster, objects);
        if matches!(saving, Saving::No | Saving::Now) { make() } else { at_low_priority(make) }
    }
}

impl SentSettings {
    fn received(self, key_variables: Vec<String>) -> Settings {
        Settings {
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
            timeout: self.timeout,
            salt: self.salt,
            key_variables,
            ..Settings::default()
        }
    }
}

/// A worker's plan has one device.
impl Plan {
    fn make(
        &self,
        stamp: Digest,
        saving: Saving,
        cache_buster: Option<u64>,
        objects: Objects,
    ) -> Outcome {
        let target = &self.targets[0];
        let key = self.subject(target, BinaryKind::Executable).key;

        // Taken before the compile is announced, while the application still keeps others out.
        let patience =
            if matches!(saving, Saving::Replace(_)) { self.limit / 2 } else { Duration::ZERO };
        let folder = self.folder().ok().filter(|_| saving != Saving::No);
        let lock =
            folder.map(|folder| poll(patience, || folder.try_lock(key, SAVE_LOCK).transpose()));
        let standing = self.standing(target, BinaryKind::Executable);
        let permission = match &lock {
            Some(None) => Err(pending_elsewhere()),
            _ if self.inputs.stamp != stamp => {
                Err(Reason::new(ReasonKind::Uncacheable, "a header changed since the request"))
            }
            _ => self.may_save(target, &standing),
        };
        match (&permission, saving) {
            (Err(reason), Saving::IfMissing(_) | Saving::Replace(_)) => {
                return Outcome::NotSaved(reason.clone().into());
            }
            (Ok(folder), Saving::IfMissing(_)) if folder.path(Bucket::Entries, key).exists() => {
                return Outcome::Saved;
            }
            _ => {}
        }

        let site = Site {
            context: &self.context,
            devices: &self.all_devices(),
            targets: &[target],
            cache_buster,
            objects,
        };
        let harvest = self.forms().contains(&BinaryKind::Native).then(Harvest::begin).flatten();
        let mut compiled = match self.compile(site) {
            Ok(compiled) => compiled,
            Err(Error::Build { code, options, logs }) => {
                let log = logs.into_iter().map(|log| log.text).collect();
                return Outcome::DoesNotCompile { code, options, log };
            }
            Err(_) => return Outcome::Failed,
        };
        worker::announce(Event::Compiled);

        let permission = match saving {
            Saving::No => return Outcome::Compiled(compiled.time),
            Saving::Now => self.is_worth_saving(compiled.time).and(permission),
            Saving::IfMissing(first_time) | Saving::Replace(first_time) => {
                compiled.time = first_time;
                permission
            }
        };
        let save = || self.save_proven(&compiled, &standing, permission.clone()?, harvest.as_ref());
        let is_unawaited = saving == Saving::Now && target.identity.vendor().saves_slowly;
        let saved = if is_unawaited { at_low_priority(save) } else { save() };
        saved.map_or_else(|reason| Outcome::NotSaved(reason.into()), |()| Outcome::Saved)
    }

    fn save_proven(
        &self,
        compiled: &Compiled,
        standing: &CrashHistory,
        folder: &CacheDir,
        harvest: Option<&Harvest>,
    ) -> Result<(), Reason> {
        let entry = self.prepare_entry(compiled, 0, &self.targets[0], standing, folder)?;
        worker::announce(Event::Extracted);
        // Before the trial load, which may add to the driver's files.
        let image = harvest.map(|harvest| harvest.image(entry.binary()));
        self.keep_proven(&entry, standing, folder)?;
        if let Some(image) = image {
            // The program is saved either way, and a failure is on record.
            let _ = self.save_native(image, &entry);
        }
        Ok(())
    }

    fn save_native(&self, image: Option<Vec<u8>>, ptx: &Entry) -> Result<(), Reason> {
        let standing = self.standing(&self.targets[0], BinaryKind::Native);
        let folder = self.may_save(&self.targets[0], &standing)?;
        let entry =
            image.and_then(|image| Entry::new(standing.subject.key, &image, &ptx.metadata).ok());
        let entry = entry.ok_or_else(|| {
            self.refuse(
                Step::Save,
                &[standing.subject],
                "found no machine code in the driver's cache",
            )
        })?;
        self.guard().succeeded(Step::Save, &standing);
        self.keep_proven(&entry, &standing, folder)
    }

    /// Keeps an entry only after it has loaded.
    fn keep_proven(
        &self,
        entry: &Entry,
        standing: &CrashHistory,
        folder: &CacheDir,
    ) -> Result<(), Reason> {
        let entries = [(&self.targets[0].device, entry)];
        let canary = self.guard().watch(Step::Load, &[standing.subject]);
        let proven = load(&self.context, &entries, &self.spec.options)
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

/// On a thread that ends with the work, since a priority once lowered cannot be raised.
fn at_low_priority<T: Send>(work: impl Fn() -> T + Sync) -> T {
    let lowered = || {
        os::lower_thread_priority();
        work()
    };
    thread::scope(|scope| {
        match thread::Builder::new().stack_size(COMPILER_STACK).spawn_scoped(scope, lowered) {
            Ok(thread) => thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => work(),
        }
    })
}
