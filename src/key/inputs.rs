//! Everything about a program that decides its binary, the device aside.

use std::path::{Component, Path, PathBuf};

use xxhash_rust::xxh3::xxh3_128;

use crate::base::digest::{Digest, Hasher};
use crate::base::error::AtPath;
use crate::base::facts::{self, Fact, Topic};
use crate::base::files::{absolute, check_size};
use crate::base::limits::{MAX_FILE, MAX_HEADERS};
use crate::base::spec::{Code, ProgramSpec, is_same_name};
use crate::driver::{LinkOption, Vendor};
use crate::source::{Branches, Options, Scan, Walk, folder_names};
use crate::{Error, Result};

/// Clang looks for its own headers in `include`, if the driver does not say where they are. On
/// Windows it also tries Unix's folders on the current drive, which on Unix are `Implied`.
const LAST_FOLDERS: &[&str] =
    if cfg!(windows) { &["include", "/usr/local/include", "/usr/include"] } else { &["include"] };

pub(crate) struct Inputs {
    pub digest: Digest,
    pub facts: Vec<Fact>,
    /// A digest that is equal for two gatherings between which no input was written, not even written back.
    pub stamp: Digest,
    /// The digest of the headers, if there are any.
    pub headers: Option<Digest>,
    /// Every path at which a file is an input or would be one, those of a link's parts included.
    pub paths: Vec<PathBuf>,
    /// Whether the compiler may look for a header. This is false only where that is certain.
    pub may_include: bool,
    /// Why the program cannot be cached.
    pub uncacheable_reason: Option<String>,
    /// Whether the compiler may read what `stamp` does not cover, such as a pipe.
    pub is_incomplete: bool,
    /// What a link must add to its options for its binary to be right.
    pub link_option: Option<&'static str>,
    /// The inputs of a link's parts.
    pub parts: Vec<Inputs>,
}

/// What a driver adds to every build of its own accord.
#[derive(Default)]
pub(crate) struct Implied {
    /// Each list of options, after the name of the variable that holds it.
    pub options: Vec<(String, String)>,
    /// Further include folders, which count only where they have a header.
    pub folders: Vec<PathBuf>,
    /// The driver's own headers that it looks for in the program's folders first.
    pub headers: &'static [&'static str],
    pub compiles_stray_words: bool,
    pub source_folder: Option<PathBuf>,
    pub macros: &'static str,
    pub link_option: Option<LinkOption>,
    /// The compiler's working directory. It is empty where that is this process's.
    pub directory: PathBuf,
}

impl Implied {
    /// What a vendor's driver implies, apart from the options in its variables.
    pub(super) fn of(vendor: &Vendor) -> Self {
        Self {
            options: Vec::new(),
            folders: (vendor.implied_folders)(),
            headers: vendor.implied_headers,
            compiles_stray_words: vendor.compiles_stray_words,
            source_folder: (vendor.source_folder)(),
            macros: vendor.macros,
            link_option: vendor.link_option,
            directory: PathBuf::new(),
        }
    }

    /// What to call an option in a message. A variable's value may be a secret.
    fn describe(&self, option: &str) -> String {
        let holds_it =
            |value: &String| Options::of([value.as_str()]).unknown.as_deref() == Some(option);
        match self.options.iter().find(|(_, value)| holds_it(value)) {
            Some((variable, _)) => format!("an option in {variable}"),
            None => format!("the option {option}"),
        }
    }
}

impl Inputs {
    /// The only error is a declared dependency that does not exist.
    pub fn gather(spec: &ProgramSpec, implied: &Implied, salt: &[u8]) -> Result<Self> {
        let mut facts = vec![
            Fact::new(Topic::Source, "source", code_digest(spec)),
            Fact::new(Topic::Options, "options", Digest::of(&spec.options)).showing(&spec.options),
            Fact::new(Topic::Parameter, "the salt", Digest::of(salt)),
        ];
        facts.extend(
            spec.is_object
                .then(|| Fact::new(Topic::Parameter, "the kind of build", Digest::of("object"))),
        );
        let link_option = implied.link_option.and_then(|choose| choose(spec));
        facts.extend(link_option.map(|option| {
            Fact::new(
                Topic::Parameter,
                "the option that the driver's link needs",
                Digest::of(option),
            )
        }));
        let lists = implied.options.iter().map(|(_, options)| options).chain([&spec.options]);
        let options = Options::of(lists.map(String::as_str));
        let (mut walk, mut parts, mut why_incomplete) = (Walk::default(), Vec::new(), None);
        match &spec.code {
            Code::Source(source) => {
                match follow_includes(spec, source, &options, implied, Branches::Possible) {
                    Ok(whole) => walk = whole,
                    Err(error) => why_incomplete = Some(error.to_string()),
                }
            }
            Code::Il { constants, .. } => {
                facts.extend(constants.iter().map(|(&id, value)| {
                    let digest = Hasher::default().number(id.into()).field(value).finish();
                    Fact::new(Topic::Parameter, format!("specialization constant {id}"), digest)
                }));
            }
            Code::Binary(_) => why_incomplete = Some("it is a binary already".to_owned()),
            Code::Link(specs) => {
                for (index, spec) in specs.iter().enumerate() {
                    let part = Self::gather(spec, implied, salt)?;
                    let label = spec.name.clone().unwrap_or_else(|| format!("part {}", index + 1));
                    facts.extend(part.facts.iter().cloned().map(|fact| match fact.topic {
                        Topic::Source | Topic::Options => {
                            Fact { name: format!("{} of {label}", fact.name), ..fact }
                        }
                        _ => fact,
                    }));
                    walk.stamp.field(part.stamp.0);
                    walk.paths.extend_from_slice(&part.paths);
                    parts.push(part);
                }
            }
        }
        if let Some(option) = options.unknown {
            walk.uncacheable_reason =
                Some(format!("{} is not known, and may read files", implied.describe(&option)));
        }
        for dependency in spec.dependencies.iter().map(|path| implied.directory.join(path)) {
            dependency.metadata().at(&dependency)?;
            why_incomplete =
                why_incomplete.or(walk.depend_on(&dependency).err().map(|error| error.to_string()));
        }

        let has_seen_all = why_incomplete.is_none() && walk.uncacheable_reason.is_none();
        let can_tell_folders = walk.facts.iter().any(|fact| fact.topic == Topic::Location);
        if matches!(spec.code, Code::Source(_))
            && has_seen_all
            && !can_tell_folders
            && let Some(blanked) = folder_names::blank(&spec.options)
        {
            facts[1].digest = Digest::of(blanked);
        }

        let headers = (!walk.facts.is_empty()).then(|| facts::digest(&walk.facts));
        facts.append(&mut walk.facts);
        let digest = facts::digest(&facts);
        let is_incomplete = why_incomplete.is_some() || parts.iter().any(|part| part.is_incomplete);
        let why_incomplete =
            parts.iter().find_map(|part| part.uncacheable_reason.clone()).or(why_incomplete);
        let may_include =
            headers.is_some() || why_incomplete.is_some() || walk.uncacheable_reason.is_some();
        // The caller's word lifts a doubt, but cannot make up for files that we have not read.
        let doubt = walk.uncacheable_reason.filter(|_| !spec.declares_dependencies());
        Ok(Self {
            digest,
            facts,
            stamp: walk.stamp.field(digest.0).finish(),
            headers,
            paths: walk.paths,
            may_include,
            uncacheable_reason: why_incomplete.or(doubt),
            is_incomplete,
            link_option,
            parts,
        })
    }

    /// The inputs for a cache that is off, and so looks at no header.
    pub fn untracked(spec: &ProgramSpec) -> Self {
        let parts = spec.parts().iter().map(Self::untracked).collect();
        let digest = code_digest(spec);
        Self {
            digest,
            facts: Vec::new(),
            stamp: digest,
            headers: None,
            paths: Vec::new(),
            may_include: match &spec.code {
                Code::Source(source) => {
                    let scan = Scan::of(source, Branches::All);
                    let options = Options::of([spec.options.as_str()]);
                    scan.named.len() + scan.computed.len() + options.keyed.forced.len() > 0
                        || scan.uncacheable_reason.is_some()
                }
                _ => false,
            },
            uncacheable_reason: None,
            is_incomplete: true,
            link_option: None,
            parts,
        }
    }

    /// A digest of what the request itself holds, without the files that it leads to. It is stored.
    pub fn digest_without_files(&self) -> Digest {
        let is_given = |fact: &&Fact| match fact.topic {
            // Only the fact of a header that was searched for has a value.
            Topic::Header => fact.value.is_empty(),
            topic => matches!(topic, Topic::Source | Topic::Options | Topic::Parameter),
        };
        facts::digest(self.facts.iter().filter(is_given))
    }

    /// The digest as version 0.2.0 had it, with the names of the `-I` folders.
    pub fn digest_with_folder_names(&self) -> Digest {
        let mut facts = self.facts.clone();
        for fact in facts.iter_mut().filter(|fact| fact.topic == Topic::Options) {
            fact.digest = Digest::of(&fact.value);
        }
        facts::digest(&facts)
    }

    /// Whether an include looks for a file of this name.
    pub fn looks_for(&self, name: &str) -> bool {
        // The fact of a header in memory has no value yet.
        let mut searches = self.facts.iter().filter(|fact| !fact.value.is_empty());
        searches.any(|fact| fact.topic == Topic::Header && is_same_name(&fact.name, name))
    }

    /// A digest that all versions of one program share: that of its name, or else of its source.
    pub fn lineage(&self, spec: &ProgramSpec) -> Digest {
        match (&spec.file, &spec.name, &spec.code) {
            (Some(file), ..) => {
                // `../src/k.cl` is the same program as `k.cl` was from inside `src`.
                let mut path = PathBuf::new();
                for part in absolute(Path::new(file)).components() {
                    if part == Component::ParentDir { _ = path.pop() } else { path.push(part) }
                }
                Digest::of(path.as_os_str().as_encoded_bytes())
            }
            (_, Some(name), _) => Digest::of(name),
            (.., Code::Link(specs)) => {
                let parts =
                    self.parts.iter().zip(specs).flat_map(|(part, spec)| part.lineage(spec).0);
                Digest::of(parts.collect::<Vec<_>>())
            }
            _ => code_digest(spec),
        }
    }

    /// The [`lineage`](Self::lineage) that the same source or IL has without a name.
    pub fn lineage_without_name(spec: &ProgramSpec) -> Option<Digest> {
        (spec.name.is_some() && spec.parts().is_empty()).then(|| code_digest(spec))
    }

    /// A digest that the edited versions of a source are likely to share, with the kernel that it goes by.
    pub fn lineage_of_kernel(spec: &ProgramSpec) -> Option<(Digest, &str)> {
        let kernel = spec.first_kernel().filter(|_| spec.parts().is_empty())?;
        let mut hasher = Hasher::default();
        Some((hasher.field("kernel").field(kernel).number(spec.is_object.into()).finish(), kernel))
    }
}

fn code_digest(spec: &ProgramSpec) -> Digest {
    let mut hasher = Hasher::default();
    match &spec.code {
        Code::Source(source) => hasher.field("source").field(source),
        Code::Il { module, .. } => hasher.field("il").field(module),
        // A link of loaded objects may lack argument names, so it cannot stand in for one without.
        Code::Link(parts) => {
            hasher.field("link").number(parts.len() as u64).number(spec.needs_argument_names.into())
        }
        // Binaries are large, and their digest decides only whether a worker goes first.
        Code::Binary(binaries) => binaries.iter().fold(hasher.field("binary"), |hasher, binary| {
            hasher.field(xxh3_128(binary).to_le_bytes())
        }),
    }
    .finish()
}

fn follow_includes(
    spec: &ProgramSpec,
    source: &[u8],
    options: &Options,
    implied: &Implied,
    branches: Branches,
) -> Result<Walk> {
    check_size(spec.name.as_deref().unwrap_or("the source"), source.len() as u64, MAX_FILE)?;
    if spec.headers.len() > MAX_HEADERS {
        return Err(Error::invalid(format!(
            "the program is over the limit of {MAX_HEADERS} headers"
        )));
    }
    let Options { keyed, other, .. } = options;
    let folders: Vec<_> = ([PathBuf::new()].into_iter().chain(spec.home().map(Path::to_owned)))
        .chain(keyed.folders.iter().map(PathBuf::from))
        .chain(spec.include_dirs.iter().map(PathBuf::from))
        .collect();
    let others =
        other.folders.iter().map(Path::new).chain(implied.folders.iter().map(AsRef::as_ref));
    let found_at = |folder: &Path| implied.directory.join(folder);
    let searched = folders.iter().map(|folder| found_at(folder)).collect();
    let mut walk = Walk::new(searched, others.map(found_at).collect(), branches);
    walk.last_folders = LAST_FOLDERS.iter().map(Path::new).map(found_at).collect();
    (walk.source_folder, walk.macros) = (implied.source_folder.clone(), implied.macros);
    let scan = |text: &[u8]| Scan::of(text, branches);

    // The defines are scanned one at a time, so that a comment left open in one hides no other.
    for define in &keyed.defines {
        walk.start_from("an option", scan(format!("#define {define}").as_bytes()))?;
    }
    for define in &other.defines {
        walk.perhaps_define(define);
    }
    let named = keyed.forced.iter().map(|name| name.clone().into_bytes()).collect();
    walk.start_from("an option", Scan { named, ..Scan::default() })?;
    let strays = options.strays.iter().filter(|_| implied.compiles_stray_words);
    for name in
        other.forced.iter().chain(strays).map(String::as_str).chain(implied.headers.iter().copied())
    {
        walk.perhaps_include(name)?;
    }
    walk.start_from("the source", scan(source))?;
    for (name, text) in &spec.headers {
        check_size(name, text.len() as u64, MAX_FILE)?;
        walk.facts.push(Fact::new(
            Topic::Header,
            name,
            Hasher::default().field(name).field(text).finish(),
        ));
        walk.start_from(name, scan(text))?;
    }
    walk.follow()?;

    if walk.has_skipped && (walk.changes_version || options.undefines_version) {
        return follow_includes(spec, source, options, implied, Branches::All);
    }
    if !walk.facts.is_empty() && spec.file.is_some() && !keyed.folders.is_empty() {
        // The file's own folder comes before those in the options, an include folder after them.
        walk.facts.push(Fact::new(Topic::Layout, "file", Digest::of("file")));
    }
    if options.records_paths || (walk.uses_own_path && !walk.facts.is_empty()) {
        let mut hasher = Hasher::default();
        for folder in &folders {
            hasher.field(folder.as_os_str().as_encoded_bytes());
            hasher.field(absolute(&found_at(folder).join(".")).as_os_str().as_encoded_bytes());
        }
        walk.facts.push(Fact::new(Topic::Location, "", hasher.finish()));
    }
    Ok(walk)
}

#[cfg(test)]
#[path = "inputs_tests.rs"]
mod tests;
