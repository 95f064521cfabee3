//! A worker's process and its pipes.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::path::Path;
use std::process::ExitStatus;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, process, thread};

use serde::Serialize;
use tempfile::TempDir;

use super::launch::Launch;
use super::protocol::{self, Setup};
use crate::base::sync::{lock, poll};
use crate::os::{self, Child, Ending, Output, OwnFile};
use crate::policy::{Event, Input};
use crate::store::scratch_in;

/// How long to wait for a write to a worker, and for a worker to end.
const GRACE: Duration = Duration::from_secs(5);
/// How long to wait for what is sure to happen at once, unless another process holds it up.
const MOMENT: Duration = Duration::from_millis(200);
const LAST_WORDS: usize = 2000;
/// The room that a private driver cache needs. On a full disk, PoCL fails to compile.
const PRIVATE_CACHE_SIZE: u64 = 64 << 20;

/// A worker's process. Dropping this ends the worker.
pub(super) struct Process {
    input: Arc<OwnFile>,
    state: Arc<Mutex<State>>,
    heard: Receiver<Input>,
    dead_since: Option<Instant>,
    _scratch: Option<TempDir>,
}

pub(super) struct Killer(Arc<Mutex<State>>);

/// What the threads that listen to the worker share with its owner.
struct State {
    child: Child,
    output: Output,
    /// How the worker has ended. Once that is known, the process's id may be another's.
    status: Option<ExitStatus>,
}

impl Process {
    /// `spare_folder` is where the private driver cache goes if the temporary folder cannot take it.
    pub fn spawn(launch: &Launch, spare_folder: Option<&Path>) -> io::Result<Self> {
        // Without a folder, the worker can still do all but save quickly and keep machine code.
        let temporary = env::temp_dir();
        let parents = [Some(&*temporary), spare_folder].into_iter().flatten();
        let has_room = |folder| os::free_space(folder).is_none_or(|free| free > PRIVATE_CACHE_SIZE);
        let mut parents =
            parents.filter(|parent| launch.cache_variable.is_some() && has_room(parent));
        let scratch = parents.find_map(|parent| scratch_in(parent, None).ok());
        let mut environment = launch.environment.clone();
        if let Some((variable, scratch)) = launch.cache_variable.zip(scratch.as_ref()) {
            environment.push((variable.into(), scratch.path().into()));
            environment.extend(
                launch.cache_switches.iter().map(|(name, value)| (name.into(), value.into())),
            );
        }

        // Listed before and after, because other threads open and close files meanwhile.
        let mut inherited = os::inheritable_files();
        let (child, pipes) =
            os::spawn_worker(&launch.invocation, protocol::ARGUMENT, &environment)?;
        inherited.extend(os::inheritable_files());
        let scratch_path = scratch.as_ref().map(|dir| dir.path().into());
        let setup = Setup { application: process::id(), inherited, scratch: scratch_path };

        let [input, replies, errors] = pipes.map(OwnFile::new);
        let state = Arc::new(Mutex::new(State { child, output: Output::default(), status: None }));
        let (sender, heard) = mpsc::channel();
        let [for_replies, for_errors] = [(); 2].map(|()| Arc::clone(&state));
        let process =
            Self { input: input.into(), state, heard, dead_since: None, _scratch: scratch };
        let thread = || thread::Builder::new().name("opencl-cache-worker".to_owned());
        thread().spawn(move || keep_last_words(errors, &for_errors))?;
        thread().spawn(move || listen(replies, &for_replies, &sender))?;
        process.send(&setup);
        Ok(process)
    }

    /// A message that does not arrive shows as the worker's death or silence.
    pub fn send(&self, message: &impl Serialize) {
        let (input, bytes) = (Arc::clone(&self.input), protocol::encode(message));
        let (sender, written) = mpsc::channel();
        // On a thread, because writing to a stopped worker blocks.
        let _ = thread::Builder::new().spawn(move || {
            os::block_broken_pipe();
            sender.send((&*input).write_all(&bytes))
        });
        let _ = written.recv_timeout(GRACE);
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
        let status = lock(&self.state).status()?;
        let is_overdue = self.dead_since.get_or_insert_with(Instant::now).elapsed() > GRACE;
        is_overdue.then(|| Input::Exit(Some((os::ending(status, true), status.to_string()))))
    }

    pub fn is_usable(&self) -> bool {
        self.input.get().is_ok() && lock(&self.state).status().is_none()
    }

    /// Does not wait for the worker to be gone, as dropping it does.
    pub fn kill(&self) {
        lock(&self.state).kill();
    }

    /// What kills the worker from another thread.
    pub fn killer(&self) -> Killer {
        Killer(Arc::clone(&self.state))
    }

    pub fn clear_output(&self) {
        let state = &mut *lock(&self.state);
        if state.status().is_none() {
            state.output.tail.clear();
        }
    }

    /// The end of what the worker has printed, if anything.
    pub fn last_words(&self) -> Option<String> {
        let state = lock(&self.state);
        let words = String::from_utf8_lossy(os::split_report(&state.output.tail).0);
        Some(words.trim().replace("\r\n", "\n")).filter(|words| !words.is_empty())
    }

    fn was_short_of_room(&self) -> bool {
        let signs = ["out of memory", "bad_alloc", "No space left"];
        self.last_words().is_some_and(|words| signs.iter().any(|sign| words.contains(sign)))
    }
}

impl Killer {
    pub fn kill(&self) {
        lock(&self.0).kill();
    }

    pub fn is_for(&self, process: &Process) -> bool {
        Arc::ptr_eq(&self.0, &process.state)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        end(&self.state, Duration::ZERO);
    }
}

impl State {
    fn kill(&mut self) {
        if self.status().is_none() {
            self.child.kill();
        }
    }

    fn status(&mut self) -> Option<ExitStatus> {
        self.status = self.status.or_else(|| self.child.status(&self.output));
        self.status
    }
}

fn keep_last_words(mut errors: OwnFile, state: &Mutex<State>) {
    let mut buffer = [0; 4096];
    loop {
        let length = match errors.read(&mut buffer) {
            Ok(length @ 1..) => length,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            _ => return lock(state).output.is_closed = true,
        };
        let tail = &mut lock(state).output.tail;
        tail.extend_from_slice(&buffer[..length]);
        tail.drain(..tail.len().saturating_sub(LAST_WORDS));
    }
}

/// Passes on what the worker says, and reaps it even if nobody listens any more.
fn listen(replies: OwnFile, state: &Mutex<State>, sender: &Sender<Input>) {
    let mut replies = BufReader::new(replies);
    let greeting = protocol::read_greeting(&mut replies);
    // An executable that is no worker says no farewell.
    let mut has_called_exit = greeting.is_none();
    if let Some(greeting) = greeting {
        poll(MOMENT, || lock(state).child.note_greeting().then_some(()));
        let _ = sender.send(Input::Greeting(greeting));
        while let Ok(event) = protocol::read(&mut replies) {
            has_called_exit |= matches!(event, Event::Exiting);
            let _ = sender.send(Input::Event(event));
        }
    }
    let exit =
        end(state, GRACE).map(|status| (os::ending(status, has_called_exit), status.to_string()));
    let _ = sender.send(Input::Exit(exit));
}

/// The worker's own exit status, if it ends within `patience`. Otherwise it is killed.
fn end(state: &Mutex<State>, patience: Duration) -> Option<ExitStatus> {
    let status = poll(patience, || lock(state).status());
    lock(state).kill();
    poll(MOMENT, || {
        let state = &mut *lock(state);
        (state.output.is_closed && state.child.reap()).then_some(())
    });
    status
}
