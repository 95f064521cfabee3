//! A worker's end of a job. It takes the same steps as the application would, and decides nothing.

use super::compile::compile;
use super::compiled::{Compiled, Site};
use super::derive::{self, Assembled};
use super::load::prove;
use super::policy::Objects;
use super::prepared::{Prepared, RequestSettings};
use super::scope::Scope;
use super::shared::Shared;
use super::{devices, link, save};
use crate::base::query::Differences;
use crate::base::sync::lock;
use crate::crash::{CrashKeys, Step};
use crate::store::Entry;
use crate::worker::{self, CompileJob, Event, Job, Reply, SaveError, SentEntry, Task, announce};
use crate::{Context, Error};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{env, slice};

/// What one job leaves for the next.
enum Held {
    Program(Box<Unsaved>),
    /// For the entry with this checksum.
    MachineCode(u64, Assembled),
}

struct Unsaved {
    shared: Arc<Shared>,
    request: Prepared,
    compiled: Compiled,
    /// The private cache, if it was empty before the compile.
    emptied_cache: Option<&'static Path>,
}

static HELD: Mutex<Option<Held>> = Mutex::new(None);

pub(crate) fn run_job(job: &Job) -> Reply {
    try_job(job).unwrap_or_else(Reply::Unable)
}

/// The error completes "the worker ...".
fn try_job(job: &Job) -> Result<Reply, String> {
    let held = lock(&HELD).take();
    if let Some(directory) = &job.directory {
        let no_entry = |error| format!("cannot enter the working directory: {error}");
        env::set_current_dir(directory).map_err(no_entry)?;
    }
    let (devices, context) = devices::open(job)?;
    let device = devices.first().ok_or("has no device")?;
    let open = |sent: &SentEntry| {
        let entry = Entry::verify(sent.keys.key, sent.bytes.clone());
        entry.map_err(|why| format!("got a bad entry: {why}"))
    };
    Ok(match (&job.task, held) {
        (Task::Compile(task), _) => compile_job(job, task, context),
        (Task::Save(keys), Some(Held::Program(program))) => made(*keys, save_job(*program, *keys)),
        (Task::Save(_), _) => return Err("has no program to save".to_owned()),
        (Task::Try { entries: sent, is_object }, _) => {
            let entries = sent.iter().map(open).collect::<Result<Vec<_>, _>>()?;
            announce(Event::Step(Step::Load, sent.first().ok_or("has nothing to load")?.keys));
            Reply::Tried(prove(&context, &Vec::from_iter(devices.iter().zip(&entries)), *is_object))
        }
        (Task::MachineCode { from, keys, tests_driver }, held) => {
            let own = open(from)?;
            let assembled = match held {
                Some(Held::MachineCode(of, assembled)) if of == own.checksum => Some(assembled),
                _ => None,
            };
            let code = derive::machine_code(
                (&context, device),
                worker::scratch(),
                (&own, assembled),
                *keys,
                *tests_driver,
            );
            made(*keys, code.map(|(entry, differences)| (entry, Some(differences))))
        }
        (Task::Complete { from, keys }, _) => {
            announce(Event::Step(Step::Save, *keys));
            let entry = derive::complete(&context, device, &open(from)?, keys.key);
            made(*keys, entry.map(|entry| (entry, None)))
        }
    })
}

type Made = Result<(Entry, Option<Differences>), SaveError>;

fn made(keys: CrashKeys, made: Made) -> Reply {
    Reply::Made(
        made.map(|(entry, proof)| (SentEntry { keys, bytes: entry.bytes().to_vec() }, proof)),
    )
}

/// A worker's request has one device, and so one target.
fn compile_job(job: &Job, task: &CompileJob, context: Context) -> Reply {
    let (shared, spec) = (Arc::new(Shared::new(job.settings.clone())), task.spec.clone());
    let Ok(request) = Prepared::new(&shared.settings, context, spec, &RequestSettings::default())
    else {
        return Reply::Failed;
    };
    let target = &request.targets[0];
    let emptied_cache =
        worker::scratch().filter(|cache| (target.identity.vendor().empty_cache)(cache));
    let site = Site {
        context: &request.context,
        devices: slice::from_ref(&target.device),
        targets: &(0..1),
        cache_buster: task.cache_buster,
        objects: if task.uses_objects { Objects::LoadAndSave } else { Objects::Ignore },
        monitor: &request.monitor(),
    };
    let mut compiled = match compile(&Scope::new(&shared, &request), site) {
        Ok(compiled) => compiled,
        Err(Error::Build { code, options, logs }) => {
            let log = logs.into_iter().map(|log| log.text).collect();
            return Reply::DoesNotCompile { code, options, log };
        }
        Err(_) => return Reply::Failed,
    };
    if request.inputs.stamp != task.stamp {
        compiled.doubt = Some("a header changed since the request");
    }
    let reply = Reply::Compiled(compiled.summary());
    if task.saves && compiled.doubt.is_none() {
        *lock(&HELD) =
            Some(Held::Program(Box::new(Unsaved { shared, request, compiled, emptied_cache })));
    }
    reply
}

fn save_job(
    Unsaved { shared, request, compiled, emptied_cache }: Unsaved,
    keys: CrashKeys,
) -> Made {
    let scope = Scope::new(&shared, &request);
    let entry = save::make_entry(&scope, 0, keys, &compiled)?;
    let machine_code = request.targets[0].identity.vendor().machine_code.as_ref();
    let find_image = || (machine_code?.find)(emptied_cache?, entry.binary());
    // The load may add to the driver's files, so the image is looked for before it too.
    let image = find_image();
    announce(Event::Step(Step::Load, keys));
    let entries = [(&request.targets[0].device, &entry)];
    let differences = prove(&request.context, &entries, request.spec.is_object)
        .map_err(|why| SaveError::Refused(Step::Load, why))?;

    if machine_code.is_some() {
        let image = image.or_else(find_image);
        *lock(&HELD) = Some(Held::MachineCode(entry.checksum, Assembled { image, differences }));
    }
    if request.spec.is_object && compiled.added_option.is_none() {
        link::keep(&scope, compiled);
    }
    Ok((entry, Some(differences)))
}
