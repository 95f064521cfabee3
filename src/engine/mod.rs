//! The loop of a build: `policy` decides what to do next, and the [`Executor`] does it, through `steps`
//! or through a `worker`.
//!
//! ```text
//! look up each device's entry
//!  ├─ all found ── unproven? try them in a worker ── load here ──────────────────▶ program
//!  │                  └─ a failure passes these entries over, and the look-up goes on
//!  └─ one missing ── take its turn ── look again ── ask the remote store
//!       └─ still missing ── compile and save, in a worker if there is one ── store ── load
//!            └─ no entry to be had ── build from source here, after a worker has ─▶ program
//! ```

mod ahead;
mod built;
mod executor;
mod own_binary;
mod replay;
mod report;
mod run;
mod screening;

pub(crate) use self::ahead::Building;
pub(crate) use self::built::{Body, Built, Loaded};
pub(crate) use self::executor::Executor;
pub(crate) use self::own_binary::{load_own, screen};
pub(crate) use self::replay::replay;
pub(crate) use self::run::{binaries, forecast, run, save_now};
pub(crate) use self::screening::{guard_query, rehearse};

pub use self::report::{DeviceReport, Report};
