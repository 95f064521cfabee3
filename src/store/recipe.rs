//! A *recipe* is a request as it was given. It is tied to no driver, and is only a hint: a replay works
//! out its own key from today's files.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::frame::{self, Damage, Stored};
use crate::base::digest::Digest;
use crate::base::limits::MAX_RECIPE;
use crate::base::spec::{Code, ProgramSpec, check_header};
use crate::os;

/// How deep libraries may lie in a link.
const MAX_DEPTH: usize = 8;

#[derive(Clone)]
pub(crate) struct Recipe {
    pub id: Digest,
    pub spec: ProgramSpec,
    /// The request's working directory, which is empty if it had no path.
    pub directory: PathBuf,
    pub settings: KeySettings,
    pub trail: Trail,
}

/// The settings of a cache that decide which entries it looks for.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeySettings {
    pub salt: Vec<u8>,
    pub variables: Vec<String>,
    pub keeps_native_code: bool,
}

/// How a recipe was last used. In the folder it is also a small file of its own, which is all that a hit reads.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trail {
    /// The recipe of the request that came next in the same process.
    pub next: Option<Digest>,
    pub vendors: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BadRecipe {
    #[error("it is damaged: {0}")]
    Damaged(#[from] Damage),
    #[error("it is over the limit of {} MiB", MAX_RECIPE >> 20)]
    TooLarge,
}

/// The stored form. Paths are bytes, so that any system can read it.
#[derive(Serialize, Deserialize)]
struct StoredRecipe {
    /// The request, and then the parts of each link behind that link.
    requests: Vec<StoredRequest>,
    directory: Vec<u8>,
    settings: KeySettings,
    trail: Trail,
}

#[derive(Serialize, Deserialize)]
struct StoredRequest {
    code: StoredCode,
    options: String,
    file: Option<Vec<u8>>,
    include_dirs: Vec<Vec<u8>>,
    headers: BTreeMap<String, Vec<u8>>,
    dependencies: Vec<Vec<u8>>,
    name: Option<String>,
    needs_argument_names: bool,
    needs_exact_answers: bool,
    needs_exact_info: bool,
    is_object: bool,
}

#[derive(Serialize, Deserialize)]
enum StoredCode {
    Source(Vec<u8>),
    Il(Vec<u8>, BTreeMap<u32, Vec<u8>>),
    /// The number of parts.
    Link(usize),
}

impl Stored for StoredRecipe {
    const MAGIC: [u8; 8] = MAGIC;
}

impl Stored for Trail {
    const MAGIC: [u8; 8] = *b"OCLC-TRL";
}

pub(super) const MAGIC: [u8; 8] = *b"OCLC-RCP";

impl Recipe {
    pub fn encode(&self) -> Vec<u8> {
        let mut requests = Vec::new();
        flatten(&self.spec, &mut requests);
        let (settings, trail) = (self.settings.clone(), self.trail.clone());
        let stored =
            StoredRecipe { requests, directory: bytes_of(&self.directory), settings, trail };
        frame::encode(self.id, &[], &stored)
    }

    /// Refuses what no request could hold, because the bytes may come from anybody.
    pub fn decode(id: Digest, bytes: &[u8]) -> Result<Self, BadRecipe> {
        let StoredRecipe { requests, directory, settings, trail } = frame::decode(id, bytes)?.value;
        let spec = unflatten(&mut requests.into_iter(), 0).ok_or(Damage::Description)?;
        Ok(Self { id, spec, directory: os::path_from_bytes(&directory), settings, trail })
    }
}

fn flatten(spec: &ProgramSpec, requests: &mut Vec<StoredRequest>) {
    requests.push(StoredRequest {
        code: match &spec.code {
            Code::Source(source) => StoredCode::Source(source.clone()),
            Code::Il { module, constants } => StoredCode::Il(module.clone(), constants.clone()),
            Code::Link(_) | Code::Binary(_) => StoredCode::Link(spec.parts().len()),
        },
        options: spec.options.clone(),
        file: spec.file.as_ref().map(bytes_of),
        include_dirs: spec.include_dirs.iter().map(bytes_of).collect(),
        headers: spec.headers.clone(),
        dependencies: spec.dependencies.iter().map(bytes_of).collect(),
        name: spec.name.clone(),
        needs_argument_names: spec.needs_argument_names,
        needs_exact_answers: spec.needs_exact_answers,
        needs_exact_info: spec.needs_exact_info,
        is_object: spec.is_object,
    });
    for part in spec.parts() {
        flatten(part, requests);
    }
}

fn unflatten(
    requests: &mut dyn Iterator<Item = StoredRequest>,
    depth: usize,
) -> Option<ProgramSpec> {
    let stored = requests.next().filter(|_| depth <= MAX_DEPTH)?;
    let has_bad_header =
        stored.headers.iter().any(|(name, text)| check_header(name, text).is_err());
    let mut folders = stored.file.iter().chain(&stored.include_dirs);
    // The compiler would get other options than the key has.
    if has_bad_header || stored.options.contains('\0') || folders.any(|path| path.contains(&0)) {
        return None;
    }
    let path = |bytes: &Vec<u8>| OsString::from(os::path_from_bytes(bytes));
    Some(ProgramSpec {
        code: match stored.code {
            StoredCode::Source(source) => Code::Source(source),
            StoredCode::Il(module, constants) => Code::Il { module, constants },
            StoredCode::Link(0) => return None,
            StoredCode::Link(parts) => Code::Link(
                (0..parts).map(|_| unflatten(requests, depth + 1)).collect::<Option<_>>()?,
            ),
        },
        options: stored.options,
        file: stored.file.as_ref().map(path),
        include_dirs: stored.include_dirs.iter().map(path).collect(),
        headers: stored.headers,
        dependencies: stored.dependencies.iter().map(path).collect(),
        name: stored.name,
        needs_argument_names: stored.needs_argument_names,
        needs_exact_answers: stored.needs_exact_answers,
        needs_exact_info: stored.needs_exact_info,
        is_object: stored.is_object,
    })
}

fn bytes_of(path: &impl AsRef<OsStr>) -> Vec<u8> {
    path.as_ref().as_encoded_bytes().to_vec()
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::Request;

    pub fn sample(id: Digest) -> Recipe {
        let source =
            Request::source("a").header("h", "b").include_dir("i").depends_on("d").define("V", 1);
        let parts = [source, Request::il([1]).specialize(2, [3])];
        Recipe {
            id,
            spec: Request::link(parts).options("-w").name("n").into_spec().unwrap(),
            directory: "/work".into(),
            settings: KeySettings {
                salt: vec![4],
                variables: vec!["A*".into()],
                keeps_native_code: true,
            },
            trail: Trail { next: Some(Digest([9; 32])), vendors: vec!["PoCL".into()] },
        }
    }

    #[test]
    fn version_1_is_written_and_read_byte_for_byte() {
        let recipe = sample(Digest([7; 32]));
        let fixture = include_bytes!("../../tests/formats/recipe-v1.bin");
        assert_eq!(recipe.encode(), fixture);
        assert_eq!(Recipe::decode(recipe.id, fixture).unwrap().encode(), fixture);
        let trail = include_bytes!("../../tests/formats/trail-v1.bin");
        assert_eq!(frame::encode(recipe.id, &[], &recipe.trail), trail);
    }

    #[test]
    fn what_no_request_could_hold_is_refused() {
        let changes: [fn(&mut ProgramSpec); 5] = [
            |spec| spec.options.push('\0'),
            |spec| spec.include_dirs.push("a\0".into()),
            |spec| drop(spec.headers.insert("/etc/passwd".into(), Vec::new())),
            |spec| spec.code = Code::Link(Vec::new()),
            |spec| (0..MAX_DEPTH).for_each(|_| spec.code = Code::Link(vec![spec.clone()])),
        ];
        for change in changes {
            let mut recipe = sample(Digest([7; 32]));
            change(&mut recipe.spec);
            assert!(Recipe::decode(recipe.id, &recipe.encode()).is_err());
        }
    }
}
