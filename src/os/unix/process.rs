use std::ffi::{OsStr, OsString, c_void};
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{self, Path};
use std::process::ExitStatus;
use std::{env, io};

use rustix::process::{Pid, test_kill_process};

use crate::os::{Ending, Invocation, OpenFile};

/// Whether the environment comes from someone with fewer rights than the process has.
pub(crate) fn is_set_uid() -> bool {
    #[cfg(target_os = "linux")]
    // SAFETY: `getauxval` has no preconditions.
    return unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    #[cfg(target_os = "macos")]
    // SAFETY: `issetugid` has no preconditions.
    return unsafe { libc::issetugid() } != 0;
}

/// The environment with which this process was started, where the system keeps it.
pub(crate) fn first_environment() -> Option<Vec<(OsString, OsString)>> {
    let variable = |line: &[u8]| {
        let (name, value) = line.split_at(memchr::memchr(b'=', line)?);
        Some((OsStr::from_bytes(name).into(), OsStr::from_bytes(&value[1..]).into()))
    };
    let all = fs::read("/proc/self/environ").ok()?;
    Some(all.split(|&byte| byte == 0).filter_map(variable).collect())
}

/// How to start this program again, on Linux even after its file was replaced or deleted.
pub(crate) fn own_invocation() -> io::Result<Invocation> {
    if cfg!(target_os = "linux") {
        Ok(Invocation { executable: "/proc/self/exe".into(), arguments: loader_arguments()? })
    } else {
        Ok(Invocation { executable: env::current_exe()?, arguments: Vec::new() })
    }
}

/// After `ld.so OPTIONS PROGRAM`, the executable is the dynamic linker, which hides its own
/// arguments from the program. Returns those.
fn loader_arguments() -> io::Result<Vec<OsString>> {
    // SAFETY: `getauxval` has no preconditions. The kernel sets this if it started the linker.
    #[cfg(target_os = "linux")]
    if unsafe { libc::getauxval(libc::AT_BASE) } != 0 {
        return Ok(Vec::new());
    }
    let line = fs::read("/proc/self/cmdline")?;
    let all: Vec<_> = line.strip_suffix(&[0]).unwrap_or(&line).split(|&byte| byte == 0).collect();
    let hidden = all.iter().skip(1).take(all.len().saturating_sub(env::args_os().len()));
    let mut arguments: Vec<OsString> = hidden.map(|word| OsStr::from_bytes(word).into()).collect();
    // The working directory may change. A bare name is the linker's to search for.
    if let Some(program) = arguments.last_mut().filter(|name| name.as_bytes().contains(&b'/')) {
        *program = path::absolute(Path::new(program))?.into();
    }
    Ok(arguments)
}

/// Returns the pipes that were the worker's standard input and output, out of reach of a driver
/// that prints.
pub(crate) fn take_streams() -> io::Result<(File, File)> {
    let requests = io::stdin().as_fd().try_clone_to_owned()?;
    let replies = io::stdout().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    Ok((requests.into(), replies.into()))
}

/// Frees a new worker of the signal settings that it has inherited from the application.
pub(crate) fn reset_signals() {
    // SAFETY: the signal set is initialised before its use, and no handler is installed.
    unsafe {
        let mut none = std::mem::zeroed();
        libc::sigemptyset(&raw mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &raw const none, std::ptr::null_mut());
        // A worker must live to remove its folder. Before `main`, Rust has not seen to that.
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
        // While this is ignored, no process can learn how its child has ended.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
    }
}

/// Keeps the library that holds `address` loaded for the life of the process.
pub(crate) fn keep_loaded(address: *const c_void) {
    // SAFETY: `Dl_info` is plain data, which `dladdr` fills in for any address. With `RTLD_NOLOAD`
    // nothing new is loaded, and so no code runs.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(address, &raw mut info) != 0 && !info.dli_fname.is_null() {
            libc::dlopen(info.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    }
}

/// Has `hook` called at a normal exit. Its code must stay loaded.
pub(crate) fn at_exit(hook: extern "C" fn()) {
    // SAFETY: the function takes no arguments, as `atexit` expects.
    unsafe { libc::atexit(hook) };
}

/// The descriptors that a new process would inherit from this one, the standard three aside.
pub(crate) fn inheritable_files() -> Vec<OpenFile> {
    open_descriptors()
        .into_iter()
        .filter(|&number| number > 2)
        .filter_map(inheritable_file)
        .collect()
}

pub(super) fn open_descriptors() -> Vec<i32> {
    let listed = fs::read_dir("/dev/fd").into_iter().flatten().flatten();
    listed.filter_map(|file| file.file_name().to_str()?.parse().ok()).collect()
}

/// Lets go of the application's files, so that a worker keeps none of its pipes or locks open.
/// A number that code in this process has since used for another file is left alone.
pub(crate) fn release_files(inherited: &[OpenFile]) -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    for &(number, _) in inherited.iter().filter(|&&file| inheritable_file(file.0) == Some(file)) {
        // SAFETY: nothing in this process opened the descriptor, and its number stays valid.
        unsafe { libc::dup2(null.as_raw_fd(), number) };
    }
    Ok(())
}

fn inheritable_file(number: i32) -> Option<OpenFile> {
    // SAFETY: both calls only read, and fail if another thread has closed the descriptor. A zeroed
    // `stat` is valid.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::fcntl(number, libc::F_GETFD) == 0 && libc::fstat(number, &raw mut status) == 0)
            .then_some((number, (status.st_dev as u128) << 64 | status.st_ino as u128))
    }
}

pub(crate) fn process_exists(id: u32) -> bool {
    Pid::from_raw(id as i32).is_some_and(|process| test_kill_process(process).is_ok())
}

/// Ends a worker without the driver's exit handlers, which may wait for a call that hangs.
pub(crate) fn exit_now() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(0) }
}

/// Here the exit status says whether a worker has called `exit`.
pub(crate) fn watch_for_exit<T>(_: fn(), work: impl FnOnce() -> T) -> T {
    work()
}

pub(crate) fn ending(status: ExitStatus, _: bool) -> Ending {
    use libc::{
        SIGBUS, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ,
    };
    match (status.signal(), status.code()) {
        (Some(SIGHUP | SIGINT | SIGKILL | SIGQUIT | SIGTERM | SIGUSR1 | SIGUSR2), _) => {
            Ending::Killed
        }
        // On macOS this is as ordinary a crash as `SIGSEGV`.
        (Some(SIGBUS), _) if cfg!(target_os = "macos") => Ending::Crashed,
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
