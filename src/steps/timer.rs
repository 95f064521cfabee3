//! Work that is done at a normal exit, and now and then before it, because a server ends by a signal.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use crate::base::exit::on_exit;
use crate::base::sync::{PerProcess, lock};

/// The waits between two rounds grow from the first of these to the second.
const WAITS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(20)];

type Task = fn();

static TASKS: PerProcess<Mutex<Vec<Task>>> = PerProcess::new();

pub(super) fn keep_doing(task: Task) {
    on_exit(task);
    let mut tasks = lock(TASKS.get());
    if tasks.is_empty() {
        let _ = thread::Builder::new().name("opencl-cache-timer".to_owned()).spawn(keep_time);
    }
    tasks.push(task);
}

fn keep_time() {
    let started = Instant::now();
    loop {
        thread::sleep(started.elapsed().clamp(WAITS[0], WAITS[1]));
        let tasks = lock(TASKS.get()).clone();
        for task in tasks {
            task();
        }
    }
}
