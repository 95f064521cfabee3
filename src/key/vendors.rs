//! What we know of particular drivers. `docs/key.md` names the sources.

pub(crate) struct Vendor {
    /// Part of the platform's name, in lower case.
    platform: &'static str,
    /// Variables that change the code. A final `*` stands for any ending.
    pub variables: &'static [&'static str],
    /// Variables that hold build options, and so may name headers.
    pub option_variables: &'static [&'static str],
    /// Its compiler may look for headers in `/usr/include`, as Clang does unless told not to.
    pub searches_system_folders: bool,
    /// Asking for the binary generates all code, while a second source build is quick.
    pub saves_slowly: bool,
    /// More workers than this spend longer creating contexts than they gain.
    pub useful_workers: usize,
    pub has_native_code: bool,
}

const OTHER: Vendor = Vendor {
    platform: "",
    variables: &[],
    option_variables: &[],
    searches_system_folders: cfg!(unix),
    saves_slowly: false,
    useful_workers: usize::MAX,
    has_native_code: false,
};

const MESA_VARIABLES: &[&str] = &[
    "ACO_DEBUG",
    "AMD_DEBUG",
    "CLOVER_*",
    "GALLIVM_PERF",
    "INTEL_DEBUG",
    "LP_NATIVE_VECTOR_WIDTH",
    "NIR_SKIP",
    "RUSTICL_CL_VERSION",
    "RUSTICL_FEATURES",
];

const VENDORS: &[Vendor] = &[
    Vendor {
        platform: "portable computing language",
        variables: &[
            "POCL_BINARY_SPECIALIZE_WG",
            "POCL_BITCODE_FINALIZER",
            "POCL_BUILDING",
            "POCL_CPU_LOCAL_MEM_SIZE",
            "POCL_CUDA_GPU_ARCH",
            "POCL_FORCE_PARALLEL_OUTER_LOOP",
            "POCL_FULL_REPLICATION_THRESHOLD",
            "POCL_IGNORE_CL_STD",
            "POCL_KERNELLIB_NAME",
            "POCL_LLVM_*",
            "POCL_MAX_WORK_GROUP_SIZE",
            "POCL_OFFLINE_COMPILE",
            "POCL_PREGION_VALUE_REMAT",
            "POCL_VECTORIZER_*",
            "POCL_WILOOPS_MAX_UNROLL_COUNT",
            "POCL_WORK_GROUP_*",
        ],
        option_variables: &["POCL_EXTRA_BUILD_FLAGS"],
        searches_system_folders: false,
        saves_slowly: true,
        ..OTHER
    },
    Vendor {
        platform: "intel",
        variables: &[
            "CL_CONFIG_*",
            "IGC_*",
            "NEOReadDebugKeys",
            "OverrideDefaultFP64Settings",
            "VOLCANO_*",
        ],
        option_variables: &["InjectApiBuildOptions", "InjectInternalBuildOptions"],
        ..OTHER
    },
    Vendor {
        platform: "amd",
        variables: &[
            "AMD_OCL_*",
            "CL_KHR_FP64",
            "GPU_ENABLE_W*",
            "GPU_MAX_WORKGROUP_SIZE",
            "HSA_OVERRIDE_GFX_VERSION",
            "HSA_XNACK",
        ],
        option_variables: &["AMD_OCL_BUILD_OPTIONS", "AMD_OCL_BUILD_OPTIONS_APPEND"],
        ..OTHER
    },
    Vendor { platform: "nvidia", useful_workers: 6, has_native_code: true, ..OTHER },
    Vendor { platform: "rusticl", variables: MESA_VARIABLES, ..OTHER },
    Vendor {
        platform: "clover",
        variables: MESA_VARIABLES,
        option_variables: &["CLOVER_EXTRA_BUILD_OPTIONS", "CLOVER_EXTRA_COMPILE_OPTIONS"],
        ..OTHER
    },
];

impl Vendor {
    pub(super) fn of(platform: &str) -> &'static Self {
        let platform = platform.to_ascii_lowercase();
        VENDORS.iter().find(|vendor| platform.contains(vendor.platform)).unwrap_or(&OTHER)
    }
}

/// The files that a driver opens by name, so that the dynamic linker does not know of them, by
/// the start of the driver library's name.
pub(super) const COMPANIONS: &[(&str, &[&str])] = &[
    ("libintelocl", &["cl.cfg", "clbltfnshared.rtl"]),
    ("intelocl", &["cl.cfg", "clbltfnshared.rtl", "common_clang64.dll"]),
    ("libigdrcl", &["libigc.so.1", "libigc.so.2", "libigdfcl.so.1", "libigdfcl.so.2"]),
    ("igdrcl", &["igc64.dll", "igdfcl64.dll"]),
    ("libamdocl", &["libamd_comgr.so.2", "libamd_comgr.so.3"]),
    ("amdocl", &["amd_comgr.dll", "amd_comgr_2.dll", "amd_comgr_3.dll"]),
    ("libnvidia-opencl", &["libnvidia-nvvm.so.4", "libnvidia-ptxjitcompiler.so.1"]),
];

/// Libraries that drivers link to and that have no say in their code, so that a routine update of
/// one is no miss. Any library not named here counts.
pub(super) const BYSTANDERS: &[&str] = &[
    "ld-linux",
    "libc.",
    "libc++",
    "libdl.",
    "libdrm",
    "libexpat.",
    "libgcc_s.",
    "libhwloc.",
    "libimf.",
    "libintlc.",
    "libirng.",
    "libm.",
    "libnuma.",
    "libpthread.",
    "librt.",
    "libsensors.",
    "libstdc++.",
    "libsvml.",
    "libtbb",
    "libturbojpeg.",
    "libX",
    "libxcb",
    "libz.",
    "libzstd.",
];

/// Whether `name` is `pattern`, in which a final `*` stands for any ending.
pub(super) fn matches(pattern: &str, name: &[u8]) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start.as_bytes()),
        None => name == pattern.as_bytes(),
    }
}
