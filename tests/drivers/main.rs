//! Tests on real drivers, with real processes. `scripts/with-opencl` installs what they need.
#![cfg(target_os = "linux")]

mod adoption;
mod building;
mod concurrency;
mod crashes;
mod drivers;
mod fault_table;
mod folder;
mod includes;
mod io_errors;
mod pool;
mod prebuilt;
mod protection;
#[cfg(feature = "remote")]
mod remote;
mod saving;
mod stress;
mod support;
mod tool;
mod worker_limits;
mod workers;
