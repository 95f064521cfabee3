//! NVIDIA's machine code. The driver's own binary is PTX, which still needs assembling.
//!
//! Nobody documents that the driver loads machine code, so a worker tests that once for each driver,
//! and compares each program with its source build. Any surprise leaves only the PTX.

mod harvest;
mod probe;

pub(super) use self::harvest::Harvest;
use super::policy::{SaveError, SaveResult};
use super::save;
use super::scope::Scope;
use crate::crash::{Change, CrashKeys, Place, Proof, Step};
use crate::store::Entry;

/// Saves the machine code of `ptx`, an entry that has just been stored with `proof`. `image` is that
/// code, if the compile left it.
pub(super) fn save(
    scope: &Scope<'_>,
    harvest: &Harvest,
    ptx: &Entry,
    proof: Proof,
    image: Option<Vec<u8>>,
) {
    let Some(keys) = scope.rules.targets[0].native_keys else { return };
    let Ok(history) = save::permission(scope, 0, keys, Place::Worker) else { return };
    let image = image.or_else(|| harvest.image(ptx.binary()));
    let is_sound = match history.driver.is_native_code_sound {
        Some(true) => Ok(true),
        _ => test_driver(scope, harvest, keys),
    };
    let result = match is_sound {
        Ok(true) => save_image(scope, keys, ptx, proof, image),
        Ok(false) => return,
        Err(why) => Err(SaveError::Refused(Step::Save, why)),
    };
    save::conclude(scope, keys, result);
}

/// The error says why the test could not be made.
fn test_driver(scope: &Scope<'_>, harvest: &Harvest, keys: CrashKeys) -> Result<bool, String> {
    if !harvest.has_folder() {
        return Err("had no temporary folder for the machine code".to_owned());
    }
    let (context, device) = (&scope.request.context, &scope.request.targets[0].device);
    let is_sound = scope.watch(Step::Load, &[keys], || probe::run(context, device));
    let is_sound = is_sound.map_err(|error| format!("could not test machine code: {error}"))?;
    scope.record(keys, &Change::Probed(is_sound));
    Ok(is_sound)
}

fn save_image(
    scope: &Scope<'_>,
    keys: CrashKeys,
    ptx: &Entry,
    proof: Proof,
    image: Option<Vec<u8>>,
) -> SaveResult {
    let entry = image.and_then(|image| Entry::new(keys.key, &image, &ptx.metadata).ok());
    let not_found = "found no machine code in the driver's cache";
    let entry = entry.ok_or_else(|| SaveError::Refused(Step::Save, not_found.to_owned()))?;
    save::prove_and_store(scope, keys, &entry, |differences| {
        let surprise = "gave kernels that describe themselves otherwise than those from PTX";
        differences.are_among(proof.differences).then_some(()).ok_or_else(|| surprise.to_owned())
    })
}
