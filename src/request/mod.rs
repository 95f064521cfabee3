//! What to build, as the caller gives it.

mod builder;
mod validate;

pub use builder::Request;
