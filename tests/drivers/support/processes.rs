//! Starting, watching and signalling processes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, ExitStatus};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;

/// Only a hang takes this long.
const DEADLINE: Duration = Duration::from_secs(300);

/// A process that is killed if the test lets go of it.
pub struct Running {
    child: Child,
    stdout: Option<BufReader<ChildStdout>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child =
            command.spawn().unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
        Self { stdout: child.stdout.take().map(BufReader::new), child }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn next_report(&mut self) -> Value {
        self.try_next_report().expect("a report")
    }

    /// `None` if the process ends instead.
    pub fn try_next_report(&mut self) -> Option<Value> {
        let line = self.stdout.as_mut().unwrap().lines().next()?.unwrap();
        Some(serde_json::from_str(&line).unwrap())
    }

    /// Waits for the process, and for the end of its pipes.
    pub fn finish(mut self) -> Run {
        drop(self.child.stdin.take());
        let (stdout, stderr) = (self.stdout.take(), self.child.stderr.take());
        let read = |pipe: Option<Box<dyn std::io::Read + Send>>| {
            thread::spawn(move || {
                let mut bytes = Vec::new();
                pipe.into_iter().for_each(|mut pipe| _ = pipe.read_to_end(&mut bytes));
                String::from_utf8_lossy(&bytes).into_owned()
            })
        };
        let readers = [
            read(stdout.map(|pipe| Box::new(pipe) as _)),
            read(stderr.map(|pipe| Box::new(pipe) as _)),
        ];
        let status = wait_for("the process to end", || self.child.try_wait().unwrap());
        wait_until("its pipes to close", || readers.iter().all(thread::JoinHandle::is_finished));
        let [stdout, stderr] = readers.map(|reader| reader.join().unwrap());
        Run { status, stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Run {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn reports(&self) -> Vec<Value> {
        self.stdout.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    #[track_caller]
    pub fn report(&self) -> Value {
        let mut reports = self.reports();
        assert!(self.status.success() && reports.len() == 1, "{self:#?}");
        reports.remove(0)
    }

    /// By a signal, by one of Windows's exceptions, or by a driver's `exit(0)`.
    pub fn died(&self) -> bool {
        self.status.code().is_none_or(|code| code < 0)
            || (self.status.success() && self.reports().is_empty())
    }

    pub fn warnings(&self) -> usize {
        self.stderr.matches("WARN").count()
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < DEADLINE, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(3));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
