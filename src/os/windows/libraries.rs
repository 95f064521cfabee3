//! Asks Windows what is loaded.

use std::ffi::{CStr, OsString, c_void};
use std::os::windows::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{env, ptr};

use windows_sys::Win32::Foundation::HMODULE;
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN,
    GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT, GetModuleFileNameW, GetModuleHandleExW,
    GetModuleHandleW, GetProcAddress,
};
use windows_sys::Win32::System::ProcessStatus::K32EnumProcessModules;
use windows_sys::Win32::System::Threading::GetCurrentProcess;

use crate::os::Library;

fn module_holding(address: usize) -> Option<HMODULE> {
    let flags =
        GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    let mut module = ptr::null_mut();
    // SAFETY: with these flags the address is only compared, and no reference is taken.
    let found =
        unsafe { GetModuleHandleExW(flags, ptr::without_provenance(address), &raw mut module) };
    (found != 0).then_some(module)
}

/// Keeps the library that holds `address` loaded for the life of the process.
pub(crate) fn keep_loaded(address: *const c_void) {
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    // SAFETY: with these flags the address is only compared.
    unsafe { GetModuleHandleExW(flags, address.cast(), &mut ptr::null_mut()) };
}

/// A loaded DLL cannot be overwritten, so its file stands for it.
pub(crate) fn driver_libraries(
    addresses: &[usize],
    _: impl Fn(&[u8]) -> bool,
) -> Option<Vec<Library>> {
    Some(vec![library(addresses.iter().find_map(|&address| module_holding(address))?)?])
}

/// Why [`driver_libraries`] has found nothing.
pub(crate) fn why_no_driver() -> &'static str {
    if libraries_exporting(c"wine_get_version").is_empty() {
        return "the driver's library cannot be found";
    }
    "Wine's own opencl.dll passes calls to a driver outside Windows, whose files cannot be \
     examined; use a Windows driver and its OpenCL.dll"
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

pub(crate) fn library_paths(name: &str, _: Vec<PathBuf>, _: Vec<PathBuf>) -> Vec<PathBuf> {
    let system = env::var_os("SystemRoot").map(|root| Path::new(&root).join("System32"));
    system.map(|folder| folder.join(name)).into_iter().collect()
}
