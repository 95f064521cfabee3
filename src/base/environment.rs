//! The environment as it was before any driver could read it.
//!
//! Drivers read some variables once, at a moment that we cannot see. A variable that has had one
//! value since before the driver was loaded is certain, and any other is not.

use std::env;
use std::ffi::OsString;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use super::libraries;
use super::sync::lock;
use crate::os;

pub(crate) type Variables = Vec<(OsString, OsString)>;

static NOTED: Mutex<Option<Variables>> = Mutex::new(None);
static HAS_DRIVER: AtomicBool = AtomicBool::new(false);

/// Notes the environment, unless a driver is loaded already.
pub(crate) fn note() {
    // A loader exports this function, and so does each driver behind it.
    let has_driver = || libraries::defining(c"clGetExtensionFunctionAddress").len() > 1;
    if HAS_DRIVER.load(Ordering::Relaxed) || has_driver() {
        HAS_DRIVER.store(true, Ordering::Relaxed);
    } else {
        *lock(&NOTED) = Some(env::vars_os().collect());
    }
}

/// Notes the environment during the call in which a loader loads its drivers.
pub(crate) fn note_at_load() {
    HAS_DRIVER.store(true, Ordering::Relaxed);
    let now = env::vars_os().collect();
    lock(&NOTED).get_or_insert(now);
}

/// The latest environment that is known to be older than the drivers, or else the present one.
pub(crate) fn before_drivers() -> Variables {
    HAS_DRIVER.store(true, Ordering::Relaxed);
    let noted = lock(&NOTED).clone();
    noted.or_else(os::first_environment).unwrap_or_else(|| env::vars_os().collect())
}
