//! The jobs that a worker has been sent and has not begun.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use super::jobs::{Job, Role};
use super::protocol::Message;
use crate::store::{KeyLock, QUEUE_LOCK, REFRESH_LOCK};

pub(super) struct Queue {
    messages: Receiver<Message<Job>>,
    /// Each with the time at which it is to begin.
    jobs: VecDeque<(Instant, Job)>,
    /// By folder and namespace. They tell whoever makes a bundle that saves are still to come.
    marks: HashMap<(Option<OsString>, Option<String>), Option<KeyLock>>,
}

impl Queue {
    pub fn new(messages: Receiver<Message<Job>>) -> Self {
        Self { messages, jobs: VecDeque::new(), marks: HashMap::new() }
    }

    /// The next job, once it is due. All are due when the application has gone. `None` if no job
    /// comes within `patience`.
    pub fn next(&mut self, patience: Duration) -> Option<Job> {
        loop {
            let until = |(due, _): &(Instant, Job)| due.saturating_duration_since(Instant::now());
            match self.messages.recv_timeout(self.jobs.front().map_or(patience, until)) {
                Ok(message) => self.accept(message),
                Err(_) => return self.jobs.pop_front().map(|(_, job)| job),
            }
        }
    }

    pub fn end_job(&mut self) {
        while let Ok(message) = self.messages.try_recv() {
            self.accept(message);
        }
        if self.jobs.is_empty() {
            self.marks.clear();
        }
    }

    fn accept(&mut self, message: Message<Job>) {
        let now = Instant::now();
        let Message::Job(job) = message else {
            return self.jobs.iter_mut().for_each(|(due, _)| *due = now);
        };
        if job.role() != Role::Foreground {
            let purpose = if job.role() == Role::Saver { QUEUE_LOCK } else { REFRESH_LOCK };
            let folder = (job.settings.dir.clone(), job.settings.namespace.clone());
            self.marks
                .entry(folder)
                .or_insert_with(|| job.settings.open_dir(false).ok()?.mark_queue(purpose));
        }
        self.jobs.push_back((now + job.delay(), job));
    }
}
