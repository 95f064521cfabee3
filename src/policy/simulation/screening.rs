//! An application's own binary is refused only for a worker's death, unless there is source.

use super::scenario::Scenario;
use crate::base::digest::Digest;
use crate::base::keys::CrashKeys;
use crate::base::query::Differences;
use crate::base::step::{Refusal, Step};
use crate::crash::{Change, CrashHistory, Evidence, Failure};
use crate::policy::supervisor::Death;
use crate::policy::{Reply, Screener, Screening, WorkerError, WorkerStatus};

const KEYS: CrashKeys = CrashKeys { key: Digest([1; 32]), driver: Digest([1; 32]) };

/// One start, in which every trial ends as `trial` says. Returns the outcome and the number of trials.
fn start(history: &mut CrashHistory, has_source: bool, trial: &WorkerStatus) -> (Screening, u32) {
    let (rules, before) = (Scenario::all()[0].rules(), history.clone());
    let mut screener = Screener::new(&rules, &before, Step::Load, has_source);
    if let Some(known) = screener.on_record() {
        return (known, 0);
    }
    let tried = (1..10).find_map(|trials| Some((screener.on_trial(trial.clone())?, trials)));
    let ((screening, changes), trials) = tried.expect("the trials end");
    for change in &changes {
        history.apply(change);
    }
    (screening, trials)
}

fn died(step: Option<Step>, evidence: Option<Evidence>) -> WorkerStatus {
    let step = step.map(|step| (step, KEYS));
    WorkerStatus::Died(Death { step, evidence, process: 1, detail: String::new() })
}

fn loaded() -> WorkerStatus {
    WorkerStatus::Replied(Reply::Tried(Ok(Differences::default())))
}

#[test]
fn what_a_trial_has_shown_is_remembered() {
    let error = WorkerStatus::Replied(Reply::Tried(Err(Refusal::OtherKernels)));
    let crash = died(Some(Step::Load), Some(Evidence::Crash));
    for (trial, expected) in [(loaded(), "Sound"), (error, "Doubtful"), (crash, "Refused")] {
        let mut history = CrashHistory::empty(KEYS);
        for expected_trials in [1, 0] {
            let (screening, trials) = start(&mut history, false, &trial);
            assert!(format!("{screening:?}").starts_with(expected) && trials == expected_trials);
        }
        assert!(!history.driver.has_failures());
    }
}

#[test]
fn a_death_that_shows_nothing_about_the_load_refuses_nothing() {
    for trial in [died(Some(Step::Load), None), died(None, Some(Evidence::Crash))] {
        let mut history = CrashHistory::empty(KEYS);
        assert!(matches!(start(&mut history, false, &trial), (Screening::Untried(_), 3)));
        assert!(history.is_new());
    }
}

#[test]
fn a_crash_binds_until_a_worker_has_loaded_the_binary() {
    let mut history = CrashHistory::empty(KEYS);
    start(&mut history, false, &died(Some(Step::Load), Some(Evidence::Crash)));
    history.now += 1_000_000;
    let no_worker = WorkerStatus::Unavailable(WorkerError::NotSetUp);
    assert!(matches!(start(&mut history, false, &no_worker), (Screening::Refused(_), 1)));
    assert!(matches!(start(&mut history, false, &loaded()), (Screening::Sound, 1)));
}

#[test]
fn the_applications_deaths_count_only_where_there_is_source() {
    let mut history = CrashHistory::empty(KEYS);
    for process in [1, 2] {
        history.apply(&Change::Failed(Step::Load, Failure::of_marker(process)));
    }
    assert!(matches!(start(&mut history, true, &loaded()), (Screening::Refused(_), 0)));
    assert!(matches!(start(&mut history, false, &loaded()), (Screening::Sound, 1)));
}
