//! Outside Linux, names that come and go in a folder are not watched.

use std::collections::BTreeSet;
use std::path::PathBuf;

pub(crate) enum NameWatcher {}

impl NameWatcher {
    pub fn start(_: &BTreeSet<PathBuf>) -> Option<Self> {
        None
    }

    pub fn has_seen_change(&self) -> bool {
        match *self {}
    }
}
