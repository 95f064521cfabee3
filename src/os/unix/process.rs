use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus};

use crate::os::Ending;

/// Whether the environment comes from someone with fewer rights than the process has.
pub(crate) fn is_set_uid() -> bool {
    #[cfg(target_os = "linux")]
    // SAFETY: `getauxval` has no preconditions.
    return unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    #[cfg(not(target_os = "linux"))]
    // SAFETY: `issetugid` has no preconditions.
    return unsafe { libc::issetugid() } != 0;
}

/// A path that starts this executable, on Linux even after it was replaced or deleted.
pub(crate) fn own_executable() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// The memory that this process may use, in bytes.
pub(crate) fn memory_size() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    let (pages, page) =
        unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    let physical = (pages as u64).saturating_mul(page as u64);
    let container = fs::read_to_string("/sys/fs/cgroup/memory.max").ok();
    container
        .and_then(|limit| limit.trim().parse().ok())
        .map_or(physical, |limit| physical.min(limit))
}

/// The worker detaches itself, so that starting it needs no `fork` of a large process.
pub(crate) fn prepare_worker(_: &mut Command) {}

/// Cuts a new worker loose from the application's terminal, signals and pipes. Returns the pipes
/// that were its standard input and output, out of reach of a driver that prints.
pub(crate) fn detach_worker() -> io::Result<(File, File)> {
    let requests = io::stdin().as_fd().try_clone_to_owned()?;
    let replies = io::stdout().as_fd().try_clone_to_owned()?;
    let null = File::options().read(true).write(true).open("/dev/null")?;
    let listed = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    let open: Vec<i32> =
        listed.filter_map(|file| file.file_name().to_str()?.parse().ok()).collect();

    // SAFETY: the signal set is initialised before its use. `dup2` leaves every descriptor open,
    // so nothing that owns one is left dangling.
    unsafe {
        libc::setsid();
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&raw mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());

        libc::dup2(null.as_raw_fd(), libc::STDIN_FILENO);
        libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
        // Whatever Rust opened here closes on exec. The rest came from the application.
        for inherited in
            open.into_iter().filter(|&fd| fd > 2 && libc::fcntl(fd, libc::F_GETFD) == 0)
        {
            libc::dup2(null.as_raw_fd(), inherited);
        }
    }
    Ok((requests.into(), replies.into()))
}

/// Ends a worker without the driver's exit handlers, which may wait for a call that hangs.
pub(crate) fn exit_now() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(0) }
}

pub(crate) fn ending(status: ExitStatus) -> Ending {
    use libc::{
        SIGBUS, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ,
    };
    match (status.signal(), status.code()) {
        (Some(SIGHUP | SIGINT | SIGKILL | SIGQUIT | SIGTERM | SIGUSR1 | SIGUSR2), _) => {
            Ending::Killed
        }
        // A limit or a full disk ends a compiler like this, and may have passed by tomorrow.
        (Some(SIGBUS | SIGXCPU | SIGXFSZ), _) | (_, Some(1..)) => Ending::Unclear,
        _ => Ending::Crashed,
    }
}

/// Keeps a write to a dead worker, from this thread, from killing a host that is not written in
/// Rust and so has not ignored `SIGPIPE`.
pub(crate) fn block_broken_pipe() {
    // SAFETY: the signal set is initialised before its use, and only this thread is affected.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigemptyset(&raw mut signals);
        libc::sigaddset(&raw mut signals, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const signals, std::ptr::null_mut());
    }
}

/// Only Linux has a priority per thread. A process could not raise its own again.
pub(crate) fn lower_thread_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}
