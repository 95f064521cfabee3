//! The settings and the folder that a run of starts begins with.

use std::time::Duration;

use crate::base::digest::Digest;
use crate::base::keys::{BinaryKind, CrashKeys};
use crate::base::rules::{Goal, Rules, TargetRules, TimeLimit};
use crate::{Mode, Reason, ReasonKind};

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub mode: Mode,
    pub has_worker: bool,
    pub devices: u8,
    pub entry: EntryState,
    pub variant: Variant,
}

/// Where the first device's entry is at first. A second device's is the same, or else absent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EntryState {
    Absent,
    Unproven,
    Proven,
    Damaged,
    ProvenForOneDevice,
    Prebuilt,
    Remote,
}

/// What is special about the driver or the request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Variant {
    Plain,
    SlowSaves,
    NativeCode,
    Checked,
    Uncacheable,
}

impl Scenario {
    /// Every scenario that has a worker.
    pub fn all() -> Vec<Self> {
        use {EntryState::*, Variant::*};
        let mut all = Vec::new();
        for mode in [Mode::On, Mode::ReadOnly, Mode::Rebuild, Mode::Off] {
            for entry in [Absent, Unproven, Proven, Damaged, ProvenForOneDevice, Prebuilt, Remote] {
                for variant in [Plain, SlowSaves, NativeCode, Checked, Uncacheable] {
                    let scenario =
                        |devices| Self { mode, has_worker: true, devices, entry, variant };
                    all.extend((entry != ProvenForOneDevice).then(|| scenario(1)));
                    all.push(scenario(2));
                }
            }
        }
        all
    }

    pub fn without_worker(self) -> Self {
        Self { has_worker: false, ..self }
    }

    /// The same on a later day, when nothing but a fault would keep it from hitting.
    pub fn able_to_hit(self) -> Self {
        let never_saves = self.variant == Variant::Uncacheable;
        Self {
            mode: Mode::On,
            variant: if never_saves { Variant::Plain } else { self.variant },
            ..self
        }
    }

    /// The rules as `Prepared::new` makes them.
    pub fn rules(self) -> Rules {
        let is_off = self.mode == Mode::Off;
        let keys = |key, driver| CrashKeys { key: Digest([key; 32]), driver: Digest([driver; 32]) };
        let target = |device: u8| TargetRules {
            keys: keys(10 + device, 20 + device),
            derived: (self.variant == Variant::NativeCode)
                .then(|| (BinaryKind::Native, keys(30 + device, 40 + device))),
            device_name: String::new(),
            device_count: 1,
            hands_over: self.variant != Variant::SlowSaves,
            uncacheable_reason: (is_off || self.variant == Variant::Uncacheable)
                .then(|| Reason::new(ReasonKind::Uncacheable, "")),
        };
        Rules {
            mode: self.mode,
            // Longer than the least budget of a save, and short enough to count out.
            limit: TimeLimit::Fixed(Duration::from_secs(3)),
            targets: (0..self.devices).map(target).collect(),
            has_lone_device: self.devices == 1,
            has_worker: self.has_worker && !is_off,
            requires_worker: false,
            goal: Goal::Program,
            has_save_budget: self.mode != Mode::Rebuild,
            may_put_off_save: self.mode != Mode::Rebuild,
            has_check: self.variant == Variant::Checked,
            needs_argument_names: false,
            needs_exact_answers: false,
            saves_slowly: self.variant == Variant::SlowSaves,
            has_quick_save: self.variant == Variant::SlowSaves,
            min_compile_time: Duration::ZERO,
            max_size: u64::MAX,
            file_size_limit: u64::MAX,
            process: 0,
            fresh_cache_buster: 0,
        }
    }
}
