//! The C library's `dlsym`, which ours hides.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{mem, ptr};

use crate::driver::Handle;

type Dlsym = unsafe extern "C" fn(Handle, *const c_char) -> Handle;

pub fn real() -> Dlsym {
    const VERSION: &CStr =
        if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: every glibc for this processor has the function in this version, and with this type.
    unsafe {
        if REAL.load(Ordering::Relaxed).is_null() {
            let real = libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), VERSION.as_ptr());
            REAL.store(real, Ordering::Relaxed);
        }
        mem::transmute::<Handle, Dlsym>(REAL.load(Ordering::Relaxed))
    }
}
