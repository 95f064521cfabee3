//! The application's handle on one worker: a process, and the supervisor that follows it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::jobs::Job;
use super::launch::Launch;
use super::process::Process;
use crate::base::rules::TimeLimit;
use crate::base::sync::{PerProcess, lock};
use crate::policy::{Event, Input, Reply, StartError, Supervisor, TICK, WorkerError, WorkerStatus};

/// How long an executable that did not work as a worker is left alone.
const BACKOFF: Duration = Duration::from_secs(300);

/// An executable that did not work as a worker, with when and why it failed.
type Unfit = (PathBuf, Instant, WorkerError);

static UNFIT: PerProcess<Mutex<Vec<Unfit>>> = PerProcess::new();

pub(super) struct Worker {
    pub launch: Launch,
    pub process: Process,
    supervisor: Supervisor,
}

impl Worker {
    /// Starts a worker and waits for its greeting.
    pub fn start(
        launch: &Launch,
        limit: TimeLimit,
        spare_folder: Option<&Path>,
    ) -> Result<Self, WorkerStatus> {
        let executable = &launch.invocation.executable;
        lock(UNFIT.get()).retain(|(_, since, _)| since.elapsed() < BACKOFF);
        if let Some((.., why)) = lock(UNFIT.get()).iter().find(|(unfit, ..)| unfit == executable) {
            return Err(WorkerStatus::Unavailable(why.clone()));
        }
        let (cause, is_its_fault) = match Process::spawn(launch, spare_folder) {
            Ok(process) => {
                let supervisor = Supervisor::new(limit);
                let mut worker = Self { launch: launch.clone(), process, supervisor };
                match worker.wait(&|| {}) {
                    WorkerStatus::Ready => return Ok(worker),
                    WorkerStatus::Unfit(cause) => (cause, true),
                    status => return Err(status),
                }
            }
            Err(error) => (
                StartError::Spawn(error.to_string()),
                matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied),
            ),
        };
        let why = WorkerError::NotStarted { executable: executable.display().to_string(), cause };
        log::warn!("{why}");
        if is_its_fault {
            lock(UNFIT.get()).push((executable.clone(), Instant::now(), why.clone()));
            return Err(WorkerStatus::Unavailable(why));
        }
        // A shortage of descriptors or memory may be over at the next try.
        Err(WorkerStatus::Replied(Reply::Unable(why)))
    }

    /// Hands an idle worker a job, and waits for its end. `on_step` is called as the worker begins a step.
    pub fn run(&mut self, job: &Job, on_step: &dyn Fn()) -> WorkerStatus {
        self.process.clear_output();
        self.process.send(job);
        self.wait(on_step)
    }

    fn wait(&mut self, on_step: &dyn Fn()) -> WorkerStatus {
        let mut status = loop {
            let started = Instant::now();
            let input = self.process.receive(TICK);
            if matches!(input, Input::Event(Event::Step(..))) {
                on_step();
            }
            if let Some(status) = self.supervisor.advance(started.elapsed(), input) {
                break status;
            }
        };
        if !matches!(status, WorkerStatus::Ready | WorkerStatus::Replied(_)) {
            self.process.kill();
        }
        if let WorkerStatus::Died(death) = &mut status
            && let Some(words) = self.process.last_words()
        {
            death.detail += &format!("; the worker's last output:\n{words}");
        }
        status
    }
}
