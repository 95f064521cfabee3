//! Has the layer preloaded, which takes it to programs whose OpenCL loader has no layers, as NVIDIA's.

use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::{env, fs, mem};

/// AddressSanitizer refuses to start behind a preloaded library, unless it is told that this does no harm.
const FOR_SANITIZER: &[u8] = b"verify_asan_link_order=0";

/// For a whole session there are none unless the system's loader needs them, and none for Mesa, whose
/// cache serves OpenGL and Vulkan too.
pub fn variables(layer: &Path, is_for_command: bool) -> Vec<(&'static str, OsString)> {
    let is_needed = || [c"libOpenCL.so.1", c"libOpenCL.so"].into_iter().any(lacks_layers);
    let path = layer.as_os_str().as_bytes();
    if path.contains(&b' ') {
        if is_needed() {
            log::warn!(
                "the system's OpenCL loader has no layers, and {} cannot be preloaded because its \
                 path has a space; move it, or programs that use that loader are not cached",
                layer.display()
            );
        }
        return Vec::new();
    }
    if !is_for_command && !is_needed() {
        return Vec::new();
    }
    // The layer comes last, so that a tracer sees the application's calls and not the layer's.
    let is_layer =
        |other: &[u8]| Path::new(OsStr::from_bytes(other)).file_name() == layer.file_name();
    let mut variables = vec![
        ("LD_PRELOAD", with_last("LD_PRELOAD", b" :", path, is_layer)),
        (
            "ASAN_OPTIONS",
            with_last("ASAN_OPTIONS", b":", FOR_SANITIZER, |other| other == FOR_SANITIZER),
        ),
    ];
    if is_for_command {
        variables.extend(opencl_cache::layer::placeholders());
    }
    variables
}

/// The list in a variable, with `last` at its end and in place of any item that is the same.
fn with_last(
    name: &str,
    separators: &[u8],
    last: &[u8],
    is_same: impl Fn(&[u8]) -> bool,
) -> OsString {
    let list = env::var_os(name).unwrap_or_default();
    let items = list.as_bytes().split(|byte| separators.contains(byte));
    let others = items.filter(|item| !item.is_empty() && !is_same(item));
    OsString::from_vec(Vec::from_iter(others.chain([last])).join(&b':'))
}

/// Loaders cannot be asked what they do, but they hold the names of the variables that they read.
fn lacks_layers(name: &CStr) -> bool {
    // SAFETY: each pointer is checked before it is used, and the library stays loaded. Opening a loader
    // starts no driver.
    let file = unsafe {
        let library = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY);
        let mut found: libc::Dl_info = mem::zeroed();
        if library.is_null()
            || libc::dladdr(libc::dlsym(library, c"clGetPlatformIDs".as_ptr()), &raw mut found) == 0
        {
            return false;
        }
        OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes())
    };
    fs::read(file).is_ok_and(|bytes| memchr::memmem::find(&bytes, b"OPENCL_LAYERS").is_none())
}
