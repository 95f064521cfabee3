//! What can go wrong, and when it does.

use std::time::Duration;

use crate::base::step::Place;

/// Something that a process asks of the driver or the system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Call {
    Compile,
    Save,
    Load,
    /// The request's own check of a loaded program.
    Check,
    StartWorker,
    ReadEntry,
    WriteEntry,
    ReadRecord,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Error,
    Crash,
    Hang,
    /// The process is killed from outside, as for want of memory or when a container ends.
    Killed,
    Io,
    /// The call succeeds, but after a long time.
    Slow,
}

/// The processes that a lasting fault strikes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Everywhere,
    Only(Place),
}

#[derive(Clone, Debug)]
pub enum Plan {
    /// Each of these strikes every time.
    Lasting(Vec<(Call, Fault, Reach)>),
    /// Each of these strikes once, at the call with that number.
    Passing(Vec<(usize, Fault)>),
}

/// A plan while it is carried out.
pub struct Faults {
    pub plan: Plan,
    /// Every call so far, and the fault that struck it.
    pub calls: Vec<(Call, Place, Option<Fault>)>,
}

impl Call {
    pub const ALL: [Self; 8] = {
        use Call::*;
        [Compile, Save, Load, Check, StartWorker, ReadEntry, WriteEntry, ReadRecord]
    };

    pub fn faults(self) -> &'static [Fault] {
        use Fault::*;
        match self {
            Self::Compile | Self::StartWorker => &[Error, Crash, Hang, Killed, Io, Slow],
            Self::Save | Self::Load => &[Error, Crash, Hang, Killed],
            Self::Check => &[Error],
            Self::ReadEntry | Self::WriteEntry | Self::ReadRecord => &[Io],
        }
    }
}

impl Faults {
    pub fn strike(&mut self, call: Call, place: Place) -> Option<Fault> {
        let fault = match &self.plan {
            Plan::Lasting(faults) => faults.iter().find_map(|&(struck, fault, reach)| {
                let is_reached = reach == Reach::Everywhere || reach == Reach::Only(place);
                (struck == call && is_reached).then_some(fault)
            }),
            Plan::Passing(faults) => {
                faults.iter().find(|(at, _)| *at == self.calls.len()).map(|&(_, fault)| fault)
            }
        };
        self.calls.push((call, place, fault));
        fault
    }

    pub fn count(&self, call: Call) -> usize {
        self.calls.iter().filter(|made| made.0 == call).count()
    }

    /// The faults that have struck from the call with the number `first` on, slowness aside.
    pub fn struck(&self, first: usize) -> impl Iterator<Item = (Call, Place, Fault)> {
        let faults = self.calls[first..].iter().filter(|call| call.2 != Some(Fault::Slow));
        faults.filter_map(|&(call, place, fault)| Some((call, place, fault?)))
    }

    /// The longest that `docs/crash-safety.md` lets these faults keep the cache from hitting.
    pub fn longest_verdict(&self) -> Duration {
        let seconds = |(call, place, fault)| match (call, place, fault) {
            (Call::StartWorker, ..) | (.., Fault::Io) | (_, Place::Worker, Fault::Killed) => 0,
            (Call::Compile, ..) | (Call::Save, Place::Worker, Fault::Crash) => 60,
            _ => 24 * 3600,
        };
        Duration::from_secs(self.struck(0).map(seconds).max().unwrap_or(0))
    }
}
