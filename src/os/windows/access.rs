//! Who may write to a file or folder, by its owner and its access list.
//!
//! Users and groups go by their SIDs, in the form of text.

use std::ffi::c_void;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{self, Path};
use std::sync::OnceLock;
use std::{fs, ptr, slice};

use windows_sys::Win32::Foundation::{GENERIC_ALL, GENERIC_WRITE, HANDLE, LocalFree};
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW, SDDL_REVISION_1,
};
use windows_sys::Win32::Security::{
    ACCESS_ALLOWED_ACE, ACL, DACL_SECURITY_INFORMATION, GetAce, GetFileSecurityW,
    GetSecurityDescriptorDacl, GetSecurityDescriptorOwner, GetTokenInformation,
    OWNER_SECURITY_INFORMATION, PSID, SECURITY_ATTRIBUTES, SetFileSecurityW, TOKEN_USER, TokenUser,
};
use windows_sys::Win32::Storage::FileSystem::{
    CreateDirectoryW, DELETE, FILE_APPEND_DATA, FILE_DELETE_CHILD, FILE_WRITE_DATA, WRITE_DAC,
    WRITE_OWNER,
};

use super::{check, wide};
use crate::os::Access;

pub(crate) const HOW_TO_MAKE_PRIVATE: &str =
    "take their right away, choose a folder in your profile";

const OWNER: &str = "S-1-3-4";
const EVERYONE: &str = "S-1-1-0";
/// Everyone, and then those who are interactive, anonymous, authenticated, users or guests.
const ALL_USERS: [&str; 6] =
    [EVERYONE, "S-1-5-4", "S-1-5-7", "S-1-5-11", "S-1-5-32-545", "S-1-5-32-546"];
/// The system, administrators and Windows's installer, who can do anything, and two names for the owner.
const TRUSTED: [&str; 5] = [
    "S-1-5-18",
    "S-1-5-32-544",
    "S-1-5-80-956008885-3418522649-1831038044-1853292631-2271478464",
    "S-1-3-0",
    OWNER,
];
/// Packaged applications. A right of theirs counts only together with their user's.
const PACKAGES: &str = "S-1-15-";
const WRITING: u32 = FILE_WRITE_DATA
    | FILE_APPEND_DATA
    | FILE_DELETE_CHILD
    | DELETE
    | WRITE_DAC
    | WRITE_OWNER
    | GENERIC_WRITE
    | GENERIC_ALL;

pub(crate) fn access(path: &Path, _: &Metadata) -> io::Result<Access> {
    let mut descriptor = descriptor(path, OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION)?;
    let descriptor = descriptor.as_mut_ptr().cast();
    let (mut owner, mut list, mut is_present, mut is_default) =
        (ptr::null_mut(), ptr::null_mut(), 0, 0);
    // SAFETY: the descriptor is Windows's own, and the pointers that come back lead into it.
    let (owner, grants) = unsafe {
        check(GetSecurityDescriptorOwner(descriptor, &raw mut owner, &raw mut is_default))?;
        check(GetSecurityDescriptorDacl(
            descriptor,
            &raw mut is_present,
            &raw mut list,
            &raw mut is_default,
        ))?;
        // A disk that keeps no owners and no lists, such as one with FAT, is open to all.
        let owner = if owner.is_null() { EVERYONE.to_owned() } else { spell(owner)? };
        (
            owner,
            if list.is_null() { vec![(EVERYONE.to_owned(), GENERIC_ALL)] } else { grants(list)? },
        )
    };
    Ok(judge(this_user()?, &owner, &grants))
}

/// Denials are left out, which errs on the safe side. What a folder grants only to the files in
/// it counts too.
fn judge(user: &str, owner: &str, grants: &[(String, u32)]) -> Access {
    let is_stranger =
        |who: &str| who != user && !TRUSTED.contains(&who) && !who.starts_with(PACKAGES);
    let mut writers =
        grants.iter().filter(|(_, rights)| rights & WRITING != 0).map(|(who, _)| &**who);
    Access {
        is_writable_by_others: writers.clone().any(is_stranger),
        is_writable_by_all: writers.any(|who| ALL_USERS.contains(&who)),
        belongs_to_another_user: is_stranger(owner),
    }
}

/// Creates the folder, and those above it, for this user, the system and administrators alone.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    if let Some(parent) =
        path.parent().filter(|parent| !parent.as_os_str().is_empty() && !parent.is_dir())
    {
        create_private_folder(parent)?;
    }
    // P: nothing is inherited. OICI: this passes on to files and folders. FA: all rights. The owner is
    // named too, because a file server may know this user by another SID.
    let grants = ["SY", "BA", OWNER, this_user()?].map(|who| format!("(A;OICI;FA;;;{who})"));
    let text = wide(format!("D:P{}", grants.concat()));
    let name = long_name(path)?;
    let mut attributes = SECURITY_ATTRIBUTES {
        nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
        ..Default::default()
    };
    // SAFETY: the strings end in a NUL, and the descriptor is freed once, after its use.
    let created = unsafe {
        let descriptor = &raw mut attributes.lpSecurityDescriptor;
        check(ConvertStringSecurityDescriptorToSecurityDescriptorW(
            text.as_ptr(),
            SDDL_REVISION_1,
            descriptor,
            ptr::null_mut(),
        ))?;
        let created = check(CreateDirectoryW(name.as_ptr(), &raw const attributes));
        LocalFree(*descriptor);
        created
    };
    created.or_else(|error| {
        if error.kind() == ErrorKind::AlreadyExists && path.is_dir() { Ok(()) } else { Err(error) }
    })
}

/// Opens a new folder to those whom `model` is open to. A file takes after its folder by itself.
pub(crate) fn share_like(path: &Path, model: &Path) {
    if path.is_dir()
        && let (Ok(name), Ok(mut list)) =
            (long_name(path), descriptor(model, DACL_SECURITY_INFORMATION))
    {
        // SAFETY: the name ends in a NUL, and the descriptor is Windows's own. The call fails for
        // what another user made, who has shared it already.
        unsafe {
            SetFileSecurityW(name.as_ptr(), DACL_SECURITY_INFORMATION, list.as_mut_ptr().cast())
        };
    }
}

/// A bundle takes after its folder.
pub(crate) fn publish(_: &File) -> io::Result<()> {
    Ok(())
}

/// The path, in a form that may be longer than Windows's usual limit.
fn long_name(path: &Path) -> io::Result<Vec<u16>> {
    let path = path::absolute(path)?;
    let long = path.parent().zip(path.file_name()).filter(|_| path.as_os_str().len() > 240);
    Ok(wide(match long {
        Some((parent, name)) => fs::canonicalize(parent)?.join(name),
        None => path,
    }))
}

fn descriptor(path: &Path, parts: u32) -> io::Result<Vec<u64>> {
    let name = long_name(path)?;
    // SAFETY: the name ends in a NUL, and `ask` passes a buffer of the size that it names.
    ask(|buffer, room, size| unsafe { GetFileSecurityW(name.as_ptr(), parts, buffer, room, size) })
}

fn this_user() -> io::Result<&'static str> {
    /// Stands for this process's own token, and needs no closing.
    const OWN_TOKEN: HANDLE = ptr::without_provenance_mut(-4_isize as usize);
    static USER: OnceLock<String> = OnceLock::new();
    // SAFETY: `ask` passes a buffer of the size that it names, and the reply holds its own SID.
    let find = || unsafe {
        let reply = ask(|buffer, room, size| {
            GetTokenInformation(OWN_TOKEN, TokenUser, buffer, room, size)
        })?;
        spell((*reply.as_ptr().cast::<TOKEN_USER>()).User.Sid)
    };
    match USER.get() {
        Some(user) => Ok(user),
        None => find().map(|user| USER.get_or_init(|| user).as_str()),
    }
}

/// Makes a call that fills a buffer, or else says how large the buffer must be.
fn ask(call: impl Fn(*mut c_void, u32, *mut u32) -> i32) -> io::Result<Vec<u64>> {
    let (mut buffer, mut size) = (vec![0_u64; 128], 0);
    loop {
        let room = size_of_val(&buffer[..]) as u32;
        match check(call(buffer.as_mut_ptr().cast(), room, &raw mut size)) {
            Err(_) if size > room => buffer.resize(size.div_ceil(8) as usize, 0),
            result => return result.map(|()| buffer),
        }
    }
}

/// Who is allowed what.
///
/// # Safety
/// `list` must be a valid access list.
unsafe fn grants(list: *const ACL) -> io::Result<Vec<(String, u32)>> {
    // The kinds of entry that allow something on a file: always, or on a condition.
    const ALLOWING: [u8; 2] = [0, 9];
    let mut grants = Vec::new();
    // SAFETY: the caller vouches for the list. Both kinds have their rights and SID in one place.
    unsafe {
        for index in 0..(*list).AceCount {
            let mut entry = ptr::null_mut();
            check(GetAce(list, index.into(), &raw mut entry))?;
            let entry = entry.cast::<ACCESS_ALLOWED_ACE>();
            if ALLOWING.contains(&(*entry).Header.AceType) {
                grants.push((spell((&raw mut (*entry).SidStart).cast())?, (*entry).Mask));
            }
        }
    }
    Ok(grants)
}

/// # Safety
/// `sid` must be valid.
unsafe fn spell(sid: PSID) -> io::Result<String> {
    let mut text = ptr::null_mut();
    // SAFETY: the call allocates a string that ends in a NUL, which is freed once, after its use.
    unsafe {
        check(ConvertSidToStringSidW(sid, &raw mut text))?;
        let length = (0..).take_while(|&at| *text.add(at) != 0).count();
        let spelled = String::from_utf16_lossy(slice::from_raw_parts(text, length));
        LocalFree(text.cast());
        Ok(spelled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ME: &str = "S-1-5-21-1-2-3-1001";
    const COLLEAGUE: &str = "S-1-5-21-1-2-3-1002";
    const READING: u32 = 0x0012_00A9;
    const MODIFYING: u32 = 0x0013_01BF;

    /// Whether others may write, whether all may, and whether another user owns it.
    fn judged(owner: &str, who: &str, rights: u32) -> [bool; 3] {
        let access = judge(ME, owner, &[(ME.to_owned(), GENERIC_ALL), (who.to_owned(), rights)]);
        [access.is_writable_by_others, access.is_writable_by_all, access.belongs_to_another_user]
    }

    #[test]
    fn only_a_strangers_right_to_change_something_counts() {
        assert_eq!(judged(ME, "S-1-5-11", READING), [false; 3]);
        assert_eq!(judged("S-1-5-32-544", "S-1-5-18", GENERIC_ALL), [false; 3]);
        assert_eq!(judged(ME, "S-1-15-3-4096", GENERIC_ALL), [false; 3]);
        // What a new folder directly on a drive inherits.
        assert_eq!(judged(ME, "S-1-5-11", MODIFYING), [true, true, false]);
        assert_eq!(judged(ME, COLLEAGUE, WRITE_DAC), [true, false, false]);
        assert_eq!(judged(COLLEAGUE, COLLEAGUE, READING), [false, false, true]);
    }
}
