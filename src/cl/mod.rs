//! The only code that calls OpenCL.
//!
//! `cl3` loads the library and names the constants. Its wrappers mishandle several sources,
//! several binaries and bad sizes, so the calls go to its raw functions.

#[macro_use]
mod call;

mod binaries;
mod context;
mod device;
mod kernel;
mod program;

pub(crate) use call::describe_code;
pub use context::Context;
pub use device::{Device, Platform};
pub use kernel::Kernel;
pub(crate) use program::ProgramHandle;

pub(crate) const INSTALL_HINT: &str = if cfg!(target_os = "linux") {
    "Install your GPU vendor's OpenCL driver, or PoCL to run on the CPU \
     (Debian and Ubuntu: apt install pocl-opencl-icd; Fedora: dnf install pocl)"
} else {
    "Install your GPU vendor's driver, or an OpenCL runtime for the CPU"
};
