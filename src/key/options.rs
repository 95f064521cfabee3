//! Reads from build options what bears on includes. The key has the options as they are.

/// Options that make the compiler read files in ways that we do not follow.
const UNFOLLOWED: &[&str] = &[
    "@",
    "--config",
    "--sysroot",
    "-F",
    "-Wp,",
    "-Xclang",
    "-Xpreprocessor",
    "-fmodule",
    "-fplugin",
    "-fprofile",
    "-iframework",
    "-include-pch",
    "-iprefix",
    "-isysroot",
    "-ivfsoverlay",
    "-iwith",
    "-mlink",
    "-remap",
];
/// Longer spellings first, where one begins with another.
const FOLDER_OPTIONS: &[&str] = &[
    "--include-directory-after",
    "--include-directory",
    "--include-path",
    "-I",
    "-idirafter",
    "-iquote",
    "-isystem",
];
const FILE_OPTIONS: &[&str] = &["--include", "--imacros", "--pre-include", "-include", "-imacros"];
const DEFINE_OPTIONS: &[&str] = &["--define-macro", "-D"];

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Options {
    pub folders: Vec<String>,
    /// Files included before the source.
    pub forced: Vec<String>,
    /// Definitions as they would follow `#define`.
    pub defines: Vec<String>,
    /// Debug information holds paths.
    pub records_paths: bool,
    pub unfollowed: Option<String>,
}

impl Options {
    pub fn read(&mut self, options: &str) {
        let mut words = split(options).into_iter();
        while let Some(word) = words.next() {
            if UNFOLLOWED.iter().any(|start| word.starts_with(start)) {
                self.unfollowed = Some(word.to_owned());
            } else if let Some(folder) = value(word, FOLDER_OPTIONS, &mut words) {
                self.folders.extend(readings(folder));
            } else if let Some(file) = value(word, FILE_OPTIONS, &mut words) {
                self.forced.extend(readings(file));
            } else if let Some(define) = value(word, DEFINE_OPTIONS, &mut words) {
                self.defines.extend(readings(define).iter().map(|define| {
                    match define.split_once('=') {
                        Some((name, value)) => format!("{name} {value}"),
                        None => format!("{define} 1"),
                    }
                }));
            } else if word.starts_with("-g") {
                self.records_paths = true;
            }
        }
    }
}

/// The value of one of `names`, whether it is joined to the option or is the next word.
fn value<'a>(
    word: &'a str,
    names: &[&str],
    rest: &mut impl Iterator<Item = &'a str>,
) -> Option<&'a str> {
    let joined = names.iter().find_map(|name| word.strip_prefix(name))?;
    if joined.is_empty() { rest.next() } else { Some(joined.strip_prefix('=').unwrap_or(joined)) }
}

/// Splits at white space that is neither quoted nor escaped.
fn split(options: &str) -> Vec<&str> {
    let (mut quote, mut is_escaped) = (None, false);
    let is_break = |c: char| {
        let was_escaped = std::mem::replace(&mut is_escaped, false);
        match c {
            _ if was_escaped => {}
            '\\' => is_escaped = cfg!(unix),
            '"' | '\'' if quote.is_none() => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            _ => return quote.is_none() && c.is_ascii_whitespace(),
        }
        false
    };
    let mut words: Vec<_> = options.split(is_break).filter(|word| !word.is_empty()).collect();
    // Not every driver honours quotes and escapes, so what they enclose may be options too.
    let enclosed = words.iter().flat_map(|word| word.split_ascii_whitespace().skip(1));
    if enclosed.count() > 0 {
        words.extend(options.split_ascii_whitespace());
    }
    words
}

/// What drivers make of a word: some keep its quotes, some strip them, some act like a shell.
fn readings(word: &str) -> Vec<String> {
    let mut like_a_shell = String::new();
    let mut characters = word.chars();
    while let Some(c) = characters.next() {
        match c {
            '\\' => like_a_shell.extend(characters.next()),
            '"' | '\'' => {}
            _ => like_a_shell.push(c),
        }
    }
    let mut readings =
        vec![word.to_owned(), word.replace('"', ""), word.replace('\'', ""), like_a_shell];
    readings.sort();
    readings.dedup();
    readings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Options {
        let mut options = Options::default();
        options.read(text);
        options
    }

    #[test]
    fn every_spelling_of_a_folder_is_found() {
        for text in [
            "-Ia",
            "-I a",
            "-w  -I\ta",
            "-I\"a\"",
            "-I 'a'",
            "--include-directory=a",
            "-isystem a",
            "-iquotea",
        ] {
            assert!(read(text).folders.contains(&"a".to_owned()), "{text}");
        }
        for text in ["-I \"a b\"", "-I\"a b\"", r"-I a\ b"] {
            assert!(read(text).folders.contains(&"a b".to_owned()), "{text}");
        }
    }

    #[test]
    fn a_stray_quote_hides_no_folder() {
        assert!(read("-DWHO=it's -I a").folders.contains(&"a".to_owned()));
    }

    #[test]
    fn defines_and_forced_includes_are_found() {
        let options = read(r#"-DA -D B=2 -DH=\"x.h\" -include first.h -g"#);
        assert_eq!(options.defines[..2], ["A 1", "B 2"]);
        assert!(options.defines.contains(&"H \"x.h\"".to_owned()));
        assert_eq!(options.forced, ["first.h"]);
        assert!(options.records_paths);
    }

    #[test]
    fn options_that_read_other_files_are_noticed() {
        for text in ["@more.txt", "-include-pch x.pch", "-Xclang -load"] {
            assert!(read(text).unfollowed.is_some(), "{text}");
        }
        assert_eq!(read("-cl-mad-enable -Werror -cl-std=CL2.0"), Options::default());
    }

    #[test]
    fn a_folder_is_found_among_any_other_words() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["-D", "-I", "\"", "'", "\\", " ", "=", "é", "x", "-include", "\t"];
        for _ in 0..20_000 {
            let noise: String =
                (0..random.usize(..12)).map(|_| random.choice(pieces).unwrap()).collect();
            let text = format!("{noise} -w -w -Iwanted");
            assert!(read(&text).folders.contains(&"wanted".to_owned()), "{text}");
        }
    }
}
