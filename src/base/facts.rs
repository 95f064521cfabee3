//! The inputs of a key, one by one.

use std::collections::BTreeSet;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::digest::{Digest, Hasher};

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
    /// An OpenCL layer.
    Layer = 10,
}

impl Fact {
    pub fn new(topic: Topic, name: impl Into<String>, digest: Digest) -> Self {
        Self { topic, digest, name: name.into(), value: String::new() }
    }

    pub fn showing(self, value: impl Into<String>) -> Self {
        Self { value: value.into(), ..self }
    }

    /// Stored facts have room for text only, so any other value is written in hexadecimal.
    pub(crate) fn holding(self, value: &impl Serialize) -> Self {
        self.showing(hex::encode(postcard::to_stdvec(value).unwrap_or_default()))
    }

    pub(crate) fn held<T: DeserializeOwned>(&self) -> Option<T> {
        postcard::from_bytes(&hex::decode(&self.value).ok()?).ok()
    }
}

/// The files that a header's name leads to. A header's digest changes with the folders that are
/// searched too, and this tells that from an edit.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Copies {
    pub count: usize,
    pub contents: BTreeSet<Digest>,
    pub is_in_working_directory: bool,
    /// Whether one is reached by a path that starts at the working directory.
    pub has_relative_path: bool,
    pub is_in_memory: bool,
}

impl Copies {
    pub fn add(&mut self, path: &Path, content: Digest, is_in_working_directory: bool) {
        self.contents.insert(content);
        self.has_relative_path |= path.is_relative();
        self.is_in_working_directory |= is_in_working_directory && path.is_relative();
    }

    /// One name has a fact for each folder from which it is included.
    pub fn merge(mut self, other: Self) -> Self {
        self.count = self.count.max(other.count);
        self.contents.extend(other.contents);
        self.is_in_working_directory |= other.is_in_working_directory;
        self.has_relative_path |= other.has_relative_path;
        self.is_in_memory |= other.is_in_memory;
        self
    }
}

pub(crate) fn digest<'a>(facts: impl IntoIterator<Item = &'a Fact>) -> Digest {
    let mut hasher = Hasher::default();
    for fact in facts {
        hasher.number(fact.topic as u64).field(fact.digest.0);
    }
    hasher.finish()
}
