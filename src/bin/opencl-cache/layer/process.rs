//! Runs a command so that nobody can tell that the tool stands in between.

use std::ffi::c_int;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus};
use std::sync::OnceLock;
use std::{io, mem, ptr, thread};

use libc::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use rustix::process::{Resource, Rlimit, setrlimit};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::low_level::{emulate_default_handler, raise};

const FORWARDED: [c_int; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2];

/// The signals that our parent has left ignored. This process changes the actions of some, and so does
/// Rust's runtime before `main`.
static IGNORED: OnceLock<Vec<c_int>> = OnceLock::new();

#[used]
// SAFETY: the C library calls each function in this section once, and allows it to ignore its arguments.
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_ignored_signals() {
        let changed = FORWARDED.into_iter().chain([SIGCHLD, SIGPIPE]);
        IGNORED.get_or_init(|| changed.filter(|&signal| is_ignored(signal)).collect());
    }
    note_ignored_signals
};

/// Returns only if the command cannot be started.
pub fn replace_this(mut command: Command) -> io::Error {
    // SAFETY: the function makes only system calls.
    unsafe { command.pre_exec(ignore_signals_again) }.exec()
}

/// Passes signals on to the command meanwhile.
pub fn run_to_its_end(mut command: Command) -> io::Result<ExitStatus> {
    // While this signal is ignored, no process can learn how its child has ended.
    // SAFETY: the default action needs no handler.
    unsafe { libc::signal(SIGCHLD, libc::SIG_DFL) };
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(FORWARDED)?;
    let in_child = || {
        // SIGKILL cannot be passed on, so the kernel has to do that.
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        ignore_signals_again()
    };
    // SAFETY: the closure makes only system calls, which are allowed after a fork.
    let mut child = unsafe { command.pre_exec(in_child) }.spawn()?;
    let (id, forwarding) = (child.id() as libc::pid_t, signals.handle());
    thread::spawn(move || {
        for info in &mut signals {
            // SAFETY: the kernel has filled in the description, and `kill` has no preconditions.
            unsafe {
                // The terminal sends these signals to the command too.
                if !(matches!(info.si_signo, SIGINT | SIGQUIT) && info.si_pid() == 0) {
                    libc::kill(id, info.si_signo);
                }
            }
        }
    });
    let status = child.wait();
    // The child's id may now be given to another process.
    forwarding.close();
    status
}

/// Ends this process in the way that the command has ended.
pub fn end_with(status: ExitStatus) -> ! {
    let Some(signal) = status.signal() else { process::exit(status.code().unwrap_or(1)) };
    // Our core file would replace the command's.
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    let _ = emulate_default_handler(signal);
    // That call returns for a signal that it does not know, whose action is the default one
    // already.
    let _ = raise(signal);
    process::exit(128 + signal)
}

fn ignore_signals_again() -> io::Result<()> {
    for &signal in IGNORED.get().into_iter().flatten() {
        // SAFETY: ignoring a signal needs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    Ok(())
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid action, and the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}
