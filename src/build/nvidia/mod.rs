//! NVIDIA's machine code. The driver's own binary is PTX, which still needs assembling.
//!
//! Nobody documents that the driver loads machine code, so a worker tests that once for each driver,
//! and compares each program with its source build. Any surprise leaves only the PTX.

mod harvest;
mod probe;

pub(crate) use self::harvest::Harvest;
use crate::base::query::Differences;
use crate::build::load::prove;
use crate::build::save::refused;
use crate::crash::{CrashKeys, Step};
use crate::store::Entry;
use crate::worker::{Event, SaveError, announce};
use crate::{Context, Device};

/// What the driver has made of one entry's PTX.
pub(super) struct Assembled {
    pub image: Option<Vec<u8>>,
    /// How the PTX, when it is loaded, answers otherwise than a source build.
    pub differences: Differences,
}

/// The proven entry for `keys` with the machine code of `ptx`. Unless that has been `assembled` by
/// its compile, it is loaded for that.
pub(super) fn machine_code(
    (context, device): (&Context, &Device),
    ptx: &Entry,
    assembled: Option<Assembled>,
    keys: CrashKeys,
    tests_driver: bool,
) -> Result<(Entry, Differences), SaveError> {
    let harvest = Harvest::begin();
    if !harvest.has_folder() {
        return Err(refused("there is no temporary folder for the machine code"));
    }
    let load = |entry| {
        announce(Event::Step(Step::Load, keys));
        prove(context, &[(device, entry)], false).map_err(|why| SaveError::Refused(Step::Load, why))
    };
    let assembled = match assembled {
        Some(assembled) => assembled,
        None => Assembled { differences: load(ptx)?, image: harvest.image(ptx.binary()) },
    };
    if tests_driver {
        announce(Event::Step(Step::Load, keys));
        if !probe::run(context, device).map_err(refused)? {
            return Err(SaveError::FailedTest);
        }
    }

    let image = assembled.image.ok_or_else(|| refused("the driver's cache has no machine code"))?;
    let entry = ptx.derive(keys.key, &image).map_err(refused)?;
    let differences = load(&entry)?;
    if !differences.are_among(assembled.differences) {
        let surprise = "gave kernels that describe themselves otherwise than those from PTX";
        return Err(SaveError::Refused(Step::Load, surprise.to_owned()));
    }
    Ok((entry, differences))
}
