//! A worker's process and its pipes.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use serde::Serialize;
use tempfile::TempDir;

use super::jobs::{Event, Role};
use super::launch::Launch;
use super::protocol::{self, Setup};
use super::supervisor::Input;
use crate::os::{self, Child, Ending};
use crate::store::scratch_in;
use crate::sync::{lock, poll};

/// How long to wait for a write to a worker, and for a worker to end.
const GRACE: Duration = Duration::from_secs(5);
const LAST_WORDS: u64 = 2000;
/// Under a lower `ulimit -f`, a driver that prints much could be killed for it.
const ROOM_FOR_OUTPUT: u64 = 16 << 20;

/// Dropping it closes the worker's input, at which the worker leaves.
pub(super) struct Process {
    pub inbox: Inbox,
    child: Arc<Mutex<Child>>,
    heard: Receiver<Input>,
    dead_since: Option<Instant>,
    /// A file and not a pipe, so that a worker which outlives us can go on writing.
    output: Option<File>,
    _scratch: Option<TempDir>,
}

/// The worker's input.
#[derive(Clone)]
pub(super) struct Inbox(Arc<Mutex<File>>);

impl Process {
    pub fn spawn(launch: &Launch) -> io::Result<Self> {
        let output = tempfile::tempfile().ok().filter(|_| os::file_size_limit() >= ROOM_FOR_OUTPUT);
        let errors = output.as_ref().map(File::try_clone).transpose()?;
        // Without the folder, the worker can still do all but keep machine code.
        let scratch = launch.has_scratch.then(|| scratch_in(&env::temp_dir(), None).ok()).flatten();
        let mut environment = launch.environment.clone();
        environment.extend(scratch.iter().flat_map(|dir| Launch::scratch_variables(dir.path())));

        // Listed before and after, because other threads open and close files meanwhile.
        let mut inherited = os::inheritable_files();
        let (child, input, replies) =
            os::spawn_worker(&launch.invocation, protocol::ARGUMENT, &environment, errors)?;
        inherited.extend(os::inheritable_files());

        // Our threads outlast the caches, and must not have their code unloaded under them.
        if !os::is_part_of_executable() {
            os::keep_loaded(Self::spawn as *const _);
        }
        let child = Arc::new(Mutex::new(child));
        let (sender, heard) = mpsc::channel();
        let listener = Arc::clone(&child);
        let listening = thread::Builder::new()
            .name("opencl-cache-worker".to_owned())
            .spawn(move || listen(replies, &listener, &sender));
        listening.inspect_err(|_| _ = end(&child, Duration::ZERO))?;

        let inbox = Inbox(Arc::new(Mutex::new(input)));
        inbox.send(&Setup {
            inherited,
            scratch: scratch.as_ref().map(|dir| dir.path().into()),
            is_background: launch.role != Role::Foreground,
        });
        Ok(Self { inbox, child, heard, dead_since: None, output, _scratch: scratch })
    }

    /// What happens next, within `wait`.
    pub fn receive(&mut self, wait: Duration) -> Input {
        match self.heard.recv_timeout(wait) {
            Ok(Input::Exit(Some((Ending::Crashed, status)))) if self.was_short_of_room() => {
                Input::Exit(Some((Ending::Unclear, status)))
            }
            Ok(input) => input,
            Err(RecvTimeoutError::Timeout) => self.unheard_exit().unwrap_or(Input::Nothing),
            Err(RecvTimeoutError::Disconnected) => Input::Exit(None),
        }
    }

    /// The pipe does not close with the worker if a process that the application started at the
    /// same moment has inherited it.
    fn unheard_exit(&mut self) -> Option<Input> {
        let status = lock(&self.child).try_wait().ok()??;
        let is_overdue = self.dead_since.get_or_insert_with(Instant::now).elapsed() > GRACE;
        is_overdue.then(|| Input::Exit(Some((os::ending(status, true), status.to_string()))))
    }

    pub fn is_alive(&self) -> bool {
        matches!(lock(&self.child).try_wait(), Ok(None))
    }

    pub fn kill(&self) {
        end(&self.child, Duration::ZERO);
    }

    pub fn clear_output(&mut self) {
        if let Some(output) = &mut self.output {
            let _ = output.set_len(0).and_then(|()| output.rewind());
        }
    }

    /// The end of what the worker has printed, if anything.
    pub fn last_words(&mut self) -> Option<String> {
        let output = self.output.as_mut()?;
        let start = output.metadata().ok()?.len().saturating_sub(LAST_WORDS);
        output.seek(SeekFrom::Start(start)).ok()?;
        let mut bytes = Vec::new();
        output.take(LAST_WORDS).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().replace("\r\n", "\n"))
            .filter(|words| !words.is_empty())
    }

    fn was_short_of_room(&mut self) -> bool {
        let signs = ["out of memory", "bad_alloc", "No space left"];
        self.last_words().is_some_and(|words| signs.iter().any(|sign| words.contains(sign)))
    }
}

impl Inbox {
    /// A message that does not arrive shows as the worker's death or silence.
    pub fn send(&self, message: &impl Serialize) {
        let (input, bytes) = (Arc::clone(&self.0), protocol::encode(message));
        let (sender, written) = mpsc::channel();
        // On a thread, because writing to a stopped worker blocks.
        let _ = thread::Builder::new().spawn(move || {
            os::block_broken_pipe();
            sender.send(lock(&input).write_all(&bytes))
        });
        let _ = written.recv_timeout(GRACE);
    }
}

/// Passes on what the worker says, and reaps it even if nobody listens any more.
fn listen(replies: File, child: &Mutex<Child>, sender: &Sender<Input>) {
    let mut replies = BufReader::new(replies);
    let greeting = protocol::read_greeting(&mut replies);
    // An executable that is no worker says no farewell.
    let mut has_called_exit = greeting.is_none();
    if let Some(greeting) = greeting {
        let _ = sender.send(Input::Greeting(greeting));
        while let Ok(event) = protocol::read(&mut replies) {
            has_called_exit |= matches!(event, Event::Exiting);
            let _ = sender.send(Input::Event(event));
        }
    }
    let exit =
        end(child, GRACE).map(|status| (os::ending(status, has_called_exit), status.to_string()));
    let _ = sender.send(Input::Exit(exit));
}

/// The worker's own exit status, if it ends within `patience`. Otherwise it is killed.
fn end(child: &Mutex<Child>, patience: Duration) -> Option<ExitStatus> {
    let ended = || lock(child).try_wait().transpose();
    let status = poll(patience, ended);
    if status.is_none() {
        let _ = lock(child).kill();
        poll(GRACE, ended);
    }
    status?.ok()
}
