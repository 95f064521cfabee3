//! Finding an entry: in the folder, in the prebuilt sources, and in the remote store.

use super::policy::{Hit, Lookup, Miss, Search, Sources};
use super::save;
use super::scope::Scope;
use crate::crash::CrashKeys;
use crate::key::History;
use crate::store::{Bucket, CacheDir, Entry, ReadError};
use crate::{Origin, Reason, ReasonKind};

pub(super) struct Found {
    pub hit: Hit,
    pub entry: Entry,
}

/// Leaves the entry, if there is one, in `found`.
pub(super) fn look_up(
    scope: &Scope<'_>,
    search: &Search,
    found: &mut Option<Found>,
) -> Result<Lookup, Reason> {
    let keys = scope.rules.targets[search.target].keys_of(search.kind);
    let history = scope.history(keys)?;
    let (local, miss) = match local_entry(scope, search, keys) {
        Ok(entry) => (entry, None),
        Err(miss) => (None, Some(miss)),
    };
    let prebuilt =
        (search.sources == Sources::FolderAndPrebuilt).then(|| scope.shared.prebuilt(keys.key));
    *found = (local.into_iter().map(|entry| (entry, Origin::Disk)))
        .chain(prebuilt.into_iter().flatten().map(|entry| (entry, Origin::Prebuilt)))
        .find_map(|(entry, origin)| accept(search, entry, origin));

    let needs_explaining = search.explains && search.sources != Sources::None && found.is_none();
    let miss = miss.or_else(|| {
        let dir = scope.dir.as_ref().ok().filter(|_| needs_explaining)?;
        Some(Miss::Absent(explain_miss(scope, dir, search.target)))
    });
    Ok(Lookup { history, hit: found.as_ref().map(|found| found.hit), miss })
}

pub(super) fn fetch(scope: &Scope<'_>, search: &Search, keeps: bool) -> Option<Found> {
    let keys = scope.rules.targets[search.target].keys_of(search.kind);
    let found = accept(search, scope.shared.fetch(keys.key)?, Origin::Remote)?;
    if keeps {
        // It is served from memory either way, and trouble with the folder is warned of.
        let _ = save::store(scope, &found.entry);
    }
    Some(found)
}

fn accept(search: &Search, entry: Entry, origin: Origin) -> Option<Found> {
    let (checksum, compile_time) = (entry.checksum, entry.metadata.compile_time);
    let hit = Hit { kind: search.kind, origin, checksum, compile_time };
    (!search.skip.contains(&checksum)).then_some(Found { hit, entry })
}

fn local_entry(scope: &Scope<'_>, search: &Search, keys: CrashKeys) -> Result<Option<Entry>, Miss> {
    let dir = scope.dir.clone().map_err(Miss::Unreadable)?;
    if search.sources == Sources::None {
        return Ok(None);
    }
    dir.use_entry(keys.key).map_err(|error| {
        let warn = |kind, text: String| {
            log::warn!("{}: {text}", scope.request.spec.label());
            Reason::new(kind, text)
        };
        match error {
            ReadError::Damaged(why) => {
                Miss::Damaged(warn(ReasonKind::Damaged, format!("its entry is damaged: {why}")))
            }
            ReadError::Unreadable(why) => Miss::Unreadable(warn(
                ReasonKind::Storage,
                format!("its entry cannot be read: {why}"),
            )),
        }
    })
}

fn explain_miss(scope: &Scope<'_>, dir: &CacheDir, target: usize) -> Reason {
    let request = scope.request;
    let earlier = dir.read::<History>(Bucket::History, request.inputs.lineage(&request.spec));
    let facts = request.facts(target);
    earlier.ok().flatten().unwrap_or_default().explain(scope.rules.targets[target].keys.key, &facts)
}
