//! Several starts in a row, first with faults and then without. It checks the promises that concern
//! the whole run.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::thread;

use super::application::{DiedIn, End, start};
use super::faults::{Call, Fault, Faults, Plan};
use super::machine::Machine;
use super::scenario::{EntryState, Scenario};
use crate::Mode;
use crate::base::step::Place;

/// Enough for the application to die twice in each step, on each device.
const MAX_STARTS: usize = 16;
/// Passing faults strike in a first start, a first hit, or the start after that.
const STARTS_WITH_PASSING_FAULTS: usize = 3;

/// What happened while the faults were on.
pub struct Run {
    pub deaths: BTreeMap<DiedIn, usize>,
    pub calls: Vec<(Call, Place, Option<Fault>)>,
}

/// Names the case when a check fails.
pub struct Case<'a>(pub Scenario, pub &'a Plan);

impl Drop for Case<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("in {:?}, {:?}", self.0, self.1);
        }
    }
}

impl Run {
    pub fn new(scenario: Scenario, plan: &Plan) -> Self {
        let _case = Case(scenario, plan);
        let (machine, mut rules) = (set_up(scenario), scenario.rules());
        machine.borrow_mut().faults = Faults { plan: plan.clone(), calls: Vec::new() };
        let heeds_verdicts = matches!(scenario.mode, Mode::On | Mode::ReadOnly);
        let is_lasting = matches!(plan, Plan::Lasting(_));
        let starts =
            if is_lasting && heeds_verdicts { MAX_STARTS } else { STARTS_WITH_PASSING_FAULTS };

        let mut deaths = BTreeMap::new();
        for _ in 0..starts {
            let before = machine.borrow().folder.clone();
            if let End::Died(death) = start(&machine, &mut rules) {
                *deaths.entry(death).or_default() += 1;
            }
            if matches!(scenario.mode, Mode::ReadOnly | Mode::Off) {
                assert!(
                    machine.borrow().folder.entries == before.entries,
                    "the entries have changed"
                );
            }
            if is_lasting && machine.borrow().folder == before {
                // Every further start would be like this one.
                break;
            }
        }
        assert!(!heeds_verdicts || deaths.values().all(|&count| count <= 2), "deaths: {deaths:?}");
        let calls = machine.borrow().faults.calls.clone();
        recover(machine.into_inner(), scenario.able_to_hit());
        Self { deaths, calls }
    }

    pub fn deaths_in(&self, step: Call) -> usize {
        self.deaths.iter().filter(|((call, _), _)| *call == step).map(|(_, count)| count).sum()
    }
}

pub fn set_up(scenario: Scenario) -> RefCell<Machine> {
    let machine = RefCell::new(Machine::new());
    let mut rules = Scenario { has_worker: true, ..scenario.able_to_hit() }.rules();
    if scenario.entry == EntryState::ProvenForOneDevice {
        rules.targets.truncate(1);
    }
    if matches!(scenario.entry, EntryState::Proven | EntryState::ProvenForOneDevice) {
        assert_eq!([(); 2].map(|()| start(&machine, &mut rules)), [End::Miss, End::Hit]);
    }
    for key in rules.targets.iter().map(|target| target.keys.key) {
        let machine = &mut *machine.borrow_mut();
        let binary = machine.fresh_number();
        match scenario.entry {
            EntryState::Unproven => _ = machine.folder.entries.insert(key, Some(binary)),
            EntryState::Damaged => _ = machine.folder.entries.insert(key, None),
            EntryState::Prebuilt => _ = machine.prebuilt.insert(key, binary),
            EntryState::Remote => _ = machine.remote.insert(key, binary),
            EntryState::Absent | EntryState::Proven | EntryState::ProvenForOneDevice => {}
        }
    }
    machine
}

/// Once the faults have stopped and their verdicts have lapsed, the second start is a hit. A save that
/// has hung must first earn twice the largest budget, which is the time limit.
pub fn recover(mut machine: Machine, scenario: Scenario) {
    machine.sweep(Mode::On);
    machine.now += machine.faults.longest_verdict().as_secs();
    let starts =
        if machine.folder.records.values().any(|own| own.slow_saves.has_any()) { 6 } else { 2 };
    machine.faults = Faults { plan: Plan::Lasting(Vec::new()), calls: Vec::new() };
    let (machine, mut rules) = (RefCell::new(machine), scenario.rules());
    assert!((0..starts).any(|_| start(&machine, &mut rules) == End::Hit), "it does not hit again");
}
