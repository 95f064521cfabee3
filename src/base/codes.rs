//! Words for what can go wrong in OpenCL.

use cl3::error_codes::error_text;

pub(crate) const NO_LIBRARY: i32 = -2000;
pub(crate) const NO_FUNCTION: i32 = -2001;

pub(crate) const INSTALL_HINT: &str = if cfg!(target_os = "linux") {
    "Install your GPU vendor's OpenCL driver, or PoCL to run on the CPU \
     (Debian and Ubuntu: apt install pocl-opencl-icd; Fedora: dnf install pocl)"
} else {
    "Install your GPU vendor's driver, or an OpenCL runtime for the CPU"
};

pub(crate) fn describe_code(code: i32) -> String {
    let name = match code {
        NO_LIBRARY => "no OpenCL library",
        NO_FUNCTION => "no such function in this OpenCL library",
        _ => error_text(code),
    };
    format!("{name} ({code})")
}
