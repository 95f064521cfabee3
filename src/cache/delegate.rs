//! Has a worker take a step first, and turns its death into a verdict.

use std::time::{Duration, Instant};

use super::job::{Job, Outcome, Task};
use super::lookup::Hit;
use super::make::{CompileJob, Saving};
use super::nvidia;
use super::plan::{Plan, Target};
use crate::crash::{Evidence, Step};
use crate::key::BinaryKind;
use crate::worker::{self, Assignment, Death, Launch, Progress};
use crate::{BuildLog, Error, Mode, Reason, ReasonKind, Result, SaveStatus};

/// Enough for a detour and two workers killed from outside.
const ATTEMPTS: usize = 4;

/// How a trial load went.
pub(super) enum Trial {
    Passed { loses_argument_names: bool },
    Failed(Reason),
    NoWorker,
}

impl Plan {
    pub fn has_worker(&self) -> bool {
        self.shared.settings.worker.is_some()
            && self.mode != Mode::Off
            && !worker::is_started_as_worker()
    }

    /// Decides between carrying on in this process and an error.
    pub fn without_worker(&self, cause: String) -> Result<()> {
        if self.shared.settings.requires_worker && self.mode != Mode::Off {
            return Err(Error::NoWorker { cause });
        }
        if self.has_worker() {
            log::debug!("carrying on in process: {cause}");
        }
        Ok(())
    }

    /// Compiles in a worker, which goes on to save if `saves`. `None` if none saw to saving.
    pub fn make_in_worker(&self, target: &Target, saves: bool) -> Result<Option<SaveStatus>> {
        let Some(launch) = self.launch() else { return Ok(None) };
        let standing = self.standing(target, BinaryKind::Executable);
        if let Some(verdict) = self
            .verdict(&standing, Step::Compile)
            .filter(|verdict| verdict.evidence != Evidence::Marker)
        {
            return Err(self.refusal(target, verdict));
        }
        let (pool, vendor) = (self.shared.pool(), target.identity.vendor());
        // A worker that saves is lost to the next compile, and a new one takes a second to warm up.
        let expects_more = self.policy.is_one_of_many || pool.is_saving();
        let queues_save = saves && vendor.saves_slowly && expects_more;
        let saving = if saves && !queues_save { Saving::Now } else { Saving::No };
        let (mut cache_buster, mut has_retried, mut uses_objects) =
            (standing.own.cache_buster, false, true);

        let mut cause = String::new();
        for _ in 0..ATTEMPTS {
            let mut worker = match pool
                .begin(&launch, self.make_job(target, saving, cache_buster, uses_objects))
            {
                Ok(worker) => worker,
                Err(why) => return self.without_worker(why).map(|()| None),
            };
            let (started, mut patience, mut has_compiled) = (Instant::now(), Duration::MAX, false);
            let death = loop {
                match worker.progress(patience) {
                    Some(Progress::Compiled) => {
                        has_compiled = true;
                        self.note_survival(standing.subject, cache_buster, true);
                        if saving == Saving::Now {
                            patience = patience_for_save(started.elapsed(), vendor.saves_slowly);
                        }
                    }
                    Some(Progress::Extracted) => patience = Duration::MAX,
                    Some(Progress::Died(death)) => break death,
                    Some(Progress::Done(outcome)) => {
                        pool.release(worker);
                        return match Outcome::decode(&outcome) {
                            Outcome::Compiled(time) if queues_save => {
                                Ok(Some(self.queue_save(target, time)))
                            }
                            outcome => self.read_outcome(target, outcome),
                        };
                    }
                    None => {
                        pool.adopt(worker, self.aftermath(target).into_ticket());
                        return Ok(Some(SaveStatus::Pending));
                    }
                }
            };

            self.guard().sweep(Some(death.process));
            match (death.during, death.evidence) {
                // The driver's own cache may be poisoned, and a new define gets past it.
                (Some((Step::Compile, _)), Some(Evidence::Crash | Evidence::Unclear))
                    if !has_retried =>
                {
                    (cache_buster, has_retried) = (Some(crate::random::random()), true);
                }
                (Some((Step::Compile, _)), Some(_)) => {
                    self.aftermath(target).count_death(&death);
                    let standing = self.standing(target, BinaryKind::Executable);
                    let retry_in = standing
                        .verdict(Step::Compile, Duration::ZERO)
                        .and_then(|verdict| verdict.remaining());
                    return Err(Error::CompilerCrashed {
                        device: target.identity.device_name().to_owned(),
                        detail: death.detail,
                        retry_in,
                    });
                }
                _ if has_compiled => {
                    return Ok(Some(self.aftermath(target).count_death(&death).into()));
                }
                // Before the compile is over, only the objects of a link are loaded and saved.
                (Some(_), Some(_)) => {
                    self.aftermath(target).count_death(&death);
                    uses_objects = false;
                }
                (None, Some(Evidence::Timeout(_))) => {
                    return self
                        .without_worker(format!("the worker {}", death.detail))
                        .map(|()| None);
                }
                _ => {}
            }
            cause = format!("the worker {}", death.detail);
        }
        self.without_worker(cause).map(|()| None)
    }

    /// Has a worker compile again and save, with nobody waiting.
    pub fn save_in_background(&self, target: &Target, saving: Saving) -> SaveStatus {
        let cache_buster = self.standing(target, BinaryKind::Executable).own.cache_buster;
        let job =
            Assignment { is_backlog: true, ..self.make_job(target, saving, cache_buster, true) };
        let submitted = self.launch().ok_or_else(|| "there is no worker".to_owned());
        match submitted.and_then(|launch| {
            self.shared.pool().submit(&launch, job, self.aftermath(target).into_ticket())
        }) {
            Ok(()) => SaveStatus::Pending,
            Err(why) => Reason::new(ReasonKind::Setting, why).into(),
        }
    }

    /// Loads one entry per target in a worker.
    pub fn try_in_worker(&self, found: &[Hit]) -> Result<Trial> {
        let Some(launch) = self.launch_with(None) else { return Ok(Trial::NoWorker) };
        let subjects: Vec<_> = found.iter().map(|found| found.standing.subject).collect();
        let mut targets: Vec<_> = self.devices.iter().map(|(_, target)| *target).collect();
        let mut cause = String::new();
        for _ in 0..ATTEMPTS {
            let send = |&target: &usize| (subjects[target], found[target].entry.bytes().to_vec());
            let sent = targets.iter().map(send).collect();
            let job = self.assignment(
                targets.iter().map(|&target| &self.targets[target]),
                Task::Try { entries: sent, options: self.spec.options.clone() },
            );
            let mut worker = match self.shared.pool().begin(&launch, job) {
                Ok(worker) => worker,
                Err(why) => return self.without_worker(why).map(|()| Trial::NoWorker),
            };
            match worker.finish() {
                Ok(outcome) => {
                    self.shared.pool().release(worker);
                    match Outcome::decode(&outcome) {
                        Outcome::Tried(Ok(loses_argument_names)) => {
                            return Ok(Trial::Passed { loses_argument_names });
                        }
                        Outcome::Tried(Err(why)) => {
                            return Ok(Trial::Failed(self.refuse(Step::Load, &subjects, &why)));
                        }
                        // Sub-devices of one root are one device to the worker.
                        Outcome::Unable(_) if targets.len() > self.targets.len() => {
                            targets = (0..self.targets.len()).collect()
                        }
                        Outcome::Unable(why) => {
                            return self
                                .without_worker(format!("the worker {why}"))
                                .map(|()| Trial::NoWorker);
                        }
                        _ => cause = "the worker gave an odd reply".to_owned(),
                    }
                }
                Err(death @ Death { during: Some(_), evidence: Some(evidence), .. }) => {
                    // The fault may be this binary's alone. A fresh one gets its own trial.
                    let evidence =
                        if evidence == Evidence::Crash { Evidence::Refusal } else { evidence };
                    return Ok(Trial::Failed(self.shared.count_failure(
                        self.mode,
                        self.spec.label(),
                        Step::Load,
                        &subjects,
                        &death.failure(evidence),
                    )));
                }
                Err(death) => cause = format!("the worker {}", death.detail),
            }
        }
        self.without_worker(cause).map(|()| Trial::NoWorker)
    }

    fn launch(&self) -> Option<Launch> {
        self.launch_with(
            self.forms().contains(&BinaryKind::Native).then_some(nvidia::CACHE_VARIABLE),
        )
    }

    fn launch_with(&self, scratch_variable: Option<&'static str>) -> Option<Launch> {
        let executable = self.shared.settings.worker.clone().filter(|_| self.has_worker())?;
        Some(Launch::here_and_now(
            executable,
            self.targets[0].identity.driver_library(),
            scratch_variable,
        ))
    }

    fn make_job(
        &self,
        target: &Target,
        saving: Saving,
        cache_buster: Option<u64>,
        uses_objects: bool,
    ) -> Assignment {
        let make = CompileJob::new(self, saving, cache_buster, uses_objects);
        self.assignment([target].into_iter(), Task::CompileJob(Box::new(make)))
    }

    fn assignment<'a>(&self, targets: impl Iterator<Item = &'a Target>, task: Task) -> Assignment {
        let settings = &self.shared.settings;
        let devices = targets.map(|target| target.identity.digest).collect();
        let platform =
            self.targets[0].device.platform().map(|platform| platform.name()).unwrap_or_default();
        let job = postcard::to_stdvec(&Job {
            platform,
            devices,
            key_variables: settings.key_variables.clone(),
            task,
        })
        .unwrap_or_default();
        Assignment {
            job,
            limit: self.limit,
            may_outlive: settings.worker_may_outlive,
            is_backlog: false,
        }
    }

    fn queue_save(&self, target: &Target, compile_time: Duration) -> SaveStatus {
        let queue = |()| self.save_in_background(target, Saving::IfMissing(compile_time));
        self.is_worth_saving(compile_time).map_or_else(SaveStatus::from, queue)
    }

    fn read_outcome(&self, target: &Target, outcome: Outcome) -> Result<Option<SaveStatus>> {
        match outcome {
            Outcome::Saved => Ok(Some(self.aftermath(target).saved())),
            Outcome::NotSaved(reason) => Ok(Some(self.aftermath(target).not_saved(reason.into()))),
            Outcome::DoesNotCompile { code, options, log } => {
                let device = target.identity.device_name().to_owned();
                Err(Error::Build { code, options, logs: vec![BuildLog { device, text: log }] })
            }
            Outcome::Unable(why) => self.without_worker(format!("the worker {why}")).map(|()| None),
            Outcome::Compiled(_) | Outcome::Tried(_) | Outcome::Failed => Ok(None),
        }
    }
}

/// How long to wait for the binary before building from source again. That second build is quick
/// where saving is slow, and elsewhere may take as long as the first.
fn patience_for_save(compile_time: Duration, saves_slowly: bool) -> Duration {
    if saves_slowly { Duration::from_millis(15) } else { compile_time.max(Duration::from_secs(2)) }
}
