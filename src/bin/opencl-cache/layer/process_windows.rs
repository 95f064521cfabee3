//! Runs a command so that nobody can tell that the tool stands in between.

use std::io;
use std::process::{self, Command, ExitStatus};

use windows_sys::Win32::System::Console::SetConsoleCtrlHandler;
use windows_sys::core::BOOL;

/// Returns only if the command cannot be started. Windows cannot replace a process.
pub fn replace_this(command: Command) -> io::Error {
    match run_to_its_end(command) {
        Ok(status) => end_with(status),
        Err(error) => error,
    }
}

pub fn run_to_its_end(mut command: Command) -> io::Result<ExitStatus> {
    // The console sends Ctrl-C to the command too, which decides what comes of it.
    extern "system" fn ignore(_: u32) -> BOOL {
        true.into()
    }
    // SAFETY: the handler does nothing, and lives as long as the process.
    unsafe { SetConsoleCtrlHandler(Some(ignore), true.into()) };
    command.status()
}

pub fn end_with(status: ExitStatus) -> ! {
    process::exit(status.code().unwrap_or(1))
}
