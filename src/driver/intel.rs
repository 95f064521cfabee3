//! Intel's runtime for CPUs, and its driver for GPUs.

use super::vendor::{PLAIN, Vendor};
use crate::base::spec::ProgramSpec;

pub(super) const VENDORS: &[Vendor] = &[CPU, FPGA_EMULATOR, GPU];

const UNIFORM: &str = "-cl-uniform-work-group-size";

const INTEL: Vendor = Vendor {
    platform: "Intel",
    variables: "CL_CONFIG_* CM_FE_DIR CM_INCLUDE_DIR DISABLE_INFER_AS ICX_S2O IGC_* \
        NEOReadDebugKeys NEO_* \
        NO_OVERRIDE_CLANG_VERSION OCLBACKEND_PLUGINS ONEAPI_PVC_SEND_WAR_WA \
        OverrideDefaultFP64Settings VOLCANO_* ZET_ENABLE_PROGRAM_DEBUGGING",
    ignored_variables: "AUBDump* NEO_CACHE_*",
    debug_switch: "NEOReadDebugKeys",
    option_variables: "InjectApiBuildOptions InjectInternalBuildOptions NEO_Inject* \
        NEO_OCL_Inject* OPENCL_PROGRAM_COMPILE_OPTIONS",
    ..PLAIN
};

const CPU: Vendor = Vendor {
    is_for_cpus: true,
    libraries: "libintelocl* intelocl*",
    keyed_files: if cfg!(windows) {
        "clbltfnshared.rtl common_clang64.dll"
    } else {
        "clbltfnshared.rtl"
    },
    configuration: "cl.cfg",
    builtins: "*.rtl",
    keeps_constants: |_| true,
    // With this option, a load keeps the names and types of arguments.
    load_option: |extensions| {
        extensions.split(' ').any(|name| name == "cl_khr_spir").then_some("-x spir")
    },
    ..INTEL
};

/// The emulator is the runtime for CPUs, but its binaries have not been tested.
const FPGA_EMULATOR: Vendor = Vendor {
    platform: "Intel(R) FPGA Emulation",
    is_for_cpus: false,
    keeps_constants: PLAIN.keeps_constants,
    load_option: PLAIN.load_option,
    ..CPU
};

const GPU: Vendor = Vendor {
    libraries: "libigdrcl* libze_intel_gpu* igdrcl* ze_intel_gpu*",
    special_applications: "FAHBench* Resolve Wondershare* bforartists blender cycles",
    keyed_files: if cfg!(windows) {
        "igc64.dll igdfcl64.dll"
    } else {
        "libigc.so.1 libigc.so.2 libigdfcl.so.1 libigdfcl.so.2"
    },
    unkeyed_files: if cfg!(windows) { "opencl-clang64.dll" } else { "libze_intel_gpu.so.1" },
    front_end: Some((
        "-cmc",
        if cfg!(windows) { "clangFEWrapper.dll" } else { "libclangFEWrapper.so" },
    )),
    optional_configuration: if cfg!(windows) {
        "igdrcl.config neo.config"
    } else {
        "igdrcl.config neo.config /tmp/IntelIGC/debugFlags/Options.txt"
    },
    // Earlier versions may build a binary anew from its module, without the constants.
    keeps_constants: |version| year_and_week(version) >= Some((26, 18)),
    loss: |options, is_object| {
        (is_object && allows_uneven_groups(options))
            .then_some("this driver's stored objects refuse uneven work-groups")
    },
    link_option: Some(link_option),
    ..INTEL
};

/// Reads a version such as `26.18.38308`, as the GPU driver has on Linux. On Windows the version has
/// four numbers, which tell no date.
fn year_and_week(version: &str) -> Option<(u32, u32)> {
    let [year, week, _] = version.split('.').collect::<Vec<_>>()[..] else { return None };
    Some((year.parse().ok()?, week.parse().ok()?))
}

/// Whether the GPU driver allows uneven work-groups after a compile with these options.
fn allows_uneven_groups(options: &str) -> bool {
    let version = options.split_once("-cl-std=CL").map_or("", |(_, version)| version);
    version.starts_with(|major| ('2'..='9').contains(&major)) && !options.contains(UNIFORM)
}

/// The GPU driver lets a link launch work-groups of uneven size if all its objects may. But it judges a
/// loaded binary by the options inside it, which for a link are those of the link alone. With this
/// option, the binary launches as the link does.
fn link_option(spec: &ProgramSpec) -> Option<&'static str> {
    let parts = spec.parts();
    match (
        parts.iter().all(|part| allows_uneven_groups(&part.options)),
        allows_uneven_groups(&spec.options),
    ) {
        _ if parts.is_empty() || spec.is_object => None,
        (true, false) => Some("-cl-std=CL2.0"),
        (false, true) => Some(UNIFORM),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Request;

    #[test]
    fn the_gpu_driver_keeps_constants_only_where_its_version_shows_that() {
        let keeps = GPU.keeps_constants;
        assert!(["26.18.38308", "27.02.1"].map(keeps) == [true; 2]);
        assert!(["26.14.37833", "22.43.24595", "32.0.101.6987", ""].map(keeps) == [false; 4]);
    }

    #[test]
    fn a_link_gets_an_option_only_where_its_parts_and_its_own_options_disagree() {
        let option = |parts: [&str; 2], own: &str| {
            let parts = parts.map(|options| Request::source("x").options(options));
            link_option(&Request::link(parts).options(own).into_spec().unwrap())
        };
        assert_eq!(option(["-cl-std=CL2.0", "-w -cl-std=CL3.0"], ""), Some("-cl-std=CL2.0"));
        assert_eq!(option(["-cl-std=CL2.0", "-cl-std=CL1.2"], "-cl-std=CL2.0"), Some(UNIFORM));
        for second in ["", "-cl-std=CLC++", "-cl-std=CL2.0 -cl-uniform-work-group-size"] {
            assert_eq!(option(["-cl-std=CL2.0", second], ""), None, "{second}");
        }
    }
}
