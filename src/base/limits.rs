//! The limits on input, all far above real use. `docs/key.md` states them. Past most of them a
//! program is built and not cached.

/// A source or IL module, in bytes, past which the request is refused.
pub(crate) const MAX_SOURCE: u64 = 1 << 30;
/// One source or header that is scanned, in bytes.
pub(crate) const MAX_FILE: u64 = 64 << 20;
/// All headers and declared dependencies of one program together, in bytes.
pub(crate) const MAX_TOTAL: u64 = 256 << 20;
/// The headers and declared dependencies of one program.
pub(crate) const MAX_HEADERS: usize = 10_000;
/// The `#include` and `#define` lines of one program.
pub(crate) const MAX_DIRECTIVES: usize = 1_000_000;
/// Nested includes. Clang stops at the same depth.
pub(crate) const MAX_DEPTH: usize = 200;
/// The tokens handled while expanding the macros in one include.
pub(crate) const MAX_EXPANSION: usize = 100_000;
/// The tokens handled for all includes of one program together.
pub(crate) const MAX_TOTAL_EXPANSION: usize = 10_000_000;
/// One device's binary, in bytes.
pub(crate) const MAX_BINARY: usize = 1 << 30;
/// One recipe, in bytes.
pub(crate) const MAX_RECIPE: u64 = 64 << 20;

/// The space that a file of `length` bytes takes, in whole blocks.
pub(crate) fn disk_size(length: u64) -> u64 {
    length.checked_next_multiple_of(4096).unwrap_or(u64::MAX)
}
