//! A folder of numbered, locked files. Each user takes the first free one, so nobody waits.

use std::fs::DirEntry;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use super::dir::{CacheDir, children};
use super::locks::LockedFile;

/// More threads and processes than this, at once on one host, go without a slot.
const MAX_SLOTS: usize = 1024;

pub(crate) struct Slots<'a> {
    dir: &'a CacheDir,
    folder: PathBuf,
}

pub(crate) struct Slot {
    pub file: LockedFile,
    number: usize,
}

impl<'a> Slots<'a> {
    pub fn new(dir: &'a CacheDir, folder: PathBuf) -> Self {
        Self { dir, folder }
    }

    /// Takes the first slot that nobody holds and that `accept` agrees to, creating it if need be.
    pub fn claim(&self, mut accept: impl FnMut(&Slot) -> bool) -> io::Result<Slot> {
        // Behind a link, files with these names would be somebody else's.
        if self.folder.is_symlink() {
            return Err(io::Error::other("its folder is a link"));
        }
        for number in 0..MAX_SLOTS {
            let path = self.folder.join(number.to_string());
            let file = match self.dir.try_lock_file(&path) {
                // In a shared folder, the slot may be another user's.
                Err(error) if error.kind() == ErrorKind::PermissionDenied && path.is_file() => {
                    continue;
                }
                file => file?,
            };
            if let Some(slot) = Slot::new(file, number).filter(&mut accept) {
                return Ok(slot);
            }
        }
        Err(io::Error::other("every slot is taken"))
    }

    /// Takes, one at a time, each existing slot that nobody holds.
    pub fn unclaimed(&self) -> impl Iterator<Item = Slot> + use<> {
        self.files()
            .filter_map(|file| Slot::new(LockedFile::try_open(&file.path()).ok()?, number(&file)?))
    }

    /// The files of all slots, held or not.
    pub(super) fn files(&self) -> impl Iterator<Item = DirEntry> + use<> {
        children(&self.folder).filter(|file| number(file).is_some())
    }
}

impl Slot {
    /// Slot 0 is never discarded, which spares every start the check for that.
    fn new(file: Option<LockedFile>, number: usize) -> Option<Self> {
        file.filter(|file| number == 0 || !file.is_deleted()).map(|file| Self { file, number })
    }

    /// Deletes a slot that was needed only while several users were at work.
    pub fn discard(self) {
        if self.number > 0 {
            self.file.delete();
        }
    }
}

fn number(file: &DirEntry) -> Option<usize> {
    file.file_name().to_str()?.parse().ok().filter(|&number| number < MAX_SLOTS)
}
