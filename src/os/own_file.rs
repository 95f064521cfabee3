//! A descriptor that stays open between two calls of the application.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};

use super::descriptor_id;

/// Some applications close every descriptor, and then open their own files under the same numbers.
/// So this one is checked before each use, and before it is closed.
///
/// It is for pipes, and for files that keep their names. A deleted file's identity may pass to another.
pub(crate) struct OwnFile {
    /// The file, which is `None` only during `drop`.
    file: Option<File>,
    id: Option<u128>,
}

impl OwnFile {
    pub fn new(file: File) -> Self {
        Self { id: descriptor_id(&file), file: Some(file) }
    }

    /// A file that has no use but to show whether the application has closed our descriptors.
    #[cfg(feature = "remote")]
    pub fn sentinel() -> io::Result<Self> {
        #[cfg(unix)]
        use std::os::fd::OwnedFd as Owned;
        #[cfg(windows)]
        use std::os::windows::io::OwnedHandle as Owned;
        Ok(Self::new(Owned::from(io::pipe()?.0).into()))
    }

    pub fn get(&self) -> io::Result<&File> {
        let file = self.file.as_ref().filter(|file| descriptor_id(file) == self.id);
        file.ok_or(ErrorKind::BrokenPipe.into())
    }
}

impl Read for OwnFile {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.get()?.read(bytes)
    }
}

impl Write for &OwnFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.get()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for OwnFile {
    fn drop(&mut self) {
        if self.get().is_err() {
            std::mem::forget(self.file.take());
        }
    }
}
