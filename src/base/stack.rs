//! Compilers recurse deeply, so whether a compile succeeds can depend on the size of the stack.

use std::{panic, thread};

use crate::os;

/// Twice that of a main thread on Linux.
const MINIMUM: usize = 16 << 20;
/// The room for our own frames.
const MARGIN: usize = 1 << 20;

/// A stack that has room for every compile that would succeed on the calling thread.
pub(crate) fn compiler_stack() -> usize {
    // `ulimit -s unlimited` gives a size that no system would allocate.
    let own = os::stack_size().min(os::memory_size() as usize / 2);
    own.saturating_add(MARGIN).max(MINIMUM)
}

/// Runs `work` on a new thread with a stack of `size`, or on this one if there can be no other.
pub(crate) fn with_stack<T: Send>(size: usize, work: impl Fn() -> T + Sync) -> T {
    thread::scope(|scope| {
        match thread::Builder::new().stack_size(size).spawn_scoped(scope, &work) {
            Ok(thread) => thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)),
            Err(_) => work(),
        }
    })
}
