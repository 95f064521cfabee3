//! AMD's drivers: ROCm on Linux, and the same compiler on Windows.

use std::fs;
use std::path::PathBuf;

use super::vendor::{PLAIN, Vendor, clang_folders};

pub(super) const VENDORS: &[Vendor] = &[Vendor {
    platform: "AMD",
    libraries: "libamdocl* amdocl*",
    variables: "AMD_GPU_FORCE_SINGLE_FP_DENORM AMD_OCL_* CL_AGENT CL_KHR_FP64 GPU_ENABLE_W* \
        GPU_MAX_WORKGROUP_SIZE HIP_DEVICE_LIB_PATH HSA_DISABLE_IMAGE HSA_OVERRIDE_GFX_VERSION \
        HSA_XNACK LLVM_PATH",
    option_variables: "AMD_COMGR_DRIVER_OPTIONS_APPEND AMD_OCL_BUILD_OPTIONS \
        AMD_OCL_BUILD_OPTIONS_APPEND",
    forbidding_variables: "OCL_STUB_PROGRAMS",
    implied_folders,
    keyed_files: if cfg!(windows) {
        "amd_comgr.dll amd_comgr_2.dll amd_comgr_3.dll"
    } else {
        "libamd_comgr.so.2 libamd_comgr.so.3"
    },
    ..PLAIN
}];

/// The driver runs Clang as a command does, which takes the working directory for its installation.
fn implied_folders() -> Vec<PathBuf> {
    let mut folders = clang_folders();
    folders.push("include/gpu-none-llvm".into());
    let versions = fs::read_dir("lib/clang").into_iter().flatten().flatten();
    folders.extend(versions.map(|version| version.path().join("include")));
    folders
}
