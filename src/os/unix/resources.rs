//! Memory, disk space, stack and processor time.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The memory that this process may use, in bytes.
pub(crate) fn memory_size() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    let physical = (pages as u64).saturating_mul(rustix::param::page_size() as u64);
    let container = fs::read_to_string("/sys/fs/cgroup/memory.max").ok();
    container
        .and_then(|limit| limit.trim().parse().ok())
        .map_or(physical, |limit| physical.min(limit))
}

/// Whether a core has nothing to do at this moment, the caller aside. It is true where that cannot be known.
pub(crate) fn has_idle_core() -> bool {
    // SAFETY: `sysconf` has no preconditions.
    let cores = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let running = load.split([' ', '/']).nth(3).and_then(|number| number.parse().ok());
    running.is_none_or(|running: libc::c_long| running <= cores)
}

/// The size of this thread's stack, or 0 if the system does not say.
#[cfg(target_os = "linux")]
pub(crate) fn stack_size() -> usize {
    // SAFETY: the attributes are read and destroyed only if the first call has initialised them.
    unsafe {
        let (mut attributes, mut size) = (std::mem::zeroed(), 0);
        if libc::pthread_getattr_np(libc::pthread_self(), &raw mut attributes) == 0 {
            libc::pthread_attr_getstacksize(&raw const attributes, &raw mut size);
            libc::pthread_attr_destroy(&raw mut attributes);
        }
        size
    }
}

#[cfg(target_os = "macos")]
pub(crate) fn stack_size() -> usize {
    // SAFETY: a thread may always ask about itself.
    unsafe { libc::pthread_get_stacksize_np(libc::pthread_self()) }
}

/// The processor time of this process, and of the compilers and linkers that it runs. `None` on macOS,
/// whose compiler is a service of the system.
pub(crate) fn cpu_time() -> Option<Duration> {
    if cfg!(target_os = "macos") {
        return None;
    }
    let own = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    let ticks = descendants_ticks(Path::new("/proc/self"));
    Some(own + Duration::from_secs(ticks / rustix::param::clock_ticks_per_second().max(1)))
}

fn descendants_ticks(process: &Path) -> u64 {
    let threads = fs::read_dir(process.join("task")).into_iter().flatten().flatten();
    let children = threads.flat_map(|thread| fs::read_to_string(thread.path().join("children")));
    let ticks = |child: &str| {
        let child = Path::new("/proc").join(child);
        let status = fs::read_to_string(child.join("stat")).ok()?;
        // After the name come 11 other fields, then its own times and those of its ended children.
        let times = status.rsplit_once(')')?.1.split_whitespace().skip(11).take(4);
        Some(times.flat_map(str::parse::<u64>).sum::<u64>() + descendants_ticks(&child))
    };
    children.collect::<String>().split_whitespace().filter_map(ticks).sum()
}

/// The time since the machine started, or zero if the system does not say.
pub(crate) fn uptime() -> Duration {
    #[cfg(target_os = "linux")]
    return Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
    #[cfg(not(target_os = "linux"))]
    Duration::ZERO
}

/// The bytes that may still be written into a folder, if its file system says.
pub(crate) fn free_space(folder: &Path) -> Option<u64> {
    let disk = rustix::fs::statvfs(folder).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(disk.f_bavail.saturating_mul(disk.f_frsize))
}
