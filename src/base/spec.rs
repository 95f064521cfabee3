//! A request that has been read and checked: all that a compile needs, here or in a worker.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::files::check_size;
use super::limits::MAX_SOURCE;

/// How many words of attributes may stand between `kernel` and a kernel's name.
const MAX_WORDS_BEFORE_NAME: usize = 16;

/// Paths are `OsString`s, because serde refuses a `PathBuf` that is not UTF-8.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ProgramSpec {
    pub code: Code,
    /// Options and defines, in the caller's order.
    pub options: String,
    /// The file that the source was read from.
    pub file: Option<OsString>,
    pub include_dirs: Vec<OsString>,
    pub headers: BTreeMap<String, Vec<u8>>,
    pub dependencies: Vec<OsString>,
    pub name: Option<String>,
    pub needs_argument_names: bool,
    pub needs_exact_answers: bool,
    /// Only entries that hold a source build's answers will do.
    pub needs_exact_info: bool,
    /// The program is for a link to take: a compiled object, or a library of such objects.
    pub is_object: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Code {
    Source(Vec<u8>),
    Il {
        module: Vec<u8>,
        constants: BTreeMap<u32, Vec<u8>>,
    },
    Link(Vec<ProgramSpec>),
    /// The application's own binaries: one for each device, or one for all.
    Binary(Arc<Vec<Vec<u8>>>),
}

impl ProgramSpec {
    /// An application's own binary, with nothing else.
    pub fn of_binary(binary: Vec<u8>) -> Self {
        Self {
            code: Code::Binary(vec![binary].into()),
            options: String::new(),
            file: None,
            include_dirs: Vec::new(),
            headers: BTreeMap::new(),
            dependencies: Vec::new(),
            name: None,
            needs_argument_names: false,
            needs_exact_answers: false,
            needs_exact_info: false,
            is_object: false,
        }
    }

    /// The folder of the source's own file.
    pub fn home(&self) -> Option<&Path> {
        let folder = Path::new(self.file.as_ref()?).parent()?;
        Some(if folder.as_os_str().is_empty() { Path::new(".") } else { folder })
    }

    /// The parts of a link. Any other program has none.
    pub fn parts(&self) -> &[Self] {
        if let Code::Link(parts) = &self.code { parts } else { &[] }
    }

    /// Whether the caller has declared dependencies. A link hands its own to every part.
    pub fn declares_dependencies(&self) -> bool {
        match &self.code {
            Code::Link(parts) => parts.iter().all(Self::declares_dependencies),
            _ => !self.dependencies.is_empty(),
        }
    }

    /// Whether the program, or a part of it, is IL.
    pub fn has_il(&self) -> bool {
        matches!(self.code, Code::Il { .. }) || self.parts().iter().any(Self::has_il)
    }

    /// Whether the program, or a part of it, sets a specialization constant.
    pub fn has_constants(&self) -> bool {
        matches!(&self.code, Code::Il { constants, .. } if !constants.is_empty())
            || self.parts().iter().any(Self::has_constants)
    }

    /// Whether the program, or a part of it, is compiled with this option.
    pub fn has_option(&self, option: &str) -> bool {
        self.options.contains(option) || self.parts().iter().any(|part| part.has_option(option))
    }

    /// What to call the program in the log.
    pub fn label(&self) -> &str {
        self.title().unwrap_or("a program")
    }

    /// The program's name, or else that of its first kernel.
    pub fn title(&self) -> Option<&str> {
        self.name.as_deref().or_else(|| self.first_kernel())
    }

    /// The first kernel that the source seems to declare. Neither macros nor conditions are followed, so
    /// this is good for wording, and for nothing else.
    pub fn first_kernel(&self) -> Option<&str> {
        let Code::Source(source) = &self.code else {
            return self.parts().iter().find_map(Self::first_kernel);
        };
        let is_gap = |byte: &u8| !byte.is_ascii_alphanumeric() && *byte != b'_';
        let mut words = source.split(is_gap).filter(|word| !word.is_empty());
        loop {
            words.find(|word| matches!(*word, b"kernel" | b"__kernel" | b"KERNEL"))?;
            let mut rest = words.clone().take(MAX_WORDS_BEFORE_NAME).peekable();
            let is_attribute =
                |word: &[u8]| word == b"__attribute__" || !word.iter().any(u8::is_ascii_lowercase);
            if rest.peek().is_some_and(|word| *word == b"void" || is_attribute(word))
                && let Some(name) = rest.skip_while(|word| *word != b"void").nth(1)
                && !name.starts_with(b"__")
            {
                return str::from_utf8(name).ok();
            }
        }
    }
}

/// Checks a header in memory, whose name becomes a path in a folder of ours.
pub(crate) fn check_header(name: &str, text: &[u8]) -> Result<()> {
    let mut inner = Path::new(name)
        .components()
        .skip_while(|part| matches!(part, Component::CurDir | Component::ParentDir))
        .peekable();
    if name.contains('\0')
        || inner.peek().is_none()
        || !inner.all(|part| matches!(part, Component::Normal(_)))
    {
        return Err(Error::invalid(format!(
            "the header name {name:?} must be a relative path, with \"..\" at its start only"
        )));
    }
    check_size(name, text.len() as u64, MAX_SOURCE)
}

/// How the second name ends of a header in memory that a file in the working directory would hide.
pub(crate) const SECOND_NAME: &str = ".in-memory";

/// Whether two names of headers differ at most in a `./`.
pub(crate) fn is_same_name(first: &str, second: &str) -> bool {
    let parts = |name| Path::new(name).components().filter(|part| *part != Component::CurDir);
    parts(first).eq(parts(second))
}

#[cfg(test)]
mod tests {
    use crate::Request;

    #[test]
    fn a_program_without_a_name_goes_by_its_first_kernel() {
        for (source, label) in [
            ("kernel void a(void) {} kernel void b(void) {}", "a"),
            (
                "// The kernel needs this.\nvoid helper(void) {}\n__kernel\r\nvoid blur_2 () {}",
                "blur_2",
            ),
            ("kernel __attribute__((reqd_work_group_size(8, 1, 1))) void a() {}", "a"),
            ("#define KERNEL __kernel\n#define X\nKERNEL GROUP(8, 1, 1) void scan() {}", "scan"),
            ("kernel void __attribute__((vec_type_hint(int))) a() {}", "a program"),
            ("int my_kernel(void); // kernel", "a program"),
        ] {
            assert_eq!(Request::source(source).into_spec().unwrap().label(), label);
        }
        let link = Request::link(["void helper(void) {}", "kernel void a() {}"]);
        assert_eq!(link.clone().into_spec().unwrap().label(), "a");
        assert_eq!(link.name("mine").into_spec().unwrap().label(), "mine");
    }
}
