//! An OpenCL program cache that tracks headers, options and drivers, and survives driver crashes.
//!
//! [`ProgramCache::build`] returns the program that a plain source build would return, sooner.
//!
//! ```
//! use opencl_cache::{Context, Device, ProgramCache, Request};
//!
//! const SOURCE: &str = "kernel void fill(global int *out) { out[get_global_id(0)] = VALUE; }";
//!
//! fn main() -> Result<(), opencl_cache::Error> {
//!     opencl_cache::init(); // optional, and first: risky driver calls run in a worker process
//!
//!     let context = Context::new(&[Device::first()?])?; // or your own opencl3 or ocl context
//!     let cache = ProgramCache::new();
//!     let program = cache.build(&context, Request::source(SOURCE).define("VALUE", 7))?;
//!     println!("{}", program.report()); // loaded from disk in 2.4 ms (compiling took 1.04 s)
//!
//! #   #[cfg(feature = "opencl3-0_12")]
//!     let kernel: opencl3::kernel::Kernel = program.kernel("fill")?.into();
//! #   cache.flush();
//!     Ok(())
//! }
//! ```
//!
//! Buffers, queues and launches stay with `opencl3` or `ocl`.
//!
//! # Guarantees
//!
//! - **The program that a source build gives.** The key covers source, options, every header by
//!   content, the device, the driver's libraries and the variables that change its code. What
//!   cannot be known is not cached. `docs/key.md` lists the few things that the key cannot see.
//! - **Trouble with the cache is never an error.** It is a [`Reason`] in the [`Report`], a `log`
//!   line, and a source build. An entry is verified before the driver sees a byte of it.
//! - **A crashing driver is survived.** After [`init`], whatever is unproven is done in a worker
//!   process first. Without one, the application dies at most twice per program and step.
//!
//! # Pitfalls
//!
//! - Intel's CPU runtime loses argument names in its binaries, and `ocl` then stops checking
//!   argument types. See [`Request::needs_argument_names`].
//! - A crash while listing devices or in a launch is beyond the cache.
//! - A cached binary is native code: whoever can write to the folder can run code in the
//!   application. See [`Builder::allow_shared_dir`].
//! - On PoCL a save can take fifteen times as long as the compile. With a worker nobody waits for
//!   it. Without one, a program with more than eight kernels is saved only after several builds, or
//!   by [`ProgramCache::flush`].
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `opencl3-0_12` (default) | Conversions for `opencl3` 0.12. |
//! | `ocl-0_19` | Conversions for `ocl` 0.19, which needs OpenCL at link time. |
//! | `auto-init` | A call of [`init`] before `main`, for libraries. It acts on Linux with glibc only. |
//! | `cli` | The `opencl-cache` tool. |
//! | `remote` | A shared store on Redis or S3. Needs Rust 1.91. |
//!
//! [`Builder`] has the settings and their environment variables. The manual is in the package's
//! `docs` folder.

mod answers;
mod build;
mod cache;
mod cl;
mod clock;
mod config;
mod crash;
mod digest;
mod elf;
mod error;
mod files;
#[cfg(fuzzing)]
pub mod fuzz;
mod interop;
mod key;
pub mod layer;
mod limits;
mod mode;
mod os;
mod query;
mod random;
mod reason;
mod report;
mod request;
mod spec;
mod store;
mod sync;
mod worker;

pub use cache::{
    ArgumentInfo, Builder, Bundle, EntryInfo, KernelInfo, Program, ProgramCache, ProgramInfo,
    Progress, Stats, init,
};
pub use cl::{Context, Device, Kernel, Platform};
pub use error::{BuildLog, Error, Result};
pub use mode::Mode;
pub use query::Query;
pub use reason::{Reason, ReasonKind};
pub use report::{DeviceReport, Origin, Report, SaveStatus};
pub use request::Request;
pub use store::Removed;
#[cfg(feature = "remote")]
pub use store::remote::{PublicKey, SigningKey};
