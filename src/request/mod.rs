//! What to build, as the caller gives it.

mod builder;
mod literal;
mod validate;

pub use builder::Request;
