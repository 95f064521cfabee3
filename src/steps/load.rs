//! The load step: from entries to a program.

use super::compiled::signature;
use super::staging::c_options;
use crate::base::answers::Answers;
use crate::base::query::Differences;
use crate::base::step::Refusal;
use crate::cl::ProgramHandle;
use crate::driver::{Driver, Vendor};
use crate::store::{Entry, KernelMetadata};
use crate::{Context, Device, source};
use std::borrow::Cow;

/// What to give the driver for each entry, in one load.
pub(crate) fn binaries<'a>(
    vendor: &Vendor,
    entries: &[(&Device, &'a Entry)],
) -> Vec<Cow<'a, [u8]>> {
    entries.iter().map(|(_, entry)| (vendor.for_loading)(entry.binary(), entry.options())).collect()
}

/// Loads one entry per device, from their [`binaries`]. An object's binary is not built.
pub(crate) fn load(
    context: &Context,
    entries: &[(&Device, &Entry)],
    binaries: &[impl AsRef<[u8]>],
    is_object: bool,
) -> Result<ProgramHandle, Refusal> {
    let devices = entries.iter().map(|&(device, _)| device);
    let binaries: Vec<_> = devices.zip(binaries.iter().map(AsRef::as_ref)).collect();
    let handle = ProgramHandle::from_binaries(context, &binaries).map_err(Refusal::of)?;
    if is_object {
        return Ok(handle);
    }
    handle.build(&devices_of(entries), &c_options(&load_options(entries)?)).map_err(Refusal::of)?;

    // rusticl lists the kernels in another order each time.
    let mut names = handle.kernel_names().map_err(Refusal::of)?;
    names.sort_unstable();
    for (_, entry) in entries {
        let mut recorded: Vec<_> =
            entry.metadata.kernels.iter().map(|kernel| &kernel.name).collect();
        recorded.sort_unstable();
        if !names.iter().eq(recorded) {
            return Err(Refusal::OtherKernels);
        }
    }
    Ok(handle)
}

/// Loads entries only to [`examine`] them.
pub(crate) fn prove(
    context: &Context,
    entries: &[(&Device, &Entry)],
    is_object: bool,
) -> Result<Differences, Refusal> {
    let binaries = binaries(driver_of(entries)?.vendor, entries);
    examine(&load(context, entries, &binaries, is_object)?, entries, is_object)
}

/// Creates every kernel of a first load, and compares it with the source build's.
pub(crate) fn examine(
    handle: &ProgramHandle,
    entries: &[(&Device, &Entry)],
    is_object: bool,
) -> Result<Differences, Refusal> {
    if is_object {
        return Ok(Differences::unknown_if(true));
    }
    let names = entries.first().map(|(_, entry)| kernel_names(entry)).unwrap_or_default();
    let answers = handle.answers(&names, &devices_of(entries)).map_err(Refusal::of)?;
    let mut differences = Differences::default();
    for ((_, entry), loaded) in entries.iter().zip(answers) {
        compare(entry, loaded, &mut differences)?;
    }
    Ok(differences)
}

pub(crate) fn kernel_names(entry: &Entry) -> Vec<String> {
    entry.metadata.kernels.iter().map(|kernel| kernel.name.clone()).collect()
}

/// A kernel that could not be launched as the source build's can is an error. Other differences
/// are added to `differences`.
fn compare(
    entry: &Entry,
    mut loaded: Answers,
    differences: &mut Differences,
) -> Result<(), Refusal> {
    let recorded = &entry.metadata.kernels;
    loaded
        .kernels
        .sort_by_cached_key(|kernel| recorded.iter().position(|own| own.name == kernel.name));
    for (recorded, kernel) in recorded.iter().zip(loaded.kernels.iter().map(signature)) {
        let shape = |kernel: &KernelMetadata| (kernel.arguments, kernel.required_work_group);
        if shape(recorded) != shape(&kernel) {
            return Err(Refusal::OtherSignature(kernel.name));
        }
        differences.loses_argument_names |=
            !recorded.argument_names.is_empty() && recorded.argument_names != kernel.argument_names;
    }
    match Answers::decode(&entry.metadata.supplement.answers).filter(|_| entry.has_exact_answers())
    {
        Some(source) => source.compare(&loaded, differences),
        None => differences.are_unknown = true,
    }
    Ok(())
}

/// OpenCL defines a load only with the very options that built the binary, or with none. A driver
/// may need one more.
fn load_options(entries: &[(&Device, &Entry)]) -> Result<String, Refusal> {
    let mut each = entries.iter().map(|(_, entry)| entry.options());
    let own = each.next().filter(|first| each.all(|other| other == *first)).unwrap_or_default();
    let own = source::for_binary(own);
    Ok(match driver_of(entries)?.load_option {
        Some(added) => format!("{own} {added}"),
        None => own,
    })
}

fn driver_of(entries: &[(&Device, &Entry)]) -> Result<&'static Driver, Refusal> {
    let (device, _) = entries.first().ok_or_else(|| Refusal::of("there is no entry"))?;
    Driver::of(device).map_err(Refusal::of)
}

fn devices_of(entries: &[(&Device, &Entry)]) -> Vec<Device> {
    entries.iter().map(|&(device, _)| device.clone()).collect()
}
