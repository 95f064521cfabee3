//! The drivers of which little is known, so that each needs only a few lines.

use super::vendor::{UNKNOWN, Vendor};

pub(super) const VENDORS: &[Vendor] = &[
    // Apple's tools sign programs with these variables, and its driver reads none of them.
    Vendor { platform: "Apple", credentials: "APPLE_*", ..UNKNOWN },
    Vendor {
        platform: "clvk",
        compiler_program: "clspv",
        optional_configuration: "/etc/clvk.conf /usr/local/etc/clvk.conf clvk.conf",
        ..UNKNOWN
    },
    Vendor { platform: "OpenCLOn12", unkeyed_files: "CLOn12Compiler.dll DXIL.dll", ..UNKNOWN },
];
