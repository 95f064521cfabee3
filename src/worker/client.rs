//! The application's handle on one worker: a process, and the supervisor that follows it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::deadline::{TICK, TimeLimit};
use super::jobs::{Job, Reply};
use super::launch::Launch;
use super::process::Process;
use super::supervisor::{News, Supervisor};
use crate::base::sync::{PerProcess, lock};

/// How long an executable that did not work as a worker is left alone.
const BACKOFF: Duration = Duration::from_secs(300);

/// Such an executable, with when and why it failed.
type Unfit = (PathBuf, Instant, String);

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
    ) -> Result<Self, News> {
        let executable = &launch.invocation.executable;
        lock(UNFIT.get()).retain(|(_, since, _)| since.elapsed() < BACKOFF);
        if let Some((.., why)) = lock(UNFIT.get()).iter().find(|(unfit, ..)| unfit == executable) {
            return Err(News::Unavailable(why.clone()));
        }
        let (problem, is_its_fault) = match Process::spawn(launch, spare_folder) {
            Ok(process) => {
                let supervisor = Supervisor::new(limit);
                let mut worker = Self { launch: launch.clone(), process, supervisor };
                match worker.wait() {
                    News::Ready => return Ok(worker),
                    News::Unavailable(problem) => (problem, true),
                    news => return Err(news),
                }
            }
            Err(error) => (
                format!("cannot be started: {error}"),
                matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied),
            ),
        };
        let why = format!("{} {problem}", executable.display());
        log::warn!("the worker {why}");
        if is_its_fault {
            lock(UNFIT.get()).push((executable.clone(), Instant::now(), why.clone()));
            return Err(News::Unavailable(why));
        }
        // A shortage of descriptors or memory may be over at the next try.
        Err(News::Replied(Reply::Unable(why)))
    }

    /// Hands an idle worker a job, and waits for its end.
    pub fn run(&mut self, job: &Job) -> News {
        self.process.clear_output();
        self.process.send(job);
        self.wait()
    }

    fn wait(&mut self) -> News {
        let mut news = loop {
            let started = Instant::now();
            let input = self.process.receive(TICK);
            if let Some(news) = self.supervisor.advance(started.elapsed(), input) {
                break news;
            }
        };
        if !matches!(news, News::Ready | News::Replied(_)) {
            self.process.kill();
        }
        if let News::Died(death) = &mut news
            && let Some(words) = self.process.last_words()
        {
            death.detail += &format!("; the worker's last output:\n{words}");
        }
        news
    }
}
