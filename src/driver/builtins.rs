//! The headers and built-in functions that a driver's compiler reads from its own installation.
//!
//! Reading them would slow every hit down, so they are not in the key. An entry holds their time stamps
//! and their digest, and a hit reads them only if the stamps differ, as on another machine.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;
use std::{fs, io};

use super::fingerprint::{content, file_name, fingerprint};
use crate::base::digest::{Digest, Hasher};
use crate::base::error::AtPath;
use crate::base::sync::get_or_try_init;
use crate::{Result, os};

/// How much later than its library a file of the same package may have been written.
const PACKAGING_TIME: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(crate) struct Builtins {
    /// The library that the files come with.
    owner: PathBuf,
    files: Vec<PathBuf>,
    /// The files' digest. After a change to them nothing is cached for the rest of the process, so
    /// one will do.
    digest: OnceLock<Digest>,
}

impl Builtins {
    /// Finds the files that `patterns` name, as a vendor's field `builtins` has them.
    pub fn find(owner: &Path, patterns: &str) -> Result<Self> {
        let owner = owner.canonicalize().at(owner)?;
        let name = file_name(&owner);
        let version = name.split(".so.").nth(1).and_then(|version| version.split('.').next());
        let mut files = Vec::new();
        for pattern in patterns.split_ascii_whitespace() {
            let path =
                owner.with_file_name(pattern.replace("VERSION", version.unwrap_or_default()));
            let Some(((_, ending), folder)) = pattern.rsplit_once('*').zip(path.parent()) else {
                files.extend(path.is_file().then_some(path));
                continue;
            };
            let all = fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path());
            files.extend(all.filter(|file| file_name(file).ends_with(ending)));
        }
        files.sort();
        Ok(Self { owner, files, digest: OnceLock::new() })
    }

    /// A digest that changes when any of the files is written or replaced.
    pub fn stamp(&self) -> Digest {
        let mut hasher = Hasher::default();
        for file in &self.files {
            let metadata = file.metadata().ok();
            let stamp = metadata.map(|found| (found.len(), os::change_stamp(&found)));
            let (size, time) = stamp.unwrap_or_default();
            hasher.number(size).number(time);
        }
        hasher.finish()
    }

    /// The digest of the files' content, or `None` if one cannot be read.
    pub fn digest(&self) -> Option<Digest> {
        let read = || -> io::Result<Digest> {
            let mut hasher = Hasher::default();
            for file in &self.files {
                let is_header = file.extension().is_some_and(|ending| ending == "h");
                let digest = if is_header { content(file, &[]) } else { fingerprint(file, &[]) };
                hasher.field(file_name(file)).field(digest?.0);
            }
            Ok(hasher.finish())
        };
        get_or_try_init(&self.digest, read).ok().copied()
    }

    /// Whether none has been written since its package was made. That is all that can be known for an
    /// entry which says nothing of them.
    pub fn seem_untouched(&self) -> bool {
        let written = |path: &PathBuf| path.metadata().and_then(|found| found.modified()).ok();
        let packaged = written(&self.owner).and_then(|time| time.checked_add(PACKAGING_TIME));
        self.files.iter().all(|file| written(file) <= packaged)
    }
}
