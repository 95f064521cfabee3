//! The cache's folder: where things are in it, and whether to trust it.

use std::fs::{self, DirEntry, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::frame;
use crate::base::digest::{Digest, Key};
use crate::base::error::AtPath;
use crate::base::files::write_file;
use crate::base::limits::disk_size;
use crate::{Error, Result, os};

const CACHEDIR_TAG: &str = "Signature: 8a477f597d28d172789f06886806bc55\n\
    # Compiled OpenCL programs, kept by opencl-cache. Deleting them is safe.\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bucket {
    Entries,
    Records,
    History,
    Recipes,
    Locks,
    Running,
    Stats,
    Temporary,
}

impl Bucket {
    /// The buckets that count towards the size limit. A count that is under way stores its index here.
    pub const COUNTED: [Self; 4] = [Self::Entries, Self::Records, Self::History, Self::Recipes];

    fn name(self) -> &'static str {
        match self {
            Self::Entries => "entries",
            Self::Records => "records",
            Self::History => "history",
            Self::Recipes => "recipes",
            Self::Locks => "locks",
            Self::Running => "running",
            Self::Stats => "tally",
            Self::Temporary => "tmp",
        }
    }
}

/// A stored file, as a listing shows it.
pub(crate) struct Listed {
    pub key: Key,
    /// The file's size in whole blocks, as a disk counts.
    pub size: u64,
    pub last_used: SystemTime,
}

impl Listed {
    fn new(key: Key, metadata: &Metadata) -> Option<Self> {
        let last_used = metadata.modified().ok().filter(|_| metadata.is_file())?;
        Some(Self { key, size: disk_size(metadata.len()), last_used })
    }
}

/// The user may have pointed `root` at anything, so all that is ours lies in one folder inside it.
pub(crate) struct CacheDir {
    root: PathBuf,
    pub(super) ours: PathBuf,
    /// The size limit that the settings name, if any.
    pub(super) chosen_limit: Option<u64>,
    /// Others may write here, and what we create is opened to them.
    pub is_shared: bool,
    pub(super) is_on_network: bool,
    /// Nothing in the folder may be changed, not even the time of a file's last use.
    pub is_read_only: bool,
}

impl CacheDir {
    /// Opens the folder, and creates it if need be.
    pub fn open(
        root: &Path,
        namespace: Option<&str>,
        chosen_limit: Option<u64>,
        is_shared: bool,
    ) -> Result<Self> {
        let mut dir =
            Self { chosen_limit, is_read_only: false, ..Self::at(root, namespace, is_shared) };
        dir.lay_out()?;
        dir.is_on_network = os::is_on_network(&dir.ours);
        Ok(dir)
    }

    /// Opens the folder to look at it. One that does not exist counts as empty.
    pub fn open_read_only(root: &Path, namespace: Option<&str>, is_shared: bool) -> Result<Self> {
        let mut dir = Self::at(root, namespace, is_shared);
        for (path, found) in [(root, root.metadata()), (&dir.ours, dir.ours.symlink_metadata())] {
            if !found.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
                dir.check_trust(path, &found.at(path)?)?;
            }
        }
        dir.is_on_network = os::is_on_network(&dir.ours);
        Ok(dir)
    }

    /// Opens somebody else's cache for its entries alone.
    pub fn open_prebuilt(root: &Path, namespace: Option<&str>) -> Result<Self> {
        let dir = Self::at(root, namespace, true);
        let entries = dir.bucket(Bucket::Entries);
        // Asks for the right to enter, which a missing entry would not tell from a miss.
        fs::metadata(entries.join(".")).at(&entries)?;
        Ok(dir)
    }

    /// The namespaces in `root` that hold any of `buckets`' files. `None` stands for the part
    /// without a name, and comes first.
    pub fn namespaces(root: &Path, buckets: &[Bucket]) -> Vec<Option<String>> {
        let prefix = format!("{}.", our_name(None));
        let folders = fs::read_dir(root).into_iter().flatten().flatten();
        let named = folders
            .filter_map(|folder| Some(folder.file_name().to_str()?.strip_prefix(&prefix)?.into()));
        let mut names: Vec<Option<String>> = named.map(Some).chain([None]).collect();
        names.retain(|name| {
            let dir = Self::at(root, name.as_deref(), true);
            buckets.iter().any(|&bucket| dir.list(bucket).next().is_some())
        });
        names.sort();
        names
    }

    fn at(root: &Path, namespace: Option<&str>, is_shared: bool) -> Self {
        let (ours, root) = (root.join(our_name(namespace)), root.to_owned());
        Self { root, ours, chosen_limit: None, is_shared, is_on_network: false, is_read_only: true }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Whether the folder is still there. Any write would make it anew.
    pub fn exists(&self) -> bool {
        self.ours.exists()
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

    /// The files in `bucket` that are ours by their name. Links are not followed.
    pub fn list(&self, bucket: Bucket) -> impl Iterator<Item = Listed> {
        children(&self.bucket(bucket)).filter_map(|file| {
            let key = Digest::parse(file.file_name().to_str()?)?;
            Listed::new(key, &file.metadata().ok()?)
        })
    }

    /// Describes one file as a listing does.
    pub fn stat(&self, bucket: Bucket, key: Key) -> Option<Listed> {
        Listed::new(key, &fs::symlink_metadata(self.path(bucket, key)).ok()?)
    }

    pub fn remove(&self, bucket: Bucket, key: Key) {
        // Most often the file is gone already. If it cannot go, it fails its checks again next
        // time.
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
        if self.is_shared {
            os::share_like(path, &self.root);
        }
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
                    let _ = write_file(&tagged.join("CACHEDIR.TAG"), CACHEDIR_TAG.as_bytes());
                }
                fs::symlink_metadata(&self.ours)
            }
            found => found,
        };
        self.check_trust(&self.ours, &ours.at(&self.ours)?)
    }

    /// Whoever can write to the folder can run code in the application.
    fn check_trust(&self, path: &Path, metadata: &Metadata) -> Result<()> {
        let refuse =
            |problem: &str| Err(Error::unavailable(format!("{} {problem}", path.display())));
        if !metadata.is_dir() {
            return refuse("is not a folder");
        }
        if self.is_shared {
            return Ok(());
        }
        let access = os::access(path, metadata).at(path)?;
        if access.is_writable_by_others {
            let remedy = os::HOW_TO_MAKE_PRIVATE;
            refuse(&format!("can be written by other users ({remedy}, or allow a shared folder)"))
        } else if access.belongs_to_another_user {
            refuse("belongs to another user (choose your own, or allow a shared folder)")
        } else {
            Ok(())
        }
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

/// What is in `folder`, unless that is a link.
pub(super) fn children(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    let is_real = fs::symlink_metadata(folder).is_ok_and(|metadata| metadata.is_dir());
    is_real.then(|| fs::read_dir(folder).ok()).flatten().into_iter().flatten().flatten()
}
