//! Calls to whatever lies beneath this layer, and replies to the application above it.

use std::ffi::c_void;
use std::sync::OnceLock;
use std::{ptr, slice};

use cl3::error_codes::{CL_INVALID_OPERATION, CL_INVALID_VALUE, CL_SUCCESS};
use cl3::layer::cl_icd_dispatch;

pub type Handle = *mut c_void;

/// The first loader's table. Every loader's leads to the same drivers, through the objects
/// themselves.
pub static BENEATH: OnceLock<cl_icd_dispatch> = OnceLock::new();

/// Calls a function beneath the layer.
macro_rules! next {
    ($function:ident($($argument:expr),*)) => {
        match $crate::driver::BENEATH.get().and_then(|table| table.$function) {
            Some(function) => function($($argument),*),
            None => $crate::driver::Outcome::FAILURE,
        }
    };
}

/// Asks one of the `clGet*Info` functions beneath the layer for a reply of any length.
macro_rules! ask {
    ($function:ident($($argument:expr),*)) => {
        $crate::driver::whole_reply(|size, value, written| next!($function($($argument,)* size, value, written)))
    };
}

/// What an OpenCL function returns.
pub trait Outcome {
    const FAILURE: Self;
}

impl Outcome for i32 {
    const FAILURE: Self = CL_INVALID_OPERATION;
}

impl Outcome for Handle {
    const FAILURE: Self = ptr::null_mut();
}

pub fn whole_reply(ask: impl Fn(usize, *mut c_void, *mut usize) -> i32) -> Option<Vec<u8>> {
    let (mut size, mut bytes) = (0, Vec::new());
    if ask(0, ptr::null_mut(), &raw mut size) != CL_SUCCESS {
        return None;
    }
    bytes.try_reserve_exact(size).ok()?;
    bytes.resize(size, 0);
    (size == 0 || ask(size, bytes.as_mut_ptr().cast(), ptr::null_mut()) == CL_SUCCESS)
        .then_some(bytes)
}

/// A reply as a `cl_uint`, or as a 64-bit number.
pub fn number(reply: Option<Vec<u8>>) -> Option<u64> {
    let bytes = reply?;
    let narrow = || Some(u32::from_ne_bytes(*bytes.first_chunk()?).into());
    bytes.first_chunk().map(|wide| u64::from_ne_bytes(*wide)).or_else(narrow)
}

/// A reply as handles, without the null ones.
pub fn handles(reply: Option<Vec<u8>>) -> Vec<Handle> {
    let bytes = reply.unwrap_or_default();
    let addresses = bytes.as_chunks().0.iter().map(|word| usize::from_ne_bytes(*word));
    addresses.filter(|&address| address != 0).map(ptr::with_exposed_provenance_mut).collect()
}

/// One of the application's lists. `None` if its count and its pointer contradict each other.
///
/// # Safety
/// `start` must be null, or lead to `count` elements that outlive `'a`.
pub unsafe fn list<'a, T>(count: u32, start: *const T) -> Option<&'a [T]> {
    match (count, start.is_null()) {
        (0, true) => Some(&[]),
        // SAFETY: the caller vouches for it.
        (1.., false) => Some(unsafe { slice::from_raw_parts(start, count as usize) }),
        _ => None,
    }
}

/// A new program that the registry does not know, or null.
///
/// # Safety
/// `context` must be valid.
pub unsafe fn source_program(context: Handle, text: &[u8]) -> Handle {
    let text = [text, b"\0"].concat();
    // SAFETY: this passes one string that ends in a NUL.
    unsafe {
        next!(clCreateProgramWithSource(
            context,
            1,
            &mut text.as_ptr().cast(),
            ptr::null(),
            ptr::null_mut()
        ))
    }
}

/// Where the application wants the reply to a query.
#[derive(Clone, Copy)]
pub struct Reply {
    size: usize,
    value: *mut c_void,
    written: *mut usize,
}

impl Reply {
    /// # Safety
    /// `value` must be null or have room for `size` bytes, and `written` be null or valid, for as
    /// long as the reply is used.
    pub unsafe fn new(size: usize, value: *mut c_void, written: *mut usize) -> Self {
        Self { size, value, written }
    }

    pub fn bytes(self, bytes: &[u8]) -> i32 {
        if !self.value.is_null() && self.size < bytes.len() {
            return CL_INVALID_VALUE;
        }
        // SAFETY: each pointer is written only if it is not null, and there is room.
        unsafe {
            if !self.value.is_null() {
                ptr::copy_nonoverlapping(bytes.as_ptr(), self.value.cast(), bytes.len());
            }
            if !self.written.is_null() {
                self.written.write_unaligned(bytes.len());
            }
        }
        CL_SUCCESS
    }

    /// Fills the buffers that the reply's room points to, and skips those that are null.
    ///
    /// # Safety
    /// Each pointer must be null, or have room for its content.
    pub unsafe fn buffers(self, contents: &[&[u8]]) -> i32 {
        let mut pointers = vec![0; contents.len() * size_of::<usize>()];
        if !self.value.is_null() && self.size >= pointers.len() {
            // SAFETY: the room holds as many pointers as there are contents, and the caller vouches
            // for each.
            unsafe {
                ptr::copy_nonoverlapping(self.value.cast(), pointers.as_mut_ptr(), pointers.len());
                for (place, content) in contents.iter().enumerate() {
                    let buffer = self.value.cast::<*mut u8>().add(place).read_unaligned();
                    if !buffer.is_null() {
                        ptr::copy_nonoverlapping(content.as_ptr(), buffer, content.len());
                    }
                }
            }
        }
        self.bytes(&pointers)
    }

    pub fn text(self, text: &[u8]) -> i32 {
        self.bytes(&[text, b"\0"].concat())
    }

    /// Repeats what a source build once replied.
    pub fn replay(self, answer: Result<&[u8], i32>) -> i32 {
        answer.map_or_else(|code| code, |bytes| self.bytes(bytes))
    }
}
