//! The library's one exit hook.

use std::sync::{Mutex, Once};
use std::{mem, panic};

use super::sync::{PerProcess, lock};
use crate::os;

type Task = fn();

static TASKS: PerProcess<Mutex<Vec<Task>>> = PerProcess::new();

/// Has `task` run when this process exits normally, but not when a forked child of it does. From then
/// on the library stays in memory, so it may also leave threads running.
pub(crate) fn on_exit(task: Task) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        if !os::is_part_of_executable() {
            os::keep_loaded(run_tasks as *const _);
        }
        os::at_exit(run_tasks);
    });
    lock(TASKS.get()).push(task);
}

extern "C" fn run_tasks() {
    let tasks = mem::take(&mut *lock(TASKS.get()));
    for task in tasks {
        // The application's logger may panic this late, and that must not become an abort.
        let _ = panic::catch_unwind(task);
    }
}
