//! The macros that a driver may have defined before the program begins. The audit in
//! `tests/drivers/audit.rs` checks these lists against real drivers' headers.

use std::sync::LazyLock;

use crate::base::patterns::{matches, matches_any};

/// The beginnings of names that belong to drivers.
const RESERVED: &str = "__* CL_* CLK_* DBL_* FLT_* POCL_* cl_APPLE_* cl_amd_* cl_arm_* cl_ext_* \
    cl_intel_* cl_khr_* cl_nv_*";

/// Programs name their own macros `CL_…` too, so those that drivers define are listed one by one.
const PREDEFINED: &str = "_* ATOMIC_* CHAR_BIT CHAR_MAX CHAR_MIN CLANG_* CLK_* CL_COMPLETE \
    CL_DEVICE_* CL_QUEUED CL_RUNNING CL_SUBMITTED CL_VERSION_* DBL_* FLT_* FP_FAST_* FP_ILOGB* \
    HALF_* HUGE_VAL* IMG_RO_AQ IMG_RW_AQ IMG_WO_AQ INFINITY INTTYPE INT_MAX INT_MIN LLVM_* \
    LONG_MAX LONG_MIN MAXFLOAT MAX_WORK_DIM \
    M_1_PI* M_2_PI* M_2_SQRTPI* M_E M_E_F M_E_H M_LN* M_LOG* M_PI* M_SQRT* NAN NULL POCL_* \
    SCHAR_MAX SCHAR_MIN SHRT_MAX SHRT_MIN UCHAR_MAX UINT_MAX ULONG_MAX USHRT_MAX WIN32 WIN64 \
    cl_APPLE_* cl_altera_* cl_amd_* cl_arm_* cl_clang_* cl_exp_* cl_ext_* cl_img_* cl_intel_* \
    cl_khr_* cl_nv_* cl_pocl_* cl_qcom_* cles_* false i386 inline linux true unix";

/// Whether a name that the program never defines must be taken for a driver's macro.
pub(super) fn is_reserved(name: &[u8]) -> bool {
    may_begin_a_macro(name) && matches_any(RESERVED, name)
}

/// Whether a driver may define a name, even if the program does too.
pub(super) fn may_be_predefined(name: &[u8]) -> bool {
    // A lone underscore is common in file names, and so is one before a small letter.
    let is_ordinary = matches!(name, [b'_'] | [b'_', b'a'..=b'z' | b'0'..=b'9', ..]);
    // Split once, because this is asked for every token of an include.
    static PATTERNS: LazyLock<Vec<&str>> =
        LazyLock::new(|| PREDEFINED.split_ascii_whitespace().collect());
    may_begin_a_macro(name) && !is_ordinary && PATTERNS.iter().any(|pattern| matches(pattern, name))
}

fn may_begin_a_macro(token: &[u8]) -> bool {
    matches!(token, [b'_' | b'A'..=b'Z' | b'a'..=b'z', ..])
}
