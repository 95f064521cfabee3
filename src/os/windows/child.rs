//! Starts a worker. `std::process` would give it every handle that the application has marked
//! inheritable, and so keep the application's pipes open for as long as the worker lives.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::ExitStatusExt;
use std::process::ExitStatus;
use std::{env, io, ptr};

use windows_sys::Win32::Foundation::{
    HANDLE, HANDLE_FLAG_INHERIT, SetHandleInformation, WAIT_TIMEOUT,
};
use windows_sys::Win32::Storage::FileSystem::SearchPathW;
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW, CREATE_UNICODE_ENVIRONMENT, CreateProcessW,
    DeleteProcThreadAttributeList, EXTENDED_STARTUPINFO_PRESENT, GetExitCodeProcess,
    InitializeProcThreadAttributeList, PROC_THREAD_ATTRIBUTE_HANDLE_LIST, PROCESS_INFORMATION,
    STARTF_USESTDHANDLES, STARTUPINFOEXW, TerminateProcess, UpdateProcThreadAttribute,
    WaitForSingleObject,
};

use super::{check, wide};
use crate::os::{Invocation, Output};

pub(crate) struct Child(OwnedHandle);

/// Returns the worker, and its input, output and error output. `argument` must need no quotes.
pub(crate) fn spawn_worker(
    invocation: &Invocation,
    argument: &str,
    environment: &[(OsString, OsString)],
) -> io::Result<(Child, [File; 3])> {
    let executable = find(invocation.executable.as_os_str())?;
    let mut line = wide("\"");
    line.splice(1.., executable.iter().copied().take_while(|&unit| unit != 0));
    line.extend(wide(format!("\" {argument}")));

    let (their_input, input) = io::pipe()?;
    let (output, their_output) = io::pipe()?;
    let (errors, their_errors) = io::pipe()?;
    let theirs =
        [their_input.as_raw_handle(), their_output.as_raw_handle(), their_errors.as_raw_handle()];
    let child = create(&executable, &mut line, &environment_block(environment), &theirs)?;
    let pipes: [OwnedHandle; 3] = [input.into(), output.into(), errors.into()];
    Ok((child, pipes.map(File::from)))
}

/// A bare name is looked for in `PATH`, and not in the working directory as Windows would.
fn find(executable: &OsStr) -> io::Result<Vec<u16>> {
    let folders = wide(env::var_os("PATH").filter(|path| !path.is_empty()).unwrap_or("NUL".into()));
    let (name, ending, mut found) = (wide(executable), wide(".exe"), vec![0; 32_768]);
    // SAFETY: the strings end in a NUL, and the buffer is as long as the call is told.
    check(unsafe {
        let (room, found) = (found.len() as u32, found.as_mut_ptr());
        SearchPathW(folders.as_ptr(), name.as_ptr(), ending.as_ptr(), room, found, ptr::null_mut())
    } as i32)?;
    Ok(found)
}

/// Windows wants the variables sorted, whatever their case. Of two with one name, the last counts.
fn environment_block(environment: &[(OsString, OsString)]) -> Vec<u16> {
    let by_name = environment.iter().map(|variable| (variable.0.to_ascii_uppercase(), variable));
    let mut block = Vec::new();
    for (name, value) in std::collections::BTreeMap::from_iter(by_name).into_values() {
        block.extend(name.encode_wide().chain("=".encode_utf16()).chain(wide(value)));
    }
    block.extend([0, 0]);
    block
}

/// `handles` become the standard three, and are all that the new process inherits.
fn create(
    executable: &[u16],
    line: &mut [u16],
    environment: &[u16],
    handles: &[HANDLE; 3],
) -> io::Result<Child> {
    const FLAGS: u32 = CREATE_NO_WINDOW
        | CREATE_NEW_PROCESS_GROUP
        | CREATE_UNICODE_ENVIRONMENT
        | EXTENDED_STARTUPINFO_PRESENT;

    let mut startup = STARTUPINFOEXW::default();
    let plain = &mut startup.StartupInfo;
    (plain.cb, plain.dwFlags) = (size_of::<STARTUPINFOEXW>() as u32, STARTF_USESTDHANDLES);
    [plain.hStdInput, plain.hStdOutput, plain.hStdError] = *handles;
    let mut created = PROCESS_INFORMATION::default();
    // SAFETY: the handles are open and ours, and the strings end in a NUL. The list has the size
    // that Windows has asked for, and is deleted only after its last use. A process that has been
    // created comes with two handles that are ours to close.
    unsafe {
        for &handle in handles {
            check(SetHandleInformation(handle, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT))?;
        }
        let mut size = 0;
        InitializeProcThreadAttributeList(ptr::null_mut(), 1, 0, &raw mut size);
        let mut room = vec![0_u64; size.div_ceil(8)];
        startup.lpAttributeList = room.as_mut_ptr().cast();
        check(InitializeProcThreadAttributeList(startup.lpAttributeList, 1, 0, &raw mut size))?;
        let listed = check(UpdateProcThreadAttribute(
            startup.lpAttributeList,
            0,
            PROC_THREAD_ATTRIBUTE_HANDLE_LIST as usize,
            handles.as_ptr().cast(),
            size_of_val(handles),
            ptr::null_mut(),
            ptr::null(),
        ));
        let started = listed.and_then(|()| {
            check(CreateProcessW(
                executable.as_ptr(),
                line.as_mut_ptr(),
                ptr::null(),
                ptr::null(),
                true.into(),
                FLAGS,
                environment.as_ptr().cast(),
                ptr::null(),
                (&raw const startup).cast(),
                &raw mut created,
            ))
        });
        DeleteProcThreadAttributeList(startup.lpAttributeList);
        started?;
        drop(OwnedHandle::from_raw_handle(created.hThread));
        Ok(Child(OwnedHandle::from_raw_handle(created.hProcess)))
    }
}

impl Child {
    pub fn note_greeting(&mut self) -> bool {
        true
    }

    pub fn status(&mut self, _: &Output) -> Option<ExitStatus> {
        let (process, mut code) = (self.0.as_raw_handle(), 0);
        // SAFETY: the handle is that of a process, and the call writes one number.
        let has_ended = unsafe {
            WaitForSingleObject(process, 0) != WAIT_TIMEOUT
                && GetExitCodeProcess(process, &raw mut code) != 0
        };
        has_ended.then(|| ExitStatus::from_raw(code))
    }

    pub fn kill(&mut self) {
        // SAFETY: the handle is that of a process.
        unsafe { TerminateProcess(self.0.as_raw_handle(), 1) };
    }

    pub fn reap(&mut self) -> bool {
        true
    }
}

/// Here nothing is added to what the worker prints.
pub(crate) fn split_report(output: &[u8]) -> (&[u8], Option<ExitStatus>) {
    (output, None)
}

/// Windows has no way to let a user start one chosen program with the rights of another.
pub(crate) fn has_own_user_as_caller() -> bool {
    true
}
