//! What we know of particular drivers. `tests/drivers/audit.rs` checks it against real ones, and
//! `docs/key.md` names the other sources.
//!
//! A list is a string of patterns with spaces between them. A final `*` stands for any ending.

use std::path::PathBuf;
use std::{env, fs};

use super::pocl;

pub(crate) struct Vendor {
    /// Part of the platform's name or version, in lower case.
    platform: &'static str,
    /// Whether this is the platform's driver for CPUs alone.
    is_for_cpus: bool,
    /// Variables that change the code.
    pub variables: &'static str,
    /// Exceptions from those.
    pub ignored_variables: &'static str,
    /// While this variable is set, any other with a name in mixed case may be a switch of the driver's.
    pub debug_switch: &'static str,
    /// Variables that hold build options, and so may name headers.
    pub option_variables: &'static str,
    /// Variables under which it reads inputs that we cannot know.
    pub forbidding_variables: &'static str,
    /// Variables that list include folders.
    pub folder_variables: &'static str,
    /// It runs Clang as a command does, which takes the working directory for its installation.
    pub searches_clang_installation: bool,
    /// Its compiler may look for headers in `/usr/include`, as Clang does unless told not to.
    pub searches_system_folders: bool,
    /// Headers of its own that it looks for in the program's folders first.
    pub implied_headers: &'static [&'static str],
    /// It takes the `a.h` in `-DH="a.h"` for a word of its own, and so for a file to compile.
    pub compiles_stray_words: bool,
    /// The folder in which it puts the source for a compile, and so looks for headers first.
    pub source_folder: fn() -> Option<PathBuf>,
    /// The macros that only this driver defines.
    pub macros: &'static str,
    /// The executables, by name, for which it compiles in a way of their own.
    pub special_applications: &'static str,
    /// Whether its binary of a SPIR-V module is known to hold the specialization constants, in the
    /// version of the driver that is given.
    pub keeps_constants: fn(&str) -> bool,
    /// With the option `-x spir`, a load keeps the names and types of arguments.
    pub loads_as_spir: bool,
    /// A binary takes uneven work-groups only if its own options say so: see `uneven_groups.rs`.
    pub forgets_uneven_groups: bool,
    /// Asking for the binary generates all code, and leaves the program unfit for launches, while a
    /// second source build is quick.
    pub saves_slowly: bool,
    /// More workers than this spend longer creating contexts than they gain.
    pub useful_workers: usize,
    pub has_native_code: bool,
}

const CLANG_HEADERS: &[&str] = &["opencl-c-base.h", "opencl-c.h"];
const CLANG_FOLDERS: &str = "CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH";

const KNOWN: Vendor = Vendor {
    platform: "",
    is_for_cpus: false,
    variables: "",
    ignored_variables: "",
    debug_switch: "",
    option_variables: "",
    forbidding_variables: "",
    folder_variables: "",
    searches_clang_installation: false,
    searches_system_folders: cfg!(unix),
    implied_headers: &[],
    compiles_stray_words: false,
    source_folder: || None,
    macros: "",
    special_applications: "",
    keeps_constants: |_| false,
    loads_as_spir: false,
    forgets_uneven_groups: false,
    saves_slowly: false,
    useful_workers: usize::MAX,
    has_native_code: false,
};

/// `variables.rs` has the rule for its variables.
const UNKNOWN: Vendor =
    Vendor { implied_headers: CLANG_HEADERS, folder_variables: CLANG_FOLDERS, ..KNOWN };

const MESA: Vendor = Vendor {
    variables: "ACO_DEBUG AMD_DEBUG CLC_DEBUG CLOVER_* GALLIUM_NOSSE GALLIUM_OVERRIDE_CPU_CAPS \
        GALLIVM_PERF INTEL_DEBUG LP_NATIVE_VECTOR_WIDTH MESA_SPIRV_FORCE_UNSTRUCTURED NIR_SKIP \
        RUSTICL_CL_VERSION RUSTICL_FEATURES",
    implied_headers: CLANG_HEADERS,
    compiles_stray_words: true,
    ..KNOWN
};

const INTEL: Vendor = Vendor {
    platform: "intel",
    variables: "CL_CONFIG_* DISABLE_INFER_AS ICX_S2O IGC_* NEOReadDebugKeys NEO_* \
        NO_OVERRIDE_CLANG_VERSION OCLBACKEND_PLUGINS ONEAPI_PVC_SEND_WAR_WA \
        OverrideDefaultFP64Settings VOLCANO_* ZET_ENABLE_PROGRAM_DEBUGGING",
    ignored_variables: "AUBDump* NEO_CACHE_*",
    debug_switch: "NEOReadDebugKeys",
    option_variables: "InjectApiBuildOptions InjectInternalBuildOptions NEO_Inject* \
        NEO_OCL_Inject* OPENCL_PROGRAM_COMPILE_OPTIONS",
    ..KNOWN
};

const VENDORS: &[Vendor] = &[
    Vendor {
        // In its version. A variable can replace its name.
        platform: "pocl",
        variables: "POCL_ARGS_* POCL_BINARY_SPECIALIZE_WG POCL_BITCODE_FINALIZER POCL_BUILDING \
            POCL_CPU_LOCAL_MEM_SIZE POCL_CUDA_GPU_ARCH POCL_CUDA_TOOLKIT_PATH POCL_DEBUG_LLVM_OPTS \
            POCL_FORCE_PARALLEL_OUTER_LOOP POCL_FULL_REPLICATION_THRESHOLD POCL_IGNORE_CL_STD \
            POCL_KERNELLIB_NAME POCL_LEVEL0_* POCL_LLVM_* POCL_MAX_WORK_GROUP_SIZE \
            POCL_OFFLINE_COMPILE POCL_PATH_* POCL_PREGION_VALUE_REMAT POCL_VECTORIZER_* \
            POCL_WILOOPS_MAX_UNROLL_COUNT POCL_WORK_GROUP_*",
        option_variables: "POCL_EXTRA_BUILD_FLAGS",
        searches_system_folders: false,
        source_folder: pocl::cache_folder,
        macros: pocl::RENAMED,
        keeps_constants: |_| true,
        saves_slowly: true,
        ..KNOWN
    },
    Vendor { is_for_cpus: true, keeps_constants: |_| true, loads_as_spir: true, ..INTEL },
    Vendor {
        special_applications: "FAHBench* Resolve Wondershare* bforartists blender cycles",
        // Earlier ones may build a binary anew from its module, without the constants.
        keeps_constants: |version| year_and_week(version) >= Some((26, 18)),
        forgets_uneven_groups: true,
        ..INTEL
    },
    Vendor {
        platform: "amd",
        variables: "AMD_GPU_FORCE_SINGLE_FP_DENORM AMD_OCL_* CL_AGENT CL_KHR_FP64 GPU_ENABLE_W* \
            GPU_MAX_WORKGROUP_SIZE HIP_DEVICE_LIB_PATH HSA_DISABLE_IMAGE HSA_OVERRIDE_GFX_VERSION \
            HSA_XNACK LLVM_PATH",
        forbidding_variables: "OCL_STUB_PROGRAMS",
        folder_variables: CLANG_FOLDERS,
        searches_clang_installation: true,
        option_variables: "AMD_COMGR_DRIVER_OPTIONS_APPEND AMD_OCL_BUILD_OPTIONS \
            AMD_OCL_BUILD_OPTIONS_APPEND",
        ..KNOWN
    },
    Vendor { platform: "nvidia", useful_workers: 6, has_native_code: true, ..KNOWN },
    Vendor { platform: "rusticl", ..MESA },
    Vendor {
        platform: "clover",
        option_variables: "CLOVER_EXTRA_BUILD_OPTIONS CLOVER_EXTRA_COMPILE_OPTIONS",
        ..MESA
    },
];

impl Vendor {
    /// `platform` has the platform's name and version.
    pub(super) fn of(platform: &str, is_cpu: bool) -> &'static Self {
        let platform = platform.to_ascii_lowercase();
        let mut vendors = VENDORS.iter().filter(|vendor| is_cpu || !vendor.is_for_cpus);
        vendors.find(|vendor| platform.contains(vendor.platform)).unwrap_or(&UNKNOWN)
    }

    /// The include folders that it searches unasked, as they are now.
    pub(super) fn implied_folders(&self) -> Vec<PathBuf> {
        let lists: Vec<_> =
            self.folder_variables.split_ascii_whitespace().flat_map(env::var_os).collect();
        let mut folders: Vec<_> = lists.iter().flat_map(env::split_paths).collect();
        if self.searches_clang_installation {
            folders.push("include/gpu-none-llvm".into());
            let versions = fs::read_dir("lib/clang").into_iter().flatten().flatten();
            folders.extend(versions.map(|version| version.path().join("include")));
        }
        folders
    }

    pub(super) fn is_known(&self) -> bool {
        !self.platform.is_empty()
    }
}

/// Of a version such as `26.18.38308`, as Intel's GPU driver has on Linux. On Windows it has four
/// numbers, which tell no date.
fn year_and_week(version: &str) -> Option<(u32, u32)> {
    let [year, week, _] = version.split('.').collect::<Vec<_>>()[..] else { return None };
    Some((year.parse().ok()?, week.parse().ok()?))
}

/// The files that a driver opens by name, so that the dynamic linker does not know of them.
pub(super) struct Companions {
    /// The name of the driver's library, or of its platform.
    pub driver: &'static str,
    /// Those in the key.
    pub keyed: &'static str,
    /// Those that each entry names instead. `VERSION` stands for the driver library's.
    pub attested: &'static str,
    /// A compiler that it runs as a program, from its own folder or from `PATH`.
    pub program: &'static str,
    /// The headers and built-in functions that its compiler reads, from the folder of the library
    /// `builtins_owner`. A name that begins with `*` stands for all that end so, and `VERSION` for
    /// that library's major version.
    pub builtins: &'static str,
    pub builtins_owner: &'static str,
    /// The start of the path of a program that it runs on SPIR-V. The entries of modules name it.
    pub translator: &'static str,
    /// Configuration files, most in the working directory, which count where they exist.
    pub local: &'static str,
}

const NONE: Companions = Companions {
    driver: "",
    keyed: "",
    attested: "",
    program: "",
    builtins: "",
    builtins_owner: "*",
    translator: "",
    local: "",
};

pub(super) const COMPANIONS: &[Companions] = &[
    Companions {
        driver: "libpocl*",
        builtins: "../share/pocl/*.bc ../share/pocl/include/*.h ../../share/pocl/*.bc \
            ../../share/pocl/include/*.h",
        translator: "../bin/llvm-spirv",
        ..NONE
    },
    Companions {
        driver: "libintelocl*",
        keyed: "cl.cfg clbltfnshared.rtl",
        builtins: "*.rtl",
        ..NONE
    },
    Companions {
        driver: "intelocl*",
        keyed: "cl.cfg clbltfnshared.rtl common_clang64.dll",
        builtins: "*.rtl",
        ..NONE
    },
    Companions {
        driver: "libMesaOpenCL* libRusticlOpenCL*",
        builtins: "clang/VERSION/include/opencl-c-base.h ../lib/clang/VERSION/include/opencl-c-base.h \
            ../../clang/VERSION/include/opencl-c-base.h \
            ../llvm-VERSION/lib/clang/VERSION/include/opencl-c-base.h",
        builtins_owner: "libclang*",
        ..NONE
    },
    Companions {
        driver: "clvk",
        program: "clspv",
        local: "/etc/clvk.conf /usr/local/etc/clvk.conf clvk.conf",
        ..NONE
    },
    Companions {
        driver: "libigdrcl* libze_intel_gpu*",
        keyed: "libigc.so.1 libigc.so.2 libigdfcl.so.1 libigdfcl.so.2",
        attested: "libze_intel_gpu.so.1",
        local: "igdrcl.config neo.config /tmp/IntelIGC/debugFlags/Options.txt",
        ..NONE
    },
    Companions {
        driver: "igdrcl* ze_intel_gpu*",
        keyed: "igc64.dll igdfcl64.dll",
        attested: "opencl-clang64.dll",
        local: "igdrcl.config neo.config",
        ..NONE
    },
    Companions { driver: "libamdocl*", keyed: "libamd_comgr.so.2 libamd_comgr.so.3", ..NONE },
    Companions {
        driver: "amdocl*",
        keyed: "amd_comgr.dll amd_comgr_2.dll amd_comgr_3.dll",
        ..NONE
    },
    Companions {
        driver: "libnvidia-opencl*",
        keyed: "libnvidia-nvvm.so.4 libnvidia-ptxjitcompiler.so.1",
        attested: "libnvidia-nvvm70.so.4 libnvidia-gpucomp.so.VERSION",
        ..NONE
    },
    Companions { driver: "OpenCLOn12*", attested: "CLOn12Compiler.dll DXIL.dll", ..NONE },
];

/// Libraries that drivers link to and that have no say in their code, so that a routine update of
/// one is no miss. Any library not named here counts. Changing this list changes keys.
pub(super) const BYSTANDERS: &str = "ld-linux* libc.* libc++* libdl.* libdrm* libexpat.* libgcc_s.* \
    libhwloc.* libimf.* libintlc.* libirng.* libm.* libnuma.* libpthread.* librt.* libsensors.* \
    libstdc++.* libsvml.* libtbb* libturbojpeg.* libX* libxcb* libz.* libzstd.*";

/// The same among the libraries that those link to in turn: LLVM's console, XML and solver.
pub(super) const INDIRECT_BYSTANDERS: &str = "libatomic.* libbsd.* libedit.* libelf.* libffi.* \
    libiconv.* libicu* liblzma.* libmd.* libreadline.* libtinfo.* libutil.* libxml2.* libz3.*";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intels_gpu_driver_keeps_constants_only_where_its_version_shows_that() {
        let gpu = Vendor::of("Intel(R) OpenCL Graphics", false).keeps_constants;
        assert!(["26.18.38308", "27.02.1"].map(gpu) == [true; 2]);
        assert!(["26.14.37833", "22.43.24595", "32.0.101.6987", ""].map(gpu) == [false; 4]);
        assert!((Vendor::of("Intel(R) OpenCL", true).keeps_constants)("2023.15.3.0.20_160000"));
    }
}
