//! Decides what a request does next. Nothing here touches a file, a clock, a driver or a process,
//! so `simulation` can drive it through every order of events.
//!
//! Start at `next.rs`. `actions.rs` has the words that the policy and the executor share.

mod actions;
mod deriving;
mod finding;
mod forecast;
mod in_process;
mod in_worker;
mod loading;
mod making;
mod next;
mod retry;
mod rules;
mod saving;
mod state;
mod target;

pub(crate) use self::actions::{
    Action, Hit, Lookup, Made, Miss, NotMade, Objects, Order, Outcome, Search, Sources,
    TargetReport,
};
pub(crate) use self::forecast::{next_look, outlook};
pub(crate) use self::next::{next, update};
pub(crate) use self::rules::{Rules, TargetRules};
pub(crate) use self::state::Build;
