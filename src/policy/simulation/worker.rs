//! A worker without a process. A real one decides nothing, so this only plays the driver calls of each
//! task, with their faults, to the real [`Supervisor`] and [`Deadline`].

use super::faults::{Call, Fault};
use super::machine::{Binary, Machine};
use crate::base::keys::CrashKeys;
use crate::base::rules::TimeLimit;
use crate::base::step::{Compilation, Place, Refusal, SaveError, Step};
use crate::os::Ending;
use crate::policy::deadline::{Deadline, TICK};
use crate::policy::replies::{Allowance, Event, Reply, SentEntry, StartError, WorkerError};
use crate::policy::supervisor::{Input, Supervisor, WorkerStatus};
use std::collections::VecDeque;
use std::time::Duration;

pub const COMPILATION: Compilation =
    Compilation { time: Duration::from_secs(1), kernels: 1, doubt: None, added_option: None };

pub struct Worker {
    limit: TimeLimit,
    allowance: Allowance,
    supervisor: Supervisor,
    /// What the application will hear, each after waiting so long.
    script: VecDeque<(Duration, Input)>,
}

/// The worker dies here, so its script ends.
pub struct Dies;

impl Worker {
    /// Starts a worker as `worker/client.rs` does.
    pub fn start(machine: &mut Machine, limit: TimeLimit) -> Result<Self, WorkerStatus> {
        let (allowance, script) = Default::default();
        let mut worker = Self { limit, allowance, supervisor: Supervisor::new(limit), script };
        match machine.faults.strike(Call::StartWorker, Place::Worker) {
            Some(Fault::Io) => return Err(WorkerStatus::Replied(Reply::Unable(WorkerError::Gone))),
            Some(Fault::Error) => worker.say(Input::Greeting(Err(StartError::OddGreeting))),
            Some(Fault::Crash) => worker.exit(Ending::Crashed),
            Some(Fault::Killed) => worker.exit(Ending::Killed),
            Some(Fault::Hang) => worker.keep_silent(Duration::from_secs(11)),
            Some(Fault::Slow) => worker.keep_silent(Duration::from_secs(6)),
            None => {}
        }
        worker.say(Input::Greeting(Ok(machine.fresh_number())));
        match worker.wait() {
            WorkerStatus::Ready => Ok(worker),
            WorkerStatus::Unfit(cause) => Err(WorkerStatus::Unavailable(WorkerError::NotStarted {
                executable: String::new(),
                cause,
            })),
            status => Err(status),
        }
    }

    /// Does one job, which is one of the tasks below.
    pub fn run(
        &mut self,
        allowance: Allowance,
        task: impl FnOnce(&mut Self) -> Result<Reply, Dies>,
    ) -> WorkerStatus {
        self.allowance = allowance;
        if let Ok(reply) = task(self) {
            self.announce(Event::Done(reply));
        }
        self.wait()
    }

    pub fn compile(&mut self, machine: &mut Machine, keys: CrashKeys) -> Result<Reply, Dies> {
        Ok(match self.step(machine, Step::Compile, Call::Compile, keys)? {
            Some(Fault::Io) => Reply::Failed,
            Some(_) => Reply::DoesNotCompile { code: -11, options: "".into(), log: "".into() },
            None => {
                machine.compiled_in_worker.insert(keys.key);
                Reply::Compiled(COMPILATION)
            }
        })
    }

    pub fn save(&mut self, machine: &mut Machine, keys: CrashKeys) -> Result<Reply, Dies> {
        if self.step(machine, Step::Save, Call::Save, keys)?.is_some() {
            return Ok(Reply::Made(Err(SaveError::Refused(Step::Save, Refusal::of("")))));
        }
        self.prove_new(machine, keys)
    }

    /// The end of a save, and all of making machine code. An entry's bytes are its binary's number.
    pub fn prove_new(&mut self, machine: &mut Machine, keys: CrashKeys) -> Result<Reply, Dies> {
        let binary = machine.fresh_number();
        let entry = SentEntry { keys, bytes: binary.to_le_bytes().into() };
        Ok(Reply::Made(match self.load(machine, keys, vec![binary])? {
            Reply::Tried(Ok(differences)) => Ok((entry, Some(differences))),
            _ => Err(SaveError::Refused(Step::Load, Refusal::of(""))),
        }))
    }

    pub fn load(
        &mut self,
        machine: &mut Machine,
        keys: CrashKeys,
        binaries: Vec<Binary>,
    ) -> Result<Reply, Dies> {
        if self.step(machine, Step::Load, Call::Load, keys)?.is_some() {
            return Ok(Reply::Tried(Err(Refusal::of(""))));
        }
        machine.verified.insert(binaries);
        Ok(Reply::Tried(Ok(Default::default())))
    }

    /// Plays the script up to the next status.
    fn wait(&mut self) -> WorkerStatus {
        loop {
            let (waited, input) = self.script.pop_front().expect("the supervisor waits for ever");
            if let Some(status) = self.supervisor.advance(waited, input) {
                return status;
            }
        }
    }

    /// Returns the error that the call comes back with, if any.
    fn step(
        &mut self,
        machine: &mut Machine,
        step: Step,
        call: Call,
        keys: CrashKeys,
    ) -> Result<Option<Fault>, Dies> {
        self.announce(Event::Step(step, keys));
        match machine.faults.strike(call, Place::Worker) {
            Some(Fault::Crash) => self.exit(Ending::Crashed),
            Some(Fault::Killed) => self.exit(Ending::Killed),
            Some(Fault::Hang) => self.take_time(step, Duration::MAX)?,
            Some(Fault::Slow) => {
                // The application was suspended meanwhile.
                self.script.push_back((Duration::from_secs(3600), Input::Nothing));
                return Ok(None);
            }
            None if call == Call::Save => {
                return self.take_time(step, machine.save_time).map(|()| None);
            }
            error => return Ok(error),
        }
        Err(Dies)
    }

    /// Lets time pass as the worker's watchdog does.
    fn take_time(&mut self, step: Step, time: Duration) -> Result<(), Dies> {
        let mut deadline = Deadline::new(self.limit, self.allowance);
        deadline.begin_step(step);
        for _ in 0..time.as_millis() / TICK.as_millis() {
            if let Some(last) = deadline.tick(|| Some(Duration::ZERO)) {
                self.announce(last);
                return Err(Dies);
            }
            self.script.push_back((TICK, Input::Event(Event::Heartbeat)));
        }
        Ok(())
    }

    fn keep_silent(&mut self, time: Duration) {
        let ticks = time.as_millis() / TICK.as_millis();
        self.script.extend((0..ticks).map(|_| (TICK, Input::Nothing)));
    }

    fn exit(&mut self, ending: Ending) {
        self.say(Input::Exit(Some((ending, String::new()))));
    }

    fn announce(&mut self, event: Event) {
        self.say(Input::Event(event));
    }

    fn say(&mut self, input: Input) {
        self.script.push_back((Duration::ZERO, input));
    }
}
