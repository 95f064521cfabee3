//! Says why there is no entry, by comparing the request with the folder's earlier builds and with
//! the entries of the prebuilt sources.

use std::path::Path;

use memchr::memmem;

use super::context::RequestContext;
use super::prepared::Prepared;
use crate::base::spec::{Code, ProgramSpec};
use crate::key::{Changes, Description, History, Inputs};
use crate::store::frame::Stored;
use crate::store::{Bucket, Metadata};
use crate::{Reason, ReasonKind};

impl Stored for History {
    const MAGIC: [u8; 8] = *b"OCLC-HIS";
}

/// What the prebuilt sources have to say about a miss.
#[derive(Default)]
struct Findings {
    /// How the request differs from the entry that is most like it, and what that entry is called.
    nearest: Option<(Changes, String)>,
    /// A note for each source, which says that it has no such entry or why it cannot be used.
    notes: Vec<String>,
}

pub(crate) fn explain(cx: &RequestContext<'_>, target: usize) -> Reason {
    let (request, key) = (cx.request, cx.rules.targets[target].keys.key);
    let description = request.describe(target);
    let (history, kernel) = earlier_builds(cx).unwrap_or_default();
    let local = history.nearest(&description).filter(|_| !history.has(key));

    let Findings { nearest, notes } = search_prebuilt(cx, target, &description);
    let is_nearer = |(changes, _): &(Changes, _)| {
        local.as_ref().is_none_or(|own| changes.distance() <= own.distance())
    };
    let absent = |text| Reason::new(ReasonKind::NotCached, text);
    match (nearest.filter(is_nearer), local) {
        (Some((changes, entry)), _) => compared_with(&changes, &entry),
        (None, Some(changes)) => match kernel {
            Some(name) => {
                compared_with(&changes, &format!("an earlier program with the kernel {name}"))
            }
            None => changes.reason(),
        },
        _ if history.has(key) => absent("its entry was removed, or has not been saved".to_owned()),
        _ => absent(format!("not in the cache{}", notes.concat())),
    }
}

/// Adds to `trouble`, which says why there is no folder, how the request differs from a bundle.
pub(crate) fn explain_without_folder(
    cx: &RequestContext<'_>,
    target: usize,
    trouble: Reason,
) -> Reason {
    if cx.shared.settings.prebuilt.is_empty() {
        return trouble;
    }
    Reason::new(trouble.kind(), format!("{}; {trouble}", explain(cx, target)))
}

/// The builds of the same file or name, or else of the same source. Failing both, those of a program
/// without a name that has the same first kernel, and that kernel.
fn earlier_builds<'a>(cx: &RequestContext<'a>) -> Option<(History, Option<&'a str>)> {
    let (dir, Prepared { spec, inputs, .. }) = (cx.dir.as_ref().ok()?, cx.request);
    let read = |lineage| dir.read(Bucket::History, lineage).ok()?;
    match read(inputs.lineage(spec)).or_else(|| read(Inputs::lineage_without_name(spec)?)) {
        Some(history) => Some((history, None)),
        None => {
            let (lineage, kernel) = Inputs::lineage_of_kernel(spec)?;
            Some((read(lineage)?, Some(kernel)))
        }
    }
}

fn compared_with(changes: &Changes, what: &str) -> Reason {
    let reason = changes.reason();
    Reason::new(reason.kind(), format!("{reason}, compared with {what}"))
}

fn search_prebuilt(cx: &RequestContext<'_>, target: usize, description: &Description) -> Findings {
    let (settings, mut found) = (&cx.shared.settings, Findings::default());
    let (key, namespace) = (cx.rules.targets[target].keys.key, settings.namespace.as_deref());
    for source in &settings.prebuilt {
        let name = source.name();
        let compare = |entry: Metadata| found.compare(&cx.request.spec, description, &entry, &name);
        // The look-up meets the trouble that kept it from serving, which the descriptions may not.
        let searched = (source.find(key, namespace, settings.allows_shared_dir))
            .and_then(|_| source.describe(namespace, compare));
        found.notes.push(match searched {
            Ok(()) => format!(", nor in {name}"),
            Err(error) => format!(", and {error}"),
        });
    }
    found
}

impl Findings {
    fn compare(&mut self, spec: &ProgramSpec, ours: &Description, entry: &Metadata, source: &str) {
        let label = || match entry.name.as_str() {
            "" => source.to_owned(),
            name => format!("{name} in {source}"),
        };
        let Some(theirs) = Description::decode(&entry.supplement.inputs) else { return };
        if (ours.has_source_of(&theirs) || looks_alike(spec, entry))
            && let Some(changes) = Changes::between(&theirs, ours)
            && self
                .nearest
                .as_ref()
                .is_none_or(|(nearest, _)| changes.distance() < nearest.distance())
        {
            self.nearest = Some((changes, label()));
        }
    }
}

/// Whether the entry may be another version of the program: by its file's name, or by its kernels'.
fn looks_alike(spec: &ProgramSpec, entry: &Metadata) -> bool {
    let file_name = |name| Path::new(name).file_name();
    let is_named_alike = spec
        .name
        .as_deref()
        .and_then(file_name)
        .is_some_and(|name| Some(name) == file_name(entry.name.as_str()));
    let Code::Source(source) = &spec.code else { return is_named_alike };
    let is_word_byte = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let has_word = |word: &str| {
        memmem::find_iter(source, word).any(|at| {
            !source[..at].last().is_some_and(is_word_byte)
                && !source.get(at + word.len()).is_some_and(is_word_byte)
        })
    };
    is_named_alike
        || (!entry.kernels.is_empty() && entry.kernels.iter().all(|kernel| has_word(&kernel.name)))
}
