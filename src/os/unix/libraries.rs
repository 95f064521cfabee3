//! Asks the dynamic linker what is loaded.

use std::ffi::{CStr, c_int, c_void};
use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{env, ptr, slice};

use libc::{Elf64_Phdr, dl_phdr_info};

use super::path_from_bytes;
use crate::os::Library;

const DT_NEEDED: usize = 1;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_SONAME: usize = 14;
const DT_GNU_HASH: usize = 0x6FFF_FEF5;
/// Holds the ELF header, the program headers and, as a rule, the build id.
const HEAD_LENGTH: usize = 1024;

/// The library that holds one of `addresses`, then the libraries that it names as needed.
/// With no addresses there is no ICD loader, and the OpenCL library is the driver.
pub(crate) fn driver_libraries(
    addresses: &[usize],
    is_ignored: impl Fn(&[u8]) -> bool,
) -> Option<Vec<Library>> {
    let describe = |object: &Object<'_>| (object.library(), object.strings(DT_NEEDED));
    let holding = |&address: &usize| find(|object| object.holds(address).then(|| describe(object)));
    let (driver, needed) = match addresses {
        [] => find_named(b"libOpenCL.so.1", describe)?,
        _ => addresses.iter().find_map(holding)?,
    };
    let needed = needed.iter().filter(|name| !is_ignored(name));
    Some(
        [driver]
            .into_iter()
            .chain(needed.filter_map(|name| find_named(name, |object| object.library())))
            .collect(),
    )
}

pub(crate) fn loaded_library(name: &str) -> Option<PathBuf> {
    find_named(name.as_bytes(), |object| path_from_bytes(object.path))
}

/// The libraries that define `function`, in the order in which they were loaded.
pub(crate) fn libraries_exporting(function: &CStr) -> Vec<Library> {
    let mut found = Vec::new();
    find(|object| {
        found.extend(object.exports(function.to_bytes()).then(|| object.library()));
        None::<()>
    });
    found
}

/// Finds a library by its file name first, because reading every object's own name touches a page
/// of each.
fn find_named<T>(name: &[u8], describe: impl Fn(&Object<'_>) -> T) -> Option<T> {
    let has_file_name =
        |object: &Object<'_>| object.path.rsplit(|&byte| byte == b'/').next() == Some(name);
    let has_own_name =
        |object: &Object<'_>| object.strings(DT_SONAME).iter().any(|own| own == name);
    find(|object| has_file_name(object).then(|| describe(object)))
        .or_else(|| find(|object| has_own_name(object).then(|| describe(object))))
}

/// Whether this crate is linked into the executable, and not into a shared library.
pub(crate) fn is_part_of_executable() -> bool {
    // The executable comes first.
    find(|object| Some(object.holds((is_part_of_executable as *const ()).addr()))) == Some(true)
}

/// Where the dynamic linker looks for the library `name`, in its order, for a caller that names these
/// folders.
pub(crate) fn library_paths(
    name: &str,
    rpath: Vec<PathBuf>,
    runpath: Vec<PathBuf>,
) -> Vec<PathBuf> {
    let chosen = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let chosen = env::split_paths(&chosen).filter(|path| path.is_absolute());
    let named = rpath.into_iter().chain(chosen).chain(runpath).map(|folder| folder.join(name));
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let system = ["/usr/local/lib", &multiarch, "/usr/lib64", "/usr/lib"];
    named
        .chain(listed_paths(name))
        .chain(system.map(|folder| Path::new(folder).join(name)))
        .collect()
}

/// The 64-bit libraries of this name that `ldconfig` has found, in the folders of `ld.so.conf` too.
fn listed_paths(name: &str) -> Vec<PathBuf> {
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let ending = format!("/{name}\0");
    let path = |at: usize| {
        let start = memchr::memrchr(0, &cache[..at])? + 1;
        let path = path_from_bytes(&cache[start..at + ending.len() - 1]);
        let mut head = [0; 5];
        File::open(&path).and_then(|mut file| file.read_exact(&mut head)).ok()?;
        (head == *b"\x7fELF\x02").then_some(path)
    };
    memchr::memmem::find_iter(&cache, &ending).filter_map(path).collect()
}

/// A loaded object, which the dynamic linker keeps loaded for `'a`.
struct Object<'a> {
    path: &'a [u8],
    bias: usize,
    headers: &'a [Elf64_Phdr],
}

impl Object<'_> {
    fn range(&self, header: &Elf64_Phdr) -> Range<usize> {
        let start = self.bias.wrapping_add(header.p_vaddr as usize);
        start..start.wrapping_add(header.p_memsz as usize)
    }

    fn readable(&self) -> impl Iterator<Item = &Elf64_Phdr> {
        let is_readable =
            |h: &&Elf64_Phdr| h.p_type == libc::PT_LOAD && h.p_flags & libc::PF_R != 0;
        self.headers.iter().filter(is_readable)
    }

    fn holds(&self, address: usize) -> bool {
        self.readable().any(|header| self.range(header).contains(&address))
    }

    fn library(&self) -> Library {
        let is_head = |h: &&Elf64_Phdr| h.p_offset == 0 && h.p_flags & libc::PF_W == 0;
        let loaded_head = self.readable().find(is_head).map_or_else(Vec::new, |header| {
            let start = ptr::with_exposed_provenance::<u8>(self.range(header).start);
            // SAFETY: the segment is mapped, readable and never written, and is this long.
            unsafe { slice::from_raw_parts(start, HEAD_LENGTH.min(header.p_filesz as usize)) }
                .to_vec()
        });
        Library { path: path_from_bytes(self.path), loaded_head }
    }

    /// The values that the dynamic section has under `tag`.
    fn values(&self, tag: usize) -> impl Iterator<Item = usize> {
        let header = self.headers.iter().find(|h| h.p_type == libc::PT_DYNAMIC);
        let entries = header.map_or(&[][..], |header| {
            let range = self.range(header);
            let start = ptr::with_exposed_provenance::<[usize; 2]>(range.start);
            // SAFETY: the dynamic section is a mapped, aligned array of tags and values.
            unsafe { slice::from_raw_parts(start, range.len() / 16) }
        });
        let entries = entries.iter().take_while(|entry| entry[0] != 0);
        entries.filter(move |entry| entry[0] == tag).map(|entry| entry[1])
    }

    /// The address of the table that the dynamic section has under `tag`.
    fn table(&self, tag: usize) -> Option<usize> {
        let table = self.values(tag).next()?;
        // glibc relocates this address in place; musl and the vDSO do not.
        Some(if self.holds(table) { table } else { table.wrapping_add(self.bias) })
    }

    fn string(&self, offset: usize) -> Option<&[u8]> {
        let address = self.table(DT_STRTAB)?.wrapping_add(offset);
        // SAFETY: the address is in the object's string table, all of whose strings end in a NUL.
        let read = || unsafe { CStr::from_ptr(ptr::with_exposed_provenance(address)) };
        self.holds(address).then(|| read().to_bytes())
    }

    /// The strings that the dynamic section has under `tag`.
    fn strings(&self, tag: usize) -> Vec<Vec<u8>> {
        self.values(tag).filter_map(|offset| Some(self.string(offset)?.to_vec())).collect()
    }

    /// The number at `index` in a table of 32-bit numbers.
    fn word(&self, table: usize, index: usize) -> Option<usize> {
        let address = table.wrapping_add(index.wrapping_mul(4));
        // SAFETY: the word is aligned, and so lies whole in a mapped, readable page.
        let read = || unsafe { ptr::with_exposed_provenance::<u32>(address).read() } as usize;
        (address.is_multiple_of(4) && self.holds(address)).then(read)
    }

    /// Looks in the object's own hash table. `dlopen` and `dlsym` would take a hundred times
    /// as long, on every start and for every library.
    fn exports(&self, name: &[u8]) -> bool {
        let Some(symbols) = self.table(DT_SYMTAB) else { return false };
        // A symbol is six words: its name, then its section in the upper half, which is zero
        // for an import.
        let is_it = |index: usize| {
            self.word(symbols, 6 * index + 1).is_some_and(|word| word >> 16 != 0)
                && self.word(symbols, 6 * index).and_then(|at| self.string(at)) == Some(name)
        };
        self.possible_symbols(name).is_some_and(|mut indices| indices.any(is_it))
    }

    /// The indices of the symbols that may have this name.
    fn possible_symbols(&self, name: &[u8]) -> Option<Range<usize>> {
        let Some(table) = self.table(DT_GNU_HASH) else {
            // The older kind of table is rare, and only its count of symbols is used.
            return Some(0..self.word(self.table(DT_HASH)?, 1)?);
        };
        let hash = name
            .iter()
            .fold(5381_u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
        let (bucket_count, first_symbol) = (self.word(table, 0)?, self.word(table, 1)?);
        let buckets = 4 + 2 * self.word(table, 2)?;
        let start = self.word(table, buckets + (hash as usize).checked_rem(bucket_count)?)?;
        let chain =
            buckets + bucket_count + start.checked_sub(first_symbol).filter(|_| start > 0)?;
        // The lowest bit marks the last symbol of a chain.
        let links = (chain..).map_while(|link| self.word(table, link));
        Some(start..start + links.take_while(|link| link & 1 == 0).count() + 1)
    }
}

/// Shows `inspect` each loaded object until it returns something.
fn find<T>(mut inspect: impl FnMut(&Object<'_>) -> Option<T>) -> Option<T> {
    type Visitor<'a> = &'a mut dyn FnMut(&Object<'_>) -> bool;

    unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, visitor: *mut c_void) -> c_int {
        // SAFETY: the dynamic linker describes an object that it keeps loaded during this
        // call, and hands back the visitor that `find` gave it.
        unsafe {
            let info = &*info;
            let name = if info.dlpi_name.is_null() { c"" } else { CStr::from_ptr(info.dlpi_name) };
            let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let object = Object { path: name.to_bytes(), bias: info.dlpi_addr as usize, headers };
            (*visitor.cast::<Visitor<'_>>())(&object).into()
        }
    }

    let mut found = None;
    let mut visitor: Visitor<'_> = &mut |object| {
        found = inspect(object);
        found.is_some()
    };
    // SAFETY: `visitor` outlives the call, and has the type that `visit` casts it to.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut visitor).cast()) };
    found
}
