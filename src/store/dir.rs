//! The cache's folder: where things are in it, whether to trust it, and how to read from it.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use memmap2::MmapOptions;

use super::Entry;
use super::frame::{self, Stored};
use crate::digest::{Digest, Key};
use crate::error::AtPath;
use crate::limits::MAX_BINARY;
use crate::{Error, Result, os};

/// In a new process, reading pays a page fault for every page of the copy.
const MAP_FROM: u64 = 256 << 10;
const MAX_FILE: u64 = MAX_BINARY as u64 + (256 << 20);
const CACHEDIR_TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n\
    # Compiled OpenCL programs, kept by opencl-cache. Deleting them is safe.\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bucket {
    Entries,
    Records,
    History,
    Locks,
    Running,
    Stats,
    Temporary,
}

impl Bucket {
    fn name(self) -> &'static str {
        match self {
            Self::Entries => "entries",
            Self::Records => "records",
            Self::History => "history",
            Self::Locks => "locks",
            Self::Running => "running",
            Self::Stats => "tally",
            Self::Temporary => "tmp",
        }
    }
}

/// The user may have pointed `root` at anything, so all that is ours lies in one folder inside it.
pub(crate) struct CacheDir {
    root: PathBuf,
    pub(super) ours: PathBuf,
    pub(super) limit: u64,
    /// Others may write here, and what we create is opened to them.
    is_shared: bool,
    is_on_network: bool,
    is_prebuilt: bool,
}

impl CacheDir {
    /// Opens the folder, and creates it if need be.
    pub fn open(root: &Path, namespace: Option<&str>, limit: u64, is_shared: bool) -> Result<Self> {
        let ours = root.join(our_name(namespace));
        let mut folder = Self {
            root: root.to_owned(),
            ours,
            limit,
            is_shared,
            is_on_network: false,
            is_prebuilt: false,
        };
        folder.lay_out()?;
        folder.is_on_network = os::is_on_network(&folder.ours);
        Ok(folder)
    }

    /// Opens somebody's cache for its entries alone. Nothing in it is ever changed.
    pub fn open_prebuilt(root: &Path, namespace: Option<&str>) -> Result<Self> {
        let ours = root.join(our_name(namespace));
        let entries = ours.join(Bucket::Entries.name());
        // Asks for the right to enter, which a missing entry would not tell from a miss.
        fs::metadata(entries.join(".")).at(&entries)?;
        Ok(Self {
            root: root.to_owned(),
            ours,
            limit: 0,
            is_shared: true,
            is_on_network: false,
            is_prebuilt: true,
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn bucket(&self, bucket: Bucket) -> PathBuf {
        self.ours.join(bucket.name())
    }

    pub fn path(&self, bucket: Bucket, key: Key) -> PathBuf {
        self.bucket(bucket).join(key.to_string())
    }

    /// Where this host's canaries are. Across a network a free lock may only look free.
    pub fn running(&self) -> PathBuf {
        let host = if self.is_on_network {
            Digest::of(os::host_name()).short()
        } else {
            "local".to_owned()
        };
        self.bucket(Bucket::Running).join(host)
    }

    /// The entry for a build, which counts as a use. `Err` says what is wrong with it.
    pub fn use_entry(&self, key: Key) -> Result<Option<Entry>, String> {
        self.read_entry(key, !self.is_prebuilt)
    }

    /// The same for upkeep, which leaves the order of eviction alone.
    pub fn inspect_entry(&self, key: Key) -> Result<Option<Entry>, String> {
        self.read_entry(key, false)
    }

    /// A small stored value. One that cannot be read is as good as none.
    pub fn read<T: Stored>(&self, bucket: Bucket, key: Key) -> Option<T> {
        let (file, metadata) = open_file(&self.path(bucket, key)).ok()??;
        Some(frame::decode(key, &read_all(&file, &metadata).ok()?).ok()?.value)
    }

    /// Counts a file as used now.
    pub fn touch(&self, bucket: Bucket, key: Key) {
        let path = self.path(bucket, key);
        if let Ok(Some((file, _))) = open_file(&path) {
            os::touch(&file, &path);
        }
    }

    pub fn remove(&self, bucket: Bucket, key: Key) {
        // Most often it is gone already. If it cannot go, it fails its checks again next time.
        let _ = fs::remove_file(self.path(bucket, key));
    }

    /// Runs `create`, which makes something directly inside `parent`. Folders are made when first
    /// needed, which also mends a cache that was deleted under a running application.
    pub fn creating_in<T>(
        &self,
        parent: &Path,
        create: impl Fn() -> io::Result<T>,
    ) -> io::Result<T> {
        match create() {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.lay_out().map_err(io::Error::other)?;
                os::create_private_folder(parent)?;
                for made in parent.ancestors().take_while(|&made| made != self.ours) {
                    self.share(made);
                }
                create()
            }
            result => result,
        }
    }

    pub(super) fn share(&self, path: &Path) {
        if let Some(model) = self.is_shared.then(|| fs::metadata(&self.root).ok()).flatten() {
            os::share_like(path, &model);
        }
    }

    fn read_entry(&self, key: Key, is_use: bool) -> Result<Option<Entry>, String> {
        let path = self.path(Bucket::Entries, key);
        let Some((file, metadata)) = open_file(&path).map_err(|error| error.to_string())? else {
            return Ok(None);
        };
        // A thousand nodes need not each tell the file server.
        let is_recent = || {
            metadata.modified().ok()?.elapsed().ok().filter(|age| *age < Duration::from_secs(3600))
        };
        if is_use && !(self.is_on_network && is_recent().is_some()) {
            os::touch(&file, &path);
        }
        let entry = if metadata.len() >= MAP_FROM && !self.is_shared && !self.is_on_network {
            // SAFETY: only this user writes here, and entries are replaced by rename, never in place.
            Entry::verify(
                key,
                unsafe { MmapOptions::new().populate().map(&file) }
                    .map_err(|error| error.to_string())?,
            )
        } else {
            Entry::verify(key, read_all(&file, &metadata).map_err(|error| error.to_string())?)
        };
        entry.map(Some).map_err(|damage| damage.to_string())
    }

    fn lay_out(&self) -> Result<()> {
        let root = match fs::metadata(&self.root) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                os::create_private_folder(&self.root).and_then(|()| fs::metadata(&self.root))
            }
            found => found,
        };
        self.check_trust(&self.root, &root.at(&self.root)?)?;

        let ours = match fs::symlink_metadata(&self.ours) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // The tag keeps backups out, so it must not land in a folder with other things in it.
                let is_all_ours =
                    fs::read_dir(&self.root).is_ok_and(|mut files| files.next().is_none());
                os::create_private_folder(&self.ours).at(&self.ours)?;
                self.share(&self.ours);
                for tagged in [&self.ours].into_iter().chain(is_all_ours.then_some(&self.root)) {
                    // A disk too full for the tag is reported when an entry does not fit.
                    let _ = fs::write(tagged.join("CACHEDIR.TAG"), CACHEDIR_TAG);
                }
                fs::symlink_metadata(&self.ours)
            }
            found => found,
        };
        self.check_trust(&self.ours, &ours.at(&self.ours)?)
    }

    /// Whoever can write to the folder can run code in the application.
    fn check_trust(&self, path: &Path, metadata: &Metadata) -> Result<()> {
        let problem = if !metadata.is_dir() {
            "is not a folder"
        } else if self.is_shared {
            return Ok(());
        } else if os::is_writable_by_others(metadata) {
            "can be written by other users (chmod go-w it, or allow a shared folder)"
        } else if os::belongs_to_another_user(metadata) {
            "belongs to another user (choose your own, or allow a shared folder)"
        } else {
            return Ok(());
        };
        Err(Error::unavailable(format!("{} {problem}", path.display())))
    }
}

fn our_name(namespace: Option<&str>) -> String {
    let base = format!("opencl-cache-v{}", frame::VERSION);
    let is_plain = |name: &str| {
        name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    match namespace {
        None => base,
        Some(name) if is_plain(name) => format!("{base}.{name}"),
        Some(name) => format!("{base}.{}", Digest::of(name).short()),
    }
}

fn open_file(path: &Path) -> io::Result<Option<(File, Metadata)>> {
    let file = match os::careful_options().read(true).open(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        file => file?,
    };
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_FILE {
        return Err(io::Error::other("it is not a file of a possible size"));
    }
    Ok(Some((file, metadata)))
}

fn read_all(file: &File, metadata: &Metadata) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(metadata.len() as usize)?;
    file.take(metadata.len()).read_to_end(&mut bytes)?;
    Ok(bytes)
}
