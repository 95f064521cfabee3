use serde::{Deserialize, Serialize};

use crate::digest::{Digest, Hasher};

/// One input of a key, with the words to explain a change in it. Only `topic` and `digest` are
/// hashed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Fact {
    pub topic: Topic,
    pub digest: Digest,
    pub name: String,
    pub value: String,
}

/// The numbers are hashed and the order is stored: add new topics at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Topic {
    Source = 0,
    Options = 1,
    Header = 2,
    /// Which includes lead to the same file.
    Layout = 3,
    /// Where the headers are, for a program that can tell.
    Location = 4,
    /// Specialization constants and the salt.
    Parameter = 5,
    DriverVersion = 6,
    Device = 7,
    DriverFile = 8,
    Variable = 9,
    /// An OpenCL layer. Version 0.1.0 finds no history in a file that has one.
    Layer = 10,
}

impl Fact {
    pub fn new(topic: Topic, name: impl Into<String>, digest: Digest) -> Self {
        Self { topic, digest, name: name.into(), value: String::new() }
    }

    pub fn showing(self, value: impl Into<String>) -> Self {
        Self { value: value.into(), ..self }
    }
}

pub(super) fn digest(facts: &[Fact]) -> Digest {
    let mut hasher = Hasher::default();
    for fact in facts {
        hasher.number(fact.topic as u64).field(fact.digest.0);
    }
    hasher.finish()
}
