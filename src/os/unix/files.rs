use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{StatFs, Timespec, Timestamps, UTIME_NOW};
use rustix::process::{Resource, geteuid, getrlimit};

use crate::os::Access;

pub(crate) const HOW_TO_MAKE_PRIVATE: &str = "chmod go-w it";

/// Options that neither follow a link nor wait on a pipe, and create private files.
pub(crate) fn careful_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).mode(0o600);
    options
}

pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens a new file or folder to those whom `model`, a folder, is open to, whatever the umask.
pub(crate) fn share_like(path: &Path, model: &Path) {
    let Ok(model) = fs::metadata(model) else { return };
    let mask = if path.is_dir() { 0o2777 } else { 0o666 };
    // Fails for what another user made, who has shared it already.
    let _ = fs::set_permissions(path, Permissions::from_mode(model.mode() & mask));
}

/// Lets everyone read a finished bundle.
pub(crate) fn publish(file: &File) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(0o644))
}

pub(crate) fn access(_: &Path, metadata: &Metadata) -> io::Result<Access> {
    Ok(Access {
        is_writable_by_others: metadata.mode() & 0o022 != 0,
        is_writable_by_all: metadata.mode() & 0o002 != 0,
        belongs_to_another_user: metadata.uid() != 0 && metadata.uid() != geteuid().as_raw(),
    })
}

/// Here a file can be replaced while other processes have it open.
pub(crate) fn may_be_in_use(_: &io::Error) -> bool {
    false
}

/// The size past which a write kills the process: `ulimit -f`.
pub(crate) fn file_size_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// Whether an open file has lost its name.
pub(crate) fn is_deleted(file: &File, path: &Path) -> bool {
    // The link count would be cheaper, but NFS keeps a deleted open file under another name.
    let id = |metadata: Metadata| (metadata.dev(), metadata.ino());
    file.metadata().map(id).ok() != fs::symlink_metadata(path).map(id).ok()
}

/// Equal for two paths to one file.
pub(crate) fn file_id(_: &Path, metadata: &Metadata) -> u128 {
    u128::from(metadata.dev()) << 64 | u128::from(metadata.ino())
}

/// What a descriptor refers to. `None` if it is closed.
pub(crate) fn descriptor_id(file: &File) -> Option<u128> {
    file.metadata().ok().map(|metadata| file_id(Path::new(""), &metadata))
}

/// Changes whenever the file is written, even if its modification time is put back.
pub(crate) fn change_stamp(metadata: &Metadata) -> u64 {
    (metadata.ctime() as u64).wrapping_mul(1_000_000_000).wrapping_add(metadata.ctime_nsec() as u64)
}

/// Sets the modification time to now, which any user who may write the file may do.
pub(crate) fn touch(file: &File, _: &Path) {
    let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
    let _ = rustix::fs::futimens(file, &Timestamps { last_access: now, last_modification: now });
}

pub(crate) fn is_on_network(path: &Path) -> bool {
    rustix::fs::statfs(path).map_or(true, |status| is_network_type(&status))
}

#[cfg(target_os = "linux")]
fn is_network_type(status: &StatFs) -> bool {
    const NETWORK_TYPES: [u32; 14] = [
        0x0000_6969, // NFS
        0x0BD0_0BD0, // Lustre
        0x4750_4653, // GPFS
        0x1983_0326, // BeeGFS
        0x00C3_6400, // Ceph
        0xFF53_4D42, // CIFS
        0xFE53_4D42, // SMB2
        0x5346_414F, // AFS
        0x6B41_4653, // kAFS
        0xAAD7_AAEA, // PanFS
        0x0116_1970, // GFS2
        0x7461_636F, // OCFS2
        0x0102_1997, // 9P
        0x6573_5546, // FUSE, behind which there may be anything
    ];
    NETWORK_TYPES.contains(&(status.f_type as u32))
}

#[cfg(target_os = "macos")]
fn is_network_type(status: &StatFs) -> bool {
    status.f_flags & libc::MNT_LOCAL as u32 == 0
}

pub(crate) fn host_name() -> Vec<u8> {
    rustix::system::uname().nodename().to_bytes().to_vec()
}

/// What a compiler joins to each include folder, for the name in an `#include`.
pub(crate) fn header_path(name: &[u8]) -> PathBuf {
    path_from_bytes(name)
}

pub(crate) fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

/// A folder as every driver takes it after `-I`, unless its path needs a stand-in.
pub(crate) fn spell_folder(path: &Path) -> Option<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+@~".contains(c);
    let text = path.to_str()?;
    (text.chars().all(is_plain) && !text.starts_with('-')).then(|| text.to_owned())
}

pub(crate) fn link_folder(folder: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(std::path::absolute(folder)?, link)
}
