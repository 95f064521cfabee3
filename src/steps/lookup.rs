//! Finding an entry: in the folder, in the prebuilt sources, and in the remote store.

use std::cell::LazyCell;

use super::context::RequestContext;
use super::migration::Former;
use super::prepared::Prepared;
use super::{miss_reason, save};
use crate::base::answers::Answers;
use crate::base::keys::{BinaryKind, CrashKeys};
use crate::base::search::{Hit, Miss, Search, Sources};
use crate::crash::CrashHistory;
use crate::key::Description;
use crate::source::folder_names;
use crate::store::{Entry, ReadError};
use crate::{Origin, Reason, ReasonKind};

pub(crate) struct Found {
    pub hit: Hit,
    pub entry: Entry,
    /// The options of the request that made the entry, if its `-I` folders had other names.
    pub other_options: Option<String>,
}

impl Found {
    pub fn new(request: &Prepared, entry: Entry, kind: BinaryKind, origin: Origin) -> Self {
        // A proof knows an entry by this number. The proof of a load without the driver's added
        // option says nothing of one with it.
        let adds_option =
            !request.spec.is_object && request.targets[0].identity.driver.load_option.is_some();
        let checksum = entry.checksum.wrapping_add(adds_option.into());
        let compile_time = entry.metadata.compile_time;
        let hit = Hit { kind, origin, checksum, compile_time, size: entry.bytes().len() as u64 };
        let options = &request.spec.options;
        let other_options = options.contains("-I").then(|| {
            let made_from = Description::decode(&entry.metadata.supplement.inputs)?;
            made_from.options().filter(|own| own != options).map(str::to_owned)
        });
        Self { hit, entry, other_options: other_options.flatten() }
    }

    /// The entry's encoded answers, as a source build with `options` would give them.
    pub fn answers(&self, options: &str) -> Vec<u8> {
        let stored = &self.entry.metadata.supplement.answers;
        let renamed = self.other_options.as_ref().and_then(|other| {
            let mut answers = Answers::decode(stored)?;
            answers.rewrite_options(|account| folder_names::rename(account, other, options));
            Some(answers.encode())
        });
        renamed.unwrap_or_else(|| stored.clone())
    }
}

/// Leaves the entry, if there is one, in `found`. Returns the crash history, and why the cache's own
/// folder did not have the entry.
pub(crate) fn look_up(
    cx: &RequestContext<'_>,
    search: &Search,
    found: &mut Option<Found>,
) -> Result<(CrashHistory, Option<Miss>), Reason> {
    let keys = cx.rules.targets[search.target].keys_of(search.kind);
    let former = LazyCell::new(|| former(cx, search));
    let mut history = cx.history(keys)?;
    if history.is_new()
        && let Some(former) = &*former
    {
        former.carry_failures();
        history = cx.history(keys)?;
    }
    let (local, mut miss) = match local_entry(cx, search, keys) {
        Ok(entry) => (entry, None),
        Err(miss) => (None, Some(miss)),
    };
    let mut take = |entry, origin| {
        let accepted = accept(cx, search, entry, origin);
        accepted.map_err(|reason| miss = miss.take().or(reason.map(Miss::Absent))).ok()
    };
    *found = local.and_then(|entry| take(entry, Origin::Disk));
    if found.is_none() && search.sources == Sources::FolderAndPrebuilt {
        *found = (former.as_ref().and_then(|former| take(former.in_folder()?, Origin::Disk)))
            .or_else(|| {
                let older = former.iter().flat_map(Former::in_prebuilt);
                let mut entries = cx.shared.prebuilt(keys.key).chain(older);
                entries.find_map(|entry| take(entry, Origin::Prebuilt))
            });
    }

    let needs_explaining = search.explains && search.sources != Sources::None && found.is_none();
    let miss = match miss {
        None if needs_explaining => Some(Miss::Absent(miss_reason::explain(cx, search.target))),
        // Where there is no folder, as in many containers, a bundle is all that could have hit.
        Some(Miss::Unreadable(reason)) if needs_explaining && cx.dir.is_err() => {
            Some(Miss::Unreadable(miss_reason::explain_without_folder(cx, search.target, reason)))
        }
        miss => miss,
    };
    Ok((history, miss))
}

pub(crate) fn fetch(cx: &RequestContext<'_>, search: &Search, keeps: bool) -> Option<Found> {
    let keys = cx.rules.targets[search.target].keys_of(search.kind);
    let entry = cx.shared.fetch(keys.key).or_else(|| former(cx, search)?.in_remote())?;
    let found = accept(cx, search, entry, Origin::Remote).ok()?;
    if keeps {
        // The entry is served from memory either way, and trouble with the folder is warned of.
        let _ = save::store(cx, &found.entry);
    }
    Some(found)
}

fn former<'a>(cx: &'a RequestContext<'a>, search: &Search) -> Option<Former<'a>> {
    let request = cx.request;
    let kind = if request.spec.is_object { BinaryKind::Object } else { search.kind };
    Former::of(cx, &request.targets[search.target], &request.inputs, kind)
}

/// The error says why the entry does not serve, unless the policy knows that already.
fn accept(
    cx: &RequestContext<'_>,
    search: &Search,
    entry: Entry,
    origin: Origin,
) -> Result<Found, Option<Reason>> {
    if !entry.has_full_key() {
        let text = "its entry is from version 0.1.0, whose keys lack some inputs";
        return Err(Some(Reason::new(ReasonKind::NotCached, text)));
    }
    if let Some(part) = cx.request.targets[search.target].foreign_part(&entry) {
        return Err(Some(Reason::new(
            ReasonKind::DriverChanged,
            format!("driver changed: {part} differs"),
        )));
    }
    if cx.request.spec.needs_exact_info && !entry.has_exact_answers() {
        return Err(Some(Reason::new(
            ReasonKind::NotCached,
            "its entry lacks a source build's answers",
        )));
    }
    let found = Found::new(cx.request, entry, search.kind, origin);
    if search.skip.contains(&found.hit.checksum) {
        return Err(None);
    }
    if cx.request.spec.needs_exact_answers && found.other_options.is_some() {
        let text = "its entry would report other -I folders";
        return Err(Some(Reason::new(ReasonKind::OptionsChanged, text)));
    }
    Ok(found)
}

fn local_entry(
    cx: &RequestContext<'_>,
    search: &Search,
    keys: CrashKeys,
) -> Result<Option<Entry>, Miss> {
    let dir = cx.dir.clone().map_err(Miss::Unreadable)?;
    if search.sources == Sources::None || cx.crash_log.has_spared(keys) {
        return Ok(None);
    }
    dir.use_entry(keys.key).map_err(|error| {
        let warn = |kind, text: String| {
            log::warn!("{}: {text}", cx.request.spec.label());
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
