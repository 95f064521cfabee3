//! PoCL. Its binaries need the most care, so it has a folder of its own.

mod archive;
mod binary;
mod code;
mod damage;
mod folder;
mod settings;
mod stand_ins;

use crate::driver::vendor::{PLAIN, Vendor};

pub(super) const VENDORS: &[Vendor] = &[Vendor {
    // The platform's name lacks this word, and a variable can replace it. The version has the word.
    platform: "PoCL",
    libraries: "libpocl*",
    variables: "POCL_ARGS_* POCL_BINARY_SPECIALIZE_WG POCL_BITCODE_FINALIZER POCL_BUILDING \
        POCL_CPU_LOCAL_MEM_SIZE POCL_CUDA_GPU_ARCH POCL_CUDA_TOOLKIT_PATH POCL_DEBUG_LLVM_OPTS \
        POCL_FORCE_PARALLEL_OUTER_LOOP POCL_FULL_REPLICATION_THRESHOLD POCL_IGNORE_CL_STD \
        POCL_KERNELLIB_NAME POCL_LEVEL0_* POCL_LLVM_* POCL_MAX_WORK_GROUP_SIZE \
        POCL_OFFLINE_COMPILE POCL_PATH_* POCL_PREGION_VALUE_REMAT POCL_VECTORIZER_* \
        POCL_WILOOPS_MAX_UNROLL_COUNT POCL_WORK_GROUP_*",
    option_variables: "POCL_EXTRA_BUILD_FLAGS",
    searches_system_folders: false,
    source_folder: settings::cache_folder,
    macros: settings::RENAMED,
    translator: "../bin/llvm-spirv",
    builtins: "../share/pocl/*.bc ../share/pocl/include/*.h ../../share/pocl/*.bc \
        ../../share/pocl/include/*.h",
    keeps_constants: |_| true,
    // PoCL keeps the arguments' names if the options are a null pointer, and not if they are empty.
    null_options: "-cl-kernel-arg-info",
    for_saving: binary::for_saving,
    for_loading: binary::for_loading,
    is_damaged: archive::is_damaged,
    isolated: Some(binary::in_folder_of_its_hash),
    complete: Some(code::complete),
    launch_code: code::follow,
    cache_variable: "POCL_CACHE_DIR",
    cache_switches: &[("POCL_KERNEL_CACHE", "1")],
    empty_cache: stand_ins::empty_cache,
    // PoCL's own cache keeps the launch code too.
    has_better_cache: settings::is_cache_on,
    // From 5.0 on, a query before the first launch also leaves program-scope variables unset.
    saves_slowly: true,
    quick_save: if cfg!(target_os = "linux") { Some(stand_ins::plant) } else { None },
    ..PLAIN
}];
