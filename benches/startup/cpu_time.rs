//! The processor time of a sample's processes, its workers included. Only Linux can count those.

/// Makes the orphans of this process's children its own children, so that their time is counted.
pub fn adopt_orphans() -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    Ok(())
}

/// Waits until no child is left, and returns the milliseconds of all children so far.
#[cfg(target_os = "linux")]
pub fn of_children() -> Option<f64> {
    while rustix::process::wait(rustix::process::WaitOptions::empty()).is_ok() {}
    // SAFETY: zeros are a valid `rusage`, which the call fills in.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    let times = [usage.ru_utime, usage.ru_stime];
    Some(times.iter().map(|time| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3).sum())
}

#[cfg(not(target_os = "linux"))]
pub fn of_children() -> Option<f64> {
    None
}
