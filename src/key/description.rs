//! A build's inputs in a form that can explain a miss. It is made only for a miss or a save.

use std::env;

use serde::{Deserialize, Serialize};

use super::identity::Identity;
use super::inputs::Inputs;
use crate::base::digest::Digest;
use crate::base::facts::{Copies, Fact, Topic};
use crate::base::spec::{Code, ProgramSpec};

/// The name of the fact that holds the [`Circumstances`].
const CIRCUMSTANCES: &str = "circumstances";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Description(pub(super) Vec<Fact>);

/// What is not in the key, but can be the cause of a change in it.
#[derive(Serialize, Deserialize)]
pub(super) struct Circumstances {
    pub working_directory: Digest,
    pub is_from_file: bool,
    /// The digest of the source without its white space.
    pub bare_source: Option<Digest>,
}

impl Description {
    pub fn new(spec: &ProgramSpec, inputs: &Inputs, identity: &Identity) -> Self {
        let mut description = Self::of_program(spec, inputs);
        description.0.extend_from_slice(&identity.facts);
        description
    }

    pub(super) fn of_program(spec: &ProgramSpec, inputs: &Inputs) -> Self {
        let folder = env::current_dir().unwrap_or_default();
        let circumstances = Circumstances {
            working_directory: Digest::of(folder.as_os_str().as_encoded_bytes()),
            is_from_file: spec.file.is_some(),
            bare_source: match &spec.code {
                Code::Source(source) => Some(without_white_space(source)),
                _ => None,
            },
        };
        let mut facts = inputs.facts.clone();
        // The fact of a header in memory gets its value only now, which spares a hit the hashing.
        for fact in
            facts.iter_mut().filter(|fact| fact.topic == Topic::Header && fact.value.is_empty())
        {
            let mut specs = [spec].into_iter().chain(spec.parts());
            if let Some(text) = specs.find_map(|spec| spec.headers.get(&fact.name)) {
                let contents = [Digest::of(text)].into();
                let copies = Copies { contents, is_in_memory: true, ..Copies::default() };
                *fact = fact.clone().holding(&copies);
            }
        }
        // The circumstances always have the same digest, so they never count as a change
        // themselves.
        facts
            .push(Fact::new(Topic::Layout, CIRCUMSTANCES, Digest([0; 32])).holding(&circumstances));
        Self(facts)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    pub fn encode(&self) -> Vec<u8> {
        postcard::to_stdvec(self).unwrap_or_default()
    }

    /// Version 0.2.0 stored the values of variables, which may be secrets.
    pub(super) fn forget_values(&mut self) {
        for fact in self.0.iter_mut().filter(|fact| fact.topic == Topic::Variable) {
            fact.value.clear();
        }
    }

    /// The options as the request gave them.
    pub fn options(&self) -> Option<&str> {
        Some(&self.0.iter().find(|fact| fact.topic == Topic::Options)?.value)
    }

    /// The names of the variables in the key that were set.
    pub fn variables(&self) -> Vec<String> {
        let variables = self.0.iter().filter(|fact| fact.topic == Topic::Variable);
        variables.map(|fact| fact.name.clone()).collect()
    }

    /// Whether both have the same source or IL, white space aside.
    pub fn has_source_of(&self, other: &Self) -> bool {
        let sources = |build: &Self| match build.circumstances().and_then(|all| all.bare_source) {
            Some(bare) => vec![bare],
            None => {
                let sources = build.0.iter().filter(|fact| fact.topic == Topic::Source);
                sources.map(|fact| fact.digest).collect()
            }
        };
        sources(self) == sources(other)
    }

    pub(super) fn circumstances(&self) -> Option<Circumstances> {
        self.0.iter().find(|fact| fact.is_circumstances())?.held()
    }
}

impl Fact {
    pub(super) fn is_circumstances(&self) -> bool {
        self.topic == Topic::Layout && self.name == CIRCUMSTANCES
    }
}

fn without_white_space(source: &[u8]) -> Digest {
    let mut bare = source.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(source).to_vec();
    bare.retain(|byte| !byte.is_ascii_whitespace());
    Digest::of(bare)
}
