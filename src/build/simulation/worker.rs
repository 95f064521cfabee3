//! A worker without a process. What it will say and do is written out when it gets its job, and
//! then played to the real [`Supervisor`].

use std::collections::VecDeque;
use std::time::Duration;

use super::faults::{Call, Fault};
use super::machine::{Binary, Machine};
use crate::build::policy::{Order, Rules, SaveError, SaveResult};
use crate::crash::{Change, CrashKeys, Place, Proof, Step};
use crate::os::Ending;
use crate::worker::{Deadline, Event, Input, News, Reply, Saving, Supervisor, TICK};
use crate::{Reason, ReasonKind, SaveStatus};

pub const COMPILE_TIME: Duration = Duration::from_secs(1);

pub struct Worker<'a> {
    rules: &'a Rules,
    pub supervisor: Supervisor,
    script: VecDeque<Line>,
}

enum Line {
    /// The application hears this after waiting so long.
    Say(Duration, Input),
    Store(CrashKeys, Binary),
    Record(CrashKeys, Change),
}

/// The worker dies here, so its script ends.
struct Dies;

impl<'a> Worker<'a> {
    /// As `Worker::start` does.
    pub fn start(machine: &mut Machine, rules: &'a Rules) -> Result<Self, News> {
        let supervisor = Supervisor::new(rules.limit);
        let mut worker = Self { rules, supervisor, script: VecDeque::new() };
        match machine.faults.strike(Call::StartWorker, Place::Worker) {
            Some(Fault::Io) => return Err(News::Replied(Reply::Unable(String::new()))),
            Some(Fault::Error) => worker.say(Input::Greeting(Err(String::new()))),
            Some(Fault::Crash) => worker.exit(Ending::Crashed),
            Some(Fault::Killed) => worker.exit(Ending::Killed),
            Some(Fault::Hang) => worker.take_time(Duration::from_secs(11), || Input::Nothing),
            Some(Fault::Slow) => worker.take_time(Duration::from_secs(6), || Input::Nothing),
            None => {}
        }
        worker.say(Input::Greeting(Ok(machine.fresh_number())));
        match worker.wait(machine) {
            News::Ready => worker.announce(Event::Begun),
            news => return Err(news),
        }
        Ok(worker)
    }

    /// Plays the script up to the next news.
    pub fn wait(&mut self, machine: &mut Machine) -> News {
        loop {
            match self.script.pop_front().expect("the supervisor waits for ever") {
                Line::Store(keys, binary) => {
                    _ = machine.folder.entries.insert(keys.key, Some(binary))
                }
                Line::Record(keys, change) => machine.record(self.rules.mode, keys, &change),
                Line::Say(waited, input) => {
                    if let Some(news) = self.supervisor.advance(waited, input) {
                        return news;
                    }
                }
            }
        }
    }

    pub fn begin_trial(&mut self, machine: &mut Machine, keys: CrashKeys, binaries: Vec<Binary>) {
        if let Ok(result) = self.load(machine, keys, binaries) {
            self.announce(Event::Done(Reply::Tried(result.map(|()| Default::default()))));
        }
    }

    pub fn begin_compile(&mut self, machine: &mut Machine, order: Order) {
        if let Ok(reply) = self.compile_and_save(machine, order) {
            self.announce(Event::Done(reply));
        }
    }

    /// As `in_worker::compile_and_save` does.
    fn compile_and_save(&mut self, machine: &mut Machine, order: Order) -> Result<Reply, Dies> {
        let (rules, target) = (self.rules, &self.rules.targets[order.target]);
        match self.step(machine, Step::Compile, Call::Compile, target.keys)? {
            Some(Fault::Io) => return Ok(Reply::Failed),
            Some(_) => {
                let (options, log) = Default::default();
                return Ok(Reply::DoesNotCompile { code: -11, options, log });
            }
            None => machine.compiled_in_worker.insert(target.keys.key),
        };
        if order.saving == Saving::No {
            return Ok(Reply::Compiled(COMPILE_TIME));
        }
        self.announce(Event::Compiled(COMPILE_TIME));
        let permission = |machine: &Machine, keys| {
            rules.may_save(order.target, &machine.history(keys), Place::Worker)
        };
        if let Err(reason) = permission(machine, target.keys) {
            return Ok(Reply::NotSaved(reason.into()));
        }

        if rules.saves_slowly {
            self.take_time(TICK, || Input::Event(Event::Heartbeat));
        }
        let result = if self.step(machine, Step::Save, Call::Save, target.keys)?.is_some() {
            Err(SaveError::Refused(Step::Save, String::new()))
        } else {
            self.announce(Event::Extracted);
            self.prove_and_store(machine, target.keys)?
        };
        if let (Ok(Some(proof)), Saving::Refresh) = (&result, order.saving) {
            machine.refreshed.insert(proof.checksum);
        }
        if let SaveStatus::NotSaved { reason } = self.conclude(target.keys, result) {
            return Ok(Reply::NotSaved(reason.into()));
        }
        let is_wanted = |&keys: &_| order.makes_native_code && permission(machine, keys).is_ok();
        if let Some(keys) = target.native_keys.filter(is_wanted) {
            let result = self.prove_and_store(machine, keys)?;
            self.conclude(keys, result);
        }
        Ok(Reply::Saved)
    }

    fn prove_and_store(
        &mut self,
        machine: &mut Machine,
        keys: CrashKeys,
    ) -> Result<SaveResult, Dies> {
        let binary = machine.fresh_number();
        if let Err(why) = self.load(machine, keys, vec![binary])? {
            return Ok(Err(SaveError::Refused(Step::Load, why)));
        }
        if machine.faults.strike(Call::WriteEntry, Place::Worker).is_some() {
            return Ok(Err(SaveError::Other(Reason::new(ReasonKind::Storage, ""))));
        }
        self.script.push_back(Line::Store(keys, binary));
        Ok(Ok(Some(Proof { checksum: binary, differences: Default::default() })))
    }

    fn conclude(&mut self, keys: CrashKeys, result: SaveResult) -> SaveStatus {
        let (changes, status) = self.rules.after_save(result, Place::Worker);
        self.script.extend(changes.into_iter().map(|change| Line::Record(keys, change)));
        status
    }

    fn load(
        &mut self,
        machine: &mut Machine,
        keys: CrashKeys,
        binaries: Vec<Binary>,
    ) -> Result<Result<(), String>, Dies> {
        if self.step(machine, Step::Load, Call::Load, keys)?.is_some() {
            return Ok(Err(String::new()));
        }
        machine.verified.insert(binaries);
        Ok(Ok(()))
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
            Some(Fault::Hang) => self.hang(&Event::Step(step, keys)),
            Some(Fault::Slow) => {
                // The application was suspended meanwhile.
                self.script.push_back(Line::Say(Duration::from_secs(3600), Input::Nothing));
                return Ok(None);
            }
            error => return Ok(error),
        }
        Err(Dies)
    }

    /// As the worker's watchdog does, with the real [`Deadline`].
    fn hang(&mut self, step: &Event) {
        let mut deadline = Deadline::new(self.rules.limit);
        deadline.observe(step);
        loop {
            match deadline.tick(|| Duration::ZERO) {
                Some(limit) => return self.announce(Event::TimedOut(limit)),
                None => self.take_time(TICK, || Input::Event(Event::Heartbeat)),
            }
        }
    }

    fn take_time(&mut self, time: Duration, each_tick: fn() -> Input) {
        let ticks = time.as_millis() / TICK.as_millis();
        self.script.extend((0..ticks).map(|_| Line::Say(TICK, each_tick())));
    }

    fn exit(&mut self, ending: Ending) {
        self.say(Input::Exit(Some((ending, String::new()))));
    }

    fn announce(&mut self, event: Event) {
        self.say(Input::Event(event));
    }

    fn say(&mut self, input: Input) {
        self.script.push_back(Line::Say(Duration::ZERO, input));
    }
}
