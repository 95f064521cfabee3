//! A worker's own start and end.

use std::env;
use std::ffi::{c_char, c_void};
use std::fs::File;
use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, IntoRawHandle};
use std::process::ExitStatus;
use std::ptr;
use std::sync::LazyLock;

use windows_sys::Win32::Foundation::{
    DBG_TERMINATE_PROCESS, STATUS_COMMITMENT_LIMIT, STATUS_CONTROL_C_EXIT,
    STATUS_DLL_INIT_FAILED_LOGOFF, STATUS_FATAL_APP_EXIT, STATUS_IN_PAGE_ERROR, STATUS_NO_MEMORY,
};
use windows_sys::Win32::System::Console::{STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, SetStdHandle};
use windows_sys::Win32::System::Diagnostics::Debug::{
    SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX, SetErrorMode,
};
use windows_sys::Win32::System::Threading::{
    FlsAlloc, FlsSetValue, GetCurrentProcess, TerminateProcess,
};

use crate::os::{Ending, Invocation, OpenFile};

pub(crate) fn is_set_uid() -> bool {
    false
}

pub(crate) fn own_invocation() -> io::Result<Invocation> {
    Ok(Invocation { executable: env::current_exe()?, arguments: Vec::new() })
}

/// Nothing forks here, so a worker's pipe closes with the application.
pub(crate) fn process_exists(_: u32) -> bool {
    true
}

/// A worker inherits no handles but its own three.
pub(crate) fn inheritable_files() -> Vec<OpenFile> {
    Vec::new()
}

pub(crate) fn release_files(_: &[OpenFile]) -> io::Result<()> {
    Ok(())
}

/// Returns the pipes that were the worker's standard input and output, out of reach of a driver
/// that prints. One that only looked at its input would wait for our own read of that pipe.
pub(crate) fn take_streams() -> io::Result<(File, File)> {
    unsafe extern "C" {
        fn _open(path: *const c_char, flags: i32, ...) -> i32;
        fn _dup2(from: i32, to: i32) -> i32;
    }
    let requests = io::stdin().as_handle().try_clone_to_owned()?;
    let replies = io::stdout().as_handle().try_clone_to_owned()?;
    let nothing = File::open("NUL")?.into_raw_handle();
    // SAFETY: standard error and `nothing` stay open for the life of the process. The streams are
    // moved for the C runtime first, which closes the old handles, and then for Win32.
    unsafe {
        if let opened @ 0.. = _open(c"NUL".as_ptr(), 0) {
            _dup2(opened, 0);
        }
        _dup2(2, 1);
        SetStdHandle(STD_INPUT_HANDLE, nothing);
        SetStdHandle(STD_OUTPUT_HANDLE, io::stderr().as_raw_handle());
        SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
    }
    Ok((requests.into(), replies.into()))
}

pub(crate) fn reset_signals() {}

/// Here no call waits for "any child".
pub(crate) fn leave_parent() -> io::Result<()> {
    Ok(())
}

/// Windows ends all other threads before a library's exit hook runs, whatever locks they hold, and
/// `ExitProcess` skips an executable's. So there is none.
pub(crate) fn at_exit(_: extern "C" fn()) {}

/// Here no call closes the handles that its caller does not know.
pub(crate) fn descriptor_id(_: &File) -> Option<u128> {
    Some(0)
}

pub(crate) fn exit_now() -> ! {
    // SAFETY: a process may always end itself.
    unsafe { TerminateProcess(GetCurrentProcess(), 0) };
    std::process::abort()
}

/// Runs `work`, and calls `farewell` if anything in it calls `exit`. Only that tells a process's
/// own exit from `TerminateProcess`, which can leave any status. Unlike `atexit`, it also catches
/// a driver that has a C runtime of its own.
pub(crate) fn watch_for_exit<T>(farewell: fn(), work: impl FnOnce() -> T) -> T {
    /// Windows calls this with the thread's value, if it has one, when the thread ends the process.
    unsafe extern "system" fn call(farewell: *const c_void) {
        // SAFETY: the only value that is ever stored is a pointer to such a function.
        if let Some(farewell) = unsafe { farewell.cast::<fn()>().as_ref() } {
            farewell();
        }
    }
    // SAFETY: the callback lives as long as the process.
    static SLOT: LazyLock<u32> = LazyLock::new(|| unsafe { FlsAlloc(Some(call)) });

    struct Watch;
    impl Drop for Watch {
        fn drop(&mut self) {
            // SAFETY: null is no value, and a slot that could not be had gives an error.
            unsafe { FlsSetValue(*SLOT, ptr::null()) };
        }
    }
    let _watch = Watch;
    // SAFETY: the pointer is taken back before `farewell` goes.
    unsafe { FlsSetValue(*SLOT, (&raw const farewell).cast()) };
    work()
}

pub(crate) fn ending(status: ExitStatus, has_called_exit: bool) -> Ending {
    /// What the C runtime's `abort` exits with.
    const ABORTED: i32 = 3;
    match status.code().unwrap_or(0) {
        STATUS_CONTROL_C_EXIT | STATUS_DLL_INIT_FAILED_LOGOFF | DBG_TERMINATE_PROCESS => {
            Ending::Killed
        }
        // A shortage ends a compiler like this, and may have passed by tomorrow.
        STATUS_COMMITMENT_LIMIT | STATUS_IN_PAGE_ERROR | STATUS_NO_MEMORY => Ending::Unclear,
        STATUS_FATAL_APP_EXIT => Ending::Crashed,
        // An exception that nobody has handled: the processor's, the system's or a language's.
        code if matches!(code as u32 >> 28, 0x8 | 0xC | 0xE) => Ending::Crashed,
        _ if !has_called_exit => Ending::Killed,
        0 | ABORTED => Ending::Crashed,
        _ => Ending::Unclear,
    }
}

pub(crate) fn block_broken_pipe() {}

/// Windows keeps only the present environment.
pub(crate) fn first_environment() -> Option<Vec<(std::ffi::OsString, std::ffi::OsString)>> {
    None
}

#[cfg(test)]
mod tests {
    use std::os::windows::process::ExitStatusExt;

    use super::*;

    #[test]
    fn only_a_workers_own_end_counts_against_the_driver() {
        let of = |code, has_called_exit| ending(ExitStatus::from_raw(code), has_called_exit);
        assert_eq!([0, 1, 3, 137, u32::MAX].map(|code| of(code, false)), [Ending::Killed; 5]);
        assert_eq!([0xC000_013A, 0x4001_0004].map(|code| of(code, true)), [Ending::Killed; 2]);
        let exceptions = [0xC000_0005, 0xC000_0409, 0x8000_0003, 0xE06D_7363];
        assert_eq!(exceptions.map(|code| of(code, false)), [Ending::Crashed; 4]);
        assert_eq!([0, 1].map(|code| of(code, true)), [Ending::Crashed, Ending::Unclear]);
    }
}
