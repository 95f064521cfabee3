//! Windows. Files inherit their folder's access list, and the default folder is private.

use std::ffi::{CStr, OsString};
use std::fs::{self, File, Metadata, OpenOptions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::windows::ffi::{OsStrExt, OsStringExt};
use std::os::windows::fs::{MetadataExt, OpenOptionsExt};
use std::os::windows::io::{AsHandle, AsRawHandle};
use std::os::windows::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, SystemTime};
use std::{env, io, ptr};

use windows_sys::Win32::Foundation::{FILETIME, HMODULE};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_OPEN_REPARSE_POINT, FILE_WRITE_ATTRIBUTES, GetDriveTypeW,
};
use windows_sys::Win32::System::Console::{STD_OUTPUT_HANDLE, SetStdHandle};
use windows_sys::Win32::System::Diagnostics::Debug::{
    SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX, SetErrorMode,
};
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
    GetModuleFileNameW, GetModuleHandleExW, GetModuleHandleW, GetProcAddress,
};
use windows_sys::Win32::System::ProcessStatus::K32EnumProcessModules;
use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW, GetCurrentProcess, GetCurrentThread,
    GetCurrentThreadStackLimits, GetProcessTimes, SetThreadPriority, THREAD_PRIORITY_BELOW_NORMAL,
    TerminateProcess,
};

use super::{Ending, Invocation, Library, OpenFile};

pub(crate) fn careful_options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.custom_flags(FILE_FLAG_OPEN_REPARSE_POINT);
    options
}

pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)
}

pub(crate) fn share_like(_: &Path, _: &Metadata) {}

pub(crate) fn publish(_: &File) -> io::Result<()> {
    Ok(())
}

pub(crate) fn is_writable_by_others(_: &Metadata) -> bool {
    false
}

pub(crate) fn is_writable_by_all(_: &Metadata) -> bool {
    false
}

pub(crate) fn belongs_to_another_user(_: &Metadata) -> bool {
    false
}

pub(crate) fn file_size_limit() -> u64 {
    u64::MAX
}

pub(crate) fn is_deleted(_: &File, path: &Path) -> bool {
    !path.exists()
}

pub(crate) fn file_id(path: &Path, _: &Metadata) -> u128 {
    let mut hasher = DefaultHasher::new();
    fs::canonicalize(path).as_deref().unwrap_or(path).hash(&mut hasher);
    hasher.finish().into()
}

pub(crate) fn change_stamp(metadata: &Metadata) -> u64 {
    metadata.last_write_time()
}

pub(crate) fn touch(_: &File, path: &Path) {
    let file = careful_options().access_mode(FILE_WRITE_ATTRIBUTES).open(path);
    let _ = file.and_then(|file| file.set_modified(SystemTime::now()));
}

pub(crate) fn is_on_network(path: &Path) -> bool {
    const DRIVE_REMOTE: u32 = 4;
    let Ok(path) = std::path::absolute(path) else { return true };
    let root = path.ancestors().last().unwrap_or(&path);
    let root: Vec<u16> = root.as_os_str().encode_wide().chain([0]).collect();
    // SAFETY: the path ends in a NUL.
    unsafe { GetDriveTypeW(root.as_ptr()) == DRIVE_REMOTE }
}

pub(crate) fn host_name() -> Vec<u8> {
    env::var_os("COMPUTERNAME").unwrap_or_default().into_encoded_bytes()
}

pub(crate) fn path_from_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

pub(crate) fn spell_folder(path: &Path) -> Option<String> {
    let text = path.to_str()?.replace('\\', "/");
    Some(if text.contains(' ') { format!("\"{text}\"") } else { text })
}

pub(crate) fn link_folder(folder: &Path, link: &Path) -> io::Result<()> {
    std::os::windows::fs::symlink_dir(std::path::absolute(folder)?, link)
}

fn module_holding(address: usize) -> Option<HMODULE> {
    let flags =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    let mut module = ptr::null_mut();
    // SAFETY: with these flags the address is only compared, and no reference is taken.
    let found =
        unsafe { GetModuleHandleExW(flags, ptr::without_provenance(address), &raw mut module) };
    (found != 0).then_some(module)
}

/// A loaded DLL cannot be overwritten, so its file stands for it.
pub(crate) fn driver_libraries(
    addresses: &[usize],
    _: impl Fn(&[u8]) -> bool,
) -> Option<Vec<Library>> {
    Some(vec![library(addresses.iter().find_map(|&address| module_holding(address))?)?])
}

fn library(module: HMODULE) -> Option<Library> {
    let mut name = vec![0; 32_768];
    // SAFETY: the buffer is as long as the call is told.
    let length = unsafe { GetModuleFileNameW(module, name.as_mut_ptr(), name.len() as u32) };
    let path = OsString::from_wide(name.get(..length as usize)?).into();
    Some(Library { path, loaded_head: Vec::new() })
}

/// Only ELF files are asked what they link to.
pub(crate) fn loaded_library(_: &str) -> Option<PathBuf> {
    None
}

/// The libraries that define `function`, in the order in which they were loaded.
pub(crate) fn libraries_exporting(function: &CStr) -> Vec<Library> {
    let (mut modules, mut size) = (vec![ptr::null_mut(); 4096], 0);
    let room = size_of_val(&modules[..]) as u32;
    // SAFETY: the buffer is as long as the call is told.
    unsafe {
        K32EnumProcessModules(GetCurrentProcess(), modules.as_mut_ptr(), room, &raw mut size)
    };
    modules.truncate(size as usize / size_of::<HMODULE>());
    // SAFETY: the name ends in a NUL, and a module that has been unloaded since gives an error.
    let exports =
        |&module: &HMODULE| unsafe { GetProcAddress(module, function.as_ptr().cast()) }.is_some();
    modules.into_iter().filter(exports).filter_map(library).collect()
}

pub(crate) fn is_part_of_executable() -> bool {
    // SAFETY: null asks for the executable.
    let executable = unsafe { GetModuleHandleW(ptr::null()) };
    module_holding((is_part_of_executable as *const ()).addr()) == Some(executable)
}

pub(crate) fn library_folders() -> Vec<PathBuf> {
    env::var_os("SystemRoot").map(|root| Path::new(&root).join("System32")).into_iter().collect()
}

pub(crate) fn is_set_uid() -> bool {
    false
}

pub(crate) fn own_invocation() -> io::Result<Invocation> {
    Ok(Invocation { executable: env::current_exe()?, arguments: Vec::new() })
}

pub(crate) fn stack_size() -> usize {
    let (mut low, mut high) = (0, 0);
    // SAFETY: the call writes the two addresses.
    unsafe { GetCurrentThreadStackLimits(&raw mut low, &raw mut high) };
    high - low
}

pub(crate) fn cpu_time() -> Duration {
    let mut times = [FILETIME::default(); 4];
    let [created, exited, kernel, user] = &mut times;
    // SAFETY: a process may always ask about itself, and the call writes the four times.
    unsafe { GetProcessTimes(GetCurrentProcess(), created, exited, kernel, user) };
    let ticks =
        |time: &FILETIME| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
    Duration::from_micros((ticks(kernel) + ticks(user)) / 10)
}

pub(crate) fn inheritable_files() -> Vec<OpenFile> {
    Vec::new()
}

pub(crate) fn release_files(_: &[OpenFile]) -> io::Result<()> {
    Ok(())
}

pub(crate) fn memory_size() -> u64 {
    let mut status =
        MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the structure states its own length.
    unsafe { GlobalMemoryStatusEx(&raw mut status) };
    status.ullTotalPhys
}

pub(crate) fn prepare_worker(command: &mut Command) {
    command.creation_flags(CREATE_NO_WINDOW | CREATE_NEW_PROCESS_GROUP);
}

pub(crate) fn detach_worker() -> io::Result<(File, File)> {
    unsafe extern "C" {
        fn _dup2(from: i32, to: i32) -> i32;
    }
    let requests = io::stdin().as_handle().try_clone_to_owned()?;
    let replies = io::stdout().as_handle().try_clone_to_owned()?;
    // SAFETY: standard error stays open for the life of the process. Standard output is moved
    // for the C runtime first, which closes the old handle, and then for Win32.
    unsafe {
        _dup2(2, 1);
        SetStdHandle(STD_OUTPUT_HANDLE, io::stderr().as_raw_handle());
        SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
    }
    Ok((requests.into(), replies.into()))
}

pub(crate) fn exit_now() -> ! {
    // SAFETY: a process may always end itself.
    unsafe { TerminateProcess(GetCurrentProcess(), 0) };
    std::process::abort()
}

/// Task Manager and `taskkill` leave status 1, and so does a compiler's fatal error.
pub(crate) fn ending(status: ExitStatus) -> Ending {
    if matches!(status.code(), Some(1 | -1)) { Ending::Unclear } else { Ending::Crashed }
}

pub(crate) fn block_broken_pipe() {}

pub(crate) fn lower_thread_priority() {
    // SAFETY: a thread may always lower its own priority.
    unsafe { SetThreadPriority(GetCurrentThread(), THREAD_PRIORITY_BELOW_NORMAL) };
}
