//! The step that makes a *derived* binary from the driver's own, with no compile.

use super::context::InWorker;
use super::load::{load, prove};
use super::save::{binary_of, refused};
use crate::base::digest::Key;
use crate::base::keys::CrashKeys;
use crate::base::query::Differences;
use crate::base::step::{Refusal, SaveError, Step};
use crate::driver::{Driver, MachineCode};
use crate::store::Entry;
use crate::{Context, Device};

/// What the driver has made of one entry's binary.
pub(crate) struct Assembled {
    pub image: Option<Vec<u8>>,
    /// How the binary, when it is loaded, answers otherwise than a source build.
    pub differences: Differences,
}

/// The proven entry for `keys` with the machine code of `own`. Unless that has been `assembled` by its
/// compile, `own` is loaded for that.
///
/// No driver documents that it loads such code, so each driver is tested once, and each program is
/// compared with its source build.
pub(crate) fn machine_code(
    (context, device): (&Context, &Device),
    worker: InWorker,
    (own, assembled): (&Entry, Option<Assembled>),
    keys: CrashKeys,
    tests_driver: bool,
) -> Result<(Entry, Differences), SaveError> {
    let vendor = Driver::of(device).map_err(refused)?.vendor;
    let cache = worker.private_cache.filter(|cache| (vendor.empty_cache)(cache));
    let Some((cache, MachineCode { find, test })) = cache.zip(vendor.machine_code.as_ref()) else {
        return Err(refused("there is no temporary folder for the machine code"));
    };
    let load = |entry| {
        (worker.announce)(Step::Load, keys);
        prove(context, &[(device, entry)], false).map_err(|why| SaveError::Refused(Step::Load, why))
    };
    let assembled = match assembled {
        Some(assembled) => assembled,
        None => Assembled { differences: load(own)?, image: find(cache, own.binary()) },
    };
    if tests_driver {
        (worker.announce)(Step::Load, keys);
        if !test(cache, context, device).map_err(refused)? {
            return Err(SaveError::FailedTest);
        }
    }

    let image = assembled.image.ok_or_else(|| refused("the driver's cache has no machine code"))?;
    let entry = own.derive(keys.key, &image).map_err(refused)?;
    let differences = load(&entry)?;
    if !differences.are_among(assembled.differences) {
        return Err(SaveError::Refused(Step::Load, Refusal::OtherAnswers));
    }
    Ok((entry, differences))
}

/// The binary of `own` with all of its code, filed under `key`. `context` must have `device` alone.
pub(crate) fn complete(
    context: &Context,
    device: &Device,
    own: &Entry,
    key: Key,
) -> Result<Entry, SaveError> {
    let vendor = Driver::of(device).map_err(refused)?.vendor;
    let binary = (vendor.for_loading)(own.binary(), own.options());
    let handle = load(context, &[(device, own)], &[&binary], false);
    let handle = handle.map_err(|why| SaveError::Refused(Step::Save, why))?;
    // The reply is the binary that was loaded, but the query generates the code.
    binary_of(&handle, device)?;
    let complete = vendor.complete.and_then(|complete| complete(&binary, own.options()));
    own.derive(key, &complete.ok_or_else(|| refused("a kernel's code is missing"))?)
        .map_err(refused)
}
