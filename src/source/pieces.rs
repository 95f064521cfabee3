//! Notices a word such as `__TIME__` that `##` may join from pieces.

use super::tokens::{is_word, split_word};

const WORDS: [&str; 5] = ["__DATE__", "__TIME__", "__TIMESTAMP__", "__FILE__", "__BASE_FILE__"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Pieces {
    /// One bit for each of the [`WORDS`] whose beginning has been seen.
    beginnings: u8,
    ends: u8,
    /// Some macro joins tokens.
    pub are_pasted: bool,
}

impl Pieces {
    /// Takes the word that has two underscores at `at`.
    pub fn note(&mut self, text: &[u8], at: usize) {
        let start = text[..at].iter().rposition(|&byte| !is_word(byte)).map_or(0, |end| end + 1);
        let (piece, after) = split_word(&text[start..]);
        for (index, word) in WORDS.map(str::as_bytes).into_iter().enumerate() {
            let (begins, ends) = (word.starts_with(piece), word.ends_with(piece));
            // The C library has a type of this name.
            if !(begins || ends) || piece == b"__FILE" {
                continue;
            }
            // A lone underscore is too common to look for.
            let lacks_one = piece.len() + 1 == word.len();
            let (before, after) = (text[..start].trim_ascii_end(), after.trim_ascii_start());
            // The C library has such a first argument in `__CONCAT(__, name)`.
            let is_first_argument = before.ends_with(b"(") && after.starts_with(b",");
            let is_first = begins && !before.ends_with(b"##");
            let is_last = ends && !after.starts_with(b"##") && !is_first_argument;
            self.beginnings |= u8::from(is_first || lacks_one) << index;
            self.ends |= u8::from(is_last || lacks_one) << index;
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.beginnings |= other.beginnings;
        self.ends |= other.ends;
        self.are_pasted |= other.are_pasted;
    }

    pub fn may_make_a_word(self) -> bool {
        self.are_pasted && self.beginnings & self.ends != 0
    }
}

#[cfg(test)]
mod tests {
    use super::super::scan::{Branches, Scan};

    #[test]
    fn it_takes_a_beginning_and_an_end_of_one_word() {
        let may_make = |text: &str| {
            let text = format!("#define J(a, b) a##b\n{text}");
            Scan::of(text.as_bytes(), Branches::All).pieces.may_make_a_word()
        };
        for text in ["J(__TI, ME__)", "J(__DATE_, _)", "#define W(x) __ ## x ## __"] {
            assert!(may_make(text), "{text}");
        }
        for text in [
            "#define K(n) __##n",
            "#define N(a, b) a##__##b",
            "__FILE *f; J(__, sin)",
            "J(__TI, TE__)",
        ] {
            assert!(!may_make(text), "{text}");
        }
    }
}
