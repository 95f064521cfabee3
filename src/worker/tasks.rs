//! A worker's end of a job. It takes the same steps as the application would, and decides nothing.

use super::devices;
use super::jobs::{CompileJob, Job, Task};
use super::server::{announce, scratch};
use crate::base::keys::{BinaryKind, CrashKeys};
use crate::base::query::Differences;
use crate::base::search::Objects;
use crate::base::step::{Place, Refusal, SaveError, Step};
use crate::base::sync::lock;
use crate::driver::Driver;
use crate::policy::{Event, Reply, SentEntry, WorkerError, permits_object};
use crate::steps::compile::compile;
use crate::steps::derive::{self, Assembled};
use crate::steps::load::prove;
use crate::steps::rehearsal::rehearse;
use crate::steps::{
    CompileArgs, Compiled, InWorker, Prepared, RequestContext, RequestSettings, Shared, link,
    own_binary, save,
};
use crate::store::Entry;
use crate::{Context, Error};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{env, io, slice};

/// What one job leaves for the next.
enum Held {
    Program(Box<Unsaved>),
    /// The machine code of the entry with this checksum.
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

fn try_job(job: &Job) -> Result<Reply, WorkerError> {
    let held = lock(&HELD).take();
    if let Some(directory) = &job.directory {
        let no_entry = |error: io::Error| WorkerError::WorkingDirectory(error.to_string());
        env::set_current_dir(directory).map_err(no_entry)?;
    }
    let (devices, context) = devices::open(job)?;
    let device = devices.first().ok_or(WorkerError::NoDevice)?;
    let open = |sent: &SentEntry| {
        let entry = Entry::verify(sent.keys.key, sent.bytes.clone());
        entry.map_err(|_| WorkerError::BadJob)
    };
    Ok(match (&job.task, held) {
        (Task::Compile(task), _) => compile_job(job, task, context),
        (Task::Save(keys), Some(Held::Program(program))) => made(*keys, save_job(*program, *keys)),
        (Task::Save(_), _) => return Err(WorkerError::BadJob),
        (Task::Try { entries: sent, is_object }, _) => {
            let entries = sent.iter().map(open).collect::<Result<Vec<_>, _>>()?;
            announce(Event::Step(Step::Load, sent.first().ok_or(WorkerError::BadJob)?.keys));
            Reply::Tried(prove(&context, &Vec::from_iter(devices.iter().zip(&entries)), *is_object))
        }
        (Task::TryOwn { keys, binaries, options }, _) => {
            if let Some((cache, driver)) = scratch().zip(Driver::of(device).ok()) {
                (driver.vendor.empty_cache)(cache);
            }
            announce(Event::Step(Step::Load, *keys));
            let binaries: Vec<_> = devices.iter().zip(binaries).collect();
            let loaded = own_binary::load(&context, &binaries, options, true);
            Reply::Tried(loaded.map(|_| Differences::default()).map_err(Refusal::of))
        }
        (Task::Rehearse { spec, step, keys }, _) => {
            let (shared, spec) = (Arc::new(Shared::new(job.settings.clone())), (**spec).clone());
            let request =
                Prepared::new(&shared.settings, context, spec, &RequestSettings::default());
            let outcome = request
                .and_then(|request| rehearse(&request_context(&shared, &request), *step, *keys));
            Reply::Tried(outcome.map(|()| Differences::default()).map_err(Refusal::of))
        }
        (Task::Derive { kind: BinaryKind::Native, from, keys, tests_driver }, held) => {
            let own = open(from)?;
            let assembled = match held {
                Some(Held::MachineCode(of, assembled)) if of == own.checksum => Some(assembled),
                _ => None,
            };
            let code = derive::machine_code(
                (&context, device),
                in_worker(),
                (&own, assembled),
                *keys,
                *tests_driver,
            );
            made(*keys, code.map(|(entry, differences)| (entry, Some(differences))))
        }
        (Task::Derive { from, keys, .. }, _) => {
            announce(Event::Step(Step::Save, *keys));
            let entry = derive::complete(&context, device, &open(from)?, keys.key);
            let proven = entry.and_then(|entry| {
                announce(Event::Step(Step::Load, *keys));
                let proof = prove(&context, &[(device, &entry)], false);
                Ok((entry, Some(proof.map_err(|why| SaveError::Refused(Step::Load, why))?)))
            });
            made(*keys, proven)
        }
    })
}

fn in_worker() -> InWorker {
    InWorker { announce: |step, keys| announce(Event::Step(step, keys)), private_cache: scratch() }
}

fn request_context<'a>(shared: &'a Arc<Shared>, request: &'a Prepared) -> RequestContext<'a> {
    RequestContext { worker: Some(in_worker()), ..RequestContext::new(shared, request) }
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
    let emptied_cache = scratch().filter(|cache| (target.identity.vendor().empty_cache)(cache));
    let args = CompileArgs {
        context: &request.context,
        devices: slice::from_ref(&target.device),
        targets: &(0..1),
        cache_buster: task.cache_buster,
        objects: if task.uses_objects { Objects::LoadAndSave } else { Objects::Ignore },
        permits: &|step, history| permits_object(&request.rules, 0, Place::Worker, step, history),
        monitor: &request.monitor(),
    };
    let mut compiled = match compile(&request_context(&shared, &request), args) {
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
    let cx = request_context(&shared, &request);
    let entry = save::make_entry(&cx, 0, keys, &compiled)?;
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
        link::keep(&cx, compiled);
    }
    Ok((entry, Some(differences)))
}
