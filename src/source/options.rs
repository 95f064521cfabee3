//! Reads from build options what bears on includes.

use std::collections::BTreeSet;

use super::conditions::VERSION_MACRO;
use super::words::{keyed_values, keyed_words, quoted_words, split_at_spaces, splittings};
use crate::base::patterns::matches_any;

/// The options that take a value. Longer spellings come first, where one begins with another.
const WITH_VALUE: &[(&str, Meaning)] = &[
    ("--include-directory-after", Meaning::Folder),
    ("--include-directory", Meaning::Folder),
    ("--include-path", Meaning::Folder),
    ("-I", Meaning::Folder),
    ("-idirafter", Meaning::Folder),
    ("-iquote", Meaning::Folder),
    ("-isystem", Meaning::Folder),
    ("--include", Meaning::File),
    ("--imacros", Meaning::File),
    ("--pre-include", Meaning::File),
    ("-include", Meaning::File),
    ("-imacros", Meaning::File),
    ("--define-macro", Meaning::Define),
    ("-D", Meaning::Define),
    ("--undefine-macro", Meaning::Undefine),
    ("-U", Meaning::Undefine),
    ("-x", Meaning::Language),
];

/// The options that are known to read no file: the specification's, then vendors' and Clang's.
const HARMLESS: &str = "-cl-denorms-are-zero -cl-fast-relaxed-math -cl-finite-math-only \
    -cl-fp32-correctly-rounded-divide-sqrt -cl-kernel-arg-info -cl-mad-enable -cl-no-signed-zeroes \
    -cl-no-signed-zeros -cl-no-subgroup-ifp -cl-opt-disable -cl-single-precision-constant -cl-std=* \
    -cl-strict-aliasing -cl-uniform-work-group-size -cl-unsafe-math-optimizations -create-library \
    -enable-link-options -g -spir-std=* -w -W* \
    -O* -cl-arm-* -cl-auto-vectorize-* -cl-ext=* -cl-intel-* -cl-no-stdinc -cl-nv-* \
    -cl-poison-unsupported-fp64-kernels -fbin-* -fdenormal-fp-math=* -ferror-limit=* -ffast-math \
    -ffinite-math-only -ffp-contract=* -finline-functions -fno-bin-* -fno-builtin -fno-fast-math \
    -fno-inline -fno-math-errno -fno-slp-vectorize -fno-strict-aliasing -fno-unroll-loops \
    -fno-vectorize -fstrict-aliasing -funroll-loops -g0 -g1 -g2 -g3 -gline-tables-only -legacy \
    -mcumode -mno-cumode -mno-wavefrontsize64 -mwavefrontsize64 -pedantic \
    -cl-fp64-gen-emu -cl-take-global-address -cmc -doubleGRF -fkernel-vectorizer \
    -fno-kernel-vectorizer -fkernel-unroller -fno-kernel-unroller -fregister-allocation=* \
    -library-compilation -m32 -m64 -qcom-* -vc-codegen -ze-*";

/// Intel's option that passes a list of settings, in single quotes, to its compiler for GPUs.
const IGC_SETTINGS: &str = "-igc_opts";
/// A setting with one of these in its name or value may make that compiler read a file.
const SIGNS_OF_FILES: [&str; 9] = ["/", "\\", ".", "@", "dir", "file", "load", "override", "path"];

/// The option that Arm's extension `cl_arm_scheduling_controls` makes an error for a binary.
const FOR_SOURCE_ONLY: &str = "-fregister-allocation=";

#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Folder,
    File,
    Define,
    Undefine,
    Language,
}

/// What one way of reading the options finds.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Reading<List> {
    pub folders: List,
    /// Files included before the source.
    pub forced: List,
    /// Definitions as they would follow `#define`.
    pub defines: List,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Options {
    /// The reading that shapes the key, in which an absent header counts too.
    pub keyed: Reading<Vec<String>>,
    /// What only other readings find. It counts only where it leads to a file.
    pub other: Reading<BTreeSet<String>>,
    /// The words that are neither option nor value in some reading. Clang compiles such a file.
    pub strays: BTreeSet<String>,
    /// The options ask for debug information, which holds paths.
    pub records_paths: bool,
    /// `-U__OPENCL_VERSION__` is among the options.
    pub undefines_version: bool,
    /// A word that we do not understand, and that may make the compiler read anything.
    pub unknown: Option<String>,
}

impl Options {
    pub fn of<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut options = Self::default();
        for text in texts {
            let known_before = options.unknown.take();
            options.read_keyed(text);
            options.read_every_way(text);
            if text.contains(IGC_SETTINGS) {
                let mut rest = Self::default();
                rest.read_every_way(&without_plain_settings(text));
                options.unknown = rest.unknown;
            }
            options.unknown = known_before.or(options.unknown);
        }
        let Self { keyed, other, .. } = &mut options;
        for folder in &keyed.folders {
            other.folders.remove(folder);
        }
        for file in &keyed.forced {
            other.forced.remove(file);
        }
        for define in &keyed.defines {
            other.defines.remove(define);
        }
        options
    }

    fn read_every_way(&mut self, text: &str) {
        // A driver that joins two options in this way refuses them, unless the first takes a value.
        if let Some(words) = split_at_spaces(text) {
            self.read(&words);
            self.unknown = None;
        }
        // A stray word in one splitting is the rest of a quoted value in another.
        let strays: Vec<_> = splittings(text).iter().map(|words| self.read(words)).collect();
        if strays.iter().all(Option::is_some) {
            self.unknown = self.unknown.take().or(strays.into_iter().flatten().next());
        }
    }

    fn read_keyed(&mut self, text: &str) {
        let mut words = keyed_words(text).into_iter();
        while let Some(word) = words.next() {
            let Some((meaning, joined)) = with_value(word) else { continue };
            let Reading { folders, forced, defines } = &mut self.keyed;
            let mut values = || value(joined, &mut words).map(keyed_values).unwrap_or_default();
            match meaning {
                Meaning::Folder => folders.extend(values()),
                Meaning::File => forced.extend(values()),
                Meaning::Define => defines.extend(values().iter().map(|value| definition(value))),
                Meaning::Undefine | Meaning::Language => {}
            }
        }
    }

    /// Reads one splitting. Returns its first word that is neither an option nor a value.
    fn read(&mut self, words: &[String]) -> Option<String> {
        let (mut words, mut stray) = (words.iter().map(String::as_str), None);
        while let Some(word) = words.next() {
            let is_understood = match with_value(word) {
                Some((meaning, joined)) => {
                    let value = if joined.is_empty() { words.next() } else { Some(joined) };
                    // A leading `=` is part of the name, or of the option, or is the system root.
                    let without_signs = |value: &str| {
                        let signs = value.len() - value.trim_start_matches('=').len();
                        signs <= 2 && (0..=signs).all(|start| self.take(meaning, &value[start..]))
                    };
                    value.is_some_and(without_signs)
                }
                None => is_harmless(word),
            };
            self.records_paths |= word.starts_with("-g");
            if !is_understood && looks_like_option(word) {
                self.unknown.get_or_insert_with(|| word.to_owned());
            } else if !is_understood {
                stray.get_or_insert_with(|| word.to_owned());
                self.strays.insert(word.to_owned());
            }
        }
        stray
    }

    /// Returns whether the value is understood.
    fn take(&mut self, meaning: Meaning, value: &str) -> bool {
        match meaning {
            Meaning::Folder => _ = self.other.folders.insert(value.to_owned()),
            Meaning::File => _ = self.other.forced.insert(value.to_owned()),
            Meaning::Define => _ = self.other.defines.insert(definition(value)),
            Meaning::Undefine => self.undefines_version |= value.as_bytes() == VERSION_MACRO,
            Meaning::Language => {
                return matches!(value.trim_start_matches('='), "cl" | "clc++" | "clcpp" | "spir");
            }
        }
        // `-include-pch` is another option, `@file` holds more, and a lost byte hides the name.
        !value.starts_with(['-', '@'])
            && !value.starts_with("$SYSROOT")
            && !value.contains(char::REPLACEMENT_CHARACTER)
    }
}

/// The options with which to build a binary that was compiled with `options`.
pub(crate) fn for_binary(options: &str) -> String {
    let words = options.split_inclusive(char::is_whitespace);
    words.filter(|word| !word.starts_with(FOR_SOURCE_ONLY)).collect()
}

/// The value of each `-I`, as a slice of `options`.
pub(super) fn folder_values(options: &str) -> Vec<&str> {
    let (mut words, mut values) = (quoted_words(options).into_iter(), Vec::new());
    while let Some(word) = words.next() {
        if let Some((_, joined)) = with_value(word) {
            values.extend(value(joined, &mut words).filter(|_| word.starts_with("-I")));
        }
    }
    values
}

/// `options` with a harmless one in place of each [`IGC_SETTINGS`] that names no file.
fn without_plain_settings(options: &str) -> String {
    let mut pieces = options.split(IGC_SETTINGS);
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    let is_plain = |settings: &str| !SIGNS_OF_FILES.iter().any(|sign| settings.contains(sign));
    for piece in pieces {
        let quoted = piece.trim_start().strip_prefix('\'').and_then(|rest| rest.split_once('\''));
        kept.extend(match quoted {
            Some((settings, after)) if is_plain(&settings.to_ascii_lowercase()) => ["-w", after],
            _ => [IGC_SETTINGS, piece],
        });
    }
    kept
}

/// The meaning of an option that takes a value, and the rest of its word.
fn with_value(word: &str) -> Option<(Meaning, &str)> {
    WITH_VALUE.iter().find_map(|&(name, meaning)| Some((meaning, word.strip_prefix(name)?)))
}

/// An option's value, whether it is joined to the option or is the next word.
fn value<'a>(joined: &'a str, rest: &mut impl Iterator<Item = &'a str>) -> Option<&'a str> {
    if joined.is_empty() { rest.next() } else { Some(joined.strip_prefix('=').unwrap_or(joined)) }
}

fn definition(value: &str) -> String {
    match value.split_once('=') {
        Some((name, value)) => format!("{name} {value}"),
        None => format!("{value} 1"),
    }
}

/// Tells an option from the `-` and the `-1` in a quoted formula.
fn looks_like_option(word: &str) -> bool {
    matches!(word.as_bytes(), [b'@', ..] | [b'-', b'-' | b'A'..=b'Z' | b'a'..=b'z', ..])
}

fn is_harmless(word: &str) -> bool {
    // `-Wp,` and its kin pass on other options. NVIDIA's options take numbers as separate words.
    let passes_on = word.starts_with("-W") && word.contains(',');
    word.bytes().all(|byte| byte.is_ascii_digit())
        || (matches_any(HARMLESS, word.as_bytes()) && !passes_on && !word.contains(['/', '\\']))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has_folder(text: &str, folder: &str) -> bool {
        let Options { keyed, other, .. } = Options::of([text]);
        keyed.folders.iter().chain(&other.folders).any(|found| found == folder)
    }

    #[test]
    fn every_spelling_of_a_folder_is_found_and_understood() {
        let plain = ["-Ia", "-I a", "-w  -I\ta", "-I\"a\"", "-I 'a'", "--include-directory=a"];
        let odd = ["-isystem a", "-iquotea", "\"-I\" a", "-\"I\"a", "-DWHO=it's -I a", "\\-Ia"];
        let spaced = ["-I \"a b\"", "-I\"a b\"", r"-I a\ b", "\"-Ia b\"", "'-Ia b'", "-Ia\" \"b"];
        for (folder, texts) in [("a", plain), ("a", odd), ("a b", spaced)] {
            for text in texts {
                assert!(has_folder(text, folder), "{text}");
                assert_eq!(Options::of([text]).unknown, None, "{text}");
            }
        }
        assert!(
            ["-I=a", "-I =a", "--include-directory==a"].iter().all(|text| has_folder(text, "a"))
        );
        assert!(has_folder("-DX=\"-Ia\"", "a"));
        assert_eq!(Options::of(["-DF=\"a - b * -1\""]).unknown, None);
        assert!(has_folder(r#"-I "C:\my dir\new""#, r"C:\my dir\new"));
    }

    #[test]
    fn defines_and_forced_includes_are_found() {
        let options = Options::of([r#"-DA -D B=2 -DH=\"x.h\" -include first.h -g"#]);
        assert_eq!(options.keyed.defines[..2], ["A 1", "B 2"]);
        assert!(options.keyed.defines.contains(&"H \"x.h\"".to_owned()));
        assert_eq!(options.keyed.forced, ["first.h"]);
        assert!(options.records_paths);
        assert!(Options::of(["-U __OPENCL_VERSION__"]).undefines_version);
    }

    #[test]
    fn whatever_is_not_known_is_said() {
        let unknown = [
            "@more.txt",
            "-I @more.txt",
            "-include-pch x.pch",
            "-Xclang -load",
            "-Wp,-Ia",
            "-cl-novel",
            "-s a.cl",
            "-gcc-toolchain",
            "-I",
            "-I-",
            "-x c++-header",
            "stray",
            "\"-fplugin=a b\"",
            "-cl-intel-spec=/a",
            "-Icaf\u{fffd}",
        ];
        for text in unknown {
            assert!(Options::of([text]).unknown.is_some(), "{text}");
        }
        let known = "-cl-mad-enable -Werror -cl-std=CL2.0 -cl-nv-maxrregcount 32 -O3 -x clc++ -UA";
        assert_eq!(Options::of([known]), Options::default());
    }

    #[test]
    fn the_options_of_real_programs_are_known_unless_they_name_a_file() {
        let known = "-igc_opts 'PartitionUnit=1,VISAOptions=-nolocalra -TotalGRFNum 256' -ze-intel-has-buffer-offset-arg \
            -doubleGRF -library-compilation -vc-codegen -cmc -cl-take-global-address -cl-fp64-gen-emu -m64 \
            -qcom-accelerate-16-bit -fkernel-vectorizer -fregister-allocation=32\t-w\r\n-igc_opts 'A=1'\n";
        assert_eq!(Options::of([known]).unknown, None);
        for text in [
            "-igc_opts 'ShaderOverride=1'",
            "-igc_opts 'A=b.ll'",
            "-igc_opts 'A=1' -novel",
            "-ze-x=/a",
        ] {
            assert!(Options::of([text, "-igc_opts 'A=1'"]).unknown.is_some(), "{text}");
        }
        assert!(has_folder("-Ia\n", "a") && has_folder("-Ia\n", "a\n"));
        assert_eq!(for_binary("-w -fregister-allocation=32\t-DA"), "-w -DA");
    }

    #[test]
    fn a_folder_is_found_among_any_other_words() {
        let mut random = fastrand::Rng::with_seed(crate::base::random::test_seed());
        let pieces = ["-D", "-I", "\"", "'", "\\", " ", "=", "é", "x", "-include", "\t"];
        for _ in 0..20_000 {
            let noise: String =
                (0..random.usize(..12)).map(|_| random.choice(pieces).unwrap()).collect();
            let text = format!("{noise} -w -w -Iwanted");
            assert!(has_folder(&text, "wanted"), "{text}");
        }
    }
}
