//! Finds what version 0.2.0 has stored under other keys than today's. Its keys lack the number of an
//! Intel chip, and have the names of `-I` folders and the credentials that are named after an unknown driver.

use super::context::RequestContext;
use super::prepared::{self, Target};
use super::save;
use crate::Mode;
use crate::base::keys::{BinaryKind, CrashKeys};
use crate::key::{Identity, Inputs};
use crate::store::Entry;

/// The former keys of one binary.
pub(super) struct Former<'a> {
    cx: &'a RequestContext<'a>,
    target: &'a Target,
    old: CrashKeys,
    new: CrashKeys,
}

impl<'a> Former<'a> {
    /// The former keys, unless they are the same as today's.
    pub fn of(
        cx: &'a RequestContext<'a>,
        target: &'a Target,
        inputs: &Inputs,
        kind: BinaryKind,
    ) -> Option<Self> {
        let identity = match &target.identity.credentials[..] {
            [] => target.identity.digest_without_chip(),
            credentials => {
                let variables = [&cx.shared.settings.key_variables, credentials].concat();
                Identity::of(target.identity.driver, &variables).digest_without_chip()
            }
        };
        let (old, new) = (
            prepared::keys(inputs.digest_with_folder_names(), identity, kind),
            target.keys(inputs.digest, kind),
        );
        (old != new).then_some(Self { cx, target, old, new })
    }

    /// Has the failures that are on record count for today's keys.
    pub fn carry_failures(&self) {
        self.cx.crash_log.inherit(self.old.key, self.new.key);
        self.cx.crash_log.inherit(self.old.driver, self.new.driver);
    }

    /// The folder's entry, which is filed anew. The old file stays until it is evicted, and must not
    /// come back after its copy has been condemned.
    pub fn in_folder(&self) -> Option<Entry> {
        let dir = self.cx.dir.as_ref().ok()?;
        if self.cx.history(self.new).ok()?.has_condemned_entry() {
            return None;
        }
        let entry = self.refile(dir.inspect_entry(self.old.key).ok()??)?;
        if !dir.is_read_only && self.cx.rules.mode != Mode::ReadOnly {
            // The entry is served from memory either way.
            let _ = save::store(self.cx, &entry);
        }
        Some(entry)
    }

    pub fn in_prebuilt(&self) -> impl Iterator<Item = Entry> {
        self.cx.shared.prebuilt(self.old.key).filter_map(|entry| self.refile(entry))
    }

    pub fn in_remote(&self) -> Option<Entry> {
        self.refile(self.cx.shared.fetch(self.old.key)?)
    }

    /// Files an entry under today's key, unless it could be another program, as another chip's is.
    fn refile(&self, entry: Entry) -> Option<Entry> {
        let is_right = entry.has_full_key() && self.target.foreign_part(&entry).is_none();
        is_right.then(|| entry.derive(self.new.key, entry.binary()).ok())?
    }
}
