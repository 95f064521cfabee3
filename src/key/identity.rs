//! What makes two devices, on one machine or two, produce and accept the same binary.

use std::env;
use std::ffi::OsString;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use super::facts::{self, Fact, Topic};
use super::fingerprint::{DriverFiles, configuration, driver_files};
use super::vendors::{self, Vendor};
use crate::digest::{Digest, Hasher};
use crate::sync::{get_or_try_init, lock};
use crate::{Device, Result};

type Variables = Vec<(OsString, OsString)>;

#[derive(Clone)]
pub(crate) struct Identity {
    pub digest: Digest,
    driver: Arc<Driver>,
    pub facts: Vec<Fact>,
    /// Why the driver cannot be known for certain.
    pub uncacheable_reason: Option<String>,
    variables: Variables,
}

/// The part that cannot change while the process runs.
struct Driver {
    device: Device,
    name: String,
    version: String,
    vendor: &'static Vendor,
    facts: [Fact; 2],
    addresses: Vec<usize>,
    /// Empty until they could be read, so that a passing error does not last.
    files: OnceLock<DriverFiles>,
    /// The vendor's variables as we first saw them.
    first_variables: OnceLock<Variables>,
}

impl Identity {
    /// `extra_variables` extends the vendor's table.
    pub fn of(device: &Device, extra_variables: &[String]) -> Result<Self> {
        let driver = Driver::of(device)?;
        let is_extra =
            |name: &[u8]| extra_variables.iter().any(|extra| vendors::matches(extra, name));
        let is_wanted = |name: &[u8]| is_vendors(driver.vendor, name) || is_extra(name);
        let mut variables: Variables =
            env::vars_os().filter(|(name, _)| is_wanted(name.as_encoded_bytes())).collect();
        variables.sort();

        let (facts, uncacheable_reason) = match driver.files_now() {
            Ok((libraries, configuration)) => (
                identity_facts(&[libraries, &driver.facts].concat(), &configuration, &variables),
                None,
            ),
            Err(error) => (identity_facts(&driver.facts, &[], &variables), Some(error.to_string())),
        };
        let identity =
            Self { digest: facts::digest(&facts), driver, facts, uncacheable_reason, variables };
        identity.driver.first_variables.get_or_init(|| identity.vendors_variables());
        Ok(identity)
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

    pub fn vendor(&self) -> &'static Vendor {
        self.driver.vendor
    }

    /// Build options that the driver takes from the environment, or acts as if it had.
    pub fn implied_options(&self) -> Vec<String> {
        let holds_options =
            |name: &OsString| self.vendor().option_variables.iter().any(|known| name == known);
        let options = self.variables.iter().filter(|(name, _)| holds_options(name));
        let system = self
            .vendor()
            .searches_system_folders
            .then(|| "-I/usr/local/include -I/usr/include".to_owned());
        options.map(|(_, value)| value.to_string_lossy().into_owned()).chain(system).collect()
    }

    /// Whether what this process has just compiled is what the identity stands for. Drivers read
    /// a variable once, so after a change they may follow the old value or the new.
    pub fn is_unchanged(&self, extra_variables: &[String]) -> bool {
        self.driver.first_variables.get() == Some(&self.vendors_variables())
            && Self::of(&self.driver.device, extra_variables)
                .is_ok_and(|now| now.digest == self.digest)
    }

    fn vendors_variables(&self) -> Variables {
        let is_its =
            |(name, _): &&(OsString, _)| is_vendors(self.vendor(), name.as_encoded_bytes());
        self.variables.iter().filter(is_its).cloned().collect()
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
            vendor: Vendor::of(&description.platform),
            addresses: description.driver_addresses,
            files: OnceLock::new(),
            first_variables: OnceLock::new(),
            device,
            name,
            version,
        })
    }

    /// The facts of its libraries, and those of its configuration files as they are now.
    fn files_now(&self) -> Result<(&[Fact], Vec<Fact>)> {
        let files = get_or_try_init(&self.files, || driver_files(&self.addresses))?;
        let configuration = files.configuration.iter().map(|path| configuration(path));
        Ok((&files.facts, configuration.collect::<Result<_>>()?))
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

fn is_vendors(vendor: &Vendor, name: &[u8]) -> bool {
    vendor
        .variables
        .iter()
        .chain(vendor.option_variables)
        .any(|known| vendors::matches(known, name))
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
