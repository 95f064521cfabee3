//! One start of an application: the real policy, with an executor that only pretends. It checks
//! the promises that concern a single action.

use super::faults::{Call, Fault};
use super::machine::{Binary, Machine};
use super::worker::{COMPILATION, Dies, Worker};
use crate::base::digest::Key;
use crate::base::keys::{BinaryKind, CrashKeys};
use crate::base::query::Differences;
use crate::base::rules::Rules;
use crate::base::search::{Hit, Miss, Search, Sources};
use crate::base::step::{Place, Refusal, SaveError, Step};
use crate::policy::actions::{Action, Lookup, Made, NotMade, Outcome, TargetReport};
use crate::policy::replies::{Allowance, Reply};
use crate::policy::state::Build;
use crate::policy::supervisor::WorkerStatus;
use crate::{Error, Mode, Origin, Reason, ReasonKind, Result, policy};
use std::cell::{RefCell, RefMut};

/// Far more than the longest way through the policy takes.
const MAX_ACTIONS: usize = 200;

#[derive(Debug, PartialEq)]
pub enum End {
    Hit,
    Miss,
    Error,
    Died(DiedIn),
}

/// The step that the application died in, and the first key that it was taken for.
pub type DiedIn = (Call, Key);

#[derive(Debug, PartialEq)]
enum Body {
    Loaded,
    /// A source build for one target, or for all.
    Compiled(Option<usize>),
    /// A source build whose binary was asked for, on a driver where that leaves it unfit for
    /// launches.
    Spoilt,
}

pub struct Application<'a> {
    machine: &'a RefCell<Machine>,
    rules: &'a Rules,
    build: Build<'a>,
    actions: usize,
    /// The number of this start's first call.
    first_call: usize,
    found: Vec<Option<(CrashKeys, Binary, Origin)>>,
    body: Option<Body>,
    worker: Option<Worker>,
    turn: Option<Key>,
    /// The target whose turn another application has.
    awaited_turn: Option<usize>,
}

/// Builds one program.
pub fn start(machine: &RefCell<Machine>, rules: &mut Rules) -> End {
    machine.borrow_mut().begin_process(rules);
    let mut application = Application::new(machine, rules);
    std::iter::repeat_with(|| application.advance()).flatten().next().unwrap()
}

/// Whether `engine::forecast` would foresee a hit.
pub fn foresees_hit(machine: &RefCell<Machine>, rules: &Rules) -> bool {
    let mut application = Application::new(machine, rules);
    while let Some(action) = policy::next_look(&mut application.build) {
        let outcome = application.perform(action).unwrap();
        policy::update(&mut application.build, outcome);
    }
    policy::outlook(&application.build).iter().all(|report| report.origin != Origin::Source)
}

impl<'a> Application<'a> {
    pub fn new(machine: &'a RefCell<Machine>, rules: &'a Rules) -> Self {
        let (first_call, build) = (machine.borrow().faults.calls.len(), Build::new(rules));
        let (actions, body, worker, turn, awaited_turn) = Default::default();
        let found = vec![None; rules.targets.len()];
        Self { machine, rules, build, actions, first_call, found, body, worker, turn, awaited_turn }
    }

    /// One round of the loop in `engine::run`, unless it must wait for a turn.
    pub fn advance(&mut self) -> Option<End> {
        let awaited = self.awaited_turn.take().map(Action::TakeTurn);
        let end = match awaited.unwrap_or_else(|| policy::next(&mut self.build)) {
            Action::TakeTurn(target) if !self.take_turn(target) => return None,
            Action::Finish(reports) => self.finish(reports),
            action => match self.perform(action) {
                Ok(outcome) => {
                    self.actions += 1;
                    assert!(self.actions < MAX_ACTIONS, "the build does not end");
                    policy::update(&mut self.build, outcome);
                    return None;
                }
                Err(death) => End::Died(death),
            },
        };
        self.end_turn();
        Some(end)
    }

    pub fn is_waiting(&self) -> bool {
        self.awaited_turn.is_some()
    }

    fn machine(&self) -> RefMut<'a, Machine> {
        self.machine.borrow_mut()
    }

    fn perform(&mut self, action: Action) -> Result<Outcome, DiedIn> {
        let (targets, unlimited) = (&self.rules.targets, Allowance::default());
        Ok(match action {
            Action::LookUp(search) => Outcome::LookedUp(search.target, self.look_up(&search)),
            Action::Fetch { search, keeps } => {
                Outcome::Fetched(search.target, self.fetch(&search, keeps))
            }
            Action::ReadJointHistory(keys) => {
                Outcome::JointHistory(self.machine().history(keys).into())
            }
            Action::LoadInWorker => {
                let (keys, binaries) = self.hits();
                let load = |worker: &mut Worker, on: &mut _| worker.load(on, keys[0], binaries);
                Outcome::Tried(self.in_worker(unlimited, load))
            }
            Action::Load { keys, proof, check } => {
                Outcome::Loaded(self.load(&keys, proof.is_some(), check.is_some())?)
            }
            Action::TakeTurn(target) => Outcome::Turn(target, Ok(())),
            Action::CompileInWorker(order) => {
                let keys = targets[order.target].keys;
                let status = self.in_worker(unlimited, |worker, on| worker.compile(on, keys));
                Outcome::WorkerCompiled(order, status)
            }
            Action::Compile { target, cache_buster, .. } => {
                let result = self.compile(target)?.map(|()| COMPILATION);
                Outcome::Compiled { target, cache_buster, result }
            }
            Action::Save { target, place: Place::Application, .. } => {
                Outcome::Saved(target, self.save(target)?)
            }
            Action::Save { target, place: Place::Worker, allowance } => {
                assert!(self.worker.is_some(), "no worker has the program");
                let keys = targets[target].keys;
                let status = self.in_worker(allowance, |worker, on| worker.save(on, keys));
                Outcome::Saved(target, self.receive(target, BinaryKind::Executable, status))
            }
            Action::Derive { target, place, .. } => {
                assert_eq!(place, Place::Worker, "the application makes machine code");
                let keys = targets[target].keys_of(BinaryKind::Native);
                let status = self.in_worker(unlimited, |worker, on| worker.prove_new(on, keys));
                Outcome::Derived(target, self.receive(target, BinaryKind::Native, status))
            }
            Action::Store(target) => Outcome::Stored(target, self.store(target)),
            Action::Record(keys, change) => {
                self.machine().record(self.rules.mode, keys, &change);
                Outcome::Nothing
            }
            Action::RemoveEntry(key) => {
                let mut machine = self.machine();
                let was_sound = machine.folder.entries.remove(&key).flatten().is_some();
                // Another application may have replaced a damaged one meanwhile.
                let may_go = self.rules.mode == Mode::Rebuild || machine.is_shared;
                assert!(!was_sound || may_go, "a sound entry is deleted");
                Outcome::Nothing
            }
            Action::EndTurn | Action::Finish(_) => {
                self.end_turn();
                Outcome::Nothing
            }
        })
    }

    fn take_turn(&mut self, target: usize) -> bool {
        self.end_turn();
        let key = self.rules.targets[target].keys.key;
        if self.machine().turns.insert(key) {
            self.turn = Some(key);
            self.machine().sweep(self.rules.mode);
        } else {
            self.awaited_turn = Some(target);
        }
        self.turn.is_some()
    }

    fn end_turn(&mut self) {
        self.worker = None;
        if let Some(key) = self.turn.take() {
            self.machine().turns.remove(&key);
        }
    }

    fn finish(&self, reports: Result<Vec<TargetReport>>) -> End {
        let Ok(reports) = reports else {
            let is_faulty = self.machine().faults.struck(0).any(|(call, ..)| call == Call::Compile);
            assert!(is_faulty, "an error, from a sound compiler");
            return End::Error;
        };
        let is_hit = reports.iter().all(|report| report.origin != Origin::Source);
        let is_right = match self.body {
            Some(Body::Loaded) => true,
            Some(Body::Compiled(target)) => {
                !is_hit && (target.is_none() || self.rules.has_lone_device)
            }
            Some(Body::Spoilt) | None => false,
        };
        assert!(is_right, "the program is {:?}, and the report says {reports:?}", self.body);
        if is_hit { End::Hit } else { End::Miss }
    }

    fn look_up(&mut self, search: &Search) -> Result<Box<Lookup>, Reason> {
        let reason = |kind| Reason::new(kind, "");
        let keys = self.rules.targets[search.target].keys_of(search.kind);
        if self.strike(Call::ReadRecord).is_some() {
            return Err(reason(ReasonKind::Storage));
        }
        let stored = self.machine().folder.entries.get(&keys.key).copied();
        let (local, miss) = match stored {
            _ if search.sources == Sources::None => (None, None),
            _ if self.strike(Call::ReadEntry).is_some() => {
                (None, Some(Miss::Unreadable(reason(ReasonKind::Storage))))
            }
            None => (None, Some(Miss::Absent(reason(ReasonKind::NotCached)))),
            Some(None) => (None, Some(Miss::Damaged(reason(ReasonKind::Damaged)))),
            Some(binary) => (binary, None),
        };
        let prebuilt = self.machine().prebuilt.get(&keys.key).copied();
        let prebuilt = prebuilt.filter(|_| search.sources == Sources::FolderAndPrebuilt);
        let hit = (self.accept(search, local, Origin::Disk))
            .or_else(|| self.accept(search, prebuilt, Origin::Prebuilt));
        Ok(Box::new(Lookup { history: self.machine().history(keys), hit, miss }))
    }

    fn fetch(&mut self, search: &Search, keeps: bool) -> Option<Hit> {
        let keys = self.rules.targets[search.target].keys_of(search.kind);
        let object = self.machine().remote.get(&keys.key).copied();
        let hit = self.accept(search, object, Origin::Remote)?;
        if keeps {
            _ = self.store(search.target);
        }
        Some(hit)
    }

    fn accept(&mut self, search: &Search, binary: Option<Binary>, origin: Origin) -> Option<Hit> {
        self.found[search.target] = None;
        let binary = binary.filter(|binary| !search.skip.contains(binary))?;
        Some(self.hold(search.target, search.kind, binary, origin))
    }

    fn hold(&mut self, target: usize, kind: BinaryKind, binary: Binary, origin: Origin) -> Hit {
        self.found[target] = Some((self.rules.targets[target].keys_of(kind), binary, origin));
        Hit { kind, origin, checksum: binary, compile_time: COMPILATION.time, size: 1 }
    }

    fn receive(&mut self, target: usize, kind: BinaryKind, status: WorkerStatus) -> Made {
        let WorkerStatus::Replied(Reply::Made(made)) = status else {
            return Err(NotMade::Unfinished(status));
        };
        let (entry, proof) = made.map_err(NotMade::Error)?;
        let earlier = self.found[target].filter(|_| kind != BinaryKind::Executable);
        let origin = earlier.map_or(Origin::Source, |(.., origin)| origin);
        let binary = Binary::from_le_bytes(entry.bytes.try_into().unwrap());
        Ok((self.hold(target, kind, binary, origin), proof))
    }

    fn store(&mut self, target: usize) -> Result<(), Reason> {
        assert!(self.rules.targets[target].cacheable().is_ok(), "an uncacheable program is stored");
        let (keys, binary, _) = self.found[target].expect("there is nothing to store");
        if self.strike(Call::WriteEntry).is_some() {
            return Err(Reason::new(ReasonKind::Storage, ""));
        }
        self.machine().folder.entries.insert(keys.key, Some(binary));
        Ok(())
    }

    fn hits(&self) -> (Vec<CrashKeys>, Vec<Binary>) {
        let found = self.found.iter().map(|found| found.expect("a device has no binary"));
        found.map(|(keys, binary, _)| (keys, binary)).unzip()
    }

    fn in_worker(
        &mut self,
        allowance: Allowance,
        task: impl FnOnce(&mut Worker, &mut Machine) -> Result<Reply, Dies>,
    ) -> WorkerStatus {
        let machine = &mut *self.machine();
        let worker =
            self.worker.take().map_or_else(|| Worker::start(machine, self.rules.limit), Ok);
        let status = worker.map(|mut worker| {
            let status = worker.run(allowance, |worker| task(worker, machine));
            self.worker = matches!(status, WorkerStatus::Replied(_)).then_some(worker);
            status
        });
        status.unwrap_or_else(|status| status)
    }

    fn load(
        &mut self,
        keys: &[CrashKeys],
        skips_proof: bool,
        has_check: bool,
    ) -> Result<Result<Differences, (Step, Refusal)>, DiedIn> {
        let (_, binaries) = self.hits();
        let is_verified = self.machine().verified.contains(&binaries);
        assert!(
            is_verified || !(skips_proof || self.has_working_worker()),
            "a binary is loaded that nobody has verified"
        );
        if self.step(Step::Load, Call::Load, keys)?.is_some() {
            return Ok(Err((Step::Load, Refusal::of(""))));
        }
        self.machine().verified.insert(binaries);
        if has_check && self.strike(Call::Check).is_some() {
            return Ok(Err((Step::Check, Refusal::of(""))));
        }
        self.body = Some(Body::Loaded);
        Ok(Ok(Differences::default()))
    }

    fn compile(&mut self, target: Option<usize>) -> Result<Result<()>, DiedIn> {
        let targets =
            &self.rules.targets[target.map_or(0..self.found.len(), |only| only..only + 1)];
        let keys: Vec<_> = targets.iter().map(|target| target.keys).collect();
        let is_tried =
            keys.iter().all(|keys| self.machine().compiled_in_worker.contains(&keys.key));
        assert!(is_tried || !self.has_working_worker(), "no worker has compiled this first");
        Ok(match self.step(Step::Compile, Call::Compile, &keys)? {
            Some(Fault::Io) => Err(Error::unavailable("")),
            Some(Fault::Error) => {
                Err(Error::Build { code: -11, options: String::new(), logs: Vec::new() })
            }
            _ => {
                self.body = Some(Body::Compiled(target));
                Ok(())
            }
        })
    }

    fn save(&mut self, target: usize) -> Result<Made, DiedIn> {
        assert!(!self.has_working_worker(), "the application saves although a worker could");
        assert_eq!(self.body, Some(Body::Compiled(Some(target))), "another program is saved");
        if self.rules.saves_slowly {
            self.body = Some(Body::Spoilt);
        }
        if self.step(Step::Save, Call::Save, &[self.rules.targets[target].keys])?.is_some() {
            return Ok(Err(NotMade::Error(SaveError::Refused(Step::Save, Refusal::of("")))));
        }
        let binary = self.machine().fresh_number();
        Ok(Ok((self.hold(target, BinaryKind::Executable, binary, Origin::Source), None)))
    }

    /// A driver call under a canary. A hang ends when the user kills the application.
    fn step(
        &mut self,
        step: Step,
        call: Call,
        keys: &[CrashKeys],
    ) -> Result<Option<Fault>, DiedIn> {
        let fault = self.strike(call);
        if !matches!(fault, Some(Fault::Crash | Fault::Hang | Fault::Killed)) {
            return Ok(fault);
        }
        if self.rules.mode != Mode::Off {
            let markers = keys.iter().map(|&keys| (step, keys, self.rules.process));
            self.machine().folder.markers.extend(markers);
        }
        Err((call, keys[0].key))
    }

    fn strike(&mut self, call: Call) -> Option<Fault> {
        self.machine().faults.strike(call, Place::Application)
    }

    /// Whether nothing has kept workers from beginning their jobs.
    fn has_working_worker(&self) -> bool {
        let disables = |fault: (Call, Place, Fault)| {
            matches!(fault, (Call::StartWorker, ..) | (Call::Compile, Place::Worker, Fault::Io))
        };
        self.rules.has_worker && !self.machine().faults.struck(self.first_call).any(disables)
    }
}
