//! Starts a worker so that the application's `wait` does not see it.
//!
//! On Linux the process that we start forks and exits at once. Its child, the *go-between*, forks the
//! worker proper, and reports on the error output how that has ended. All three are in a process group
//! of their own, which also keeps the terminal's signals away. macOS does not let a forked process use
//! its frameworks, so there the worker stays a child.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use memchr::memmem;
use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpgid, waitpid,
};

use super::exit_now;
use crate::os::{Invocation, Output};

const HAS_GO_BETWEEN: bool = cfg!(target_os = "linux");
const REPORT: &str = "\nopencl-cache worker has ended: ";

pub(crate) struct Child {
    /// The id of the first process, and so of the group.
    group: Pid,
    /// `Some` once the first process has gone.
    first_status: Option<ExitStatus>,
    has_greeted: bool,
    /// Once none of the group is our child, its id may be given to another group.
    is_reaped: bool,
}

/// Returns the worker, and its input, output and error output.
pub(crate) fn spawn_worker(
    invocation: &Invocation,
    argument: &str,
    environment: &[(OsString, OsString)],
) -> io::Result<(Child, [File; 3])> {
    // The input is a socket, because that tells the worker who is at its other end.
    let (their_input, input) = UnixStream::pair()?;
    let (output, their_output) = io::pipe()?;
    let (errors, their_errors) = io::pipe()?;
    // macOS sends `SIGPIPE` to any thread of the process, so blocking it in one is no help.
    #[cfg(target_os = "macos")]
    {
        const F_SETNOSIGPIPE: libc::c_int = 73;
        // SAFETY: the descriptor is ours, and this command takes one number.
        unsafe { libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&input), F_SETNOSIGPIPE, 1) };
    }
    let mut command = Command::new(&invocation.executable);
    command.args(&invocation.arguments).arg(argument).envs(environment.iter().cloned());
    command
        .stdin(OwnedFd::from(their_input))
        .stdout(their_output)
        .stderr(their_errors)
        .process_group(0);
    let group = Pid::from_child(&command.spawn()?);
    let pipes: [OwnedFd; 3] = [input.into(), output.into(), errors.into()];
    Ok((
        Child { group, first_status: None, has_greeted: false, is_reaped: false },
        pipes.map(File::from),
    ))
}

impl Child {
    /// Notes that the executable is a worker. Returns whether `wait` can no longer find its first
    /// process, or else always will.
    pub fn note_greeting(&mut self) -> bool {
        self.has_greeted = true;
        self.reap();
        self.first_status.is_some() || !HAS_GO_BETWEEN
    }

    /// How the worker has ended, if it has.
    pub fn status(&mut self, output: &Output) -> Option<ExitStatus> {
        self.reap();
        if !HAS_GO_BETWEEN {
            return self.first_status;
        }
        match split_report(&output.tail).1 {
            None if !output.is_closed => None,
            // Only a signal from outside ends the go-between before its report.
            None if self.has_greeted => Some(ExitStatus::from_raw(libc::SIGKILL)),
            reported => reported.or(self.first_status),
        }
    }

    /// Kills the worker. Call this only while there is no status: afterwards the ids may be given
    /// to others.
    pub fn kill(&mut self) {
        let _ = kill_process_group(self.group, Signal::KILL);
        if self.first_status.is_none() {
            let _ = kill_process(self.group, Signal::KILL);
        }
    }

    /// Returns whether none of the group is our child any more. The go-between becomes that if we are
    /// a container's first process, which adopts every orphan.
    pub fn reap(&mut self) -> bool {
        while !self.is_reaped {
            match waitpgid(self.group, WaitOptions::NOHANG) {
                Ok(Some((process, status))) if process == self.group => {
                    self.first_status = Some(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) => {}
                Ok(None) => return false,
                Err(_) => {
                    // The application has reaped our child, or ignores `SIGCHLD`.
                    self.first_status.get_or_insert(ExitStatus::from_raw(1 << 8));
                    self.is_reaped = true;
                }
            }
        }
        true
    }
}

/// What the worker itself has printed, and the status that the go-between has added.
pub(crate) fn split_report(output: &[u8]) -> (&[u8], Option<ExitStatus>) {
    let Some(at) = memmem::rfind(output, REPORT.as_bytes()) else { return (output, None) };
    let rest = String::from_utf8_lossy(&output[at + REPORT.len()..]);
    let status = rest.split_once('\n').and_then(|(number, _)| number.parse().ok());
    (&output[..at], status.map(ExitStatus::from_raw))
}

/// Whether this worker's input comes from a process of its own user. Somebody who may start the
/// application through `sudo` could otherwise send it binaries to run.
pub(crate) fn has_own_user_as_caller() -> bool {
    #[cfg(target_os = "linux")]
    let caller =
        rustix::net::sockopt::socket_peercred(io::stdin()).ok().map(|peer| peer.uid.as_raw());
    #[cfg(target_os = "macos")]
    let caller = {
        let (mut user, mut group) = (0, 0);
        // SAFETY: the call only writes the two numbers.
        (unsafe { libc::getpeereid(0, &raw mut user, &raw mut group) } == 0).then_some(user)
    };
    caller == Some(rustix::process::geteuid().as_raw())
}

/// Returns in the worker proper. The first process and the go-between end in here.
pub(crate) fn leave_parent() -> io::Result<()> {
    if !HAS_GO_BETWEEN {
        return Ok(());
    }
    if fork()?.is_some() {
        exit_now();
    }
    let Some(worker) = fork()? else { return Ok(()) };
    let mut errors = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let kept = std::os::fd::AsRawFd::as_raw_fd(&errors);
    for number in super::open_descriptors().into_iter().filter(|&number| number != kept) {
        // SAFETY: this process runs none of the code that may own the descriptor.
        unsafe { libc::close(number) };
    }
    let ended = loop {
        match waitpid(Some(worker), WaitOptions::empty()) {
            Err(Errno::INTR) => {}
            ended => break ended,
        }
    };
    if let Ok(Some((_, status))) = ended {
        let _ = errors.write_all(format!("{REPORT}{}\n", status.as_raw()).as_bytes());
    }
    exit_now()
}

/// The child's id, or `None` in the child.
fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: a worker forks before it has a thread or a driver. If code before `init` has started a
    // thread, the C library's own locks are still made sound in the child.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()),
        id => Ok(Pid::from_raw(id)),
    }
}
