//! The life of one worker as the application sees it. No I/O: `client.rs` feeds it what happens.

use std::time::Duration;

use super::deadline::{TICK, TimeLimit};
use super::jobs::{Event, Reply};
use crate::crash::{CrashKeys, Evidence, Failure, Step};
use crate::os::Ending;

/// The bounds on how long a worker may take to greet, or go without a heartbeat.
const MIN_SILENCE: Duration = Duration::from_secs(10);
const MAX_SILENCE: Duration = Duration::from_secs(60);

/// The step that a worker is in, and whom a failure of it counts against.
type CurrentStep = Option<(Step, CrashKeys)>;

pub(crate) struct Supervisor {
    state: State,
    /// The worker's [process id](crate::crash::process_id).
    process: u64,
    silence: Duration,
    max_silence: Duration,
}

#[derive(Clone, Copy)]
enum State {
    Starting,
    Idle,
    Working(CurrentStep),
    Dead,
}

pub(crate) enum Input {
    Nothing,
    /// The worker's process id, or what is wrong with its greeting.
    Greeting(Result<u64, String>),
    Event(Event),
    /// The process has ended, in this way and with this status, if we could learn them.
    Exit(Option<(Ending, String)>),
}

/// What the one who waits for a worker needs to know.
#[derive(Clone, Debug)]
pub(crate) enum News {
    /// It has greeted, and takes jobs.
    Ready,
    /// The job is over. A worker that could not be started for now counts as [`Reply::Unable`].
    Replied(Reply),
    Died(Death),
    /// Its save has passed the budget, and it has ended itself.
    OverBudget,
    /// The executable is of no use as a worker. The text completes "the worker ...".
    Unavailable(String),
}

#[derive(Clone, Debug)]
pub(crate) struct Death {
    pub step: CurrentStep,
    /// `None` if it was ended from outside, which says nothing about the driver.
    pub evidence: Option<Evidence>,
    pub process: u64,
    /// Completes "the worker ...".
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
        Self { state: State::Starting, process: 0, silence: Duration::ZERO, max_silence }
    }

    /// Takes what has happened after a wait of `waited`.
    pub fn advance(&mut self, waited: Duration, input: Input) -> Option<News> {
        use State::{Dead, Idle, Starting, Working};

        // A wait of more than a tick means that the application was suspended.
        let waited = waited.min(TICK);
        let is_silent = matches!(input, Input::Nothing);
        self.silence = if is_silent { self.silence + waited } else { Duration::ZERO };

        let (state, news) = match (self.state, input) {
            (Starting, Input::Greeting(Ok(process))) => {
                self.process = process;
                (Idle, Some(News::Ready))
            }
            (Starting, Input::Greeting(Err(problem))) => (Dead, Some(News::Unavailable(problem))),
            (_, Input::Exit(exit)) => (Dead, Some(self.ended(exit))),
            _ if self.silence > self.max_silence => (Dead, Some(self.fell_silent())),
            (_, Input::Event(Event::TimedOut(limit))) => {
                let detail = format!("did not finish within the time limit of {limit:?}");
                (Dead, Some(self.died(Some(Evidence::Timeout(limit)), detail)))
            }
            (_, Input::Event(Event::OverBudget)) => (Dead, Some(News::OverBudget)),
            (_, Input::Event(Event::Done(reply))) => (Idle, Some(News::Replied(reply))),

            (Idle, Input::Event(Event::Begun)) => (Working(None), None),
            (Working(_), Input::Event(Event::Step(step, keys))) => {
                (Working(Some((step, keys))), None)
            }
            (state, _) => (state, None),
        };
        self.state = state;
        news
    }

    fn ended(&self, exit: Option<(Ending, String)>) -> News {
        match (self.state, exit) {
            (_, Some((Ending::Killed, status))) => {
                self.died(None, format!("was killed from outside ({status})"))
            }
            (State::Starting, _) => {
                News::Unavailable("did not greet; does it call opencl_cache::init()?".to_owned())
            }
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

    fn fell_silent(&self) -> News {
        let limit = self.max_silence;
        match self.state {
            State::Starting => News::Unavailable(format!(
                "did not greet within {limit:?}; does it call opencl_cache::init() first?"
            )),
            // A hanging driver does not stop the heartbeat, so somebody has stopped the process.
            _ => self.died(None, format!("was stopped for more than {limit:?}")),
        }
    }

    fn died(&self, evidence: Option<Evidence>, detail: String) -> News {
        let step = match self.state {
            State::Working(step) => step,
            State::Starting | State::Idle | State::Dead => None,
        };
        News::Died(Death { step, evidence, process: self.process, detail })
    }
}
