//! Tests on real drivers, with real processes. `scripts/test` installs what they need and runs them, and
//! `scripts/check-windows` does so for Windows. macOS has no layers, through which faults are injected.
//!
//! The tests in each file's module `quick` make up the quick tier. They must pass on Debian's PoCL alone,
//! as an ordinary user, with no server, namespace or fixed sleep.
#![cfg(any(target_os = "linux", windows))]

mod building;
mod concurrency;
mod crashes;
mod explain;
mod folder;
mod includes;
mod prebuilt;
mod recipes;
mod support;
mod tool;
mod tool_build;
#[cfg(windows)]
mod windows;

/// These need Unix's signals, permissions or tools, or a driver that only Linux has.
#[cfg(target_os = "linux")]
#[path = "."]
mod linux {
    mod adoption;
    mod ahead;
    mod answers;
    mod audit;
    mod driver_cache;
    mod drivers;
    mod fault_table;
    mod gpus;
    mod io_errors;
    mod launch_code;
    mod layer;
    mod libraries;
    mod machine_code;
    #[cfg(all(feature = "remote", feature = "ocl-0_19"))]
    mod manual;
    mod never_worse;
    mod pool;
    mod protection;
    #[cfg(feature = "remote")]
    mod remote;
    mod saving;
    mod spellings;
    mod stress;
    mod variables;
    mod worker_limits;
    mod workers;
}
