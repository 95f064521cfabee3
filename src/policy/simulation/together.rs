//! Two applications on one folder, whose actions take turns at random.

use std::cell::RefCell;

use super::application::{Application, End, start};
use super::faults::{Call, Faults, Plan, Reach};
use super::machine::Machine;
use super::run::{Case, recover, set_up};
use super::scenario::{EntryState, Scenario, Variant};
use super::{is_common, lasting_faults, scenarios};
use crate::Mode;

/// Runs two applications to their end. The second has a worker or not, whatever the scenario says.
fn run(
    scenario: Scenario,
    has_worker: bool,
    plan: &Plan,
    seed: u64,
) -> (RefCell<Machine>, Vec<End>) {
    let _case = Case(scenario, plan);
    let machine = set_up(scenario);
    machine.borrow_mut().faults = Faults { plan: plan.clone(), calls: Vec::new() };
    machine.borrow_mut().is_shared = true;
    let mut rules = [scenario, Scenario { has_worker, ..scenario }].map(Scenario::rules);
    for rules in &mut rules {
        machine.borrow_mut().begin_process(rules);
    }

    let mut running: Vec<_> = rules.iter().map(|rules| Application::new(&machine, rules)).collect();
    let mut random = fastrand::Rng::with_seed(crate::base::random::test_seed().wrapping_add(seed));
    let (mut ends, mut idle_rounds) = (Vec::new(), 0);
    while !running.is_empty() {
        let chosen = random.usize(..running.len());
        if let Some(end) = (0..random.usize(1..8)).find_map(|_| running[chosen].advance()) {
            ends.push(end);
            running.remove(chosen);
        }
        idle_rounds = if running.iter().all(Application::is_waiting) { idle_rounds + 1 } else { 0 };
        assert!(idle_rounds < 100, "each waits for the other");
    }
    drop(running);
    (machine, ends)
}

#[test]
fn they_compile_each_program_once_and_the_next_start_hits() {
    let is_stored = |one: &Scenario| one.mode == Mode::On && one.variant != Variant::Uncacheable;
    for scenario in scenarios(is_stored).filter(|one| one.entry != EntryState::Damaged) {
        for seed in 0..40 {
            let (machine, ends) = run(scenario, seed % 2 == 0, &Plan::Lasting(Vec::new()), seed);
            let compiles = machine.borrow().faults.count(Call::Compile);
            assert!(compiles <= scenario.devices.into(), "{scenario:?}, seed {seed}: {ends:?}");
            assert_eq!(start(&machine, &mut scenario.rules()), End::Hit, "{scenario:?}");
        }
    }
}

#[test]
fn they_end_and_recover_under_every_lasting_fault() {
    for scenario in scenarios(|one| is_common(one) || one.variant == Variant::NativeCode) {
        for fault in lasting_faults(&Call::ALL, &[Reach::Everywhere]) {
            for seed in 0..4 {
                let plan = Plan::Lasting(vec![fault]);
                let (machine, _) = run(scenario, seed % 2 == 0, &plan, seed);
                let _case = Case(scenario, &plan);
                recover(machine.into_inner(), scenario.able_to_hit());
            }
        }
    }
}
