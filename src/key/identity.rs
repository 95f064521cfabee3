//! What makes two devices, on one machine or two, produce and accept the same binary.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::driver_files::DriverFiles;
use super::facts::{self, Fact, Topic};
use super::fingerprint::{file_name, named_content};
use super::inputs::Implied;
use super::variables::{Rule, Variables, possible_paths, settings_in};
use super::vendors::{Names, Vendor};
use crate::digest::{Digest, Hasher};
use crate::error::AtPath;
use crate::files::{means_absent, read_file};
use crate::limits::MAX_FILE;
use crate::sync::{get_or_try_init, lock};
use crate::{Device, Error, Result};

pub(crate) struct Identity {
    pub digest: Digest,
    driver: Arc<Driver>,
    pub facts: Vec<Fact>,
    pub implied: Implied,
    /// The paths of its configuration, and of the files that variables may name.
    pub paths: Vec<PathBuf>,
    /// Why the driver cannot be known for certain.
    pub uncacheable_reason: Option<String>,
    /// Those that count by the driver's rule, without the caller's.
    own_variables: Variables,
    translator: Vec<Fact>,
}

/// The part that cannot change while the process runs.
struct Driver {
    device: Device,
    name: String,
    version: String,
    platform: String,
    vendor: &'static Vendor,
    facts: [Fact; 2],
    /// Tells apart chips that have one name.
    chip: Option<Fact>,
    addresses: Vec<usize>,
    /// Empty until they could be read, so that a passing error does not last.
    files: OnceLock<DriverFiles>,
    /// Its variables as we first saw them.
    first_variables: OnceLock<Variables>,
    /// The configuration file that was read last, with its digest and settings. It is read for
    /// every program, and comparing is quicker than hashing.
    configuration: Mutex<Option<(Vec<u8>, Digest, Variables)>>,
}

impl Identity {
    /// `extra_variables` extends the vendor's table.
    pub fn of(device: &Device, extra_variables: &[String]) -> Result<Self> {
        let driver = Driver::of(device)?;
        let mut identity = Self {
            digest: Digest([0; 32]),
            facts: driver.facts.to_vec(),
            implied: Implied {
                options: Vec::new(),
                folders: driver.vendor.implied_folders(),
                headers: driver.vendor.implied_headers,
                compiles_stray_words: driver.vendor.compiles_stray_words,
            },
            paths: Vec::new(),
            uncacheable_reason: None,
            own_variables: Vec::new(),
            translator: Vec::new(),
            driver: Arc::clone(&driver),
        };
        let files =
            get_or_try_init(&driver.files, || DriverFiles::find(&driver.addresses, driver.vendor));
        let completed = files.and_then(|files| identity.complete(files, extra_variables));
        identity.uncacheable_reason = completed.err().map(|error| error.to_string());
        identity.digest = facts::digest(&identity.facts);
        Ok(identity)
    }

    /// Adds the parts of the driver that only IL goes through.
    pub fn include_translator(&mut self) {
        match self.driver.files.get().map(DriverFiles::translator).transpose() {
            Ok(facts) => self.translator = facts.unwrap_or_default(),
            Err(error) => self.uncacheable_reason = Some(error.to_string()),
        }
    }

    pub fn device_name(&self) -> &str {
        &self.driver.name
    }

    pub fn driver_version(&self) -> &str {
        &self.driver.version
    }

    pub fn driver_library(&self) -> Option<&Path> {
        Some(&self.driver.files.get()?.library)
    }

    pub fn layers(&self) -> &[PathBuf] {
        self.driver.files.get().map_or(&[], |files| &files.layers)
    }

    /// Stands for the driver's libraries and configuration files, whichever its device.
    pub fn files_digest(&self) -> Digest {
        let files = self.facts.iter().filter(|fact| fact.topic == Topic::DriverFile);
        facts::digest(&files.cloned().collect::<Vec<_>>())
    }

    pub fn vendor(&self) -> &'static Vendor {
        self.driver.vendor
    }

    /// The parts of the driver that are not in the key. An entry names them instead, and serves
    /// only a driver that has the same.
    pub fn attested(&self) -> Vec<(String, Digest)> {
        let files = self.driver.files.get().into_iter().flat_map(|files| &files.attested);
        files
            .chain(&self.translator)
            .chain(&self.driver.chip)
            .map(|fact| (fact.name.clone(), fact.digest))
            .collect()
    }

    /// Whether what this process has just compiled is what the identity stands for. Drivers read
    /// a variable once, so after a change they may follow the old value or the new.
    pub fn is_unchanged(&self, extra_variables: &[String]) -> bool {
        self.driver.first_variables.get() == Some(&self.own_variables)
            && Self::of(&self.driver.device, extra_variables)
                .is_ok_and(|now| now.digest == self.digest)
    }

    /// Adds the driver's files, its configuration and its variables, as they are now.
    fn complete(&mut self, files: &DriverFiles, extra_variables: &[String]) -> Result<()> {
        let names = [self.driver.platform.as_str(), &file_name(&files.library)];
        let rule = Rule::new(self.driver.vendor, &names, !files.layers.is_empty());
        let extra = Names(extra_variables.iter().map(String::as_str).collect());
        let mut variables: Variables = env::vars_os()
            .filter(|(name, value)| rule.counts(name, value) || extra.has(name.as_encoded_bytes()))
            .collect();
        variables.sort();
        self.own_variables =
            variables.iter().filter(|(name, value)| rule.counts(name, value)).cloned().collect();
        self.driver.first_variables.get_or_init(|| self.own_variables.clone());

        let (configuration, settings) = self.read_configuration(files)?;
        self.facts =
            identity_facts(&[&files.facts[..], &self.facts].concat(), &configuration, &variables);
        for (name, value) in self.own_variables.iter().chain(&settings) {
            if rule.holds_options(name, value) {
                self.implied.options.push(value.to_string_lossy().into_owned());
                continue;
            }
            for path in possible_paths(name, value) {
                let digest = named_content(&path).at(&path)?;
                self.facts.extend(
                    digest.map(|digest| Fact::new(Topic::DriverFile, file_name(&path), digest)),
                );
                self.paths.push(path);
            }
        }
        if self.driver.vendor.searches_system_folders {
            self.implied.options.push("-I/usr/local/include -I/usr/include".to_owned());
        }
        Ok(())
    }

    /// The facts of the configuration files, and the settings in them.
    fn read_configuration(&mut self, files: &DriverFiles) -> Result<(Vec<Fact>, Variables)> {
        let (mut facts, mut settings) = (Vec::new(), Vec::new());
        for path in files.configuration.iter().chain(&files.optional_configuration) {
            self.paths.push(path.clone());
            let digest = match read_file(path, MAX_FILE) {
                Ok(bytes) => {
                    let mut seen = lock(&self.driver.configuration);
                    seen.take_if(|(known, ..)| *known != bytes);
                    let (_, digest, found) = seen.get_or_insert_with(|| {
                        (bytes.clone(), Digest::of(&bytes), settings_in(&bytes))
                    });
                    settings.extend_from_slice(found);
                    *digest
                }
                Err(Error::Io { path, cause }) if !means_absent(&cause) => {
                    return Err(Error::Io { path, cause });
                }
                Err(_) if files.optional_configuration.contains(path) => continue,
                Err(_) => Digest([0; 32]),
            };
            facts.push(Fact::new(Topic::DriverFile, file_name(path), digest));
        }
        Ok((facts, settings))
    }
}

impl Driver {
    fn of(device: &Device) -> Result<Arc<Self>> {
        static KNOWN: Mutex<Vec<Arc<Driver>>> = Mutex::new(Vec::new());

        // A sub-device runs its root's code, and only a root's handle is never reused.
        let root = device.lineage().last().unwrap_or_else(|| device.clone());
        let mut known = lock(&KNOWN);
        if let Some(driver) = known.iter().find(|driver| driver.device == root) {
            return Ok(Arc::clone(driver));
        }
        let driver = Arc::new(Self::examine(root)?);
        known.push(Arc::clone(&driver));
        Ok(driver)
    }

    fn examine(device: Device) -> Result<Self> {
        let description = device.describe()?;
        let (name, version) = (device.name(), device.driver_version());

        // Intel's targets for SSE4, AVX2 and AVX-512 share one device name.
        let instruction_sets = description.is_cpu.then(instruction_sets);
        let system = (env::consts::OS, env::consts::ARCH);
        let digest = device_digest(system, &description.replies, instruction_sets.as_deref());
        Ok(Self {
            facts: device_facts(&name, &version, digest),
            chip: description
                .chip
                .map(|chip| Fact::new(Topic::Device, "the chip", Digest::of(chip))),
            vendor: Vendor::of(&format!(
                "{} {}",
                description.platform, description.platform_version
            )),
            platform: description.platform,
            addresses: description.driver_addresses,
            files: OnceLock::new(),
            first_variables: OnceLock::new(),
            configuration: Mutex::new(None),
            device,
            name,
            version,
        })
    }
}

fn device_digest(
    (os, architecture): (&str, &str),
    replies: &[Vec<u8>],
    instruction_sets: Option<&[u8]>,
) -> Digest {
    let mut hasher = Hasher::default();
    hasher.field(os).field(architecture).field(1_u16.to_ne_bytes());
    for field in replies.iter().map(Vec::as_slice).chain(instruction_sets) {
        hasher.field(field);
    }
    hasher.finish()
}

fn device_facts(name: &str, version: &str, digest: Digest) -> [Fact; 2] {
    [
        Fact::new(Topic::DriverVersion, "driver", Digest::of(version)).showing(version),
        Fact::new(Topic::Device, "device", digest).showing(name),
    ]
}

fn identity_facts(driver: &[Fact], configuration: &[Fact], variables: &Variables) -> Vec<Fact> {
    let variables = variables.iter().map(|(name, value)| {
        let digest = Hasher::default()
            .field(name.as_encoded_bytes())
            .field(value.as_encoded_bytes())
            .finish();
        Fact::new(Topic::Variable, name.to_string_lossy(), digest).showing(value.to_string_lossy())
    });
    driver.iter().chain(configuration).cloned().chain(variables).collect()
}

/// One byte per instruction set that a compiler may use unasked.
fn instruction_sets() -> Vec<u8> {
    #[cfg(target_arch = "x86_64")]
    macro_rules! detect {
        ($($name:tt)*) => { vec![$(u8::from(std::arch::is_x86_feature_detected!($name))),*] };
    }
    #[cfg(target_arch = "x86_64")]
    return detect!(
        "sse3" "ssse3" "sse4.1" "sse4.2" "sse4a" "popcnt" "lzcnt" "bmi1" "bmi2" "movbe" "adx" "f16c"
        "fma" "avx" "avx2" "avxvnni" "gfni" "avx512f" "avx512cd" "avx512bw" "avx512dq" "avx512vl"
        "avx512ifma" "avx512vbmi" "avx512vbmi2" "avx512vnni" "avx512bitalg" "avx512vpopcntdq"
        "avx512bf16" "avx512fp16"
    );

    #[cfg(target_arch = "aarch64")]
    macro_rules! detect {
        ($($name:tt)*) => { vec![$(u8::from(std::arch::is_aarch64_feature_detected!($name))),*] };
    }
    #[cfg(target_arch = "aarch64")]
    return detect!("neon" "fp16" "fhm" "rdm" "lse" "rcpc" "dotprod" "fcma" "bf16" "i8mm" "sve" "sve2");

    // Elsewhere the device's name has to do: PoCL puts the processor's model in it.
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    Vec::new()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Users' entries are filed under this. If it changes, all of theirs become misses.
    #[test]
    fn the_identity_is_pinned() {
        let replies = [b"platform\0".to_vec(), b"device\0".to_vec()];
        let digest = |instruction_sets| {
            let device = device_digest(("linux", "x86_64"), &replies, instruction_sets);
            let configuration = Fact::new(Topic::DriverFile, "cl.cfg", Digest::of("settings"));
            let facts = identity_facts(
                &device_facts("device", "3.1", device),
                &[configuration],
                &vec![("POCL_EXTRA_BUILD_FLAGS".into(), "-DV=5".into())],
            );
            facts::digest(&facts).short()
        };
        assert_eq!(
            [digest(None), digest(Some(&[1, 0, 1]))],
            ["ccd29fbd10dbfbd1", "a6eb0252d714d83e"]
        );
    }
}
