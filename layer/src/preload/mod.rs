//! Gets between a program and an OpenCL library that has no layers, when this library is in `LD_PRELOAD`.
//!
//! It defines only the functions that the layer hooks, so the program finds its drivers through its own
//! library as ever. The first call shows whether that library has started the layer. If it has, all
//! calls go on to it unchanged.
//!
//! `LD_AUDIT` could do the same, but under it glibc cannot start a program that links to jemalloc.

mod dlsym;
mod real;
pub mod routes;

// A preloaded library's dependencies are loaded into every program, which may need another `libgcc_s`.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

/// Declares for each hooked function the entry points that lead to its [`routes`].
macro_rules! entry_points {
    ($($function:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case)]
        pub mod entry_points {
            use super::*;
            use crate::preload::routes;

            $(
                #[unsafe(no_mangle)]
                unsafe extern "C" fn $function($($argument: $type),*) -> $result {
                    let function = routes::linked().and_then(|table| table.$function);
                    // SAFETY: the arguments are the application's.
                    function.map_or(Outcome::FAILURE, |function| unsafe { function($($argument),*) })
                }
            )*

            /// What to give a program that asks its library for the function of this name.
            pub fn named(name: &[u8]) -> Option<Handle> {
                $(if name == stringify!($function).as_bytes() {
                    unsafe extern "C" fn entry_point($($argument: $type),*) -> $result {
                        let function = routes::opened().and_then(|table| table.$function);
                        // SAFETY: the arguments are the application's.
                        function.map_or(Outcome::FAILURE, |function| unsafe { function($($argument),*) })
                    }
                    return Some(entry_point as Handle);
                })*
                None
            }

            /// The name of each hooked function, with its place in a dispatch table.
            pub const PLACES: &[(&str, usize)] = &[$((
                concat!(stringify!($function), "\0"),
                std::mem::offset_of!(cl_icd_dispatch, $function) / size_of::<usize>(),
            )),*];
        }
    };
}
