//! Compiling ahead. When a build misses, workers compile the programs that followed it last time.
//!
//! Each guess has a thread, which calls no driver, so that it cannot meet one that the application has
//! begun to shut down. `policy/guessing.rs` decides when one may begin.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;
use std::{panic, thread};

use super::replay::{move_like, refresh};
use super::report::Report;
use super::run::make_entries;
use crate::base::digest::{Digest, Hasher, Key};
use crate::base::exit::on_exit;
use crate::base::rules::Goal;
use crate::base::spec::ProgramSpec;
use crate::base::stack::compiler_stack;
use crate::base::sync::{PerProcess, lock, poll};
use crate::driver::Driver;
use crate::policy::Guesses;
use crate::steps::{Prepared, Shared, recipes};
use crate::store::Recipe;
use crate::{Mode, Origin, Reason, SaveStatus, os, worker};

/// How long a guess waits for an idle core before it is given up.
const IDLE_PATIENCE: Duration = Duration::from_secs(10);
/// How long an exit waits for the threads of killed guesses to remove their files.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);
/// How many recipes in a row may be passed over, which bounds the time that a build spends here.
const MAX_PASSED: usize = 32;

static AHEAD: PerProcess<Ahead> = PerProcess::new();

#[derive(Default)]
struct Ahead {
    state: Mutex<State>,
    guess_ended: Condvar,
}

#[derive(Default)]
struct State {
    guesses: Guesses,
    /// The latest miss whose recipe was known.
    miss: Option<Arc<Miss>>,
    /// The recipe to guess next, and those that have led to it.
    next: Option<Recipe>,
    passed: HashSet<Digest>,
    /// Why a guess had to compile each entry that no build has taken yet.
    compiled: HashMap<Key, Reason>,
    has_exit_task: bool,
    is_exiting: bool,
}

/// What the guesses take from the build that has missed.
struct Miss {
    shared: Arc<Shared>,
    drivers: Vec<&'static Driver>,
    /// The digest of the folder and the devices.
    setting: Digest,
    /// The request as its recipe has it, and as it is now.
    specs: [ProgramSpec; 2],
    jobs: usize,
    stack_size: usize,
}

/// One of the application's builds, from its beginning until this is dropped.
pub(crate) struct Building {
    pub recipe: Digest,
    setting: Digest,
    pub is_alone: bool,
}

impl Building {
    /// Waits for a guess that is at work on the same program. `None` if the request has no recipe.
    pub fn begin(shared: &Shared, request: &Prepared) -> Option<Self> {
        let (recipe, settings) = (recipes::id(shared, request)?, &shared.settings);
        let mut setting = Hasher::default();
        setting.field(settings.dir.as_deref().unwrap_or_default().as_encoded_bytes());
        setting.field(settings.namespace.as_deref().unwrap_or_default());
        for target in &request.targets {
            setting.field(target.identity.digest.0);
        }
        let (setting, ahead) = (setting.finish(), AHEAD.get());
        let (program, mut state) = (name_of(recipe, setting), lock(&ahead.state));
        state.guesses.begin_build(program);
        let is_alone = state.guesses.builds() == 1;
        state.guess_on();
        let limit = request.rules.limit.setting().unwrap_or(Duration::MAX);
        drop(
            ahead
                .guess_ended
                .wait_timeout_while(state, limit, |state| state.guesses.is_running(program)),
        );
        Some(Self { recipe, setting, is_alone })
    }

    /// Begins to guess what follows this build, which has missed.
    pub fn guess_what_follows(&self, shared: &Arc<Shared>, request: &Prepared) {
        let drivers: Vec<_> = request.targets.iter().map(|target| target.identity.driver).collect();
        let jobs = worker::useful_jobs(&shared.settings, drivers[0]);
        if request.rules.mode != Mode::On || shared.settings.mode != Mode::On || jobs < 2 {
            return;
        }
        let Some(recipe) = recipes::find(shared, self.recipe) else { return };
        let Some(next) = recipe.trail.next.and_then(|id| recipes::find(shared, id)) else { return };
        for driver in &drivers {
            // The guesses' threads must find this known.
            driver.position();
        }
        let (shared, specs) = (Arc::clone(shared), [recipe.spec, request.spec.clone()]);
        let miss = Miss {
            shared,
            drivers,
            setting: self.setting,
            specs,
            jobs,
            stack_size: compiler_stack(),
        };

        let mut state = lock(&AHEAD.get().state);
        if !std::mem::replace(&mut state.has_exit_task, true) {
            on_exit(end_guesses);
        }
        (state.miss, state.next, state.passed) =
            (Some(miss.into()), Some(next), [self.recipe].into());
        state.guess_on();
    }

    /// Reports the load of what a guess has just compiled as the miss that it is.
    pub fn report_guesses(&self, request: &Prepared, report: &mut Report) {
        let mut state = lock(&AHEAD.get().state);
        for (device, (_, target)) in report.devices.iter_mut().zip(&request.devices) {
            let reason = state.compiled.get(&request.rules.targets[*target].keys.key);
            if device.origin == Origin::Disk && reason.is_some() {
                (device.origin, device.reason) = (Origin::Source, reason.cloned());
                (device.save_status, report.is_compiled_ahead) = (Some(SaveStatus::Saved), true);
            }
        }
        for target in &request.rules.targets {
            state.compiled.remove(&target.keys.key);
        }
    }
}

impl Drop for Building {
    fn drop(&mut self) {
        lock(&AHEAD.get().state).guesses.end_build(name_of(self.recipe, self.setting));
    }
}

impl State {
    /// Begins as many guesses as are allowed.
    fn guess_on(&mut self) {
        let Some(miss) = self.miss.clone().filter(|_| !self.is_exiting) else { return };
        for _ in 0..MAX_PASSED {
            let Some(recipe) = self.next.take() else { return };
            let (program, next) = (name_of(recipe.id, miss.setting), recipe.trail.next);
            let is_wanted = !self.guesses.is_known(program) && miss.can_guess(&recipe);
            if is_wanted && !self.guesses.try_guess(program, miss.jobs) {
                self.next = Some(recipe);
                return;
            }
            self.passed.insert(recipe.id);
            if is_wanted {
                let thread = thread::Builder::new().name("opencl-cache-guess".to_owned());
                let (thread, miss) = (thread.stack_size(miss.stack_size), Arc::clone(&miss));
                if thread.spawn(move || guess(&miss, recipe.spec, program)).is_err() {
                    self.guesses.end_guess(program);
                }
            }
            let next = next.filter(|id| !self.passed.contains(id));
            self.next = next.and_then(|id| recipes::find(&miss.shared, id));
        }
    }
}

impl Miss {
    /// The objects that an application links are kept by the one worker that has compiled them all. If
    /// others had, its link would compile them again.
    fn can_guess(&self, Recipe { spec, settings, .. }: &Recipe) -> bool {
        !spec.is_object
            && spec.parts().iter().all(|part| !part.is_object)
            && *settings == self.shared.settings.key_settings()
    }
}

fn guess(miss: &Miss, mut spec: ProgramSpec, program: Digest) {
    let state = || lock(&AHEAD.get().state);
    let may_begin = || {
        // A number of jobs that the caller has chosen is theirs to use.
        let has_core = miss.shared.settings.jobs.is_some() || os::has_idle_core();
        let state = state();
        (has_core || state.is_exiting || state.guesses.is_awaited(program))
            .then_some(!state.is_exiting)
    };
    let compile = || {
        move_like(&mut spec, &miss.specs[0], &miss.specs[1]);
        refresh(&mut spec, "".as_ref());
        let request = Prepared::for_entries(
            &miss.shared.settings,
            &miss.drivers,
            spec,
            Goal::Guess,
            PathBuf::new(),
        );
        match request.and_then(|request| Ok((make_entries(&miss.shared, &request)?, request))) {
            Ok((reports, request)) => {
                log::trace!("{}: ready, in case it is built next", request.spec.label());
                let saved = (request.rules.targets.iter().zip(reports))
                    .filter(|(_, report)| report.save_status == Some(SaveStatus::Saved))
                    .filter_map(|(target, report)| Some((target.keys.key, report.reason?)));
                state().compiled.extend(saved);
            }
            Err(error) => log::debug!("a program is not compiled ahead: {error}"),
        }
    };
    if poll(IDLE_PATIENCE, may_begin) == Some(true) {
        // The application may be waiting for this guess to end.
        let _ = panic::catch_unwind(panic::AssertUnwindSafe(compile));
    }
    let mut state = state();
    state.guesses.end_guess(program);
    state.guess_on();
    AHEAD.get().guess_ended.notify_all();
}

fn end_guesses() {
    let ahead = AHEAD.get();
    // An exit from a signal handler can find the lock held by the very thread that was interrupted.
    let Some(mut state) = poll(EXIT_PATIENCE, || ahead.state.try_lock().ok()) else { return };
    state.is_exiting = true;
    worker::end_guesses();
    drop(
        ahead
            .guess_ended
            .wait_timeout_while(state, EXIT_PATIENCE, |state| state.guesses.has_running()),
    );
}

fn name_of(recipe: Digest, setting: Digest) -> Digest {
    Hasher::default().field(recipe.0).field(setting.0).finish()
}
