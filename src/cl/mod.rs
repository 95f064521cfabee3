//! The only code that calls OpenCL.
//!
//! `cl3` loads the library and names the constants. Its wrappers mishandle several sources,
//! several binaries and bad sizes, so the calls go to its raw functions. Those have the Rust ABI, which is
//! why only 64-bit targets work.

#[macro_use]
mod call;

mod answers;
mod api;
mod binaries;
mod context;
mod device;
mod kernel;
mod launch;
mod program;

pub(crate) use self::api::{fill_dispatch_table, is_in_layer, loader_beneath, use_dispatch_table};
pub(crate) use self::program::{PASS_THROUGH, ProgramHandle};
pub use context::Context;
pub use device::{Device, Platform};
pub use kernel::Kernel;
