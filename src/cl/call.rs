//! Raw calls turned into `Result`s, and queries whose replies are checked.

use std::ffi::c_void;
use std::ptr;

use cl3::error_codes::{CL_INVALID_VALUE, CL_OUT_OF_HOST_MEMORY};

use super::api::Api;
use crate::base::codes::{NO_FUNCTION, NO_LIBRARY};
use crate::{Error, Result};

/// No query but the one for binaries has a reason to return more.
const MAX_REPLY: usize = 64 << 20;

/// Calls a function that returns a status.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cl::call::invoke(stringify!($function), |api| {
            api.$function($($argument),*).map(|status| ((), status))
        })
    };
}

/// Calls a function that returns a new object, and its status through a last argument.
macro_rules! create {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cl::call::invoke(stringify!($function), |api| {
            let mut status = 0;
            let object = api.$function($($argument,)* &raw mut status)?;
            let is_missing = object.is_null() && status == 0;
            Some((object, if is_missing { cl3::error_codes::CL_INVALID_VALUE } else { status }))
        })
    };
}

/// Asks one of the `clGet*Info` functions for a reply of any length.
macro_rules! query {
    ($function:ident($($argument:expr),*)) => {
        $crate::cl::call::reply(stringify!($function), |size, value, written| {
            call!($function($($argument,)* size, value, written))
        })
    };
}

/// `function` returns its result and its status, or `None` if the driver lacks it.
pub(super) fn invoke<T>(
    call: &'static str,
    function: impl FnOnce(Api) -> Option<(T, i32)>,
) -> Result<T> {
    let Some(api) = Api::get() else {
        return Err(Error::Driver { call, code: NO_LIBRARY });
    };
    match function(api) {
        Some((value, 0)) => Ok(value),
        Some((_, code)) => Err(Error::Driver { call, code }),
        None => Err(Error::Driver { call, code: NO_FUNCTION }),
    }
}

/// Asks for a reply's size, then for the reply.
pub(super) fn reply(
    call: &'static str,
    ask: impl Fn(usize, *mut c_void, *mut usize) -> Result<()>,
) -> Result<Reply> {
    let mut size = 0;
    ask(0, ptr::null_mut(), &raw mut size)?;
    if size > MAX_REPLY {
        return Err(Error::Driver { call, code: CL_OUT_OF_HOST_MEMORY });
    }
    let mut bytes = vec![0; size];
    if size > 0 {
        ask(size, bytes.as_mut_ptr().cast(), ptr::null_mut())?;
    }
    Ok(Reply { call, bytes })
}

pub(super) struct Reply {
    call: &'static str,
    pub bytes: Vec<u8>,
}

impl Reply {
    pub fn text(&self) -> String {
        let end = memchr::memchr(0, &self.bytes).unwrap_or(self.bytes.len());
        String::from_utf8_lossy(&self.bytes[..end]).into_owned()
    }

    /// The reply as `size_t`s, or as `cl_ulong`s, which are as wide on the supported targets.
    pub fn words(&self) -> impl Iterator<Item = usize> {
        self.bytes.as_chunks().0.iter().map(|word| usize::from_ne_bytes(*word))
    }

    pub fn handles(&self) -> impl Iterator<Item = *mut c_void> {
        self.words().filter(|&address| address != 0).map(ptr::with_exposed_provenance_mut)
    }

    pub fn uint(&self) -> Result<u32> {
        let bytes = self.bytes.as_slice().try_into();
        bytes.map(u32::from_ne_bytes).map_err(|_| self.malformed())
    }

    pub fn malformed(&self) -> Error {
        Error::Driver { call: self.call, code: CL_INVALID_VALUE }
    }
}
