//! The worker's side: it takes jobs, reports on them, keeps their time limit, and knows when to
//! leave.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{LazyLock, Mutex, OnceLock};
use std::time::Duration;
use std::{env, thread};

use super::deadline::{Deadline, TICK, TimeLimit};
use super::jobs::{Event, Job, Reply, Role};
use super::protocol::{self, Message, Setup};
use super::queue::Queue;
use super::stack::with_stack;
use crate::crash::process_id;
use crate::os;
use crate::sync::lock;

const IDLE_LIMIT: Duration = Duration::from_secs(5);

static SERVER: OnceLock<Server> = OnceLock::new();

struct Server {
    replies: Mutex<File>,
    scratch: Option<PathBuf>,
    /// `None` between jobs.
    deadline: Mutex<Option<Deadline>>,
    /// Whether the latest job is past its compile.
    has_compiled: AtomicBool,
}

/// True before `init` is reached as well, so that a worker never starts one of its own.
pub(crate) fn is_started_as_worker() -> bool {
    static ANSWER: LazyLock<bool> = LazyLock::new(|| {
        env::args_os().nth(1).is_some_and(|argument| argument == protocol::ARGUMENT)
    });
    *ANSWER
}

pub(crate) fn is_worker() -> bool {
    SERVER.get().is_some()
}

/// The folder that the application made for this worker.
pub(crate) fn scratch() -> Option<&'static Path> {
    SERVER.get()?.scratch.as_deref()
}

/// Tells the application how far the job has come. Outside a worker it does nothing.
pub(crate) fn announce(event: Event) {
    let Some(server) = SERVER.get() else { return };
    if let Some(deadline) = &mut *lock(&server.deadline) {
        deadline.observe(&event);
    }
    if matches!(event, Event::Compiled(_)) {
        server.has_compiled.store(true, Ordering::SeqCst);
    }
    // An application that has gone is noticed by `read_jobs`.
    let _ = lock(&server.replies).write_all(&protocol::encode(&event));
}

/// It waits for no lock, because the other threads have been ended already.
fn announce_exit() {
    if let Some(Ok(mut replies)) = SERVER.get().map(|server| server.replies.try_lock()) {
        let _ = replies.write_all(&protocol::encode(&Event::Exiting));
    }
}

/// Does jobs until the application goes or none comes for a while.
pub(crate) fn serve(work: impl Fn(&Job) -> Reply + Sync) -> ! {
    let Ok((server, messages)) = connect() else { leave() };
    let mut queue = Queue::new(messages);
    while let Some(job) = queue.next(IDLE_LIMIT) {
        *lock(&server.deadline) = Some(Deadline::new(TimeLimit::new(job.settings.timeout)));
        announce(Event::Begun);
        let reply = with_stack(job.stack_size, || os::watch_for_exit(announce_exit, || work(&job)));
        *lock(&server.deadline) = None;
        queue.end_job();
        announce(Event::Done(reply));
    }
    leave()
}

fn connect() -> io::Result<(&'static Server, Receiver<Message<Job>>)> {
    let (requests, replies) = os::take_streams()?;
    protocol::greet(&replies, process_id())?;
    let mut requests = BufReader::new(requests);
    let Setup { inherited, scratch, is_background } = protocol::read(&mut requests)?;
    let server = SERVER.get_or_init(|| Server {
        replies: Mutex::new(replies),
        scratch: scratch.map(Into::into),
        deadline: Mutex::new(None),
        has_compiled: AtomicBool::new(false),
    });
    os::detach_worker(is_background);
    os::release_files(&inherited)?;

    let (sender, messages) = mpsc::channel();
    thread::Builder::new().spawn(move || read_messages(server, requests, &sender))?;
    thread::Builder::new().spawn(move || keep_time(server))?;
    Ok((server, messages))
}

/// Passes messages on until the application goes. Then the worker leaves, unless it has saves to
/// finish.
fn read_messages(server: &Server, mut requests: impl Read, messages: &Sender<Message<Job>>) {
    let (mut may_outlive, mut is_background) = (false, false);
    while let Ok(message) = protocol::read::<Message<Job>>(&mut requests) {
        if let Message::Job(job) = &message {
            may_outlive = job.settings.worker_may_outlive;
            is_background = job.role() != Role::Foreground;
            server.has_compiled.store(false, Ordering::SeqCst);
        }
        let _ = messages.send(message);
    }
    let is_saving = is_background || server.has_compiled.load(Ordering::SeqCst);
    if !(may_outlive && is_saving) {
        leave();
    }
}

/// The worker keeps its own time limit, because the application may be gone.
fn keep_time(server: &Server) {
    loop {
        thread::sleep(TICK);
        let passed =
            lock(&server.deadline).as_mut().and_then(|deadline| deadline.tick(os::cpu_time));
        announce(passed.map_or(Event::Heartbeat, Event::TimedOut));
        if passed.is_some() {
            leave();
        }
    }
}

fn leave() -> ! {
    if let Some(scratch) = scratch() {
        let _ = fs::remove_dir_all(scratch);
    }
    os::exit_now()
}
