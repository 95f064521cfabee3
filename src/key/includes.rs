//! Follows includes through the file system.
//!
//! No driver's search order is modelled. Every file that an include could lead to is an input,
//! present or absent, and is known by its place in the list of candidates and not by its path.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::facts::{Fact, Topic};
use super::macros::{Macros, Unresolved};
use super::scan::Scan;
use crate::digest::{Digest, Hasher};
use crate::error::AtPath;
use crate::files::{means_absent, read_file};
use crate::limits::{MAX_DEPTH, MAX_DIRECTIVES, MAX_EXPANSION, MAX_HEADERS, MAX_TOTAL};
use crate::{Error, Result, os};

type FileId = u128;

/// A text with directives in it.
struct Includer {
    name: String,
    /// Numbered in the order found, which no path affects.
    number: usize,
    /// `None` for text that is not in a file.
    folder: Option<(PathBuf, FileId)>,
    depth: usize,
}

#[derive(Default)]
pub(super) struct Walk {
    /// The working directory, as an empty path, and the include folders.
    folders: Vec<PathBuf>,
    pub facts: Vec<Fact>,
    /// Changes when any file that was read is written, even with the same bytes.
    pub stamp: Hasher,
    pub uses_own_path: bool,
    pub uncacheable_reason: Option<String>,

    layout: Hasher,
    /// One file can be reached through several folders, and then includes from each.
    headers: HashMap<(FileId, FileId), usize>,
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
    pub fn new(include_folders: impl IntoIterator<Item = PathBuf>) -> Self {
        Self {
            folders: [PathBuf::new()].into_iter().chain(include_folders).collect(),
            ..Self::default()
        }
    }

    pub fn folders(&self) -> &[PathBuf] {
        &self.folders
    }

    /// Adds what was found in a text that is not in a file.
    pub fn start_from(&mut self, name: &str, scan: Scan) -> Result<()> {
        self.add(name.to_owned(), None, 0, scan)
    }

    /// Follows every include. A header can define a macro that names another, so this repeats
    /// until nothing is new.
    pub fn follow(&mut self) -> Result<()> {
        let mut macros = Macros::default();
        let (mut resolved, mut followed) = (0, HashSet::new());
        loop {
            while let Some((includer, name)) = self.named.pop_front() {
                self.search(&includer, name)?;
            }
            if self.computed.is_empty() {
                break;
            }
            for define in self.defines.drain(..) {
                if macros.define(&define) {
                    resolved = 0;
                }
            }
            for (includer, operand) in &self.computed[resolved..] {
                let directive = || {
                    format!("#include {} in {}", String::from_utf8_lossy(operand), includer.name)
                };
                match macros.resolve(operand) {
                    Ok(names) => {
                        let new = names
                            .into_iter()
                            .filter(|name| followed.insert((includer.number, name.clone())));
                        self.named.extend(new.map(|name| (Rc::clone(includer), name)));
                    }
                    Err(Unresolved::Uncertain(why)) => {
                        self.uncacheable_reason =
                            Some(format!("{} cannot be resolved: {why}", directive()));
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
        if !self.searches.is_empty() {
            self.facts.push(Fact::new(Topic::Layout, "", self.layout.finish()));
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
        self.uses_own_path |= scan.uses_own_path;
        if let Some(what) = scan.uncacheable_reason {
            self.uncacheable_reason = Some(format!("{name} uses {what}"));
        }
        let includer = Rc::new(Includer { name, number: self.texts, folder, depth });
        self.texts += 1;
        self.named.extend(scan.named.into_iter().map(|name| (Rc::clone(&includer), name)));
        self.computed
            .extend(scan.computed.into_iter().map(|operand| (Rc::clone(&includer), operand)));
        self.defines.append(&mut scan.defines);
        Ok(())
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

        let relative = os::path_from_bytes(&search.1);
        let own_folder = includer.folder.as_ref().map(|(folder, _)| folder);
        let candidates: Vec<_> = own_folder
            .into_iter()
            .chain(&self.folders)
            .map(|folder| folder.join(&relative))
            .collect();
        let (mut contents, mut copies) = (Hasher::default(), HashSet::new());
        contents.field(&search.1);
        for candidate in candidates {
            match self.visit(&candidate, &relative, includer.depth + 1)? {
                Some((file, content)) => {
                    copies.insert(file);
                    contents.field(content.0)
                }
                None => contents.field([]),
            };
        }
        let fact = Fact::new(Topic::Header, relative.to_string_lossy(), contents.finish());
        self.facts.push(fact.showing(copies.len().to_string()));
        self.searches.insert(search, self.searches.len());
        Ok(())
    }

    /// The number and content of the file at `path`, which is scanned if it is new.
    fn visit(&mut self, path: &Path, name: &Path, depth: usize) -> Result<Option<(usize, Digest)>> {
        let metadata = match fs::metadata(path) {
            Ok(metadata) if !metadata.is_dir() => metadata,
            Err(error) if !means_absent(&error) => {
                self.uncacheable_reason = Some(format!("{}: {error}", path.display()));
                return Ok(None);
            }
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
                Err(unreadable @ Error::Io { .. }) => {
                    self.uncacheable_reason = Some(unreadable.to_string());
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
                Scan::of(&text),
            )?;
        }
        // `#pragma once` tells one file under two names from two files with one content.
        let (header, file) = (self.headers[&(file_id, folder_id)], self.files[&file_id]);
        self.layout.number(header as u64).number(file.0 as u64);
        Ok(Some(file))
    }

    /// `metadata` is from before the read, so that no write can fall between the two unnoticed.
    fn read(&mut self, path: &Path, metadata: &Metadata) -> Result<Vec<u8>> {
        self.stamp
            .field(os::file_id(path, metadata).to_le_bytes())
            .number(os::change_stamp(metadata));
        let bytes = read_file(path)?;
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
