//! Runs a command so that nobody can tell that the tool stands in between.

use std::ffi::{c_int, c_void};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering};
use std::{io, mem, ptr};

use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use rustix::process::{Resource, Rlimit, setrlimit};

const FORWARDED: [c_int; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2];

static CHILD: AtomicI32 = AtomicI32::new(0);

/// Returns only if the command cannot be started.
pub fn replace_this(mut command: Command) -> io::Error {
    command.exec()
}

/// Passes signals on to the command meanwhile.
pub fn run_to_its_end(mut command: Command) -> io::Result<ExitStatus> {
    // Signals wait until there is a child to pass them to.
    let usual = block(&FORWARDED);
    let in_child = move || {
        restore(&usual);
        // SIGKILL cannot be passed on, so the kernel has to do that.
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        Ok(())
    };
    // SAFETY: the closure makes only system calls, which are allowed after a fork.
    let mut child = unsafe { command.pre_exec(in_child) }.spawn()?;
    CHILD.store(child.id() as i32, Ordering::Relaxed);
    for signal in FORWARDED {
        // SAFETY: all zeros is a valid action, and the handler has the type that the flag announces.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = forward as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO;
            libc::sigaction(signal, &raw const action, ptr::null_mut());
        }
    }
    restore(&usual);
    let status = child.wait();
    // The child's id may now be given to another process.
    block(&FORWARDED);
    status
}

/// Ends this process in the way that the command has ended.
pub fn end_with(status: ExitStatus) -> ! {
    let Some(signal) = status.signal() else { process::exit(status.code().unwrap_or(1)) };
    // Our core file would replace the command's.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    // SAFETY: the set is valid, and the default action needs no handler.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_UNBLOCK, &set_of(&[signal]), ptr::null_mut());
        libc::raise(signal);
    }
    process::exit(128 + signal)
}

extern "C" fn forward(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid description, and `kill` is allowed in a handler.
    unsafe {
        // The terminal sends these to the command too.
        let is_from_keyboard = matches!(signal, SIGINT | SIGQUIT) && (*info).si_pid() == 0;
        if !is_from_keyboard {
            libc::kill(CHILD.load(Ordering::Relaxed), signal);
        }
    }
}

/// Returns the signals that were blocked before.
fn block(signals: &[c_int]) -> libc::sigset_t {
    let mut before = set_of(&[]);
    // SAFETY: both sets are valid.
    unsafe { libc::sigprocmask(libc::SIG_BLOCK, &set_of(signals), &raw mut before) };
    before
}

fn restore(blocked: &libc::sigset_t) {
    // SAFETY: the set is valid.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, blocked, ptr::null_mut()) };
}

fn set_of(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: a set is plain data, and is emptied before it is filled.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&raw mut set);
        signals.iter().for_each(|&signal| _ = libc::sigaddset(&raw mut set, signal));
        set
    }
}
