//! What is known of one device and its driver for as long as the process runs.

use super::files::DriverFiles;
use super::fingerprint::file_name;
use super::recognise::recognise;
use super::vendor::Vendor;
use crate::base::digest::{Digest, Hasher};
use crate::base::environment::Variables;
use crate::base::facts::{Fact, Topic};
use crate::base::patterns::Patterns;
use crate::base::spec::ProgramSpec;
use crate::base::sync::get_or_try_init;
use crate::{Device, Result, os};
use std::env;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

pub(crate) struct Driver {
    pub device: Device,
    pub name: String,
    pub version: String,
    pub platform: String,
    pub vendor: &'static Vendor,
    pub facts: Vec<Fact>,
    /// The chip's number, which tells apart chips that have one name.
    pub chip: Option<Fact>,
    /// What a load adds to the options that built the binary.
    pub load_option: Option<&'static str>,
    addresses: Vec<usize>,
    position: OnceLock<Option<usize>>,
    /// The driver's files. This is empty until they could be read, so that a passing error does not
    /// last.
    pub files: OnceLock<DriverFiles>,
    /// The driver's variables as they were before it was loaded.
    pub first_variables: OnceLock<Variables>,
    /// The digest of the files that the driver may read only once, as we first saw them.
    pub first_files: OnceLock<Digest>,
    /// The driver has compiled under other settings than the first, and may have kept those.
    pub has_met_other_settings: AtomicBool,
    /// The first configuration file that was read, with its digest and settings. It is read for every
    /// program, and comparing is quicker than hashing.
    pub first_configuration: OnceLock<(Vec<u8>, Digest, Variables)>,
    /// The drivers form a list that needs no lock, which a fork could leave locked.
    next: OnceLock<Box<Self>>,
}

impl Driver {
    pub fn of(device: &Device) -> Result<&'static Self> {
        static FIRST: OnceLock<Box<Driver>> = OnceLock::new();

        // A sub-device runs its root's code, and only a root's handle is never reused.
        let root = device.root();
        let mut place = &FIRST;
        loop {
            let driver = get_or_try_init(place, || Self::examine(root.clone()).map(Box::new))?;
            if driver.device == root {
                return Ok(driver);
            }
            place = &driver.next;
        }
    }

    /// The device's place in its platform's list. Only the first call asks the driver.
    pub fn position(&self) -> Option<usize> {
        *self.position.get_or_init(|| self.device.position())
    }

    /// A name for the driver that stays the same from one version to the next. It is stored.
    pub fn vendor_name(&self) -> String {
        match self.vendor.platform {
            "" => self.platform.clone(),
            name if self.vendor.is_for_cpus => format!("{name} CPU"),
            name => name.to_owned(),
        }
    }

    pub fn find_files(&self) -> Result<&DriverFiles> {
        let find = || DriverFiles::find(&self.addresses, self.vendor);
        get_or_try_init(&self.files, find)
    }

    /// What a binary of `spec`, or of its object, would lose of the source build. `implied` has the
    /// options that the driver's settings add.
    pub fn loss(&self, spec: &ProgramSpec, implied: &str, is_object: bool) -> Option<&'static str> {
        if spec.has_constants() && !(self.vendor.keeps_constants)(&self.version) {
            return Some("this driver's binaries may lose specialization constants");
        }
        (self.vendor.loss)(&format!("{} {implied}", spec.options), is_object)
            .or_else(|| spec.parts().iter().find_map(|part| self.loss(part, implied, is_object)))
    }

    fn examine(device: Device) -> Result<Self> {
        let description = device.describe()?;
        let (name, version) = (device.name(), device.driver_version());
        let platform = [&*description.platform, &description.platform_version];
        let vendor = recognise(platform, description.is_cpu, || {
            let libraries = os::driver_libraries(&description.driver_addresses, |_| true);
            libraries
                .iter()
                .flatten()
                .map(|library| file_name(&library.path))
                .next()
                .unwrap_or_default()
        });

        // A driver's targets for SSE4, AVX2 and AVX-512 may share one device name.
        let instruction_sets = description.is_cpu.then(instruction_sets);
        let system = (env::consts::OS, env::consts::ARCH);
        let digest = device_digest(system, &description.replies, instruction_sets.as_deref());
        let chip = description.chip.map(|chip| {
            Fact::new(Topic::Device, "the chip", Digest::of(&chip)).showing(hex::encode(chip))
        });
        let facts = device_facts(&name, &version, digest).into_iter();
        Ok(Self {
            facts: facts.chain(chip.clone()).chain(special_application(vendor)).collect(),
            chip,
            vendor,
            platform: description.platform,
            load_option: (vendor.load_option)(&description.extensions),
            addresses: description.driver_addresses,
            position: OnceLock::new(),
            files: OnceLock::new(),
            first_variables: OnceLock::new(),
            first_files: OnceLock::new(),
            has_met_other_settings: AtomicBool::new(false),
            first_configuration: OnceLock::new(),
            next: OnceLock::new(),
            device,
            name,
            version,
        })
    }
}

/// The executable's name, if the driver compiles for it in a way of its own. A worker of another name
/// then finds that it has another device, and leaves the compile to the application.
fn special_application(vendor: &Vendor) -> Option<Fact> {
    if vendor.special_applications.is_empty() {
        return None;
    }
    let name = env::current_exe().ok()?.file_stem()?.to_string_lossy().into_owned();
    let is_special = Patterns::of(vendor.special_applications).has(name.as_bytes());
    is_special.then(|| Fact::new(Topic::Parameter, "the application's name", Digest::of(name)))
}

pub(crate) fn device_digest(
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

pub(crate) fn device_facts(name: &str, version: &str, digest: Digest) -> [Fact; 2] {
    [
        Fact::new(Topic::DriverVersion, "driver", Digest::of(version)).showing(version),
        Fact::new(Topic::Device, "device", digest).showing(name),
    ]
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
