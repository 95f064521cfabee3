//! The load step: from entries to a program. Errors complete "loading a binary ...".

use super::compiled::describe_kernels;
use super::staging::c_options;
use crate::cl::ProgramHandle;
use crate::store::Entry;
use crate::store::entry::KernelMetadata;
use crate::{Context, Device};

/// Loads one entry per device, and builds with the options that it was compiled with.
pub(super) fn load(
    context: &Context,
    entries: &[(&Device, &Entry)],
    options: &str,
) -> Result<ProgramHandle, String> {
    let binaries: Vec<_> =
        entries.iter().map(|&(device, entry)| (device, entry.binary())).collect();
    let handle = ProgramHandle::from_binaries(context, &binaries).map_err(failed)?;
    handle.build(&devices_of(entries), &c_options(options)).map_err(failed)?;

    // rusticl lists them in another order each time.
    let mut names = handle.kernel_names().map_err(failed)?;
    names.sort_unstable();
    for (_, entry) in entries {
        let mut recorded: Vec<_> =
            entry.metadata.kernels.iter().map(|kernel| &kernel.name).collect();
        recorded.sort_unstable();
        if !names.iter().eq(recorded) {
            return Err("gave other kernels than the source build".to_owned());
        }
    }
    Ok(handle)
}

/// Creates every kernel and compares it with the source build's. Returns whether argument names
/// were lost.
pub(super) fn prove(handle: &ProgramHandle, entries: &[(&Device, &Entry)]) -> Result<bool, String> {
    let names = entries.first().map(|(_, entry)| kernel_names(entry)).unwrap_or_default();
    let described = describe_kernels(handle, &names, &devices_of(entries)).map_err(failed)?;
    let mut loses_argument_names = false;
    for ((_, entry), kernels) in entries.iter().zip(described) {
        for kernel in kernels {
            let is_its_twin = |recorded: &&KernelMetadata| {
                (&recorded.name, recorded.arguments, recorded.required_work_group)
                    == (&kernel.name, kernel.arguments, kernel.required_work_group)
            };
            let recorded = entry.metadata.kernels.iter().find(is_its_twin);
            let recorded = recorded
                .ok_or_else(|| format!("gave another {} than the source build", kernel.name))?;
            loses_argument_names |= !recorded.argument_names.is_empty()
                && recorded.argument_names != kernel.argument_names;
        }
    }
    Ok(loses_argument_names)
}

pub(super) fn kernel_names(entry: &Entry) -> Vec<String> {
    entry.metadata.kernels.iter().map(|kernel| kernel.name.clone()).collect()
}

fn devices_of(entries: &[(&Device, &Entry)]) -> Vec<Device> {
    entries.iter().map(|&(device, _)| device.clone()).collect()
}

fn failed(error: crate::Error) -> String {
    format!("failed: {error}")
}
