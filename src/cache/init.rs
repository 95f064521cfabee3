use std::sync::OnceLock;

use crate::os::{self, Invocation};
use crate::{build, worker};

static OWN_INVOCATION: OnceLock<Invocation> = OnceLock::new();

/// Lets risky driver calls run in a copy of this executable, so that a driver which crashes or
/// hangs does not take the application with it, not even once.
///
/// Call it first in `main`. In the copy it never returns, and whatever comes before it runs
/// again. It does nothing in a shared library or a set-uid process; a library names a
/// [worker](crate::Builder::worker) instead.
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

/// How to start this program as a worker, if it has called [`init`].
pub(super) fn own_invocation() -> Option<Invocation> {
    OWN_INVOCATION.get().cloned()
}
