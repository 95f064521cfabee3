//! Where the preprocessor's tokens and lines begin and end.

use std::borrow::Cow;

use memchr::{memchr_iter, memchr2};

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

pub(super) fn line_length(text: &[u8]) -> usize {
    memchr2(b'\n', b'\r', text).unwrap_or(text.len())
}

pub(super) fn join_spliced_lines(text: &[u8]) -> Cow<'_, [u8]> {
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
        joined.reserve_exact(text.len() - copied);
        joined.extend_from_slice(&text[copied..backslash]);
        copied = backslash + 1 + blanks + line_break;
    }
    if copied == 0 {
        return Cow::Borrowed(text);
    }
    joined.extend_from_slice(&text[copied..]);
    Cow::Owned(joined)
}

/// To the preprocessor `3d.h` and `1e-x` are one number each, and no macro is seen in them.
pub(super) fn number_length(text: &[u8]) -> usize {
    1 + text.windows(2).take_while(|pair| continues_number(pair[0], pair[1])).count()
}

/// Whether `text` ends inside a number.
pub(super) fn ends_in_number(text: &[u8]) -> bool {
    let run = text.windows(2).rev().take_while(|pair| continues_number(pair[0], pair[1])).count();
    let mut words = text[text.len().saturating_sub(run + 1)..].split(|&byte| !is_word(byte));
    run > 0 && words.any(|word| word.first().is_some_and(u8::is_ascii_digit))
}

fn continues_number(last: u8, next: u8) -> bool {
    matches!((last, next), (b'e' | b'E' | b'p' | b'P', b'+' | b'-') | (_, b'.')) || is_word(next)
}
