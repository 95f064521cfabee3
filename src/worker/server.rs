//! The worker's side: it takes jobs, reports on them, keeps their time limit, and knows when to
//! leave.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::time::Duration;
use std::{env, thread};

use super::jobs::{Job, Task};
use super::protocol::{self, Setup};
use crate::base::rules::TimeLimit;
use crate::base::stack::with_stack;
use crate::base::sync::lock;
use crate::crash::process_id;
use crate::os;
use crate::policy::{Deadline, Event, Reply, TICK};

const IDLE_LIMIT: Duration = Duration::from_secs(5);

static SERVER: OnceLock<Server> = OnceLock::new();

struct Server {
    replies: Mutex<File>,
    scratch: Option<PathBuf>,
    /// The time limit of the present job, or `None` between jobs.
    deadline: Mutex<Option<Deadline>>,
}

/// True before `init` is reached as well, so that a worker never starts one of its own.
pub(crate) fn is_started_as_worker() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        env::args_os().nth(1).is_some_and(|argument| argument == protocol::ARGUMENT)
    });
    *ANSWER
}

/// The folder that holds this worker's private driver cache, if it has one.
pub(crate) fn scratch() -> Option<&'static Path> {
    SERVER.get()?.scratch.as_deref()
}

/// Tells the application how far the job has come. Outside a worker it does nothing.
pub(crate) fn announce(event: Event) {
    let Some(server) = SERVER.get() else { return };
    if let (Some(deadline), Event::Step(step, _)) = (&mut *lock(&server.deadline), &event) {
        deadline.begin_step(*step);
    }
    // An application that has gone is noticed by `read_jobs`.
    let _ = lock(&server.replies).write_all(&protocol::encode(&event));
}

/// Says that `exit` was called. This waits for no lock, because the other threads have been ended
/// already.
fn announce_exit() {
    if let Some(Ok(mut replies)) = SERVER.get().map(|server| server.replies.try_lock()) {
        let _ = replies.write_all(&protocol::encode(&Event::Exiting));
    }
}

/// Does jobs until the application goes or none comes for a while.
pub(crate) fn serve(work: impl Fn(&Job) -> Reply + Sync) -> ! {
    let Ok((server, jobs)) = connect() else { leave() };
    let mut patience = IDLE_LIMIT;
    while let Ok(job) = jobs.recv_timeout(patience) {
        let limit = TimeLimit::new(job.settings.timeout);
        *lock(&server.deadline) = Some(Deadline::new(limit, job.allowance));
        let reply = with_stack(job.stack_size, || os::watch_for_exit(announce_exit, || work(&job)));
        *lock(&server.deadline) = None;
        // An application that is suspended now still wants its save afterwards.
        patience = match (&job.task, &reply) {
            (Task::Compile(task), Reply::Compiled(done)) if task.saves && done.doubt.is_none() => {
                Duration::MAX
            }
            _ => IDLE_LIMIT,
        };
        announce(Event::Done(reply));
    }
    leave()
}

fn connect() -> io::Result<(&'static Server, Receiver<Job>)> {
    if !os::has_own_user_as_caller() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    os::reset_signals();
    os::leave_parent()?;
    let (requests, replies) = os::take_streams()?;
    protocol::greet(&replies, process_id())?;
    let mut requests = BufReader::new(requests);
    let Setup { application, inherited, scratch } = protocol::read(&mut requests)?;
    let server = SERVER.get_or_init(|| Server {
        replies: Mutex::new(replies),
        scratch: scratch.map(Into::into),
        deadline: Mutex::new(None),
    });
    os::release_files(&inherited)?;

    let (sender, jobs) = mpsc::channel();
    thread::Builder::new().spawn(move || read_jobs(requests, &sender))?;
    thread::Builder::new().spawn(move || keep_time(server, application))?;
    Ok((server, jobs))
}

/// Passes jobs on until the application goes. Then the worker leaves, whatever it is doing.
fn read_jobs(mut requests: impl Read, jobs: &Sender<Job>) {
    while let Ok(job) = protocol::read(&mut requests) {
        let _ = jobs.send(job);
    }
    leave()
}

/// The worker keeps its own time, because only it can see whether it is using the processor.
fn keep_time(server: &Server, application: u32) {
    // A child that the application has forked keeps our pipe open. From inside a sandbox, the
    // application may be out of sight.
    let is_in_sight = os::process_exists(application);
    loop {
        thread::sleep(TICK);
        if is_in_sight && !os::process_exists(application) {
            leave();
        }
        let tick = lock(&server.deadline).as_mut().map(|deadline| deadline.tick(os::cpu_time));
        match tick {
            None => {}
            Some(None) => announce(Event::Heartbeat),
            Some(Some(last)) => {
                announce(last);
                leave();
            }
        }
    }
}

fn leave() -> ! {
    if let Some(scratch) = scratch() {
        let _ = fs::remove_dir_all(scratch);
    }
    os::exit_now()
}
