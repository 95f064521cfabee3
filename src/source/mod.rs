//! Reads options, macros and includes as any OpenCL compiler might, to find every file that it may open.

mod conditions;
pub(crate) mod folder_names;
mod includes;
mod macros;
mod options;
mod pieces;
mod predefined;
mod scan;
mod tokens;
mod words;

pub(crate) use self::includes::Walk;
pub(crate) use self::options::{Options, for_binary};
pub(crate) use self::scan::{Branches, Scan};

#[cfg(fuzzing)]
pub(crate) use self::macros::Macros;
