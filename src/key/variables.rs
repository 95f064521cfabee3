//! Which environment variables count, and what they stand for.

use crate::base::digest::{Digest, Hasher};
use crate::base::environment::Variables;
use crate::base::patterns::{Patterns, matches_any};
use crate::driver::{Vendor, all_vendors};
use crate::source::Options;
use std::collections::BTreeSet;
use std::env;
use std::ffi::OsStr;
use std::path::PathBuf;

/// Our own settings, and the loader's, whose effect shows in the libraries that are loaded.
const NOT_THE_DRIVERS: &str =
    "OPENCL_CACHE_* OCL_ICD_* OPENCL_LAYER* OPENCL_VENDOR_PATH OPENCL_DYLIB_PATH VK_*";
/// A variable with one of these in its name is a credential, whichever vendor it is named after.
const CREDENTIAL_WORDS: &str =
    "CERT CERTIFICATE* CODESIGN* CREDENTIAL* KEY KEYCHAIN NOTAR* PASSW* SECRET* SIGNING TOKEN";
/// Words in the names of drivers that say nothing about which one it is.
const COMMON_WORDS: &str = "AND COMPUTE CPU DEVICE DLL DRIVER FOR GPU ICD PLATFORM RUNTIME THE";
/// A variable with one of these in its name names no input of the compiler: it names what the
/// driver writes, or its thread library.
const NO_INPUT_WORDS: &str = "CACHE DUMP LOG* TBB TEMP* TMP* TRACE*";

/// The rule for one driver.
pub(super) struct Rule {
    variables: Patterns<'static>,
    ignored_variables: Patterns<'static>,
    option_variables: Patterns<'static>,
    credentials: &'static str,
    /// The words that mark the variables of unknown code, in upper case. Empty if there is none.
    own_words: Vec<String>,
    /// The names of the layers' files, in upper case. Their words often run together.
    layer_names: Vec<String>,
    /// Whether the vendor's debug switch is set.
    reads_switches: bool,
}

impl Rule {
    /// `names` are those of the platform and of the driver's library, and `layers` those of the
    /// other layers' files.
    pub fn new(vendor: &'static Vendor, names: &[&str], layers: &[String]) -> Self {
        let unknown = names.iter().filter(|_| vendor.has_unknown_code);
        let words = unknown.flat_map(|name| words_of(name.trim_start_matches("lib")));
        let mut own_words: Vec<_> = words.filter(|word| is_telling(word)).collect();
        if vendor.has_unknown_code || !layers.is_empty() {
            own_words.extend(["CL", "OCL", "OPENCL"].map(Into::into));
        }
        let layer_names = layers.iter().map(|name| name.trim_start_matches("lib"));
        let layer_names = layer_names.map(|name| name.to_ascii_uppercase() + " LAYER").collect();
        let reads_switches =
            !vendor.debug_switch.is_empty() && env::var_os(vendor.debug_switch).is_some();
        Self {
            variables: Patterns::of(vendor.variables),
            ignored_variables: Patterns::of(vendor.ignored_variables),
            option_variables: Patterns::of(vendor.option_variables),
            credentials: vendor.credentials,
            own_words,
            layer_names,
            reads_switches,
        }
    }

    /// Whether a variable may change the code.
    pub fn counts(&self, name: &OsStr, value: &OsStr) -> bool {
        let name_bytes = name.as_encoded_bytes();
        let is_switch = self.reads_switches
            && name_bytes.first().is_some_and(u8::is_ascii_uppercase)
            && name_bytes.iter().any(u8::is_ascii_lowercase);
        let is_listed = (is_switch || self.variables.has(name_bytes))
            && !self.ignored_variables.has(name_bytes);
        is_listed || self.seems_a_setting(name) || self.holds_options(name, value)
    }

    /// Whether a variable's value may be added to the build options.
    pub fn holds_options(&self, name: &OsStr, value: &OsStr) -> bool {
        let is_dashed = || value.as_encoded_bytes().trim_ascii_start().starts_with(b"-");
        self.option_variables.has(name.as_encoded_bytes())
            || (!self.own_words.is_empty()
                && is_dashed()
                && (self.seems_a_setting(name) || are_opencl_options(&value.to_string_lossy())))
    }

    /// Whether a variable has a word of an unknown driver's or layer's name in its own.
    pub fn is_named_after_unknown_code(&self, name: &OsStr) -> bool {
        let is_theirs = |word: String| {
            self.own_words.contains(&word)
                || (self.layer_names.iter().any(|layer| layer.contains(&word)) && is_telling(&word))
        };
        !self.own_words.is_empty()
            && words_of(&name.to_string_lossy()).any(is_theirs)
            && !Patterns::of(NOT_THE_DRIVERS).has(name.as_encoded_bytes())
            && !is_set_for_workers(name)
    }

    fn seems_a_setting(&self, name: &OsStr) -> bool {
        self.is_named_after_unknown_code(name)
            && !matches_any(self.credentials, name.as_encoded_bytes())
            && !has_word(name, CREDENTIAL_WORDS)
    }
}

/// The digest of the variables that this vendor's driver heeds, as they are now.
pub(crate) fn digest_of_variables(vendor: &'static Vendor) -> Digest {
    let rule = Rule::new(vendor, &[], &[]);
    let own: BTreeSet<_> =
        env::vars_os().filter(|(name, value)| rule.counts(name, value)).collect();
    let mut hasher = Hasher::default();
    for (name, value) in own {
        hasher.field(name.as_encoded_bytes()).field(value.as_encoded_bytes());
    }
    hasher.finish()
}

/// A worker's private cache must not give it another key than the application has.
fn is_set_for_workers(name: &OsStr) -> bool {
    all_vendors().any(|vendor| {
        name == vendor.cache_variable || vendor.cache_switches.iter().any(|(own, _)| name == *own)
    })
}

fn is_telling(word: &str) -> bool {
    word.len() > 2 && !matches_any(COMMON_WORDS, word.as_bytes())
}

fn has_word(name: &OsStr, words: &str) -> bool {
    words_of(&name.to_string_lossy()).any(|word| matches_any(words, word.as_bytes()))
}

/// The paths that a variable may name: its whole value, or any word in it.
pub(super) fn possible_paths(name: &OsStr, value: &OsStr) -> Vec<PathBuf> {
    if has_word(name, NO_INPUT_WORDS) {
        return Vec::new();
    }
    let text = value.to_string_lossy();
    let is_separator =
        |c: char| c.is_whitespace() || "=,;\"'@".contains(c) || (c == ':' && cfg!(unix));
    let words = text.split(is_separator).filter(|word| *word != text).map(OsStr::new);
    let is_plain_setting = |word: &&OsStr| {
        let word = word.to_string_lossy().to_ascii_lowercase();
        matches!(&*word, "true" | "false") || word.chars().all(|c| c.is_ascii_digit() || c == '.')
    };
    [value]
        .into_iter()
        .chain(words)
        .filter(|word| !is_plain_setting(word))
        .map(Into::into)
        .collect()
}

/// The `NAME = VALUE` lines of a configuration file, which a driver takes like variables.
pub(super) fn settings_in(text: &[u8]) -> Variables {
    let setting = |line: &[u8]| {
        let line = String::from_utf8_lossy(line);
        line.split_once('=').map(|(name, value)| (name.trim().into(), value.trim().into()))
    };
    let is_comment = |line: &[u8]| matches!(line.trim_ascii_start(), [b'#' | b'/', ..]);
    text.split(|&byte| byte == b'\n').filter(|line| !is_comment(line)).filter_map(setting).collect()
}

fn are_opencl_options(text: &str) -> bool {
    let has_telling_word =
        || text.split(' ').any(|word| matches_any("-D* -I* -cl-*", word.as_bytes()));
    has_telling_word() && Options::of([text]).unknown.is_none()
}

fn words_of(name: &str) -> impl Iterator<Item = String> {
    name.split(|c: char| !c.is_ascii_alphanumeric()).map(str::to_ascii_uppercase)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::recognise;

    /// Whether the variable counts, and whether it holds options.
    fn role(platform: &str, has_layers: bool, variable: &str) -> (bool, bool) {
        let layers = Vec::from_iter(has_layers.then(|| "libScaleKernels.so".to_owned()));
        let rule = Rule::new(
            recognise([platform, ""], false, String::new),
            &[platform, "libmali.so.1"],
            &layers,
        );
        let (name, value) = variable.split_once('=').unwrap();
        (
            rule.counts(name.as_ref(), value.as_ref()),
            rule.holds_options(name.as_ref(), value.as_ref()),
        )
    }

    #[test]
    fn an_unknown_drivers_variables_are_told_by_name_or_by_value() {
        for variable in ["CLVK_SPIRV_ARCH=spir64", "MALI_MODE=1", "XYZ_OCL_FAST=1", "cl_fast=1"] {
            assert_eq!(role("clvk Platform", false, variable), (true, false), "{variable}");
        }
        for variable in ["CLVK_CLSPV_OPTIONS=--novel", "EXTRA=-w -DV=5"] {
            assert_eq!(role("clvk Platform", false, variable), (true, true), "{variable}");
        }
        let harmless = ["PLATFORM=x", "OPENCL_CACHE_DIR=/a", "LESS=-R", "CFLAGS=-DA -march=native"];
        for variable in harmless {
            assert_eq!(role("clvk Platform", false, variable), (false, false), "{variable}");
        }
    }

    #[test]
    fn a_known_driver_goes_by_its_table_unless_there_is_a_layer() {
        assert_eq!(role("Intel(R) OpenCL", false, "NEO_FP64_EMULATION=1"), (true, false));
        assert_eq!(role("Intel(R) OpenCL", false, "NEO_CACHE_DIR=/a"), (false, false));
        assert_eq!(role("NVIDIA CUDA", false, "EXTRA=-DV=5"), (false, false));
        assert_eq!(role("NVIDIA CUDA", true, "EXTRA=-DV=5"), (true, true));
    }

    #[test]
    fn an_unknown_layers_variables_are_told_by_name() {
        for variable in ["SCALE_BY=2", "MY_LAYER_MODE=1", "CL_FAST=1"] {
            assert_eq!(role("NVIDIA CUDA", true, variable), (true, false), "{variable}");
            assert_eq!(role("NVIDIA CUDA", false, variable), (false, false), "{variable}");
        }
        for variable in ["HOME=/a", "VK_LAYER_PATH=/a", "OPENCL_LAYERS=a", "SCALE_TOKEN=a"] {
            assert_eq!(role("NVIDIA CUDA", true, variable), (false, false), "{variable}");
        }
    }

    #[test]
    fn credentials_that_are_named_after_a_vendor_do_not_count() {
        for variable in ["APPLE_ID=me", "APPLE_API_KEY=-----BEGIN", "MALI_CLIENT_SECRET=a"] {
            assert_eq!(role("Apple", false, variable), (false, false), "{variable}");
        }
        assert_eq!(role("Apple", false, "CL_APPLE_FAST=1"), (true, false));
    }

    #[test]
    fn letter_case_counts_as_it_does_on_this_system() {
        assert_eq!(role("Intel(R) OpenCL", false, "cl_config_a=1"), (cfg!(windows), false));
        assert_eq!(role("AMD", false, "Amd_Ocl_Build_Options=-w"), (cfg!(windows), cfg!(windows)));
    }

    #[test]
    fn outputs_and_plain_settings_name_no_file() {
        let paths = |name: &str, value: &str| possible_paths(name.as_ref(), value.as_ref());
        assert_eq!(paths("A", "/a b,c=1"), ["/a b,c=1", "/a", "b", "c"].map(PathBuf::from));
        assert!(paths("A_LOG_FILE", "/a").is_empty() && paths("A", "False").is_empty());
    }
}
