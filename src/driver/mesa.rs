//! Mesa's two drivers, rusticl and Clover.
//!
//! rusticl saves a SPIR-V module as it was given, with each specialization constant's default.

use super::vendor::{CLANG_HEADERS, PLAIN, Vendor};

pub(super) const VENDORS: &[Vendor] = &[
    Vendor { platform: "rusticl", libraries: "libRusticlOpenCL*", carries_own_cache: true, ..MESA },
    Vendor {
        platform: "Clover",
        libraries: "libMesaOpenCL*",
        option_variables: "CLOVER_EXTRA_BUILD_OPTIONS CLOVER_EXTRA_COMPILE_OPTIONS",
        ..MESA
    },
];

const MESA: Vendor = Vendor {
    variables: "ACO_DEBUG AMD_DEBUG CLC_DEBUG CLOVER_* GALLIUM_NOSSE GALLIUM_OVERRIDE_CPU_CAPS \
        GALLIVM_PERF INTEL_DEBUG LP_NATIVE_VECTOR_WIDTH MESA_SPIRV_FORCE_UNSTRUCTURED NIR_SKIP \
        RUSTICL_CL_VERSION RUSTICL_FEATURES",
    implied_headers: CLANG_HEADERS,
    compiles_stray_words: true,
    builtins: "clang/VERSION/include/opencl-c-base.h ../lib/clang/VERSION/include/opencl-c-base.h \
        ../../clang/VERSION/include/opencl-c-base.h \
        ../llvm-VERSION/lib/clang/VERSION/include/opencl-c-base.h",
    builtins_owner: "libclang*",
    ..PLAIN
};
