//! Finds the includes and defines in one file, on both sides of every conditional.
//!
//! It may find more than the compiler would, but never less: what it cannot be sure of, it says.

use std::borrow::Cow;

use memchr::{memchr_iter, memchr2, memmem};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Scan {
    /// The names between quotes or angle brackets.
    pub named: Vec<Vec<u8>>,
    /// The operands that macros must turn into names.
    pub computed: Vec<Vec<u8>>,
    /// What follows each `#define`, without comments.
    pub defines: Vec<Vec<u8>>,
    pub uses_own_path: bool,
    /// What the file uses that makes its meaning uncertain.
    pub uncacheable_reason: Option<&'static str>,
}

impl Scan {
    pub fn of(text: &[u8]) -> Self {
        let text = join_spliced_lines(text);
        let mut scanner = Scanner { text: &text, at: 0, found: Self::default() };
        scanner.run();
        // These three become `#`, `\` and `^`, or not, depending on the compiler.
        if memmem::find_iter(&text, "??").any(|at| {
            matches!(
                text.get(at + 2..at + 4),
                Some([b'=' | b'/' | b'\'', _] | [b'?', b'=' | b'/' | b'\''])
            )
        }) {
            scanner.found.uncacheable_reason = Some("a trigraph");
        }
        scanner.found
    }

    pub fn directives(&self) -> usize {
        self.named.len() + self.computed.len() + self.defines.len()
    }
}

struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    found: Scan,
}

/// The bytes at which something of interest may begin.
const STOPS: [bool; 256] = {
    let (mut stops, bytes, mut i) = ([false; 256], b"/\"'#%_", 0);
    while i < bytes.len() {
        stops[bytes[i] as usize] = true;
        i += 1;
    }
    stops
};

impl<'a> Scanner<'a> {
    fn rest(&self) -> &'a [u8] {
        self.text.get(self.at..).unwrap_or_default()
    }

    fn run(&mut self) {
        while let Some(skipped) = self.rest().iter().position(|&byte| STOPS[usize::from(byte)]) {
            self.at += skipped;
            match self.rest() {
                // Outside a directive `#` is valid only at the start of a line: no need to check.
                [b'#', ..] => self.directive(1),
                [b'%', b':', ..] => self.directive(2),
                _ => drop(self.step()),
            }
            // The caller refuses the file. Stopping here bounds the memory.
            if self.found.directives() > crate::limits::MAX_DIRECTIVES {
                return;
            }
        }
    }

    /// Consumes a comment, a literal, a reserved word or one byte.
    fn step(&mut self) -> &'a [u8] {
        let rest = self.rest();
        let length = match rest {
            [b'/', b'/', ..] => line_length(rest),
            [b'/', b'*', body @ ..] => memmem::find(body, b"*/").map_or(rest.len(), |end| end + 4),
            [quote @ (b'"' | b'\''), ..] => {
                if *quote == b'"' && self.follows_raw_prefix() {
                    self.found.uncacheable_reason = Some("a raw string");
                }
                literal_length(rest)
            }
            [b'_', b'_', ..] => {
                let (word, _) = split_word(rest);
                self.note_reserved(word);
                word.len()
            }
            _ => rest.len().min(1),
        };
        self.at += length;
        &rest[..length]
    }

    fn follows_raw_prefix(&self) -> bool {
        let before = &self.text[..self.at];
        let length = before.iter().rev().take(4).take_while(|&&byte| is_word(byte)).count();
        matches!(&before[before.len() - length..], b"R" | b"LR" | b"uR" | b"UR" | b"u8R")
    }

    fn note_reserved(&mut self, word: &[u8]) {
        match word {
            b"__DATE__" => self.found.uncacheable_reason = Some("__DATE__"),
            b"__TIME__" => self.found.uncacheable_reason = Some("__TIME__"),
            b"__TIMESTAMP__" => self.found.uncacheable_reason = Some("__TIMESTAMP__"),
            b"__FILE__" | b"__BASE_FILE__" | b"__builtin_FILE" | b"__builtin_source_location" => {
                self.found.uses_own_path = true;
            }
            _ => {}
        }
    }

    fn directive(&mut self, introducer: usize) {
        self.at += introducer;
        let (line, spans_lines) = self.directive_line();
        // Clang takes a no-break space, as pasted from a web page, for a space. Others do not.
        let is_odd_space = |c: char| !c.is_ascii() && (c.is_whitespace() || c == '\u{180E}');
        if !line.is_ascii() && String::from_utf8_lossy(&line).contains(is_odd_space) {
            self.found.uncacheable_reason = Some("an unusual space in a directive");
        }
        let (name, operand) = split_word(line.trim_ascii_start());
        let operand = operand.trim_ascii();
        match name {
            _ if reads_file(name) => self.include(operand),
            b"if" | b"elif" => self.presence_tests(operand),
            b"define" => {
                let (_, body) = split_word(operand);
                if memmem::find(body, b"__has_include")
                    .or(memmem::find(body, b"__has_embed"))
                    .is_some()
                {
                    self.found.uncacheable_reason = Some("__has_include inside a macro");
                }
                self.found.defines.push(operand.to_vec());
            }
            // In a live branch these take their line as plain text, in which `/*` opens nothing.
            b"error" | b"warning" | b"pragma"
                if spans_lines && (name != b"pragma" || operand.starts_with(b"mark")) =>
            {
                self.found.uncacheable_reason = Some("a comment that opens in a message");
            }
            _ => {}
        }
    }

    /// The rest of the directive with a space for each comment, and whether one spanned lines.
    fn directive_line(&mut self) -> (Vec<u8>, bool) {
        let (mut line, mut spans_lines, mut may_be_angled) = (Vec::new(), false, true);
        while !matches!(self.rest(), [] | [b'\n' | b'\r', ..]) {
            let rest = self.rest();
            // Between angle brackets `//` is part of a name.
            if rest[0] == b'<'
                && std::mem::take(&mut may_be_angled)
                && reads_file(line.trim_ascii())
            {
                let length =
                    rest.iter().position(|byte| b">\r\n".contains(byte)).unwrap_or(rest.len());
                line.extend_from_slice(&rest[..length]);
                self.at += length;
                continue;
            }
            match self.step() {
                comment @ [b'/', b'/' | b'*', ..] => {
                    spans_lines |= line_length(comment) < comment.len();
                    line.push(b' ');
                }
                [b'\x0b'] => line.push(b' '),
                piece => line.extend_from_slice(piece),
            }
        }
        (line, spans_lines)
    }

    fn include(&mut self, operand: &[u8]) {
        match operand {
            [b'"' | b'<', ..] => match header_name(operand) {
                Some(name) => self.found.named.push(name.to_vec()),
                None => self.found.uncacheable_reason = Some("an include whose name does not end"),
            },
            _ => self.found.computed.push(operand.to_vec()),
        }
    }

    fn presence_tests(&mut self, mut condition: &[u8]) {
        while let Some(at) = memmem::find(condition, b"__has_") {
            let (word, rest) = split_word(&condition[at..]);
            condition = rest;
            let tests_file =
                matches!(word, b"__has_include" | b"__has_include_next" | b"__has_embed");
            // Without an operand it asks only whether the compiler has the feature.
            if let (true, [b'(', inner @ ..]) = (tests_file, rest.trim_ascii_start()) {
                let mut depth = 1;
                let closes = |&byte: &u8| {
                    depth += i32::from(byte == b'(') - i32::from(byte == b')');
                    depth == 0
                };
                let (operand, rest) =
                    inner.split_at(inner.iter().position(closes).unwrap_or(inner.len()));
                self.include(operand.trim_ascii());
                condition = rest;
            }
        }
    }
}

fn reads_file(directive: &[u8]) -> bool {
    matches!(directive, b"include" | b"include_next" | b"import" | b"embed")
}

/// The name in `"name"` or `<name>`, where a backslash escapes nothing.
pub(super) fn header_name(operand: &[u8]) -> Option<&[u8]> {
    let (close, inner) = match operand {
        [b'"', inner @ ..] => (b'"', inner),
        [b'<', inner @ ..] => (b'>', inner),
        _ => return None,
    };
    Some(&inner[..memchr::memchr(close, inner)?])
}

pub(super) fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

pub(super) fn split_word(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|&byte| !is_word(byte)).unwrap_or(text.len()))
}

/// A literal that is not closed ends with its line, as the apostrophes in dead text need.
pub(super) fn literal_length(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = text.get(at) {
        match byte {
            b'\n' | b'\r' => break,
            b'\\' if !matches!(text.get(at + 1), None | Some(b'\n' | b'\r')) => at += 2,
            _ if byte == text[0] => return at + 1,
            _ => at += 1,
        }
    }
    at
}

fn line_length(text: &[u8]) -> usize {
    memchr2(b'\n', b'\r', text).unwrap_or(text.len())
}

fn join_spliced_lines(text: &[u8]) -> Cow<'_, [u8]> {
    let (mut joined, mut copied) = (Vec::new(), 0);
    for backslash in memchr_iter(b'\\', text) {
        // Clang and GCC allow white space between the backslash and the line break.
        let after = &text[backslash + 1..];
        let blanks = after.iter().take_while(|byte| b" \t\x0b\x0c".contains(byte)).count();
        let line_break = match after[blanks..] {
            [b'\r', b'\n', ..] | [b'\n', b'\r', ..] => 2,
            [b'\r' | b'\n', ..] => 1,
            _ => continue,
        };
        joined.extend_from_slice(&text[copied..backslash]);
        copied = backslash + 1 + blanks + line_break;
    }
    if copied == 0 {
        return Cow::Borrowed(text);
    }
    joined.extend_from_slice(&text[copied..]);
    Cow::Owned(joined)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(text: impl AsRef<[u8]>) -> Vec<String> {
        let scan = Scan::of(text.as_ref());
        assert_eq!(scan.uncacheable_reason, None, "{}", text.as_ref().escape_ascii());
        scan.named.into_iter().map(|name| String::from_utf8(name).unwrap()).collect()
    }

    #[test]
    fn every_spelling_of_an_include_is_found() {
        let spellings: &[&[u8]] = &[
            b"#include \"a.h\"",
            b"#include<a.h>",
            b"\xEF\xBB\xBF#include \"a.h\"\r\n",
            b"// caf\xE9\r#include \"a.h\"\r",
            b" /* x */ # /* y\n */ include /* z */ \"a.h\" // w",
            b"#inc\\\nlude \\ \r\n\"a\\\n.h\"",
            b"%:include \"a.h\"",
            b"#include_next <a.h>",
            b"#import \"a.h\"",
            b"#if defined(__has_include) && __has_include (\"a.h\")",
            b"#elif !__has_include_next(<a.h>)",
            b"#if 0\nit's dead\n#include \"a.h\"\n#endif",
            b"char *s = \"/*\";\n#include \"a.h\"",
            b"char q = '\"'; // /*\n#include \"a.h\"",
        ];
        for text in spellings {
            assert_eq!(names(text), ["a.h"], "{}", text.escape_ascii());
        }
        assert_eq!(names("#include <x//a.h>"), ["x//a.h"]);
    }

    #[test]
    fn comments_and_strings_include_nothing() {
        for text in [
            "// #include \"a.h\" __DATE__",
            "// spliced \\\n#include \"a.h\"",
            "/*\n#include \"a.h\"\n*/",
            "printf(\"#include <a.h> __TIME__\");",
            "#define __has_include(x) 0",
        ] {
            assert!(names(text).is_empty(), "{text}");
        }
    }

    #[test]
    fn what_is_uncertain_is_said() {
        for text in [
            "char *built = __DATE__;",
            "#define NOW __TIME__",
            "#include\u{a0}\"a.h\"",
            "??=include \"a.h\"",
            "// what???/\n/*\n",
            "auto s = R\"(\")\";",
            "#define HAS(x) __has_include(x)",
            "#warning see dir/*\n#include \"a.h\"\n/* */",
        ] {
            assert!(Scan::of(text.as_bytes()).uncacheable_reason.is_some(), "{text}");
        }
        assert!(Scan::of(b"#define HERE __FILE__").uses_own_path);
    }

    #[test]
    fn an_include_is_found_behind_any_text_and_through_any_splices() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = [
            "\"",
            "'",
            "\\",
            "\n",
            "\r",
            "#",
            "//",
            "/*",
            "*/",
            "<",
            "include",
            "if",
            "__has_include(",
            " ",
            "%:",
        ];
        for _ in 0..20_000 {
            let noise: String =
                (0..random.usize(..12)).map(|_| random.choice(pieces).unwrap()).collect();
            let mut line = "#include \"wanted.h\"".to_owned();
            line.insert_str(random.usize(..line.len()), "\\\n");
            let text = format!("{noise};\n*/ ;\n{line}");
            assert_eq!(Scan::of(text.as_bytes()).named.last().unwrap(), b"wanted.h", "{text:?}");
        }
    }
}
