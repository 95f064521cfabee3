use std::sync::OnceLock;

use crate::base::environment;
use crate::os::{self, Invocation};
use crate::worker;

static OWN_INVOCATION: OnceLock<Invocation> = OnceLock::new();

/// Lets the cache start this executable again as a *worker*, which is a second process that makes
/// the risky driver calls first. A driver that crashes or hangs then ends the worker, and the
/// application lives on.
///
/// Call it first in `main`. In a worker this function never returns, and whatever comes before it
/// runs there too. It does nothing in a shared library or in a set-uid process. A worker serves only
/// a process of its own user.
///
/// A library has no `main`. It can turn on the feature `auto-init`, which makes this call before
/// `main`, or it can name a [worker](crate::Builder::worker).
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
        worker::serve(worker::run_job);
    }
    environment::note();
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
