//! The loaded libraries that have a part in OpenCL: loaders, drivers and layers.

use std::ffi::CStr;

use crate::os::{self, Library};

/// The libraries that define `function`, in the order in which they were loaded. Our own layer is left
/// out, because it changes no program and is no loader or driver.
pub(crate) fn defining(function: &CStr) -> Vec<Library> {
    let mut found = os::libraries_exporting(function);
    if !found.is_empty() {
        let ours = own_layers();
        found.retain(|library| ours.iter().all(|own| own.path != library.path));
    }
    found
}

pub(crate) fn other_layers() -> Vec<Library> {
    defining(c"clGetLayerInfo")
}

pub(crate) fn own_layers() -> Vec<Library> {
    os::libraries_exporting(os::OWN_LAYER_MARK)
}
