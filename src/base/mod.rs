//! Errors, digests, files, limits, and the plain data that the other folders exchange.

pub(crate) mod answers;
pub(crate) mod clock;
pub(crate) mod codes;
pub(crate) mod digest;
pub(crate) mod environment;
pub(crate) mod error;
pub(crate) mod exit;
pub(crate) mod facts;
pub(crate) mod files;
pub(crate) mod keys;
pub(crate) mod libraries;
pub(crate) mod limits;
pub(crate) mod mode;
pub(crate) mod origin;
pub(crate) mod patterns;
pub(crate) mod query;
pub(crate) mod random;
pub(crate) mod reason;
pub(crate) mod rules;
pub(crate) mod search;
pub(crate) mod spec;
pub(crate) mod stack;
pub(crate) mod step;
pub(crate) mod sync;
