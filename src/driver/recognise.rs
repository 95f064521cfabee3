//! The one place where a driver is recognised.

use std::cell::LazyCell;

use super::vendor::{UNKNOWN, Vendor};
use super::{amd, intel, mesa, nvidia, others, pocl};
use crate::base::patterns::Patterns;

/// The first vendor that fits wins. PoCL comes first, because a variable can give it any other's name.
const VENDORS: &[&[Vendor]] =
    &[pocl::VENDORS, intel::VENDORS, amd::VENDORS, nvidia::VENDORS, mesa::VENDORS, others::VENDORS];

pub(crate) fn all_vendors() -> impl Iterator<Item = &'static Vendor> {
    VENDORS.iter().copied().flatten()
}

/// A driver goes by the first words of its platform's `name`, or by words in the platform's `version`.
/// A setting or a layer can rename a platform, so one that is not known goes by the file name of its
/// `library`.
pub(crate) fn recognise(
    [name, version]: [&str; 2],
    is_cpu: bool,
    library: impl FnOnce() -> String,
) -> &'static Vendor {
    let (name, version, library) = (words(name), words(version), LazyCell::new(library));
    let is_its_platform = |vendor: &&Vendor| {
        let own = words(vendor.platform);
        name.starts_with(&own) || version.contains(&own)
    };
    let vendors = || all_vendors().filter(|vendor| is_cpu || !vendor.is_for_cpus);
    vendors()
        .find(is_its_platform)
        .or_else(|| vendors().find(|vendor| Patterns::of(vendor.libraries).has(library.as_bytes())))
        .unwrap_or(&UNKNOWN)
}

/// A text in lower case with a space on both sides of each word, so that only whole words match.
fn words(text: &str) -> String {
    let spaced = text.replace(|c: char| !c.is_ascii_alphanumeric(), " ");
    format!(" {} ", spaced.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_goes_by_its_platform_and_a_renamed_one_by_its_library() {
        for (name, version, is_cpu, library, expected) in [
            ("Intel(R) OpenCL", "OpenCL 3.0 PoCL 7.1", true, "libother.so", "PoCL"),
            ("Portable Computing Language", "OpenCL 1.2 pocl 1.4", true, "", "PoCL"),
            ("NVIDIA CUDA", "OpenCL 3.0", true, "libintelocl.so", "NVIDIA"),
            ("Intel(R) FPGA Emulation Platform", "", false, "", "Intel(R) FPGA Emulation"),
            ("Renamed", "OpenCL 3.0", false, "libigdrcl.so", "Intel"),
        ] {
            let found = recognise([name, version], is_cpu, || library.to_owned());
            assert_eq!(found.platform, expected);
        }
    }

    #[test]
    fn a_driver_that_merely_mentions_a_vendor_is_unknown() {
        for platform in
            [["Acme", "OpenCL 3.0 linux-amd64"], ["Acme for Intel Xeon", ""], ["IntelliChip", ""]]
        {
            assert!(recognise(platform, true, String::new).has_unknown_code, "{platform:?}");
        }
    }

    #[test]
    fn each_vendor_can_be_recognised_and_has_the_private_cache_that_it_needs() {
        for vendor in all_vendors() {
            assert!(!vendor.platform.is_empty());
            let found = recognise([vendor.platform, ""], vendor.is_for_cpus, String::new);
            assert_eq!((found.platform, found.is_for_cpus), (vendor.platform, vendor.is_for_cpus));
            let needs_cache = vendor.quick_save.is_some() || vendor.machine_code.is_some();
            assert!(!needs_cache || !vendor.cache_variable.is_empty(), "{}", vendor.platform);
        }
    }
}
