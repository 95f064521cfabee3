//! Tests on real drivers, with real processes. `scripts/with-opencl` installs what they need.
#![cfg(target_os = "linux")]

mod adoption;
mod answers;
mod audit;
mod building;
mod concurrency;
mod crashes;
mod driver_cache;
mod drivers;
mod fault_table;
mod folder;
mod includes;
mod io_errors;
mod layer;
mod never_worse;
mod pool;
mod prebuilt;
mod protection;
#[cfg(feature = "remote")]
mod remote;
mod saving;
mod spellings;
mod stress;
mod support;
mod tool;
mod worker_limits;
mod workers;
