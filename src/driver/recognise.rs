//! The one place where a driver is recognised.

use std::cell::LazyCell;

use super::vendor::{UNKNOWN, Vendor};
use super::{amd, intel, mesa, nvidia, others, pocl};
use crate::base::patterns::Patterns;

/// The first vendor that fits wins. PoCL comes first, because its version may name any processor.
const VENDORS: &[&[Vendor]] =
    &[pocl::VENDORS, intel::VENDORS, amd::VENDORS, nvidia::VENDORS, mesa::VENDORS, others::VENDORS];

pub(crate) fn all_vendors() -> impl Iterator<Item = &'static Vendor> {
    VENDORS.iter().copied().flatten()
}

/// `platform` has the platform's name and version. A setting or a layer can rename a platform, so one
/// that is not known goes by the file name of its `library`.
pub(crate) fn recognise(
    platform: &str,
    is_cpu: bool,
    library: impl FnOnce() -> String,
) -> &'static Vendor {
    let (platform, library) = (platform.to_ascii_lowercase(), LazyCell::new(library));
    let vendors = || all_vendors().filter(|vendor| is_cpu || !vendor.is_for_cpus);
    vendors()
        .find(|vendor| platform.contains(vendor.platform))
        .or_else(|| vendors().find(|vendor| Patterns::of(vendor.libraries).has(library.as_bytes())))
        .unwrap_or(&UNKNOWN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_goes_by_its_platform_and_a_renamed_one_by_its_library() {
        for (platform, is_cpu, library, expected) in [
            ("Renamed OpenCL 3.0 PoCL 7.1 Linux, amd64", true, "libother.so", "pocl"),
            ("NVIDIA CUDA OpenCL 3.0", true, "libintelocl.so", "nvidia"),
            ("Intel(R) FPGA Emulation Platform", false, "libintelocl.so", "fpga emulation"),
            ("Renamed OpenCL 3.0", false, "libigdrcl.so", "intel"),
            ("Oclgrind OpenCL 1.2", true, "liboclgrind-rt-icd.so", UNKNOWN.platform),
        ] {
            assert_eq!(recognise(platform, is_cpu, || library.to_owned()).platform, expected);
        }
    }

    #[test]
    fn no_vendor_is_hidden_by_an_earlier_one() {
        for vendor in all_vendors() {
            let found = recognise(vendor.platform, vendor.is_for_cpus, String::new);
            assert_eq!((found.platform, found.is_for_cpus), (vendor.platform, vendor.is_for_cpus));
        }
    }
}
