//! Finds the includes and defines in one file.
//!
//! It may find more than a compiler would, but never less: what it cannot be sure of, it says.

use std::collections::HashSet;

use memchr::memmem;

use super::conditions::{Conditionals, VERSION_MACRO, is_conditional};
use super::pieces::Pieces;
use super::tokens::{
    ends_in_number, header_name, is_word, join_spliced_lines, line_length, literal_length,
    number_length, split_word,
};
use crate::base::limits::MAX_DIRECTIVES;

/// Directives that read no file and need nothing from us. The empty one is a lone `#`.
const PLAIN_DIRECTIVES: &[&str] = &["", "assert", "ident", "line", "sccs", "unassert"];
/// Words with which a pragma, or assembly in a string, reads a file.
const FILE_WORDS: &[&str] =
    &["include_alias", " dependency", "clang module", ".incbin", ".include ", ".include\\"];

/// Which branches of conditionals to read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Branches {
    /// The branches that some OpenCL compiler may take.
    #[default]
    Possible,
    All,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Scan {
    /// The names between quotes or angle brackets.
    pub named: Vec<Vec<u8>>,
    /// The operands that macros must turn into names.
    pub computed: Vec<Vec<u8>>,
    /// What follows each `#define`, without comments.
    pub defines: Vec<Vec<u8>>,
    pub uses_own_path: bool,
    pub pieces: Pieces,
    /// Whether a branch was left out.
    pub has_skipped: bool,
    /// The file defines or undefines `__OPENCL_VERSION__`, so no file's branches can be left out.
    pub changes_version: bool,
    /// What the file uses that makes its meaning uncertain.
    pub uncacheable_reason: Option<&'static str>,
}

impl Scan {
    pub fn of(text: &[u8], branches: Branches) -> Self {
        let text = join_spliced_lines(text);
        let first = Scanner::read(&text, branches, Apostrophe::OpensLiteral);
        let mut scan = first.found;
        if first.has_apostrophe_in_number {
            scan.merge(Scanner::read(&text, branches, Apostrophe::SeparatesDigits).found);
        }
        // These three trigraphs become `#`, `\` and `^`, or not, depending on the compiler.
        if memmem::find_iter(&text, "??").any(|at| {
            matches!(
                text.get(at + 2..at + 4),
                Some([b'=' | b'/' | b'\'', _] | [b'?', b'=' | b'/' | b'\''])
            )
        }) {
            scan.uncacheable_reason = Some("a trigraph");
        }
        scan
    }

    pub fn directives(&self) -> usize {
        self.named.len() + self.computed.len() + self.defines.len()
    }

    /// Adds what only another reading of the same text has found.
    fn merge(&mut self, other: Self) {
        let lists = [&mut self.named, &mut self.computed, &mut self.defines];
        for (own, mut theirs) in lists.into_iter().zip([other.named, other.computed, other.defines])
        {
            let known: HashSet<_> = own.iter().collect();
            theirs.retain(|item| !known.contains(item));
            own.append(&mut theirs);
        }
        self.uses_own_path |= other.uses_own_path;
        self.pieces.merge(other.pieces);
        self.has_skipped |= other.has_skipped;
        self.changes_version |= other.changes_version;
        self.uncacheable_reason = self.uncacheable_reason.or(other.uncacheable_reason);
    }
}

/// What the apostrophe in `1'000` does: the first in OpenCL C, the second in C++.
#[derive(Clone, Copy, PartialEq)]
enum Apostrophe {
    OpensLiteral,
    SeparatesDigits,
}

struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    found: Scan,
    /// The open conditionals, or `None` if all branches are read.
    conditionals: Option<Conditionals>,
    apostrophe: Apostrophe,
    has_apostrophe_in_number: bool,
}

/// The first place at which something of interest may begin.
fn next_stop(text: &[u8]) -> Option<usize> {
    const BLOCK: usize = 16;
    // The test has no branches, so that the compiler tests a whole block at once.
    let is_stop = |byte: u8, next: u8| {
        (byte == b'/')
            | (byte == b'"')
            | (byte == b'\'')
            | (byte == b'#')
            | (byte == b'%')
            | ((byte == b'_') & (next == b'_'))
    };
    let mut start = 0;
    while let Some(block) = text[start..].first_chunk::<{ BLOCK + 1 }>()
        && !(0..BLOCK).fold(false, |any, at| any | is_stop(block[at], block[at + 1]))
    {
        start += BLOCK;
    }
    (start..text.len()).find(|&at| is_stop(text[at], text.get(at + 1).copied().unwrap_or(0)))
}

impl<'a> Scanner<'a> {
    fn read(text: &'a [u8], branches: Branches, apostrophe: Apostrophe) -> Self {
        let mut scanner = Self {
            text,
            at: 0,
            found: Scan::default(),
            conditionals: (branches == Branches::Possible).then(Conditionals::default),
            apostrophe,
            has_apostrophe_in_number: false,
        };
        scanner.run();
        if scanner.found.has_skipped
            && !scanner.conditionals.as_ref().is_some_and(Conditionals::are_closed)
        {
            // We have lost track of the conditionals, so what we left out may be live.
            return Self::read(text, Branches::All, apostrophe);
        }
        scanner
    }

    fn rest(&self) -> &'a [u8] {
        self.text.get(self.at..).unwrap_or_default()
    }

    fn is_dead(&self) -> bool {
        self.conditionals.as_ref().is_some_and(Conditionals::is_dead)
    }

    fn run(&mut self) {
        while let Some(skipped) = next_stop(self.rest()) {
            self.at += skipped;
            match self.rest() {
                [b'#', ..] => self.directive(1),
                [b'%', b':', ..] => self.directive(2),
                _ => drop(self.step()),
            }
            // The caller gives up on the file. Stopping here bounds the memory.
            if self.found.directives() > MAX_DIRECTIVES {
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
            [b'\'', next, ..] if is_word(*next) && ends_in_number(&self.text[..self.at]) => {
                self.has_apostrophe_in_number = true;
                match self.apostrophe {
                    Apostrophe::OpensLiteral => literal_length(rest),
                    Apostrophe::SeparatesDigits => separated_length(rest),
                }
            }
            [b'\'', ..] => literal_length(rest),
            [b'"', ..] => self.string(),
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

    /// The length of the string that begins here.
    fn string(&mut self) -> usize {
        let before = &self.text[..self.at];
        let prefix = before.iter().rev().take(4).take_while(|&&byte| is_word(byte)).count();
        if matches!(&before[before.len() - prefix..], b"R" | b"LR" | b"uR" | b"UR" | b"u8R") {
            self.found.uncacheable_reason = Some("a raw string");
        }
        let length = literal_length(self.rest());
        self.note_file_words(&self.rest()[..length]);
        length
    }

    fn note_file_words(&mut self, text: &[u8]) {
        if !self.is_dead() && FILE_WORDS.iter().any(|word| contains(text, word)) {
            self.found.uncacheable_reason = Some("a pragma or assembly that may read a file");
        }
    }

    fn note_reserved(&mut self, word: &[u8]) {
        match word {
            _ if self.is_dead() => {}
            b"__DATE__" => self.found.uncacheable_reason = Some("__DATE__"),
            b"__TIME__" => self.found.uncacheable_reason = Some("__TIME__"),
            b"__TIMESTAMP__" => self.found.uncacheable_reason = Some("__TIMESTAMP__"),
            b"__FILE__" | b"__BASE_FILE__" | b"__builtin_FILE" | b"__builtin_source_location" => {
                self.found.uses_own_path = true;
            }
            _ => self.found.pieces.note(self.text, self.at),
        }
    }

    /// Any `#` may begin a directive, because a comment or an odd space may stand before it.
    fn directive(&mut self, introducer: usize) {
        let before = &self.text[..self.at];
        let indent = before.iter().rev().take_while(|byte| b" \t".contains(byte)).count();
        let begins_line =
            matches!(&before[..before.len() - indent], b"" | b"\xEF\xBB\xBF" | [.., b'\n' | b'\r']);
        self.at += introducer;
        let (line, spans_lines) = self.directive_line();
        if has_unusual_space(&line) {
            self.found.uncacheable_reason = Some("an unusual space in a directive");
        }
        let (name, operand) = split_word(line.trim_ascii_start());
        let operand = operand.trim_ascii();

        if is_conditional(name) {
            let follow = |mut open: Conditionals| open.follow(name, operand).ok().map(|()| open);
            self.conditionals = self.conditionals.take().filter(|_| begins_line).and_then(follow);
        }
        match name {
            _ if self.is_dead() => self.found.has_skipped = true,
            _ if reads_file(name) => self.include(operand),
            b"if" | b"elif" => self.presence_tests(operand),
            b"define" => self.define(operand),
            b"undef" => self.found.changes_version |= split_word(operand).0 == VERSION_MACRO,
            // In a live branch these directives take their line as plain text, in which `/*` opens
            // nothing.
            b"error" | b"warning" | b"pragma"
                if spans_lines && (name != b"pragma" || operand.starts_with(b"mark")) =>
            {
                self.found.uncacheable_reason = Some("a comment that opens in a message");
            }
            b"pragma" => {
                let words: Vec<_> = operand
                    .split(u8::is_ascii_whitespace)
                    .filter(|word| !word.is_empty())
                    .collect();
                self.note_file_words(&words.join(&b' '));
            }
            b"error" | b"warning" | [b'0'..=b'9', ..] => {}
            _ if is_conditional(name) || !begins_line => {}
            _ if PLAIN_DIRECTIVES.iter().any(|plain| plain.as_bytes() == name) => {}
            _ => self.found.uncacheable_reason = Some("an unknown directive"),
        }
    }

    /// The rest of the directive with a space for each comment, and whether one spanned lines.
    fn directive_line(&mut self) -> (Vec<u8>, bool) {
        let (mut line, mut spans_lines, mut may_be_angled) = (Vec::new(), false, true);
        while !matches!(self.rest(), [] | [b'\n' | b'\r', ..]) {
            if self.rest()[0] == b'<'
                && std::mem::take(&mut may_be_angled)
                && reads_file(line.trim_ascii())
            {
                line.extend_from_slice(self.angled_name());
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

    /// Consumes `<name`. Quotes and comments mean nothing in it, unless the compiler is skipping
    /// this branch, and then it may see a comment open where we see none, or the reverse.
    fn angled_name(&mut self) -> &'a [u8] {
        let line = &self.rest()[..line_length(self.rest())];
        let name = &line[..memchr::memchr(b'>', line).unwrap_or(line.len())];
        if contains(line, "/*") && ["/*", "//", "'", "\""].iter().any(|odd| contains(name, odd)) {
            self.found.uncacheable_reason = Some("a quote or a comment inside an include's name");
        }
        self.at += name.len();
        name
    }

    fn define(&mut self, operand: &[u8]) {
        let (name, body) = split_word(operand);
        self.found.changes_version |= name == VERSION_MACRO;
        self.found.pieces.are_pasted |= body.windows(2).any(|pair| matches!(pair, b"##" | b"%:"));
        if contains(body, "__has_include") || contains(body, "__has_embed") {
            self.found.uncacheable_reason = Some("__has_include inside a macro");
        } else if body.starts_with(b"\\") {
            // `\u00e9` and `é` name the same macro.
            self.found.uncacheable_reason = Some("an escape in a macro's name");
        }
        self.found.defines.push(operand.to_vec());
    }

    fn include(&mut self, operand: &[u8]) {
        match operand {
            [b'"' | b'<', ..] => match header_name(operand) {
                // Clang lets a backslash escape the closing quote.
                Some(name) if !name.ends_with(b"\\") => self.found.named.push(name.to_vec()),
                _ => self.found.uncacheable_reason = Some("an include whose name does not end"),
            },
            _ => {
                self.check_angled_code(operand);
                self.found.computed.push(operand.to_vec());
            }
        }
    }

    /// We have read `text` as code, in which quotes pair up and a comment leaves a space. The
    /// compiler may take the part between `<` and `>` for a name, in which neither does.
    fn check_angled_code(&mut self, text: &[u8]) {
        let is_plain = |at| {
            header_name(&text[at..])
                .is_some_and(|name| !name.iter().any(|byte| b" '\"".contains(byte)))
        };
        if !memchr::memchr_iter(b'<', text).all(is_plain) {
            self.found.uncacheable_reason = Some("a quote, a space or a comment between < and >");
        }
    }

    fn presence_tests(&mut self, mut condition: &[u8]) {
        while let Some(at) = memmem::find(condition, b"__has_") {
            let (word, rest) = split_word(&condition[at..]);
            condition = rest;
            let tests_file =
                matches!(word, b"__has_include" | b"__has_include_next" | b"__has_embed");
            match rest.trim_ascii_start() {
                _ if !tests_file => {}
                [b'(', inner @ ..] => {
                    let operand;
                    (operand, condition) = split_at_closing(inner);
                    let operand = operand.trim_ascii();
                    if operand.starts_with(b"<") {
                        self.check_angled_code(operand);
                    }
                    self.include(operand);
                }
                // The condition asks only whether the compiler has the feature.
                [] | [b')' | b'&' | b'|', ..] => {}
                _ => self.found.uncacheable_reason = Some("__has_include without parentheses"),
            }
        }
    }
}

fn reads_file(directive: &[u8]) -> bool {
    matches!(directive, b"include" | b"include_next" | b"import" | b"embed")
}

/// Clang takes a NUL, or a no-break space as pasted from a web page, for a space. Others do not.
fn has_unusual_space(line: &[u8]) -> bool {
    let is_unusual = |c: char| !c.is_ascii() && (c.is_whitespace() || c == '\u{180E}');
    line.contains(&0) || (!line.is_ascii() && String::from_utf8_lossy(line).contains(is_unusual))
}

/// The length of the rest of a number, from one of its digit separators on.
fn separated_length(text: &[u8]) -> usize {
    let mut length = 0;
    while matches!(text[length..], [b'\'', next, ..] if is_word(next)) {
        length += number_length(&text[length..]);
    }
    length
}

/// Splits before the parenthesis that closes an open one.
fn split_at_closing(text: &[u8]) -> (&[u8], &[u8]) {
    let mut depth = 1;
    let closes = |&byte: &u8| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        depth == 0
    };
    text.split_at(text.iter().position(closes).unwrap_or(text.len()))
}

fn contains(text: &[u8], part: &str) -> bool {
    memmem::find(text, part.as_bytes()).is_some()
}

#[cfg(test)]
#[path = "scan_tests.rs"]
mod tests;
