//! NVIDIA's driver. Its own binary is PTX, which still needs assembling, so the machine code is taken
//! from the file in which the driver caches it.
//!
//! Neither that file nor loading machine code is documented. As seen in driver 580, the file is a
//! header, a key that holds the PTX and its options, and an ELF image to the end. Anything else gives
//! no image, which leaves the PTX.

use std::path::{Path, PathBuf};
use std::{fs, slice};

use memchr::memmem;

use super::vendor::{MachineCode, PLAIN, Vendor};
use crate::cl::ProgramHandle;
use crate::{Context, Device, Error, Result};

pub(super) const VENDORS: &[Vendor] = &[Vendor {
    platform: "NVIDIA",
    libraries: "libnvidia-opencl*",
    keyed_files: "libnvidia-nvvm.so.4 libnvidia-ptxjitcompiler.so.1",
    unkeyed_files: "libnvidia-nvvm70.so.4 libnvidia-gpucomp.so.VERSION",
    machine_code: Some(MachineCode { find: find_image, test: test_driver }),
    cache_variable: "CUDA_CACHE_PATH",
    cache_switches: &[("CUDA_CACHE_DISABLE", "0"), ("CUDA_CACHE_MAXSIZE", "1073741824")],
    empty_cache,
    useful_workers: 6,
    ..PLAIN
}];

const ELF_MACHINE_CUDA: [u8; 2] = 190_u16.to_le_bytes();

const TEST_ITEMS: usize = 256;
const TEST_GROUP: usize = 64;
/// The test kernel uses what the driver must set up around the code: constants, local memory and
/// work-item ids.
const TEST_SOURCE: &str = "
constant uint primes[4] = {2, 3, 5, 7};
kernel void probe(global uint *out) {
    local uint shared[64];
    const uint me = get_local_id(0);
    shared[me] = get_global_id(0) * primes[me & 3] + get_num_groups(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_global_id(0)] = shared[63 - me] ^ as_uint((me + 1.0f) / get_global_size(0));
}";

fn empty_cache(cache: &Path) -> bool {
    cached_files(cache).try_for_each(fs::remove_file).is_ok()
}

/// The files two folders down. Only the driver's index lies higher.
fn cached_files(cache: &Path) -> impl Iterator<Item = PathBuf> {
    let children = |folder: PathBuf| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|child| child.path())
    };
    children(cache.to_owned()).flat_map(children).flat_map(children)
}

/// The one image that the driver has made of `ptx`.
fn find_image(cache: &Path, ptx: &[u8]) -> Option<Vec<u8>> {
    let ptx = &ptx[..memchr::memchr(0, ptx).unwrap_or(ptx.len())];
    let mut images =
        cached_files(cache).filter_map(|file| Some(image_of(&fs::read(file).ok()?, ptx)?.to_vec()));
    images.next().filter(|_| images.next().is_none())
}

fn image_of<'a>(file: &'a [u8], ptx: &[u8]) -> Option<&'a [u8]> {
    let (_tag, rest) = file.split_first_chunk::<4>()?;
    let (key_length, rest) = rest.split_first_chunk()?;
    let (image_length, rest) = rest.split_first_chunk()?;
    let (_hash, rest) = rest.split_first_chunk::<8>()?;
    let (key, image) = rest.split_at_checked(u64::from_le_bytes(*key_length) as usize)?;

    let is_whole_ptx = |at| key.get(at + ptx.len()) == Some(&0);
    let is_image = image.len() as u64 == u64::from_le_bytes(*image_length)
        && image.starts_with(b"\x7fELF")
        && image.get(18..20)? == ELF_MACHINE_CUDA;
    (is_image && !ptx.is_empty() && memmem::find(key, ptx).is_some_and(is_whole_ptx))
        .then_some(image)
}

fn test_driver(cache: &Path, context: &Context, device: &Device) -> Result<bool> {
    let devices = slice::from_ref(device);
    let launch = |program: &ProgramHandle| {
        program.kernel("probe")?.launch_on_words(context, device, TEST_ITEMS, TEST_GROUP)
    };
    let is_empty = empty_cache(cache);
    let source = ProgramHandle::from_source(context, TEST_SOURCE.as_bytes())?;
    source.build(devices, c"")?;
    let ptx = source.binaries(devices).map_err(Error::unavailable)?.pop().unwrap_or_default();
    let expected = launch(&source)?;

    let Some(image) = find_image(cache, &ptx).filter(|_| is_empty) else { return Ok(false) };
    let loaded = ProgramHandle::from_binaries(context, &[(device, &image)]);
    let found = loaded.and_then(|loaded| loaded.build(devices, c"").and_then(|()| launch(&loaded)));
    Ok(found.is_ok_and(|found| found == expected && !found.contains(&0)))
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
