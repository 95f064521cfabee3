//! The life of one worker as the application sees it. No I/O: `worker/client.rs` feeds it what happens.

use std::time::Duration;

use super::deadline::TICK;
use super::replies::{Event, Reply, StartError, WorkerError};
use crate::base::keys::CrashKeys;
use crate::base::rules::TimeLimit;
use crate::base::step::Step;
use crate::crash::{Evidence, Failure};
use crate::os::Ending;

/// The bounds on how long a worker may take to greet, or go without a heartbeat.
const MIN_SILENCE: Duration = Duration::from_secs(10);
const MAX_SILENCE: Duration = Duration::from_secs(60);

/// The step that a worker is in, and whom a failure of it counts against.
type CurrentStep = Option<(Step, CrashKeys)>;

pub(crate) struct Supervisor {
    /// The worker's [process id](crate::crash::process_id), once it has greeted.
    process: Option<u64>,
    step: CurrentStep,
    silence: Duration,
    max_silence: Duration,
}

pub(crate) enum Input {
    Nothing,
    /// The worker's process id, or what is wrong with its greeting.
    Greeting(Result<u64, StartError>),
    Event(Event),
    /// The process has ended, in this way and with this status, if we could learn them.
    Exit(Option<(Ending, String)>),
}

/// What the one who waits for a worker needs to know.
#[derive(Clone, Debug)]
pub(crate) enum WorkerStatus {
    /// The worker has greeted, and takes jobs.
    Ready,
    /// The job is over. A worker that could not be started for now counts as [`Reply::Unable`].
    Replied(Reply),
    Died(Death),
    /// The worker's save has passed the budget, and it has ended itself.
    OverBudget,
    /// The process has not greeted as a worker does.
    Unfit(StartError),
    /// No worker is to be had.
    Unavailable(WorkerError),
}

#[derive(Clone, Debug)]
pub(crate) struct Death {
    pub step: CurrentStep,
    /// What the death proves. `None` if the worker was ended from outside, which says nothing about
    /// the driver.
    pub evidence: Option<Evidence>,
    pub process: u64,
    /// How the worker ended, in the words that a record keeps.
    pub detail: String,
}

impl Death {
    pub fn failure(&self, evidence: Evidence) -> Failure {
        Failure { evidence, process: self.process, detail: self.detail.clone() }
    }
}

impl Supervisor {
    pub fn new(limit: TimeLimit) -> Self {
        let max_silence = limit.duration().clamp(MIN_SILENCE, MAX_SILENCE);
        Self { process: None, step: None, silence: Duration::ZERO, max_silence }
    }

    /// Takes what has happened after a wait of `waited`.
    pub fn advance(&mut self, waited: Duration, input: Input) -> Option<WorkerStatus> {
        // A wait of more than a tick means that the application was suspended.
        let waited = waited.min(TICK);
        let is_silent = matches!(input, Input::Nothing);
        self.silence = if is_silent { self.silence + waited } else { Duration::ZERO };

        match input {
            Input::Greeting(Ok(process)) => {
                self.process = Some(process);
                Some(WorkerStatus::Ready)
            }
            Input::Greeting(Err(problem)) => Some(WorkerStatus::Unfit(problem)),
            Input::Exit(exit) => Some(self.ended(exit)),
            Input::Nothing => (self.silence > self.max_silence).then(|| self.fell_silent()),
            Input::Event(Event::TimedOut(limit)) => {
                let detail = format!("did not finish within the time limit of {limit:?}");
                Some(self.died(Some(Evidence::Timeout(limit)), detail))
            }
            Input::Event(Event::OverBudget) => Some(WorkerStatus::OverBudget),
            Input::Event(Event::Done(reply)) => {
                self.step = None;
                Some(WorkerStatus::Replied(reply))
            }
            Input::Event(Event::Step(step, keys)) => {
                self.step = Some((step, keys));
                None
            }
            Input::Event(Event::Heartbeat | Event::Exiting) => None,
        }
    }

    fn ended(&self, exit: Option<(Ending, String)>) -> WorkerStatus {
        match (self.process, exit) {
            (_, Some((Ending::Killed, status))) => {
                self.died(None, format!("was killed from outside ({status})"))
            }
            (None, _) => WorkerStatus::Unfit(StartError::NoGreeting),
            (_, Some((Ending::Crashed, status))) => {
                self.died(Some(Evidence::Crash), format!("crashed ({status})"))
            }
            (_, Some((Ending::Unclear, status))) => {
                self.died(Some(Evidence::Unclear), format!("crashed ({status})"))
            }
            (_, None) => {
                self.died(Some(Evidence::Unclear), "crashed or was interrupted".to_owned())
            }
        }
    }

    fn fell_silent(&self) -> WorkerStatus {
        let limit = self.max_silence;
        match self.process {
            None => WorkerStatus::Unfit(StartError::LateGreeting(limit)),
            // A hanging driver does not stop the heartbeat, so somebody has stopped the process.
            Some(_) => self.died(None, format!("was stopped for more than {limit:?}")),
        }
    }

    fn died(&self, evidence: Option<Evidence>, detail: String) -> WorkerStatus {
        WorkerStatus::Died(Death {
            step: self.step,
            evidence,
            process: self.process.unwrap_or(0),
            detail,
        })
    }
}
