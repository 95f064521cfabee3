//! Memory, stack and processor time.

use std::time::Duration;

use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::Win32::System::Threading::{
    GetCurrentProcess, GetCurrentThreadStackLimits, GetProcessTimes,
};

pub(crate) fn memory_size() -> u64 {
    let mut status =
        MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the structure states its own length.
    unsafe { GlobalMemoryStatusEx(&raw mut status) };
    status.ullTotalPhys
}

pub(crate) fn stack_size() -> usize {
    let (mut low, mut high) = (0, 0);
    // SAFETY: the call writes the two addresses.
    unsafe { GetCurrentThreadStackLimits(&raw mut low, &raw mut high) };
    high - low
}

pub(crate) fn cpu_time() -> Duration {
    let mut times = [FILETIME::default(); 4];
    let [created, exited, kernel, user] = &mut times;
    // SAFETY: a process may always ask about itself, and the call writes the four times.
    unsafe { GetProcessTimes(GetCurrentProcess(), created, exited, kernel, user) };
    let ticks =
        |time: &FILETIME| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
    Duration::from_micros((ticks(kernel) + ticks(user)) / 10)
}

pub(crate) fn uptime() -> Duration {
    Duration::ZERO
}

/// No driver here fails for want of room in a private cache.
pub(crate) fn free_space(_: &std::path::Path) -> Option<u64> {
    None
}
