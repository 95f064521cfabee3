//! Takes the machine code from the file in which the driver caches it.
//!
//! The format is not documented. As seen in driver 580, a file is a header, a key that holds the
//! PTX and its options, and an ELF image to the end. Anything else gives no image.

use std::fs;
use std::path::{Path, PathBuf};

use memchr::memmem;

use crate::store::frame::Fields;
use crate::worker;

const ELF_MACHINE_CUDA: [u8; 2] = 190_u16.to_le_bytes();

/// Watches the driver's cache, which in this worker is a folder of its own, during one compile.
pub(crate) struct Harvest {
    /// `None` if there is no such folder, or it could not be emptied.
    folder: Option<&'static Path>,
}

impl Harvest {
    /// Empties the folder, so that all in it afterwards comes from this compile and its options.
    pub fn begin() -> Self {
        let mut harvest = Self { folder: worker::scratch() };
        if harvest.files().iter().try_for_each(fs::remove_file).is_err() {
            harvest.folder = None;
        }
        harvest
    }

    pub fn has_folder(&self) -> bool {
        self.folder.is_some()
    }

    /// The one image that the driver made of `ptx`.
    pub fn image(&self, ptx: &[u8]) -> Option<Vec<u8>> {
        let ptx = &ptx[..memchr::memchr(0, ptx).unwrap_or(ptx.len())];
        let files = self.files();
        let mut images =
            files.iter().filter_map(|file| Some(image_of(&fs::read(file).ok()?, ptx)?.to_vec()));
        images.next().filter(|_| images.next().is_none())
    }

    /// The files two folders down. Only the driver's index lies higher.
    fn files(&self) -> Vec<PathBuf> {
        let children = |folder: PathBuf| {
            fs::read_dir(folder).into_iter().flatten().flatten().map(|child| child.path())
        };
        let root = self.folder.map(Path::to_owned).into_iter();
        root.flat_map(children).flat_map(children).flat_map(children).collect()
    }
}

fn image_of<'a>(file: &'a [u8], ptx: &[u8]) -> Option<&'a [u8]> {
    let mut fields = Fields(file);
    let _tag: [u8; 4] = fields.take().ok()?;
    let key_length = u64::from_le_bytes(fields.take().ok()?);
    let image_length = u64::from_le_bytes(fields.take().ok()?);
    let _hash: [u8; 8] = fields.take().ok()?;
    let (key, image) = fields.0.split_at_checked(key_length as usize)?;

    let is_whole_ptx = |at| key.get(at + ptx.len()) == Some(&0);
    let is_image = image.len() as u64 == image_length
        && image.starts_with(b"\x7fELF")
        && image.get(18..20)? == ELF_MACHINE_CUDA;
    (is_image && !ptx.is_empty() && memmem::find(key, ptx).is_some_and(is_whole_ptx))
        .then_some(image)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_image_of_our_ptx_is_taken() {
        let image = [&b"\x7fELF"[..], &[0; 14], &ELF_MACHINE_CUDA, b"code"].concat();
        let key = b"sm_90.entry k\0 -pic=false";
        let lengths = [key.len() as u64, image.len() as u64].map(u64::to_le_bytes);
        let file = [b"A\0\0\0", lengths.as_flattened(), &[0; 8], key, &image].concat();

        assert_eq!(image_of(&file, b".entry k"), Some(&image[..]));
        assert_eq!(image_of(&file, b".entry"), None);
        assert_eq!(image_of(&file, b".entry other"), None);
        assert!((0..file.len()).all(|length| image_of(&file[..length], b".entry k").is_none()));
    }
}
