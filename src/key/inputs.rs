//! Everything about a program that decides its binary, the device aside.

use std::path::{Path, PathBuf};

use super::facts::{self, Fact, Topic};
use super::includes::Walk;
use super::options::Options;
use super::scan::Scan;
use crate::Result;
use crate::digest::{Digest, Hasher};
use crate::files::absolute;
use crate::spec::{Code, ProgramSpec};

pub(crate) struct Inputs {
    pub digest: Digest,
    pub facts: Vec<Fact>,
    /// Equal for two gatherings between which no input was written, not even written back.
    pub stamp: Digest,
    /// The digest of the headers, if there are any.
    pub headers: Option<Digest>,
    /// Why the program cannot be cached.
    pub uncacheable_reason: Option<String>,
    /// Those of a link's parts.
    pub parts: Vec<Inputs>,
}

impl Inputs {
    /// `implied_options` are those that the driver adds of its own accord.
    pub fn gather(spec: &ProgramSpec, implied_options: &[String], salt: &[u8]) -> Result<Self> {
        let mut facts = vec![
            Fact::new(Topic::Source, "source", code_digest(spec)),
            Fact::new(Topic::Options, "options", Digest::of(&spec.options)).showing(&spec.options),
            Fact::new(Topic::Parameter, "the salt", Digest::of(salt)),
        ];
        let (mut walk, mut parts) = (Walk::default(), Vec::new());
        match &spec.code {
            Code::Source(source) => walk = follow_includes(spec, source, implied_options)?,
            Code::Il { constants, .. } => {
                facts.extend(constants.iter().map(|(&id, value)| {
                    let digest = Hasher::default().number(id.into()).field(value).finish();
                    Fact::new(Topic::Parameter, format!("specialization constant {id}"), digest)
                }));
            }
            Code::Link(specs) => {
                for (index, spec) in specs.iter().enumerate() {
                    let part = Self::gather(spec, implied_options, salt)?;
                    let label = spec.name.clone().unwrap_or_else(|| format!("part {}", index + 1));
                    facts.extend(part.facts.iter().cloned().map(|fact| match fact.topic {
                        Topic::Source | Topic::Options => {
                            Fact { name: format!("{} of {label}", fact.name), ..fact }
                        }
                        _ => fact,
                    }));
                    walk.stamp.field(part.stamp.0);
                    walk.uncacheable_reason =
                        walk.uncacheable_reason.or_else(|| part.uncacheable_reason.clone());
                    parts.push(part);
                }
            }
        }
        for dependency in &spec.dependencies {
            walk.depend_on(Path::new(dependency))?;
        }

        let headers = (!walk.facts.is_empty()).then(|| facts::digest(&walk.facts));
        facts.append(&mut walk.facts);
        let digest = facts::digest(&facts);
        let uncacheable_reason = walk.uncacheable_reason.filter(|_| spec.dependencies.is_empty());
        Ok(Self {
            digest,
            facts,
            stamp: walk.stamp.field(digest.0).finish(),
            headers,
            uncacheable_reason,
            parts,
        })
    }

    /// For a cache that is off, and looks at no header.
    pub fn untracked(spec: &ProgramSpec) -> Self {
        let parts = spec.parts().iter().map(Self::untracked).collect();
        let digest = code_digest(spec);
        Self {
            digest,
            facts: Vec::new(),
            stamp: digest,
            headers: None,
            uncacheable_reason: None,
            parts,
        }
    }

    /// The same for builds that are versions of one program: by name, or else by source.
    pub fn lineage(&self, spec: &ProgramSpec) -> Digest {
        match (&spec.file, &spec.name, &spec.code) {
            (Some(file), ..) => {
                Digest::of(absolute(Path::new(file)).as_os_str().as_encoded_bytes())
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
    }
    .finish()
}

fn follow_includes(spec: &ProgramSpec, source: &[u8], implied_options: &[String]) -> Result<Walk> {
    let mut options = Options::default();
    for text in implied_options.iter().chain([&spec.options]) {
        options.read(text);
    }
    let folders = (spec.home().map(Path::to_owned).into_iter())
        .chain(options.folders.iter().map(PathBuf::from))
        .chain(spec.include_dirs.iter().map(PathBuf::from));
    let mut walk = Walk::new(folders);

    // One at a time, so that a comment left open in one hides no other.
    for define in &options.defines {
        walk.start_from("an option", Scan::of(format!("#define {define}").as_bytes()))?;
    }
    let named = options.forced.into_iter().map(String::into_bytes).collect();
    walk.start_from("an option", Scan { named, ..Scan::default() })?;
    walk.start_from("the source", Scan::of(source))?;
    for (name, text) in &spec.headers {
        walk.facts.push(Fact::new(
            Topic::Header,
            name,
            Hasher::default().field(name).field(text).finish(),
        ));
        walk.start_from(name, Scan::of(text))?;
    }
    walk.follow()?;

    if let Some(option) = options.unfollowed {
        walk.uncacheable_reason = Some(format!("the option {option} may read files"));
    }
    if !walk.facts.is_empty() && spec.file.is_some() && !options.folders.is_empty() {
        // The file's own folder comes before those in the options, an include folder after them.
        walk.facts.push(Fact::new(Topic::Layout, "file", Digest::of("file")));
    }
    if options.records_paths || (walk.uses_own_path && !walk.facts.is_empty()) {
        let mut hasher = Hasher::default();
        for folder in walk.folders() {
            hasher.field(folder.as_os_str().as_encoded_bytes());
            hasher.field(absolute(&folder.join(".")).as_os_str().as_encoded_bytes());
        }
        walk.facts.push(Fact::new(Topic::Location, "", hasher.finish()));
    }
    Ok(walk)
}

#[cfg(test)]
#[path = "inputs_tests.rs"]
mod tests;
