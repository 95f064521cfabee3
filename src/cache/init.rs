use std::sync::OnceLock;

use crate::os::{self, Invocation};
use crate::{build, worker};

static OWN_INVOCATION: OnceLock<Invocation> = OnceLock::new();

/// Lets risky driver calls run in a copy of this executable, so that a driver which crashes or
/// hangs does not take the application with it, not even once.
///
/// Call it first in `main`. In the copy it never returns, and whatever comes before it runs
/// again. It does nothing in a shared library or a set-uid process. A library has no `main`, so it
/// turns on the feature `auto-init`, which makes this call before `main`, or else names a
/// [worker](crate::Builder::worker).
///
/// ```
/// fn main() {
///     opencl_cache::init();
///     // The application starts here.
/// }
/// ```
#[allow(clippy::needless_doctest_main, reason = "where the call stands is the point")]
pub fn init() {
    if os::is_set_uid() || !os::is_part_of_executable() {
        return;
    }
    if worker::is_started_as_worker() {
        worker::serve(build::run_job);
    }
    if let Ok(invocation) = os::own_invocation() {
        OWN_INVOCATION.get_or_init(|| invocation);
    }
}

/// Only with glibc is it known that a whole worker can run before `main`: the arguments are there,
/// the shared libraries are ready, and the dynamic linker holds no lock that loading a driver needs.
#[cfg(all(feature = "auto-init", target_os = "linux", target_env = "gnu"))]
#[used]
// SAFETY: the C library calls each function in this section once, and allows it to ignore its
// arguments. Without a priority it comes after the constructor that gives `std` the arguments.
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn before_main() {
        init();
    }
    before_main
};

/// How to start this program as a worker, if it has called [`init`].
pub(super) fn own_invocation() -> Option<Invocation> {
    OWN_INVOCATION.get().cloned()
}
