//! What to build, as the caller gives it.

mod builder;
mod hidden_headers;
mod literal;
mod validate;

pub use builder::Request;
