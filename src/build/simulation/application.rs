//! One start of an application: the real policy, with an executor that only pretends. It checks
//! the promises that concern a single action.

use super::faults::{Call, Fault};
use super::machine::{Binary, Machine};
use super::worker::{COMPILE_TIME, Worker};
use crate::build::policy::{
    self, Action, Build, Compilation, EarlierSave, FollowUp, Hit, Lookup, Miss, Order, Outcome,
    Rules, SaveError, SaveResult, Search, Sources, TargetReport,
};
use crate::crash::{CrashKeys, Place, Step};
use crate::digest::Key;
use crate::query::Differences;
use crate::worker::News;
use crate::{Error, Mode, Origin, Reason, ReasonKind, Result};

/// Far more than the longest way through the policy takes.
const MAX_ACTIONS: usize = 200;

#[derive(Debug, PartialEq)]
pub enum End {
    Hit,
    Miss,
    Error,
    Died(Death),
}

/// The step that the application died in, and the first key that it was taken for.
pub type Death = (Call, Key);

#[derive(Debug, PartialEq)]
enum Body {
    Loaded,
    /// For one target, or for all.
    Compiled(Option<usize>),
}

struct Application<'a> {
    machine: &'a mut Machine,
    rules: &'a Rules,
    /// The number of this start's first call.
    first_call: usize,
    found: Vec<Option<(CrashKeys, Binary)>>,
    body: Option<Body>,
    saver: Option<Worker<'a>>,
    background: Vec<(usize, Worker<'a>)>,
    refreshes: Vec<Order>,
}

/// Builds one program, and lets the saves in the background end.
pub fn start(machine: &mut Machine, rules: &mut Rules) -> End {
    (rules.process, rules.fresh_cache_buster) = (machine.fresh_number(), machine.fresh_number());
    machine.sweep(rules.mode);
    let mut application = Application::new(machine, rules);
    let end = application.build().unwrap_or_else(End::Died);
    application.finish_saves(!matches!(end, End::Died(_)));
    application.refresh();
    end
}

/// Whether `build::forecast` would foresee a hit.
pub fn foresees_hit(machine: &mut Machine, rules: &Rules) -> bool {
    let (mut application, mut build) = (Application::new(machine, rules), Build::new(rules));
    while let Some(action) = policy::next_look(&mut build) {
        policy::update(&mut build, application.perform(action).unwrap());
    }
    policy::outlook(&build).iter().all(|report| report.origin != Origin::Source)
}

impl<'a> Application<'a> {
    fn new(machine: &'a mut Machine, rules: &'a Rules) -> Self {
        let (first_call, found) = (machine.faults.calls.len(), vec![None; rules.targets.len()]);
        let (body, saver, background, refreshes) = Default::default();
        Self { machine, rules, first_call, found, body, saver, background, refreshes }
    }

    /// As `build::run` does.
    fn build(&mut self) -> Result<End, Death> {
        let mut build = Build::new(self.rules);
        for _ in 0..MAX_ACTIONS {
            match policy::next(&mut build) {
                Action::Finish(reports) => return Ok(self.finish(reports)),
                action => policy::update(&mut build, self.perform(action)?),
            }
        }
        panic!("the build does not end")
    }

    fn perform(&mut self, action: Action) -> Result<Outcome, Death> {
        Ok(match action {
            Action::LookUp(search) => Outcome::LookedUp(search.target, self.look_up(&search)),
            Action::Fetch { search, keeps } => {
                Outcome::Fetched(search.target, self.fetch(&search, keeps))
            }
            Action::ReadJointHistory(keys) => {
                Outcome::JointHistory(self.machine.history(keys).into())
            }
            Action::TryInWorker => Outcome::Tried(self.try_in_worker()),
            Action::Load { keys, proof, check } => {
                Outcome::Loaded(self.load(&keys, proof.is_some(), check.is_some())?)
            }
            Action::TakeTurn { target, .. } => Outcome::Turn(target, EarlierSave::None),
            Action::CompileInWorker(order) => {
                Outcome::WorkerCompiled(order, self.compile_in_worker(order))
            }
            Action::AwaitSave { target, patience, .. } => {
                let mut worker = self.saver.take().expect("no worker is saving");
                worker.supervisor.set_patience(patience);
                let news = worker.wait(self.machine);
                self.background
                    .extend(matches!(news, News::LeftToFinish).then_some((target, worker)));
                Outcome::WorkerSaved(target, news)
            }
            Action::QueueSave { order, .. } => {
                let queued = self
                    .hand_over(order)
                    .map(|worker| self.background.push((order.target, worker)));
                Outcome::WorkerSaved(order.target, queued.err().unwrap_or(News::LeftToFinish))
            }
            Action::Compile { target, cache_buster, .. } => {
                let compilation = Compilation { time: COMPILE_TIME, kernels: 1 };
                let result = self.compile(target)?.map(|()| compilation);
                Outcome::Compiled { target, cache_buster, result }
            }
            Action::Save(target) => Outcome::Saved(target, self.save(target)?),
            Action::Record(keys, change) => {
                self.machine.record(self.rules.mode, keys, &change);
                Outcome::Nothing
            }
            Action::RemoveEntry(key) => {
                let was_sound = self.machine.folder.entries.remove(&key).flatten().is_some();
                assert!(!was_sound || self.rules.mode == Mode::Rebuild, "a sound entry is deleted");
                Outcome::Nothing
            }
            Action::EndTurn | Action::Finish(_) => Outcome::Nothing,
        })
    }

    fn finish(&mut self, reports: Result<Vec<TargetReport>>) -> End {
        let Ok(reports) = reports else {
            let mut struck = self.machine.faults.struck(0);
            assert!(
                struck.any(|(call, ..)| call == Call::Compile),
                "an error, from a sound compiler"
            );
            return End::Error;
        };
        let is_hit = reports.iter().all(|report| report.origin != Origin::Source);
        let is_right = match self.body {
            Some(Body::Loaded) => true,
            Some(Body::Compiled(target)) => {
                !is_hit && (target.is_none() || self.rules.has_lone_device)
            }
            None => false,
        };
        assert!(is_right, "the program is {:?}, and the report says {reports:?}", self.body);
        for report in &reports {
            if let Some(FollowUp::Refresh(order)) = report.follow_up {
                self.refreshes.push(order);
            }
        }
        if is_hit { End::Hit } else { End::Miss }
    }

    /// As `SaveCompletion` does. A worker goes on after the application's death, with no witness.
    fn finish_saves(&mut self, is_alive: bool) {
        for (target, mut worker) in std::mem::take(&mut self.background) {
            let mut news = std::iter::repeat_with(|| worker.wait(self.machine));
            let last = news.find(|news| !matches!(news, News::Compiled(_))).unwrap();
            let failure = self.rules.targets[target].after_worker_save(&last).0;
            if let Some((keys, failure)) = failure.filter(|_| is_alive) {
                self.machine.record(self.rules.mode, keys, &failure);
            }
        }
    }

    /// As `flush` has it done, after the saves.
    fn refresh(&mut self) {
        for order in std::mem::take(&mut self.refreshes) {
            let key = self.rules.targets[order.target].keys.key;
            if self.machine.folder.entries.contains_key(&key)
                && let Ok(worker) = self.hand_over(order)
            {
                self.background.push((order.target, worker));
                self.finish_saves(true);
            }
        }
    }

    fn look_up(&mut self, search: &Search) -> Result<Box<Lookup>, Reason> {
        let reason = |kind| Reason::new(kind, "");
        let keys = self.rules.targets[search.target].keys_of(search.kind);
        if self.strike(Call::ReadRecord).is_some() {
            return Err(reason(ReasonKind::Storage));
        }
        let (local, miss) = match self.machine.folder.entries.get(&keys.key).copied() {
            _ if search.sources == Sources::None => (None, None),
            _ if self.strike(Call::ReadEntry).is_some() => {
                (None, Some(Miss::Unreadable(reason(ReasonKind::Storage))))
            }
            None => (None, Some(Miss::Absent(reason(ReasonKind::NotCached)))),
            Some(None) => (None, Some(Miss::Damaged(reason(ReasonKind::Damaged)))),
            Some(binary) => (binary, None),
        };
        let prebuilt = self.machine.prebuilt.get(&keys.key).copied();
        let prebuilt = prebuilt.filter(|_| search.sources == Sources::FolderAndPrebuilt);
        let hit = (self.accept(search, keys, local, Origin::Disk))
            .or_else(|| self.accept(search, keys, prebuilt, Origin::Prebuilt));
        Ok(Box::new(Lookup { history: self.machine.history(keys), hit, miss }))
    }

    fn fetch(&mut self, search: &Search, keeps: bool) -> Option<Hit> {
        let keys = self.rules.targets[search.target].keys_of(search.kind);
        let hit =
            self.accept(search, keys, self.machine.remote.get(&keys.key).copied(), Origin::Remote)?;
        if keeps && self.strike(Call::WriteEntry).is_none() {
            self.machine.folder.entries.insert(keys.key, Some(hit.checksum));
        }
        Some(hit)
    }

    fn accept(
        &mut self,
        search: &Search,
        keys: CrashKeys,
        binary: Option<Binary>,
        origin: Origin,
    ) -> Option<Hit> {
        let binary = binary.filter(|binary| !search.skip.contains(binary));
        self.found[search.target] = binary.map(|binary| (keys, binary));
        let (kind, checksum) = (search.kind, binary?);
        let is_unrefreshed = origin == Origin::Disk && !self.machine.refreshed.contains(&checksum);
        Some(Hit { kind, origin, checksum, compile_time: COMPILE_TIME, is_unrefreshed })
    }

    fn hits(&self) -> (Vec<CrashKeys>, Vec<Binary>) {
        self.found.iter().map(|found| found.expect("a device has no binary")).unzip()
    }

    fn try_in_worker(&mut self) -> News {
        let (keys, binaries) = self.hits();
        let trial = Worker::start(self.machine, self.rules).map(|mut worker| {
            worker.begin_trial(self.machine, keys[0], binaries);
            worker.wait(self.machine)
        });
        trial.unwrap_or_else(|news| news)
    }

    fn compile_in_worker(&mut self, order: Order) -> News {
        let job = self.hand_over(order).map(|worker| self.saver.insert(worker).wait(self.machine));
        job.unwrap_or_else(|news| news)
    }

    fn hand_over(&mut self, order: Order) -> Result<Worker<'a>, News> {
        let mut worker = Worker::start(self.machine, self.rules)?;
        worker.begin_compile(self.machine, order);
        Ok(worker)
    }

    fn load(
        &mut self,
        keys: &[CrashKeys],
        skips_proof: bool,
        has_check: bool,
    ) -> Result<Result<Differences, (Step, String)>, Death> {
        let (_, binaries) = self.hits();
        assert!(
            self.machine.verified.contains(&binaries)
                || !(skips_proof || self.has_working_worker()),
            "a binary is loaded that nobody has verified"
        );
        if self.step(Step::Load, Call::Load, keys)?.is_some() {
            return Ok(Err((Step::Load, String::new())));
        }
        self.machine.verified.insert(binaries);
        if has_check && self.strike(Call::Check).is_some() {
            return Ok(Err((Step::Check, String::new())));
        }
        self.body = Some(Body::Loaded);
        Ok(Ok(Differences::default()))
    }

    fn compile(&mut self, target: Option<usize>) -> Result<Result<()>, Death> {
        let targets =
            &self.rules.targets[target.map_or(0..self.found.len(), |only| only..only + 1)];
        let keys: Vec<_> = targets.iter().map(|target| target.keys).collect();
        let is_tried = keys.iter().all(|keys| self.machine.compiled_in_worker.contains(&keys.key));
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

    fn save(&mut self, target: usize) -> Result<SaveResult, Death> {
        assert!(!self.has_working_worker(), "the application saves although a worker could");
        assert_eq!(self.body, Some(Body::Compiled(Some(target))), "another program is saved");
        let keys = self.rules.targets[target].keys;
        if self.step(Step::Save, Call::Save, &[keys])?.is_some() {
            return Ok(Err(SaveError::Refused(Step::Save, String::new())));
        }
        if self.strike(Call::WriteEntry).is_some() {
            return Ok(Err(SaveError::Other(Reason::new(ReasonKind::Storage, ""))));
        }
        let binary = self.machine.fresh_number();
        self.machine.folder.entries.insert(keys.key, Some(binary));
        Ok(Ok(None))
    }

    /// A driver call under a canary. A hang ends when the user kills the application.
    fn step(&mut self, step: Step, call: Call, keys: &[CrashKeys]) -> Result<Option<Fault>, Death> {
        let fault = self.strike(call);
        if !matches!(fault, Some(Fault::Crash | Fault::Hang | Fault::Killed)) {
            return Ok(fault);
        }
        if self.rules.mode != Mode::Off {
            let markers = keys.iter().map(|&keys| (step, keys, self.rules.process));
            self.machine.folder.markers.extend(markers);
        }
        Err((call, keys[0].key))
    }

    fn strike(&mut self, call: Call) -> Option<Fault> {
        self.machine.faults.strike(call, Place::Application)
    }

    /// Whether nothing has kept workers from beginning their jobs.
    fn has_working_worker(&self) -> bool {
        let mut struck = self.machine.faults.struck(self.first_call);
        let disables = |fault: (Call, Place, Fault)| {
            matches!(fault, (Call::StartWorker, ..) | (Call::Compile, Place::Worker, Fault::Io))
        };
        self.rules.has_worker && !struck.any(disables)
    }
}
