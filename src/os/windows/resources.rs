//! Memory, stack and processor time.

use std::time::Duration;

use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::Win32::System::Threading::GetCurrentThreadStackLimits;

pub(crate) fn memory_size() -> u64 {
    let mut status =
        MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the structure states its own length.
    unsafe { GlobalMemoryStatusEx(&raw mut status) };
    status.ullTotalPhys
}

/// Windows has no cheap way to tell.
pub(crate) fn has_idle_core() -> bool {
    true
}

pub(crate) fn stack_size() -> usize {
    let (mut low, mut high) = (0, 0);
    // SAFETY: the call writes the two addresses.
    unsafe { GetCurrentThreadStackLimits(&raw mut low, &raw mut high) };
    high - low
}

/// Windows does not count the time of a compiler that a driver runs as a program.
pub(crate) fn cpu_time() -> Option<Duration> {
    None
}

pub(crate) fn uptime() -> Duration {
    Duration::ZERO
}

/// No driver here fails for want of room in a private cache.
pub(crate) fn free_space(_: &std::path::Path) -> Option<u64> {
    None
}
