//! Which environment variables count, and what they stand for.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use super::options::Options;
use super::vendors::{Names, Vendor, matches_any};

pub(super) type Variables = Vec<(OsString, OsString)>;

/// Our own settings, and the loader's, whose effect shows in the libraries that are loaded.
const NOT_THE_DRIVERS: &str =
    "OPENCL_CACHE_* OCL_ICD_* OPENCL_LAYER* OPENCL_VENDOR_PATH OPENCL_DYLIB_PATH";
/// Words in the names of drivers that say nothing about which one it is.
const COMMON_WORDS: &str = "AND COMPUTE CPU DEVICE DLL DRIVER FOR GPU ICD PLATFORM RUNTIME THE";
/// A variable with one of these in its name names no input of the compiler: it names what the
/// driver writes, or its thread library.
const NO_INPUT_WORDS: &str = "CACHE DUMP LOG* TBB TEMP* TMP* TRACE*";

/// The rule for one driver.
pub(super) struct Rule {
    variables: Names<'static>,
    ignored_variables: Names<'static>,
    option_variables: Names<'static>,
    /// For a driver that the table does not know: the words in its names, in upper case.
    own_words: Vec<String>,
    /// Whether some code that we know nothing of, a driver or a layer, sees the builds.
    has_stranger: bool,
    /// Whether the vendor's debug switch is set.
    reads_switches: bool,
}

impl Rule {
    /// `names` are those of the platform and of the driver's library.
    pub fn new(vendor: &'static Vendor, names: &[&str], has_layers: bool) -> Self {
        let mut own_words = Vec::new();
        if !vendor.is_known() {
            let words = names.iter().flat_map(|name| words_of(name.trim_start_matches("lib")));
            let is_telling =
                |word: &String| word.len() > 2 && !matches_any(COMMON_WORDS, word.as_bytes());
            own_words =
                words.filter(is_telling).chain(["CL", "OCL", "OPENCL"].map(Into::into)).collect();
        }
        let reads_switches =
            !vendor.debug_switch.is_empty() && env::var_os(vendor.debug_switch).is_some();
        Self {
            variables: Names::of(vendor.variables),
            ignored_variables: Names::of(vendor.ignored_variables),
            option_variables: Names::of(vendor.option_variables),
            own_words,
            has_stranger: has_layers || !vendor.is_known(),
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
        is_listed || self.is_named_after_driver(name) || self.holds_options(name, value)
    }

    /// Whether a variable's value may be added to the build options.
    pub fn holds_options(&self, name: &OsStr, value: &OsStr) -> bool {
        let is_dashed = || value.as_encoded_bytes().trim_ascii_start().starts_with(b"-");
        self.option_variables.has(name.as_encoded_bytes())
            || (self.has_stranger
                && is_dashed()
                && (self.is_named_after_driver(name)
                    || are_opencl_options(&value.to_string_lossy())))
    }

    fn is_named_after_driver(&self, name: &OsStr) -> bool {
        !self.own_words.is_empty()
            && words_of(&name.to_string_lossy()).any(|word| self.own_words.contains(&word))
            && !Names::of(NOT_THE_DRIVERS).has(name.as_encoded_bytes())
    }
}

/// The paths that a variable may name: its whole value, or any word in it.
pub(super) fn possible_paths(name: &OsStr, value: &OsStr) -> Vec<PathBuf> {
    if words_of(&name.to_string_lossy()).any(|word| matches_any(NO_INPUT_WORDS, word.as_bytes())) {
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

    /// Whether the variable counts, and whether it holds options.
    fn role(platform: &str, has_layers: bool, variable: &str) -> (bool, bool) {
        let rule = Rule::new(Vendor::of(platform), &[platform, "libmali.so.1"], has_layers);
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
