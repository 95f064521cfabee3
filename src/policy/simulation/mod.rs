//! Drives the real policy and supervisor through every combination of settings and faults, with no
//! driver, file or process.
//!
//! | Promise | Checked in |
//! |---|---|
//! | Every build ends, with the right kind of program, or with an error if the compiler has a fault. | `application` |
//! | No unverified binary is loaded, and a worker goes first wherever one can. | `application` |
//! | The application dies at most twice per program and step. | `run` |
//! | Once the faults stop, the cache hits again. | `run` |
//! | Two applications at once keep these promises, and compile a program once. | `together` |
//! | A worker never adds to the deaths, and a forecast comes true. | here |

mod application;
mod faults;
mod machine;
mod run;
mod scenario;
mod screening;
mod together;
mod worker;

use std::time::Duration;

use self::faults::{Call, Fault, Plan, Reach};
use self::run::{Case, Run};
use self::scenario::{EntryState, Scenario, Variant};
use crate::Mode;
use crate::base::rules::{Rules, TimeLimit};
use crate::base::step::Place;
use crate::crash::{Change, CrashHistory};

type LastingFault = (Call, Fault, Reach);

#[test]
fn every_outcome_of_every_step_together() {
    let outcomes = |calls: &[Call]| {
        let faults = lasting_faults(calls, &[Reach::Everywhere]).into_iter();
        faults.filter(|fault| fault.1 != Fault::Slow).map(Some).chain([None]).collect::<Vec<_>>()
    };
    let compiles = outcomes(&[Call::Compile]);
    let saves = outcomes(&[Call::Save, Call::WriteEntry]);
    let loads = outcomes(&[Call::Load, Call::ReadEntry]);
    for scenario in scenarios(|scenario| scenario.variant == Variant::Plain) {
        for &compile in &compiles {
            for &save in &saves {
                for &load in &loads {
                    compare(scenario, [compile, save, load].into_iter().flatten().collect());
                }
            }
        }
    }
}

#[test]
fn each_lasting_fault_in_either_process() {
    for scenario in Scenario::all() {
        lasting_faults(&Call::ALL, &REACHES)
            .into_iter()
            .for_each(|fault| compare(scenario, vec![fault]));
    }
}

#[test]
fn a_lasting_fault_in_the_application_and_another_in_its_workers() {
    let steps = [Call::Compile, Call::Save, Call::Load];
    for scenario in scenarios(is_common) {
        for own in lasting_faults(&steps, &[Reach::Only(Place::Application)]) {
            for other in lasting_faults(&Call::ALL, &[Reach::Only(Place::Worker)]) {
                compare(scenario, vec![own, other]);
            }
        }
    }
}

#[test]
fn a_passing_fault_at_every_call() {
    for scenario in Scenario::all() {
        explore(scenario, &[], 1);
        explore(scenario.without_worker(), &[], 1);
    }
}

#[test]
fn two_passing_faults_at_every_pair_of_calls() {
    for scenario in scenarios(is_common) {
        explore(scenario, &[], 2);
        explore(scenario.without_worker(), &[], 2);
    }
}

#[test]
fn a_forecast_changes_nothing_and_comes_true() {
    for scenario in Scenario::all().into_iter().flat_map(|one| [one, one.without_worker()]) {
        let (machine, mut rules) = (run::set_up(scenario), scenario.rules());
        for _ in 0..2 {
            let before = machine.borrow().folder.clone();
            let foresees_hit = application::foresees_hit(&machine, &rules);
            assert!(machine.borrow().folder == before, "{scenario:?}");
            let end = application::start(&machine, &mut rules);
            assert_eq!(foresees_hit, end == application::End::Hit, "{scenario:?}");
        }
    }
}

#[test]
fn a_slow_save_is_earned_by_one_build_for_each_eight_kernels() {
    let first_saving_build = |rules: &Rules, kernels| {
        let mut history = CrashHistory::empty(rules.targets[0].keys);
        (1..).find(|_| {
            let is_earned = rules.has_earned_save(&history, kernels).is_ok();
            history.apply(&Change::SavePutOff);
            is_earned
        })
    };
    let slow = scenarios(|scenario| scenario.variant == Variant::SlowSaves).next().unwrap().rules();
    for (kernels, build) in [(0, 1), (8, 1), (9, 2), (75, 10)] {
        assert_eq!(first_saving_build(&slow, kernels), Some(build));
    }
    let quick = Rules { saves_slowly: false, ..slow.clone() };
    for rules in [quick, Rules { may_put_off_save: false, ..slow }] {
        assert_eq!(first_saving_build(&rules, 75), Some(1));
    }
}

#[test]
fn with_a_worker_a_first_start_compiles_once_for_each_device_whether_it_is_stored_or_not() {
    let is_first =
        |scenario: &Scenario| scenario.entry == EntryState::Absent && scenario.mode != Mode::Off;
    // Where that driver's binary cannot be stored, its own cache serves the second compile.
    let keeps_own_cache =
        |one: &Scenario| one.variant == Variant::SlowSaves && one.mode == Mode::ReadOnly;
    for scenario in scenarios(is_first).filter(|scenario| !keeps_own_cache(scenario)) {
        let machine = run::set_up(scenario);
        application::start(&machine, &mut scenario.rules());
        let compiles = machine.borrow().faults.count(Call::Compile);
        assert_eq!(compiles, usize::from(scenario.devices), "{scenario:?}");
    }
}

#[test]
fn a_driver_whose_saves_take_ten_times_its_compiles_hits_in_the_end() {
    for scenario in scenarios(|one| is_common(one) && one.entry == EntryState::Absent) {
        let machine = run::set_up(scenario);
        let mut rules = Rules { limit: TimeLimit::Default, ..scenario.rules() };
        machine.borrow_mut().save_time = Duration::from_secs(10);
        let hits =
            (0..30).any(|_| application::start(&machine, &mut rules) == application::End::Hit);
        let saves = machine.borrow().faults.count(Call::Save);
        assert!(hits && saves <= 4 * usize::from(scenario.devices), "{scenario:?}: {saves} saves");
    }
}

const REACHES: [Reach; 3] =
    [Reach::Everywhere, Reach::Only(Place::Application), Reach::Only(Place::Worker)];

fn scenarios(wanted: fn(&Scenario) -> bool) -> impl Iterator<Item = Scenario> {
    Scenario::all().into_iter().filter(wanted)
}

fn is_common(scenario: &Scenario) -> bool {
    scenario.mode == Mode::On
        && matches!(scenario.entry, EntryState::Absent | EntryState::Unproven)
        && matches!(scenario.variant, Variant::Plain | Variant::SlowSaves)
}

fn lasting_faults(calls: &[Call], reaches: &[Reach]) -> Vec<LastingFault> {
    let faults =
        calls.iter().flat_map(|&call| call.faults().iter().map(move |&fault| (call, fault)));
    faults
        .flat_map(|(call, fault)| reaches.iter().map(move |&reach| (call, fault, reach)))
        .collect()
}

/// Runs a scenario with its worker and without.
fn compare(scenario: Scenario, faults: Vec<LastingFault>) {
    let plan = Plan::Lasting(faults);
    let (with, without) = (Run::new(scenario, &plan), Run::new(scenario.without_worker(), &plan));
    let _case = Case(scenario, &plan);
    for step in [Call::Compile, Call::Save, Call::Load] {
        // A worker can bring the application to a step that an earlier fault would have barred.
        if without.calls.iter().any(|(call, ..)| *call == step) {
            let deaths = [&with, &without].map(|run| run.deaths_in(step));
            assert!(
                deaths[0] <= deaths[1],
                "{step:?}: deaths with a worker and without: {deaths:?}"
            );
        }
    }
}

/// Runs a scenario with `faults`, and with every way to add up to `more` later ones.
fn explore(scenario: Scenario, faults: &[(usize, Fault)], more: usize) {
    let run = Run::new(scenario, &Plan::Passing(faults.to_vec()));
    let later = run.calls.iter().enumerate().skip(faults.last().map_or(0, |(at, _)| at + 1));
    for (at, (call, ..)) in later.filter(|_| more > 0) {
        for &fault in call.faults() {
            explore(scenario, &[faults, &[(at, fault)]].concat(), more - 1);
        }
    }
}
