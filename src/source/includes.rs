//! Follows includes through the file system.
//!
//! No driver's search order is modelled. Every file that an include could lead to is an input,
//! present or absent, and is known by its place in the list of candidates and not by its path.
//!
//! An error means that the walk was cut short, as at a limit, so that its facts are not all.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::macros::{Macros, Unresolved};
use super::pieces::Pieces;
use super::scan::{Branches, Scan};
use crate::base::digest::{Digest, Hasher};
use crate::base::error::AtPath;
use crate::base::facts::{Copies, Fact, Topic};
use crate::base::files::{means_absent, read_file};
use crate::base::limits::{
    MAX_DEPTH, MAX_DIRECTIVES, MAX_EXPANSION, MAX_FILE, MAX_HEADERS, MAX_TOTAL,
};
use crate::{Error, Result, os};

type FileId = u128;

/// A text with directives in it.
struct Includer {
    name: String,
    /// The text's number in the order found, which no path affects.
    number: usize,
    /// The file's folder, or `None` for text that is not in a file.
    folder: Option<(PathBuf, FileId)>,
    depth: usize,
}

#[derive(Default)]
pub(crate) struct Walk {
    /// The working directory, and then the include folders.
    folders: Vec<PathBuf>,
    /// Folders that only some drivers would search. They count only where they have the file.
    other_folders: Vec<PathBuf>,
    /// Folders that a driver may search unasked, after all others. They count only where they
    /// have a file that no other folder leads to.
    pub last_folders: Vec<PathBuf>,
    /// The driver's own folder for the source. A worker has another, so no header may come from it.
    pub source_folder: Option<PathBuf>,
    /// The macros that only this driver defines.
    pub macros: &'static str,
    branches: Branches,
    /// Every path that was tried or read.
    pub paths: Vec<PathBuf>,
    pub facts: Vec<Fact>,
    /// A digest that changes when any file that was read is written, even with the same bytes.
    pub stamp: Hasher,
    pub uses_own_path: bool,
    pub has_skipped: bool,
    pub changes_version: bool,
    pub uncacheable_reason: Option<String>,

    pieces: Pieces,
    layout: Hasher,
    /// One file can be reached through several folders, and then includes from each.
    headers: HashMap<(FileId, FileId), usize>,
    tried: HashMap<OsString, Option<(FileId, FileId)>>,
    files: HashMap<FileId, (usize, Digest)>,
    searches: HashMap<(Option<FileId>, Vec<u8>), usize>,
    named: VecDeque<(Rc<Includer>, Vec<u8>)>,
    computed: Vec<(Rc<Includer>, Vec<u8>)>,
    defines: Vec<Vec<u8>>,
    texts: usize,
    directives: usize,
    files_read: usize,
    bytes_read: u64,
}

impl Walk {
    pub fn new(folders: Vec<PathBuf>, other_folders: Vec<PathBuf>, branches: Branches) -> Self {
        Self { folders, other_folders, branches, ..Self::default() }
    }

    /// Adds what was found in a text that is not in a file.
    pub fn start_from(&mut self, name: &str, scan: Scan) -> Result<()> {
        self.add(name.to_owned(), None, 0, scan)
    }

    /// Adds a definition that only some drivers would see.
    pub fn perhaps_define(&mut self, define: &str) {
        let mut scan = Scan::of(format!("#define {define}").as_bytes(), self.branches);
        self.note("an option", &mut scan);
    }

    /// Follows a header that only some drivers would include, if there is such a file.
    pub fn perhaps_include(&mut self, name: &str) -> Result<()> {
        let folders = self.folders.iter().chain(&self.other_folders).chain(&self.last_folders);
        let candidates: Vec<_> = folders.map(|folder| folder.join(name)).collect();
        if candidates.iter().all(|path| path.metadata().is_err_and(|error| means_absent(&error))) {
            self.paths.extend(candidates);
            return Ok(());
        }
        self.start_from("an option", Scan { named: vec![name.into()], ..Scan::default() })
    }

    /// Follows every include. A header can define a macro that names another, so this repeats
    /// until nothing is new.
    pub fn follow(&mut self) -> Result<()> {
        let mut macros = None;
        if !self.named.is_empty() || !self.computed.is_empty() {
            self.paths.extend_from_slice(&self.last_folders);
            self.last_folders
                .retain(|folder| !folder.metadata().is_err_and(|error| means_absent(&error)));
        }
        let (mut resolved, mut followed) = (0, HashSet::new());
        loop {
            while let Some((includer, name)) = self.named.pop_front() {
                self.search(&includer, name)?;
            }
            if self.computed.is_empty() {
                break;
            }
            let macros = macros.get_or_insert_with(|| Macros::for_driver(self.macros));
            for define in self.defines.drain(..) {
                if macros.define(&define) {
                    resolved = 0;
                }
            }
            for (includer, operand) in &self.computed[resolved..] {
                let unresolved = |why: &str| {
                    let operand = String::from_utf8_lossy(operand);
                    format!("#include {operand} in {} cannot be resolved: {why}", includer.name)
                };
                match macros.resolve(operand) {
                    Ok(names) => {
                        if let Some(why) = macros.doubt.take() {
                            self.uncacheable_reason = Some(unresolved(&why));
                        }
                        let new = names
                            .into_iter()
                            .filter(|name| followed.insert((includer.number, name.clone())));
                        self.named.extend(new.map(|name| (Rc::clone(includer), name)));
                    }
                    Err(Unresolved::Uncertain(why)) => {
                        self.uncacheable_reason = Some(unresolved(&why))
                    }
                    Err(Unresolved::TooLarge) => {
                        return Err(Error::invalid(format!(
                            "an include in {} expands past the limit of {MAX_EXPANSION} tokens",
                            includer.name
                        )));
                    }
                }
            }
            resolved = self.computed.len();
            if self.named.is_empty() {
                break;
            }
        }
        if self.pieces.may_make_a_word() {
            self.uncacheable_reason = Some("## may join a word such as __TIME__".to_owned());
        }
        if !self.searches.is_empty() {
            self.facts.push(Fact::new(Topic::Layout, "", self.layout.finish()));
            // Clang takes a file in place of a folder for a map from names to other files.
            let mut folders =
                self.folders[1..].iter().chain(&self.other_folders).chain(&self.last_folders);
            if let Some(file) = folders.find(|folder| folder.is_file()) {
                self.uncacheable_reason =
                    Some(format!("the include folder {} is a file", file.display()));
            }
        }
        Ok(())
    }

    /// Hashes a declared file, or a folder with all that is in it.
    pub fn depend_on(&mut self, path: &Path) -> Result<()> {
        let mut visited = HashSet::new();
        let mut hasher = Hasher::default();
        let mut pending = vec![(path.to_owned(), fs::metadata(path).at(path)?)];
        while let Some((inner, metadata)) = pending.pop() {
            hasher.field(inner.strip_prefix(path).unwrap_or(&inner).as_os_str().as_encoded_bytes());
            self.paths.push(inner.clone());
            if !metadata.is_dir() {
                hasher.field(Digest::of(self.read(&inner, &metadata)?).0);
            } else if visited.insert(os::file_id(&inner, &metadata)) {
                let mut children = Vec::new();
                for child in fs::read_dir(&inner).at(&inner)? {
                    self.count_file(0)?;
                    let child = child.at(&inner)?.path();
                    // A dangling link, or a socket, holds no source.
                    let metadata =
                        fs::metadata(&child).ok().filter(|found| found.is_file() || found.is_dir());
                    children.extend(metadata.map(|metadata| (child, metadata)));
                }
                // Files are counted again when they are read.
                self.files_read -=
                    children.iter().filter(|(_, metadata)| metadata.is_file()).count();
                children.sort_by(|a, b| a.0.cmp(&b.0));
                pending.append(&mut children);
            }
        }
        let name = path.file_name().unwrap_or(path.as_os_str()).to_string_lossy();
        self.facts.push(Fact::new(Topic::Header, name, hasher.finish()));
        Ok(())
    }

    fn add(
        &mut self,
        name: String,
        folder: Option<(PathBuf, FileId)>,
        depth: usize,
        mut scan: Scan,
    ) -> Result<()> {
        self.directives += scan.directives();
        if self.directives > MAX_DIRECTIVES {
            return Err(Error::invalid(format!(
                "the program is over the limit of {MAX_DIRECTIVES} includes and defines"
            )));
        }
        self.note(&name, &mut scan);
        let includer = Rc::new(Includer { name, number: self.texts, folder, depth });
        self.texts += 1;
        self.named.extend(scan.named.into_iter().map(|name| (Rc::clone(&includer), name)));
        self.computed
            .extend(scan.computed.into_iter().map(|operand| (Rc::clone(&includer), operand)));
        Ok(())
    }

    /// Takes all from a scan but its includes.
    fn note(&mut self, name: &str, scan: &mut Scan) {
        self.uses_own_path |= scan.uses_own_path;
        self.has_skipped |= scan.has_skipped;
        self.changes_version |= scan.changes_version;
        if let Some(what) = scan.uncacheable_reason {
            self.uncacheable_reason = Some(format!("{name} uses {what}"));
        }
        self.pieces.merge(scan.pieces);
        self.defines.append(&mut scan.defines);
    }

    fn search(&mut self, includer: &Includer, name: Vec<u8>) -> Result<()> {
        let search = (includer.folder.as_ref().map(|(_, id)| *id), name);
        let earlier = self.searches.get(&search).copied();
        self.layout
            .number(includer.number as u64)
            .number(earlier.unwrap_or(self.searches.len()) as u64);
        if earlier.is_some() {
            return Ok(());
        }

        let relative = os::header_path(&search.1);
        let own_folder = includer.folder.as_ref().map(|(folder, _)| folder);
        if let (Some(folder), None, true) =
            (&self.source_folder, own_folder, relative.is_relative())
        {
            let path = folder.join(&relative);
            if path.metadata().is_ok_and(|found| !found.is_dir()) {
                return Err(Error::invalid(format!("the driver would include {}", path.display())));
            }
            self.paths.push(path);
        }
        let candidates: Vec<_> = own_folder
            .into_iter()
            .chain(&self.folders)
            .chain(&self.other_folders)
            .map(|folder| folder.join(&relative))
            .collect();
        let (mut contents, mut files) = (Hasher::default(), HashSet::new());
        let mut copies = Copies::default();
        contents.field(&search.1);
        let always_counted = candidates.len() - self.other_folders.len();
        for (place, candidate) in candidates.iter().enumerate() {
            let found = self.visit(candidate, &relative, includer.depth + 1)?;
            if let Some((file, content)) = found {
                files.insert(file);
                copies.add(candidate, content, place == usize::from(own_folder.is_some()));
            }
            match (found, place < always_counted) {
                (Some((_, content)), true) => contents.field(content.0),
                (Some((_, content)), false) => contents.number(place as u64).field(content.0),
                (None, true) => contents.field([]),
                (None, false) => continue,
            };
        }
        self.paths.extend(candidates);
        for place in 0..self.last_folders.len() {
            let candidate = self.last_folders[place].join(&relative);
            let id = candidate.metadata().ok().map(|found| os::file_id(&candidate, &found));
            let is_counted =
                id.and_then(|id| self.files.get(&id)).is_some_and(|(file, _)| files.contains(file));
            if !is_counted
                && let Some((file, content)) =
                    self.visit(&candidate, &relative, includer.depth + 1)?
            {
                files.insert(file);
                copies.add(&candidate, content, false);
                contents.field("last").number(place as u64).field(content.0);
            }
            self.paths.push(candidate);
        }
        let fact = Fact::new(Topic::Header, relative.to_string_lossy(), contents.finish());
        self.facts.push(fact.holding(&Copies { count: files.len(), ..copies }));
        self.searches.insert(search, self.searches.len());
        Ok(())
    }

    /// The number and content of the file at `path`, which is scanned if it is new.
    fn visit(&mut self, path: &Path, name: &Path, depth: usize) -> Result<Option<(usize, Digest)>> {
        let found = match self.tried.get(path.as_os_str()) {
            Some(&found) => found,
            None => {
                let found = self.try_path(path, name, depth)?;
                *self.tried.entry(path.into()).or_insert(found)
            }
        };
        let Some((file_id, folder_id)) = found else { return Ok(None) };
        // `#pragma once` tells one file under two names from two files with one content.
        let (header, file) = (self.headers[&(file_id, folder_id)], self.files[&file_id]);
        self.layout.number(header as u64).number(file.0 as u64);
        Ok(Some(file))
    }

    /// The file at `path`, and the folder that it is reached through.
    fn try_path(
        &mut self,
        path: &Path,
        name: &Path,
        depth: usize,
    ) -> Result<Option<(FileId, FileId)>> {
        let metadata = match fs::metadata(path) {
            Ok(metadata) if !metadata.is_dir() => metadata,
            Err(error) if !means_absent(&error) => return Err(error).at(path),
            _ => return Ok(None),
        };
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        let folder_id = fs::metadata(folder.join("."))
            .map_or(0, |found| os::file_id(&folder.join("."), &found));
        let file_id = os::file_id(path, &metadata);

        if !self.headers.contains_key(&(file_id, folder_id)) {
            if depth > MAX_DEPTH {
                return Err(Error::invalid(format!(
                    "{} is included deeper than the limit of {MAX_DEPTH}",
                    path.display()
                )));
            }
            let text = match self.read(path, &metadata) {
                // The driver cannot read the file either, and may not need to.
                Err(Error::Io { cause, .. }) if means_absent(&cause) => {
                    self.uncacheable_reason = Some(format!("{}: {cause}", path.display()));
                    return Ok(None);
                }
                text => text?,
            };
            let number = self.files.len();
            self.files.entry(file_id).or_insert_with(|| (number, Digest::of(&text)));
            self.headers.insert((file_id, folder_id), self.texts);
            self.add(
                name.display().to_string(),
                Some((folder, folder_id)),
                depth,
                Scan::of(&text, self.branches),
            )?;
        }
        Ok(Some((file_id, folder_id)))
    }

    /// `metadata` is from before the read, so that no write can fall between the two unnoticed.
    fn read(&mut self, path: &Path, metadata: &Metadata) -> Result<Vec<u8>> {
        self.stamp
            .field(os::file_id(path, metadata).to_le_bytes())
            .number(os::change_stamp(metadata));
        let bytes = read_file(path, MAX_FILE)?;
        self.count_file(bytes.len())?;
        Ok(bytes)
    }

    fn count_file(&mut self, size: usize) -> Result<()> {
        self.files_read += 1;
        self.bytes_read += size as u64;
        if self.files_read > MAX_HEADERS || self.bytes_read > MAX_TOTAL {
            return Err(Error::invalid(format!(
                "the program's headers and dependencies are over the limit of {MAX_HEADERS} files or {} MiB",
                MAX_TOTAL >> 20
            )));
        }
        Ok(())
    }
}
