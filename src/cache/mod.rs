//! The public face: `ProgramCache`, its builder, and what it returns.

mod batch;
mod builder;
mod bundle;
mod info;
mod init;
mod maintenance;
mod program;
mod program_cache;

pub use batch::Progress;
pub use builder::Builder;
pub use bundle::Bundle;
pub use info::{ArgumentInfo, KernelInfo, ProgramInfo};
pub use init::init;
pub use maintenance::{EntryInfo, Stats};
pub use program::Program;
pub use program_cache::ProgramCache;
