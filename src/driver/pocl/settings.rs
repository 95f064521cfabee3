//! Where PoCL keeps its own cache, and the names that it takes for itself.

use std::env;
use std::path::PathBuf;

/// PoCL renames these built-in functions with macros, which reach into a header's name too.
pub(super) const RENAMED: &str = "abs abs_diff acos acosh acospi add_sat all any asin asinh asinpi \
    async_work_group_* atan atan2 atan2pi atanh atanpi atom_* atomic_* bitselect cbrt ceil clamp clz \
    convert_char* convert_double* convert_float* convert_half* convert_int* convert_long* \
    convert_short* convert_uchar* convert_uint* convert_ulong* convert_ushort* copysign cos cosh \
    cospi cross ctz degrees distance dot erf erfc exp exp10 exp2 expm1 fabs fast_distance \
    fast_length fast_normalize fdim floor fma fmax fmax_common fmin fmin_common fmod fract frexp \
    get_enqueued_* get_image_* get_max_sub_* get_num_sub_* get_sub_group_* hadd half_* hypot ilogb \
    intel_sub_group_* isequal isfinite isgreater* isinf isless* isnan isnormal isnotequal isordered \
    isunordered ldexp length lgamma lgamma_r log log10 log1p log2 logb mad mad24 mad_hi mad_sat max \
    maxmag mem_fence min minmag mix modf mul24 mul_hi nan native_* nextafter normalize popcount pow \
    pown powr prefetch radians read_image* read_mem_fence remainder remquo rhadd rint rootn rotate \
    round rsqrt select shuffle shuffle2 sign signbit sin sincos sinh sinpi smoothstep sqrt step \
    sub_group_* sub_sat tan tanh tanpi tgamma trunc upsample vload* vstore* wait_group_events \
    work_group_* write_image* write_mem_fence";

/// Whether PoCL's own cache is on.
pub(super) fn is_cache_on() -> bool {
    is_on("POCL_KERNEL_CACHE")
}

/// Reads one of PoCL's switches that are on by default.
pub(super) fn is_on(variable: &str) -> bool {
    env::var_os(variable).is_none_or(|value| value.as_encoded_bytes().starts_with(b"1"))
}

/// The folder of PoCL's own cache, as `pocl_cache_init_topdir` finds it.
pub(super) fn cache_folder() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(chosen) = variable("POCL_CACHE_DIR") {
        return Some(chosen);
    }
    if cfg!(windows) {
        return Some(variable("LOCALAPPDATA")?.join("pocl"));
    }
    let home = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let part = if is_cache_on() { "pocl/kcache" } else { "pocl/uncached" };
    Some(home.unwrap_or("/tmp".into()).join(part))
}
