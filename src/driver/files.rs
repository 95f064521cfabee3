//! The driver behind its version strings: its libraries, and the layers above it.

use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::builtins::Builtins;
use super::elf;
use super::fingerprint::{content, file_name, fingerprint, unless_absent};
use super::vendor::Vendor;
use crate::base::error::AtPath;
use crate::base::facts::{Fact, Topic};
use crate::base::libraries;
use crate::base::patterns::matches_any;
use crate::base::spec::ProgramSpec;
use crate::{Error, Result, os};

/// Libraries that drivers link to and that have no say in their code, so that a routine update of
/// one is no miss. Any library not named here counts. Changing this list changes keys.
const BYSTANDERS: &str = "ld-linux* libc.* libc++* libdl.* libdrm* libexpat.* libgcc_s.* \
    libhwloc.* libimf.* libintlc.* libirng.* libm.* libnuma.* libpthread.* librt.* libsensors.* \
    libstdc++.* libsvml.* libtbb* libturbojpeg.* libX* libxcb* libz.* libzstd.*";

/// The bystanders among the libraries that a compiler links to in turn: LLVM's console, XML and
/// solver.
const INDIRECT_BYSTANDERS: &str = "libatomic.* libbsd.* libedit.* libelf.* libffi.* \
    libiconv.* libicu* liblzma.* libmd.* libreadline.* libtinfo.* libutil.* libxml2.* libz3.*";

#[derive(Default)]
pub(crate) struct DriverFiles {
    pub library: PathBuf,
    /// The files that are in the key.
    pub facts: Vec<Fact>,
    /// The files whose digests are stored in each entry, and not in the key.
    pub unkeyed_driver_files: Vec<Fact>,
    /// The files that the driver reads anew for each program, which count present or absent.
    pub configuration: Vec<PathBuf>,
    /// Further such files, which count only where they exist.
    pub optional_configuration: Vec<PathBuf>,
    /// The OpenCL layers in this process but our own, in the order in which they were loaded.
    pub layers: Vec<PathBuf>,
    pub builtins: Builtins,
}

impl DriverFiles {
    /// An error means that the driver cannot be known, at least for now.
    pub fn find(addresses: &[usize], vendor: &Vendor) -> Result<Self> {
        let is_bystander = |name: &[u8]| matches_any(BYSTANDERS, name);
        let libraries = os::driver_libraries(addresses, is_bystander).unwrap_or_default();
        let not_found = || Error::unavailable(os::why_no_driver());
        let driver = &libraries.first().ok_or_else(not_found)?.path;

        let mut files = Self { library: driver.clone(), ..Self::default() };
        let is_owner =
            |path: &&PathBuf| matches_any(vendor.builtins_owner, file_name(path).as_bytes());
        if !vendor.builtins.is_empty()
            && let Some(owner) = libraries.iter().map(|library| &library.path).find(is_owner)
        {
            files.builtins = Builtins::find(owner, vendor.builtins)?;
        }
        for library in &libraries {
            let digest = fingerprint(&library.path, &library.loaded_head).at(&library.path)?;
            files.facts.push(Fact::new(Topic::DriverFile, file_name(&library.path), digest));
        }
        let mut compilers = files.add_companions(vendor)?;
        // A known driver links to its compiler directly, or else loads it by name.
        if vendor.has_unknown_code {
            compilers.extend(libraries.iter().skip(1).map(|library| library.path.clone()));
        }
        files.unkeyed_driver_files.append(&mut files.dependencies(compilers)?);

        for layer in libraries::other_layers() {
            let digest = content(&layer.path, &layer.loaded_head).at(&layer.path)?;
            files.facts.push(Fact::new(Topic::Layer, file_name(&layer.path), digest));
            files.layers.push(layer.path);
        }
        Ok(files)
    }

    /// Whether a library of this file name is the driver, or one that the driver may link to.
    pub fn may_need(&self, name: &str) -> bool {
        let mut known = self.facts.iter().chain(&self.unkeyed_driver_files);
        // A file's name may have a longer version than the name by which it is linked.
        is_bystander(name) || known.any(|fact| name.starts_with(&fact.name))
    }

    /// The parts of the driver that `spec` goes through, and ordinary source does not.
    pub fn optional_parts(&self, vendor: &Vendor, spec: &ProgramSpec) -> Result<Vec<Fact>> {
        let mut facts = if spec.has_il() { self.translator(vendor)? } else { Vec::new() };
        if let Some((_, name)) = vendor.front_end.filter(|(option, _)| spec.has_option(option))
            && let Some(path) = find_companion(&self.library, name)?
        {
            facts.extend(library_fact(name, &path)?);
        }
        Ok(facts)
    }

    /// The files with which the driver translates SPIR-V, where they are not its own.
    fn translator(&self, vendor: &Vendor) -> Result<Vec<Fact>> {
        let Some((folder, start)) = vendor.translator.rsplit_once('/') else {
            return Ok(Vec::new());
        };
        let folder = self.library.with_file_name(folder);
        let (mut facts, mut programs) = (Vec::new(), Vec::new());
        for file in unless_absent(folder.read_dir()).at(&folder)?.into_iter().flatten() {
            let path = file.at(&folder)?.path();
            if file_name(&path).starts_with(start) {
                facts.extend(library_fact(&file_name(&path), &path)?);
                programs.push(path);
            }
        }
        Ok([facts, self.dependencies(programs)?].concat())
    }

    /// Adds the files that the driver opens by name. Returns the paths of the libraries that are in the key.
    fn add_companions(&mut self, vendor: &Vendor) -> Result<Vec<PathBuf>> {
        let mut found = Vec::new();
        if !vendor.configuration.is_empty() {
            self.configuration.push(vendor.configuration.into());
            self.configuration.extend(find_companion(&self.library, vendor.configuration)?);
        }
        for name in vendor.keyed_files.split_ascii_whitespace() {
            if let Some(path) = find_companion(&self.library, name)? {
                self.facts.extend(library_fact(name, &path)?);
                found.extend(name.contains(".so").then_some(path));
            }
        }
        for name in vendor.unkeyed_files.split_ascii_whitespace() {
            let real_name = file_name(&self.library.canonicalize().at(&self.library)?);
            let name = name.replace("VERSION", real_name.rsplit(".so.").next().unwrap_or_default());
            if let Some(path) = find_companion(&self.library, &name)? {
                self.unkeyed_driver_files.extend(library_fact(&name, &path)?);
            }
        }
        if !vendor.compiler_program.is_empty() {
            let name = format!("{}{}", vendor.compiler_program, env::consts::EXE_SUFFIX);
            let folders: Vec<_> =
                env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
            let on_path =
                folders.iter().map(|folder| folder.join(&name)).find(|path| path.is_file());
            for path in [self.library.with_file_name(&name)].into_iter().chain(on_path) {
                self.unkeyed_driver_files.extend(library_fact(&name, &path)?);
            }
        }
        self.optional_configuration
            .extend(vendor.optional_configuration.split_ascii_whitespace().map(Into::into));
        Ok(found)
    }

    /// All that `libraries` link to, however indirectly, and that is not known yet. They are read
    /// from disk, because a compiler is often not loaded until it is needed.
    fn dependencies(&self, mut libraries: Vec<PathBuf>) -> Result<Vec<Fact>> {
        let mut found = Vec::new();
        while let Some(library) = libraries.pop() {
            for name in elf::links(&File::open(&library).at(&library)?).unwrap_or_default().needed {
                let mut known = self.facts.iter().chain(&self.unkeyed_driver_files).chain(&found);
                if is_bystander(&name) || known.any(|fact| fact.name == name) {
                    continue;
                }
                let path = match os::loaded_library(&name) {
                    Some(path) => Some(path),
                    None => {
                        find_companion(&library, &name)?.or(find_companion(&self.library, &name)?)
                    }
                };
                if let Some(path) = path
                    && let Some(fact) = library_fact(&name, &path)?
                {
                    found.push(fact);
                    libraries.push(path);
                }
            }
        }
        Ok(found)
    }
}

fn is_bystander(name: &str) -> bool {
    [BYSTANDERS, INDIRECT_BYSTANDERS].iter().any(|list| matches_any(list, name.as_bytes()))
}

fn library_fact(name: &str, path: &Path) -> Result<Option<Fact>> {
    let digest = unless_absent(fingerprint(path, &[])).at(path)?;
    Ok(digest.map(|digest| Fact::new(Topic::DriverFile, name, digest)))
}

fn find_companion(driver: &Path, name: &str) -> Result<Option<PathBuf>> {
    let find = |path: PathBuf| Ok(unless_absent(path.metadata()).at(&path)?.map(|_| path));
    if let Some(found) = find(driver.with_file_name(name))? {
        return Ok(Some(found));
    }
    // A driver that is reached through a link looks beside its real file.
    let beside_real_file = driver.canonicalize().at(driver)?.with_file_name(name);
    if let Some(found) = find(beside_real_file)? {
        return Ok(Some(found));
    }
    let links = |path: &Path| File::open(path).ok().and_then(|file| elf::links(&file));
    let folders = |path: &Path, list: fn(elf::Links) -> String| {
        let origin = path.parent().unwrap_or(path).to_string_lossy();
        let list = links(path).map(list).unwrap_or_default();
        let list = list.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin);
        env::split_paths(&list).filter(|folder| folder.is_absolute()).collect::<Vec<_>>()
    };
    let executable = env::current_exe().unwrap_or_default();
    let rpath = [driver, &executable].map(|path| folders(path, |links| links.rpath)).concat();
    let paths = os::library_paths(name, rpath, folders(driver, |links| links.runpath));
    paths.into_iter().find_map(|path| find(path).transpose()).transpose()
}
