//! Stands in for the C library's `dlsym`, through which a program that opens its OpenCL library gets the
//! functions, and through which every loader starts its drivers.

use std::arch::naked_asm;
use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, mem, panic};

use super::real::real;
use super::routes;
use crate::driver::Handle;
use crate::hooks::entry_points;
use crate::report::{self, Event};
use crate::settings;

/// The function that a loader takes from each driver first.
const START_OF_DRIVER: &[u8] = b"clGetExtensionFunctionAddress";

/// The C library's `dlsym` learns from its return address who is asking. So this jumps to the function that
/// [`choose`] names, with that address in place and also as a third argument.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(library: Handle, name: *const c_char) -> Handle {
    #[cfg(target_arch = "x86_64")]
    naked_asm!(
        "endbr64", "push rdi", "push rsi", "push rsi", "call {}", "pop rsi", "pop rsi", "pop rdi",
        "mov rdx, [rsp]", "jmp rax",
        sym choose
    );
    #[cfg(target_arch = "aarch64")]
    naked_asm!(
        "stp x29, x30, [sp, #-32]!", "stp x0, x1, [sp, #16]", "bl {}", "mov x16, x0",
        "ldp x0, x1, [sp, #16]", "ldp x29, x30, [sp], #32", "mov x2, x30", "br x16",
        sym choose
    );
}

/// Sanitizers and allocators ask for `RTLD_NEXT` before they can serve any call, so that case makes none.
unsafe extern "C" fn choose(library: Handle, name: *const c_char) -> Handle {
    let is_of_one_library = library != libc::RTLD_NEXT && library != libc::RTLD_DEFAULT;
    // SAFETY: the caller of `dlsym` vouches for the name.
    let name = || unsafe { CStr::from_ptr(name) }.to_bytes();
    if is_of_one_library && entry_points::named(name()).is_some() {
        return hooked_function as Handle;
    }
    real() as Handle
}

unsafe extern "C" fn hooked_function(
    library: Handle,
    name: *const c_char,
    caller: Handle,
) -> Handle {
    // SAFETY: the caller of `dlsym` vouches for both.
    let (found, name) = unsafe { (real()(library, name), CStr::from_ptr(name).to_bytes()) };
    let replace = || {
        let owner = file_at(found)?;
        if is_opencl_library(owner) {
            return entry_points::named(name).filter(|_| routes::leads_to(owner));
        }
        if name == START_OF_DRIVER {
            note_start_of_driver(file_at(caller)?, owner);
        }
        None
    };
    panic::catch_unwind(replace).ok().flatten().unwrap_or(found)
}

fn note_start_of_driver(loader: &CStr, driver: &CStr) {
    opencl_cache::layer::note_start_of_drivers();
    if is_opencl_library(loader) {
        report::note(Event::Reached);
        for (name, value) in opencl_cache::layer::prepare_driver(settings::cache(), path_of(driver))
        {
            // SAFETY: for a variable that exists, the C library replaces one pointer and frees nothing, so
            // another thread reads either value.
            unsafe { env::set_var(name, value) };
        }
    } else {
        report::out_of_reach(&loader.to_string_lossy());
    }
}

/// A wheel's private loader has a longer name.
fn is_opencl_library(path: &CStr) -> bool {
    path_of(path).file_name().is_some_and(|name| name.as_bytes().starts_with(b"libOpenCL"))
}

fn path_of(path: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(path.to_bytes()))
}

/// The file that is loaded at an address. Its name lasts for as long as it stays loaded.
fn file_at<'a>(address: Handle) -> Option<&'a CStr> {
    // SAFETY: `Dl_info` is plain data, which `dladdr` fills in for any address but null.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        let is_found = !address.is_null() && libc::dladdr(address, &raw mut info) != 0;
        (is_found && !info.dli_fname.is_null()).then(|| CStr::from_ptr(info.dli_fname))
    }
}
