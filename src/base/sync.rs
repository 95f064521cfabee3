//! Waiting, and locking that never panics.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{process, thread};

/// No value behind our mutexes is ever left half changed, so poison means nothing.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value of which a forked child gets a new one. The child has none of its parent's other threads,
/// so the parent's value may be locked for ever, and what it holds is the parent's to use and to end.
pub(crate) struct PerProcess<T>(OnceLock<Box<(u32, T, Self)>>);

impl<T: Default> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceLock::new())
    }

    pub fn get(&self) -> &T {
        let first = || Box::new((process::id(), T::default(), Self::new()));
        let (owner, value, of_children) = &**self.0.get_or_init(first);
        if *owner == process::id() { value } else { of_children.get() }
    }
}

impl<T: Default> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

/// Remembers a success but not an error, so that the next call tries again.
pub(crate) fn get_or_try_init<T, E>(
    cell: &OnceLock<T>,
    init: impl FnOnce() -> Result<T, E>,
) -> Result<&T, E> {
    match cell.get() {
        Some(value) => Ok(value),
        None => init().map(|value| cell.get_or_init(|| value)),
    }
}

/// Tries until `attempt` gives something or `limit` has passed. File locks and child processes
/// have no portable timed wait.
pub(crate) fn poll<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return Some(value);
        }
        let waited = started.elapsed();
        if waited >= limit {
            return None;
        }
        thread::sleep((waited / 8).clamp(Duration::from_micros(100), Duration::from_millis(10)));
    }
}
