//! An OpenCL program cache that tracks headers, options and drivers, and survives driver crashes.
//!
//! [`ProgramCache::build`] returns the program that a plain source build would return. The first
//! time it compiles the program and saves the driver's binary, and from then on it loads that.
//!
//! ```
//! use opencl_cache::{Context, Device, ProgramCache, Request};
//!
//! const SOURCE: &str = "kernel void fill(global int *out) { out[get_global_id(0)] = VALUE; }";
//!
//! fn main() -> Result<(), opencl_cache::Error> {
//!     opencl_cache::init(); // Optional. It lets a second process make the risky driver calls.
//! #   let folder = tempfile::tempdir().unwrap();
//! #   // SAFETY: there is no other thread yet.
//! #   unsafe { std::env::set_var("OPENCL_CACHE_DIR", folder.path()) };
//!
//!     let context = Context::new(&[Device::first()?])?; // Or use your own opencl3 or ocl context.
//!     let cache = ProgramCache::new();
//!     let program = cache.build(&context, Request::source(SOURCE).define("VALUE", 7))?;
//!     println!("{}", program.report()); // loaded from disk in 2.4 ms (compiling took 1.04 s)
//!
//! #   #[cfg(feature = "opencl3-0_12")]
//!     let kernel: opencl3::kernel::Kernel = program.kernel("fill")?.into();
//!     Ok(())
//! }
//! ```
//!
//! This crate only builds programs. Keep using `opencl3` or `ocl` for buffers, queues and launches.
//! A [`Request`] says what to build, a [`Builder`] has the settings, and a [`Report`] says what
//! happened. The package's `docs` folder holds a manual that is ordered by task.
//!
//! # Terms
//!
//! - An **entry** is the stored binary of one program for one device. It is filed under a **key**,
//!   which is a hash of everything that decides the binary.
//! - A **bundle** is a read-only file of entries that you ship with an application. See [`Bundle`].
//! - A **worker** is a second process that makes a risky driver call first, so that a crash ends the
//!   worker and not the application. See [`init`].
//! - A **canary** is a marker on disk that exists while the application itself makes such a call. If
//!   the application dies, the next start finds the marker.
//! - A **verdict** is a ban on compiling, saving or loading a program after the driver has failed at
//!   it. See [`VerdictInfo`].
//! - An entry is **proven** once some process has loaded it and found its kernels to be those of the
//!   source build.
//!
//! # Guarantees
//!
//! - **You get the program that a source build gives.** The key covers the source, the options, the
//!   content of every header, the device, the driver's libraries, and the variables that change the
//!   driver's code. If an input cannot be known for certain, the program is not cached.
//!   `docs/key.md` lists the few things that the key cannot see.
//! - **Trouble with the cache is never an error.** The program is built from source, the [`Report`]
//!   gives the [`Reason`], and a line goes to the `log` crate. An entry's checksum is verified before
//!   the driver sees it.
//! - **The application survives a crashing driver.** After [`init`], a worker compiles, saves and
//!   loads each new program first. Without `init`, a driver bug can crash the application twice;
//!   after that the cache avoids the call that crashed.
//!
//! # Pitfalls
//!
//! - The cache cannot guard against a crash while devices are listed or a kernel is launched.
//! - A cached binary is native code, so whoever can write to the cache's folder can run code in the
//!   application. See [`Builder::allow_shared_dir`].
//! - Without a worker, a save on PoCL can take fifteen times as long as the compile. So a program with
//!   more than eight kernels is then saved only after several builds, or by [`ProgramCache::flush`].
//!
//! # Features
//!
//! | Feature | What it adds |
//! |---|---|
//! | `opencl3-0_12` (default) | Conversions to and from the types of `opencl3` 0.12. |
//! | `ocl-0_19` | Conversions to and from the types of `ocl` 0.19, which needs OpenCL at link time. |
//! | `auto-init` | A call of [`init`] before `main`, for libraries. It acts only on Linux with glibc. |
//! | `cli` | The `opencl-cache` tool. |
//! | `remote` | A store on Redis or S3 that many machines share. It needs Rust 1.91. |
#![cfg_attr(docsrs, feature(doc_cfg))]

mod api;
mod base;
mod cl;
mod crash;
mod driver;
mod engine;
mod key;
mod os;
mod policy;
mod source;
mod steps;
mod store;
mod worker;

#[cfg(fuzzing)]
pub use api::fuzz;
#[doc(hidden)]
pub use api::layer;
pub use api::{
    ArgumentInfo, Builder, Bundle, EntryInfo, KernelInfo, Program, ProgramCache, ProgramInfo,
    Progress, Replay, Request, Stats, VerdictInfo, WarmOptions, init,
};
pub use base::error::{BuildLog, Error, Result};
pub use base::mode::Mode;
pub use base::origin::{Origin, SaveStatus};
pub use base::query::Query;
pub use base::reason::{Reason, ReasonKind};
pub use cl::{Context, Device, Kernel, Platform};
pub use engine::{DeviceReport, Report};
pub use store::Removed;
#[cfg(feature = "remote")]
pub use store::remote::{PublicKey, SigningKey};
