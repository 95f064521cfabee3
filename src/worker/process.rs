//! The application's side of one worker.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use tempfile::TempDir;

use super::protocol::{self, Assignment, Envelope, Event};
use crate::crash::{CrashKeys, Evidence, Failure, Step};
use crate::os::{self, Ending};
use crate::sync::{lock, poll};

/// How long a worker gets to greet, to take a job, and to notice its own time limit.
const GRACE: Duration = Duration::from_secs(5);
const LAST_WORDS: u64 = 2000;

/// All that a worker inherits. Drivers read their settings once, so a worker serves only requests
/// that are made in the same surroundings as it was started in.
#[derive(Clone, PartialEq)]
pub(crate) struct Launch {
    executable: PathBuf,
    environment: Vec<(OsString, OsString)>,
    directory: Option<u128>,
    /// A variable that is to name an empty folder of the worker's own.
    scratch_variable: Option<&'static str>,
}

impl Launch {
    /// `driver` is the library of the driver that the worker must find.
    pub fn here_and_now(
        executable: PathBuf,
        driver: Option<&Path>,
        scratch_variable: Option<&'static str>,
    ) -> Self {
        let here = Path::new(".");
        let directory = here.metadata().ok().map(|metadata| os::file_id(here, &metadata));
        let mut environment: Vec<_> = env::vars_os().collect();
        // The Khronos loader, as NVIDIA ships it, cuts this list short in our environment.
        if let Some((_, list)) =
            environment.iter_mut().find(|(name, _)| name == "OCL_ICD_FILENAMES")
            && let Ok(completed) =
                env::join_paths(env::split_paths(list).chain(driver.map(Into::into)))
        {
            *list = completed;
        }
        Self { executable, environment, directory, scratch_variable }
    }
}

pub(crate) enum Progress {
    Compiled,
    Extracted,
    Done(Vec<u8>),
    Died(Death),
}

pub(crate) struct Death {
    /// The last step that the worker began in this job.
    pub during: Option<(Step, CrashKeys)>,
    /// `None` for a worker that was killed from outside.
    pub evidence: Option<Evidence>,
    pub process: u64,
    pub detail: String,
}

impl Death {
    pub fn failure(&self, evidence: Evidence) -> Failure {
        Failure { evidence, process: self.process, detail: self.detail.clone() }
    }
}

enum Heard {
    Greeting(Result<u64, String>),
    Event(Event),
    End(Option<ExitStatus>),
}

/// Dropping it closes the worker's input, at which the worker leaves.
pub(crate) struct Worker {
    pub(super) launch: Launch,
    pub(super) inbox: Inbox,
    child: Arc<Mutex<Child>>,
    heard: Receiver<Heard>,
    /// A file and not a pipe, so that a worker which outlives us can go on writing.
    output: Option<File>,
    process: u64,
    during: Option<(Step, CrashKeys)>,
}

/// The way to hand a worker jobs.
#[derive(Clone)]
pub(super) struct Inbox {
    input: Arc<Mutex<ChildStdin>>,
    scratch: Option<Arc<TempDir>>,
    /// The longest time limit of the jobs that are not done.
    limit: Arc<Mutex<Duration>>,
}

impl Worker {
    /// The error completes "..., but".
    pub(super) fn start(launch: &Launch) -> Result<Self, String> {
        static UNFIT: Mutex<Vec<(PathBuf, String)>> = Mutex::new(Vec::new());

        let executable = &launch.executable;
        if let Some((_, why)) = lock(&UNFIT).iter().find(|(unfit, _)| unfit == executable) {
            return Err(why.clone());
        }
        let (problem, is_lasting) = match Self::spawn(launch) {
            Ok(mut worker) => match worker.await_greeting() {
                Ok(()) => return Ok(worker),
                Err(unfit) => unfit,
            },
            Err(error) => {
                let is_lasting = matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
                );
                (format!("cannot be started: {error}"), is_lasting)
            }
        };
        let why = format!("the worker {} {problem}", executable.display());
        log::warn!("{why}");
        if is_lasting {
            lock(&UNFIT).push((executable.clone(), why.clone()));
        }
        Err(why)
    }

    fn spawn(launch: &Launch) -> io::Result<Self> {
        let output = tempfile::tempfile().ok();
        let mut command = Command::new(&launch.executable);
        command.envs(launch.environment.iter().cloned());
        command.arg(protocol::ARGUMENT).stdin(Stdio::piped()).stdout(Stdio::piped());
        command.stderr(
            output.as_ref().map(File::try_clone).transpose()?.map_or_else(Stdio::null, Stdio::from),
        );
        let mut scratch = None;
        if let Some(variable) = launch.scratch_variable {
            let folder = crate::store::scratch_in(&env::temp_dir(), None)?;
            command.env(variable, folder.path());
            scratch = Some(Arc::new(folder));
        }
        os::prepare_worker(&mut command);

        let mut child = command.spawn()?;
        let pipes = child.stdin.take().zip(child.stdout.take());
        let (input, replies) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let child = Arc::new(Mutex::new(child));
        let (sender, heard) = mpsc::channel();
        let listener = Arc::clone(&child);
        let listening = thread::Builder::new()
            .name("opencl-cache-worker".to_owned())
            .spawn(move || listen(replies, &listener, &sender));
        listening.inspect_err(|_| _ = end(&child, Duration::ZERO))?;

        let inbox = Inbox { input: Arc::new(Mutex::new(input)), scratch, limit: Arc::default() };
        Ok(Self { launch: launch.clone(), inbox, child, heard, output, process: 0, during: None })
    }

    /// The error says what is wrong, and whether that is the executable's own fault.
    fn await_greeting(&mut self) -> Result<(), (String, bool)> {
        let problem = match self.heard.recv_timeout(GRACE) {
            Ok(Heard::Greeting(Ok(process))) => {
                self.process = process;
                return Ok(());
            }
            Ok(Heard::Greeting(Err(problem))) => problem,
            _ => {
                format!("did not greet within {GRACE:?}; does it call opencl_cache::init() first?")
            }
        };
        let was_killed =
            lock(&self.child).try_wait().ok().flatten().map(os::ending) == Some(Ending::Killed);
        end(&self.child, Duration::ZERO);
        Err((problem, !was_killed))
    }

    pub(super) fn is_alive(&self) -> bool {
        matches!(lock(&self.child).try_wait(), Ok(None))
    }

    /// Hands an idle worker a job.
    pub(super) fn begin(&mut self, assignment: Assignment) {
        if let Some(output) = &mut self.output {
            let _ = output.set_len(0).and_then(|()| output.rewind());
        }
        *lock(&self.inbox.limit) = Duration::ZERO;
        self.inbox.send(assignment);
    }

    /// The next news of the current job, or `None` once `patience` has run out.
    pub fn progress(&mut self, patience: Duration) -> Option<Progress> {
        let started = Instant::now();
        let mut has_timed_out = false;
        loop {
            let limit = *lock(&self.inbox.limit);
            // A worker keeps its own time, unless it is stopped.
            let silence = limit.saturating_add(GRACE);
            let patience = patience.saturating_sub(started.elapsed());
            let status = match self.heard.recv_timeout(if has_timed_out {
                silence
            } else {
                silence.min(patience)
            }) {
                Ok(Heard::Event(Event::Compiled)) => return Some(Progress::Compiled),
                Ok(Heard::Event(Event::Extracted)) => return Some(Progress::Extracted),
                Ok(Heard::Event(Event::Done(outcome))) => {
                    self.during = None;
                    return Some(Progress::Done(outcome));
                }
                Ok(Heard::Event(Event::Step(step, subject))) => {
                    self.during = Some((step, subject));
                    continue;
                }
                Ok(Heard::Event(Event::TimedOut)) => {
                    has_timed_out = true;
                    continue;
                }
                Ok(Heard::Event(Event::Opening) | Heard::Greeting(_)) => continue,
                Ok(Heard::End(status)) => status,
                Err(RecvTimeoutError::Timeout) if patience < silence && !has_timed_out => {
                    return None;
                }
                Err(RecvTimeoutError::Timeout) => {
                    has_timed_out = true;
                    end(&self.child, Duration::ZERO)
                }
                Err(RecvTimeoutError::Disconnected) => None,
            };
            return Some(Progress::Died(self.death(status, has_timed_out.then_some(limit))));
        }
    }

    /// Waits for the end of the current job.
    pub fn finish(&mut self) -> Result<Vec<u8>, Death> {
        loop {
            match self.progress(Duration::MAX) {
                Some(Progress::Done(outcome)) => return Ok(outcome),
                Some(Progress::Died(death)) => return Err(death),
                _ => {}
            }
        }
    }

    fn death(&mut self, status: Option<ExitStatus>, timeout: Option<Duration>) -> Death {
        let words = self.last_words().unwrap_or_default();
        let was_short_of_room =
            ["out of memory", "bad_alloc", "No space left"].iter().any(|sign| words.contains(sign));
        let (evidence, mut detail) = match (timeout, status) {
            (Some(limit), _) => (
                Some(Evidence::Timeout(limit)),
                format!("did not finish within the time limit of {limit:?}"),
            ),
            (_, None) => (Some(Evidence::Unclear), "crashed or was interrupted".to_owned()),
            (_, Some(status)) => match os::ending(status) {
                Ending::Killed => (None, format!("was killed from outside ({status})")),
                Ending::Crashed if !was_short_of_room => {
                    (Some(Evidence::Crash), format!("crashed ({status})"))
                }
                _ => (Some(Evidence::Unclear), format!("crashed ({status})")),
            },
        };
        if !words.is_empty() {
            detail = format!("{detail}; the worker's last output:\n{words}");
        }
        Death { during: self.during, evidence, process: self.process, detail }
    }

    fn last_words(&mut self) -> Option<String> {
        let output = self.output.as_mut()?;
        output
            .seek(SeekFrom::Start(output.metadata().ok()?.len().saturating_sub(LAST_WORDS)))
            .ok()?;
        let mut bytes = Vec::new();
        output.take(LAST_WORDS).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned())
    }
}

impl Inbox {
    /// A job that does not arrive shows as the worker's death or silence.
    pub fn send(&self, assignment: Assignment) {
        let mut limit = lock(&self.limit);
        *limit = assignment.limit.max(*limit);
        drop(limit);
        let scratch = self.scratch.as_ref().map(|folder| folder.path().into());
        let Ok(bytes) = protocol::encode(&Envelope { assignment, scratch }) else { return };

        // On a thread, because writing to a stopped worker blocks.
        let (input, (sender, written)) = (Arc::clone(&self.input), mpsc::channel());
        let _ = thread::Builder::new().spawn(move || {
            os::block_broken_pipe();
            sender.send(lock(&input).write_all(&bytes))
        });
        let _ = written.recv_timeout(GRACE);
    }
}

/// Passes on what the worker says, and reaps it even if nobody listens any more.
fn listen(replies: ChildStdout, child: &Mutex<Child>, sender: &Sender<Heard>) {
    let mut replies = BufReader::new(replies);
    let greeting = protocol::read_greeting(&mut replies);
    let has_greeted = greeting.is_ok();
    if !has_greeted {
        // Lets a worker that has just died show how.
        poll(Duration::from_millis(100), || lock(child).try_wait().transpose());
    }
    let _ = sender.send(Heard::Greeting(greeting));
    while let Some(Ok(event)) = has_greeted.then(|| protocol::read(&mut replies)) {
        let _ = sender.send(Heard::Event(event));
    }
    let _ = sender.send(Heard::End(end(child, GRACE)));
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
