//! How the saves have ended that were not over when their request was.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::SaveStatus;
use crate::sync::lock;

/// By target. Whoever finishes a save has a clone.
#[derive(Clone, Default)]
pub(crate) struct LateSaves(Arc<Mutex<BTreeMap<usize, SaveStatus>>>);

impl LateSaves {
    pub fn get(&self, target: usize) -> Option<SaveStatus> {
        lock(&self.0).get(&target).cloned()
    }

    pub fn set(&self, target: usize, status: SaveStatus) {
        lock(&self.0).insert(target, status);
    }
}
