//! Everything about a program that decides its binary, the device aside.

use std::path::{self, Path, PathBuf};

use super::facts::{self, Fact, Topic};
use super::includes::Walk;
use super::options::Options;
use super::scan::Scan;
use crate::Result;
use crate::digest::{Digest, Hasher};
use crate::recipe::{Code, Recipe};

pub(crate) struct Inputs {
    pub digest: Digest,
    pub facts: Vec<Fact>,
    /// Equal for two gatherings between which no input was written, not even written back.
    pub stamp: Digest,
    /// The digest of the headers, if there are any.
    pub headers: Option<Digest>,
    /// Why the program cannot be cached.
    pub doubt: Option<String>,
    /// Those of a link's parts.
    pub parts: Vec<Inputs>,
}

impl Inputs {
    /// `implied_options` are those that the driver adds of its own accord.
    pub fn gather(recipe: &Recipe, implied_options: &[String], salt: &[u8]) -> Result<Self> {
        let mut facts = vec![
            Fact::new(Topic::Source, "source", code_digest(recipe)),
            Fact::new(Topic::Options, "options", Digest::of(&recipe.options))
                .showing(&recipe.options),
            Fact::new(Topic::Parameter, "the salt", Digest::of(salt)),
        ];
        let (mut walk, mut parts) = (Walk::default(), Vec::new());
        match &recipe.code {
            Code::Source(source) => walk = follow_includes(recipe, source, implied_options)?,
            Code::Il { constants, .. } => {
                facts.extend(constants.iter().map(|(&id, value)| {
                    let digest = Hasher::default().number(id.into()).field(value).finish();
                    Fact::new(Topic::Parameter, format!("specialization constant {id}"), digest)
                }));
            }
            Code::Link(recipes) => {
                for (index, recipe) in recipes.iter().enumerate() {
                    let part = Self::gather(recipe, implied_options, salt)?;
                    let label =
                        recipe.name.clone().unwrap_or_else(|| format!("part {}", index + 1));
                    facts.extend(part.facts.iter().cloned().map(|fact| match fact.topic {
                        Topic::Source | Topic::Options => {
                            Fact { name: format!("{} of {label}", fact.name), ..fact }
                        }
                        _ => fact,
                    }));
                    walk.stamp.field(part.stamp.0);
                    walk.doubt = walk.doubt.or_else(|| part.doubt.clone());
                    parts.push(part);
                }
            }
        }
        for dependency in &recipe.dependencies {
            walk.depend_on(Path::new(dependency))?;
        }

        let headers = (!walk.facts.is_empty()).then(|| facts::digest(&walk.facts));
        facts.append(&mut walk.facts);
        let digest = facts::digest(&facts);
        let doubt = walk.doubt.filter(|_| recipe.dependencies.is_empty());
        Ok(Self {
            digest,
            facts,
            stamp: walk.stamp.field(digest.0).finish(),
            headers,
            doubt,
            parts,
        })
    }

    /// For a cache that is off, and looks at no header.
    pub fn untracked(recipe: &Recipe) -> Self {
        let parts = recipe.parts().iter().map(Self::untracked).collect();
        let digest = code_digest(recipe);
        Self { digest, facts: Vec::new(), stamp: digest, headers: None, doubt: None, parts }
    }

    /// The same for builds that are versions of one program: by name, or else by source.
    pub fn lineage(&self, recipe: &Recipe) -> Digest {
        match (&recipe.file, &recipe.name, &recipe.code) {
            (Some(file), ..) => {
                Digest::of(absolute(Path::new(file)).as_os_str().as_encoded_bytes())
            }
            (_, Some(name), _) => Digest::of(name),
            (.., Code::Link(recipes)) => {
                let parts = self
                    .parts
                    .iter()
                    .zip(recipes)
                    .flat_map(|(part, recipe)| part.lineage(recipe).0);
                Digest::of(parts.collect::<Vec<_>>())
            }
            _ => code_digest(recipe),
        }
    }
}

fn code_digest(recipe: &Recipe) -> Digest {
    let mut hasher = Hasher::default();
    match &recipe.code {
        Code::Source(source) => hasher.field("source").field(source),
        Code::Il { module, .. } => hasher.field("il").field(module),
        // A link of loaded objects may lack argument names, so it cannot stand in for one without.
        Code::Link(parts) => hasher
            .field("link")
            .number(parts.len() as u64)
            .number(recipe.needs_argument_names.into()),
    }
    .finish()
}

fn follow_includes(recipe: &Recipe, source: &[u8], implied_options: &[String]) -> Result<Walk> {
    let mut options = Options::default();
    for text in implied_options.iter().chain([&recipe.options]) {
        options.read(text);
    }
    let folders = (recipe.home().map(Path::to_owned).into_iter())
        .chain(options.folders.iter().map(PathBuf::from))
        .chain(recipe.include_dirs.iter().map(PathBuf::from));
    let mut walk = Walk::new(folders);

    // One at a time, so that a comment left open in one hides no other.
    for define in &options.defines {
        walk.start_from("an option", Scan::of(format!("#define {define}").as_bytes()))?;
    }
    let named = options.forced.into_iter().map(String::into_bytes).collect();
    walk.start_from("an option", Scan { named, ..Scan::default() })?;
    walk.start_from("the source", Scan::of(source))?;
    for (name, text) in &recipe.headers {
        walk.facts.push(Fact::new(
            Topic::Header,
            name,
            Hasher::default().field(name).field(text).finish(),
        ));
        walk.start_from(name, Scan::of(text))?;
    }
    walk.follow()?;

    if let Some(option) = options.unfollowed {
        walk.doubt = Some(format!("the option {option} may read files"));
    }
    if !walk.facts.is_empty() && recipe.file.is_some() && !options.folders.is_empty() {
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

fn absolute(path: &Path) -> PathBuf {
    path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

#[cfg(test)]
#[path = "inputs_tests.rs"]
mod tests;
