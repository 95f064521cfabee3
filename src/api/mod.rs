//! The public face: `ProgramCache`, its builder, and what it returns.

mod batch;
mod builder;
mod bundle;
mod entry_info;
#[cfg(fuzzing)]
pub mod fuzz;
mod info;
mod init;
mod interop;
pub mod layer;
mod maintenance;
mod program;
mod program_cache;
mod request;
mod settings;
mod stats;
mod verdict_info;
mod warm;

pub use batch::Progress;
pub use builder::Builder;
pub use bundle::Bundle;
pub use entry_info::EntryInfo;
pub use info::{ArgumentInfo, KernelInfo, ProgramInfo};
pub use init::init;
pub use program::Program;
pub use program_cache::ProgramCache;
pub use request::Request;
pub use stats::Stats;
pub use verdict_info::VerdictInfo;
pub use warm::{Replay, WarmOptions};
