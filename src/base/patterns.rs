//! Lists of names, in which a final `*` stands for any ending.

/// Whether `name` is `pattern`, in which a final `*` stands for any ending.
pub(crate) fn matches(pattern: &str, name: &[u8]) -> bool {
    match pattern.as_bytes() {
        // Most comparisons end here.
        [first, _, ..] if name.first() != Some(first) => false,
        [start @ .., b'*'] => name.starts_with(start),
        whole => name == whole,
    }
}

pub(crate) fn matches_any(list: &str, name: &[u8]) -> bool {
    list.split_ascii_whitespace().any(|pattern| matches(pattern, name))
}

/// A list of names of variables or files, which on Windows have no letter case.
#[derive(Default)]
pub(crate) struct Patterns<'a>(pub Vec<&'a str>);

impl<'a> Patterns<'a> {
    pub fn of(list: &'a str) -> Self {
        Self(list.split_ascii_whitespace().collect())
    }

    pub fn has(&self, name: &[u8]) -> bool {
        self.0.iter().any(|pattern| match cfg!(windows) {
            true => matches(&pattern.to_ascii_uppercase(), &name.to_ascii_uppercase()),
            false => matches(pattern, name),
        })
    }
}
