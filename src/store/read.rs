//! Reading from the cache's folder. A file is sound, absent, damaged or unreadable, and the last
//! says nothing about the file: the next try may succeed.

use std::cmp::Reverse;
use std::fmt::Display;
use std::fs::{File, Metadata};
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::time::{Duration, SystemTime};

use memmap2::MmapOptions;

use super::bundle::Medium;
use super::dir::{Bucket, CacheDir, Listed};
use super::entry::{self, Entry};
use super::frame::{self, Damage, Stored};
use super::recipe::{BadRecipe, Recipe};
use crate::base::digest::Key;
use crate::base::error::AtPath;
use crate::base::files::read_up_to;
use crate::base::limits::MAX_BINARY;
use crate::base::limits::MAX_RECIPE;
use crate::{Error, Result, os};

/// From this size on, it pays to ask for all pages at once and not to fault them in one by one.
const MAP_FROM: u64 = 64 << 10;
const MAX_FILE: u64 = MAX_BINARY as u64 + (256 << 20);

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error(transparent)]
    Unreadable(#[from] Error),
}

impl CacheDir {
    /// The entry for a build, which counts as a use of it.
    pub fn use_entry(&self, key: Key) -> Result<Option<Entry>, ReadError> {
        self.read_entry(key, !self.is_read_only)
    }

    /// Reads an entry for maintenance, which leaves the order of eviction alone.
    pub fn inspect_entry(&self, key: Key) -> Result<Option<Entry>, ReadError> {
        self.read_entry(key, false)
    }

    /// Every entry that is not damaged.
    pub fn sound_entries(&self) -> impl Iterator<Item = Result<Entry>> {
        self.list(Bucket::Entries)
            .filter_map(|file| ignore_damage(self.inspect_entry(file.key)).transpose())
    }

    /// The entries' descriptions, which are [not verified](Medium::description).
    pub(super) fn descriptions(&self) -> impl Iterator<Item = entry::Metadata> {
        self.list(Bucket::Entries).filter_map(|file| {
            let (file, _) = open(&self.path(Bucket::Entries, file.key)).ok()??;
            Medium::File(&file).description(0)
        })
    }

    /// A small stored value. A damaged one counts as absent, and the next write replaces it.
    pub fn read<T: Stored>(&self, bucket: Bucket, key: Key) -> Result<Option<T>> {
        let path = self.path(bucket, key);
        let read = || {
            let Some((file, metadata)) = open(&path)? else { return Ok(None) };
            Ok(Some(frame::decode(key, &read_up_to(&file, metadata.len()).at(&path)?)?.value))
        };
        ignore_damage(read())
    }

    /// A recipe with its latest trail. The error says why the file cannot be used.
    pub fn recipe(&self, id: Key) -> Result<Option<Recipe>> {
        let path = self.path(Bucket::Recipes, id);
        let bad = |why: &dyn Display| {
            Error::invalid(format!("the recipe {} is refused: {why}", id.short()))
        };
        let Some((file, metadata)) = open(&path).map_err(|why| bad(&why))? else { return Ok(None) };
        if metadata.len() > MAX_RECIPE {
            return Err(bad(&BadRecipe::TooLarge));
        }
        let bytes = read_up_to(&file, metadata.len()).at(&path)?;
        let recipe = Recipe::decode(id, &bytes).map_err(|why| bad(&why))?;
        let trail = self.read(Bucket::History, id)?.unwrap_or(recipe.trail);
        Ok(Some(Recipe { trail, ..recipe }))
    }

    /// The recipes that were used after `since`, the latest first.
    pub fn recipe_ids(&self, since: SystemTime) -> Vec<Key> {
        let last_used = |file: Listed| {
            let trail = self.stat(Bucket::History, file.key);
            (trail.map_or(file.last_used, |trail| trail.last_used), file.key)
        };
        let mut used: Vec<_> = self.list(Bucket::Recipes).map(last_used).collect();
        used.sort_unstable_by_key(|&(time, _)| Reverse(time));
        used.into_iter().filter(|&(time, _)| time >= since).map(|(_, id)| id).collect()
    }

    /// Counts a file as used now.
    pub fn touch(&self, bucket: Bucket, key: Key) {
        let path = self.path(bucket, key);
        if !self.is_read_only
            && let Ok(Some((file, _))) = open(&path)
        {
            os::touch(&file, &path);
        }
    }

    fn read_entry(&self, key: Key, is_use: bool) -> Result<Option<Entry>, ReadError> {
        let path = self.path(Bucket::Entries, key);
        let Some((mut file, metadata)) = open(&path)? else { return Ok(None) };
        // A thousand nodes need not each tell the file server.
        let is_recent = || {
            metadata.modified().ok()?.elapsed().ok().filter(|age| *age < Duration::from_secs(3600))
        };
        if is_use && !(self.is_on_network && is_recent().is_some()) {
            os::touch(&file, &path);
        }
        if metadata.len() < MAP_FROM {
            return Ok(Some(Entry::verify(key, read_up_to(&file, metadata.len()).at(&path)?)?));
        }
        // The file itself is not mapped: if `cp` shortened it, reading the map would raise SIGBUS.
        let length = metadata.len() as usize;
        let mut copy = MmapOptions::new().len(length).populate().map_anon().at(&path)?;
        match file.read_exact(&mut copy) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(Damage::Length)?,
            result => result.at(&path)?,
        }
        Ok(Some(Entry::verify(key, copy)?))
    }
}

fn ignore_damage<T>(read: Result<Option<T>, ReadError>) -> Result<Option<T>> {
    read.or_else(|error| match error {
        ReadError::Damaged(_) => Ok(None),
        ReadError::Unreadable(error) => Err(error),
    })
}

fn open(path: &Path) -> Result<Option<(File, Metadata)>, ReadError> {
    let file = match os::careful_options().read(true).open(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        Err(_) if path.symlink_metadata().is_ok_and(|found| !found.is_file()) => {
            return Err(Damage::NotAFile.into());
        }
        file => file.at(path)?,
    };
    let metadata = file.metadata().at(path)?;
    if !metadata.is_file() || metadata.len() > MAX_FILE {
        return Err(Damage::NotAFile.into());
    }
    Ok(Some((file, metadata)))
}
