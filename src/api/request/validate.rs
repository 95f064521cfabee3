//! Reads and checks a request, and turns it into a [`ProgramSpec`].

use super::builder::{Flag, Input};
use super::hidden_headers::unhide;
use crate::base::files::{check_size, read_file};
use crate::base::limits::MAX_SOURCE;
use crate::base::spec::{Code, ProgramSpec, check_header};
use crate::{Error, Request, Result};

const ARGUMENT_NAMES: &str = "-cl-kernel-arg-info";

impl Request {
    pub(crate) fn into_spec(mut self) -> Result<ProgramSpec> {
        if !self.constants.is_empty() && !matches!(self.input, Input::Il(_)) {
            return Err(Error::invalid("specialization constants need Request::il"));
        }
        if self.fallback.is_some() && !self.is_binary() {
            return Err(Error::invalid("Request::or_source needs Request::binary"));
        }
        if self.needs_exact_answers && self.is_binary() {
            return Err(Error::invalid("a binary has no source build whose answers it could give"));
        }
        for (name, text) in &self.headers {
            check_header(name, text)?;
        }

        if self.needs_argument_names && !matches!(self.input, Input::Link(_)) {
            self.flags.push(Flag::Options(ARGUMENT_NAMES.to_owned()));
        }

        let mut file = None;
        let mut code = match std::mem::replace(&mut self.input, Input::Link(Vec::new())) {
            Input::Source(source) => Code::Source(checked_source("the source", source)?),
            Input::File(path) => {
                let source =
                    checked_source(&path.display().to_string(), read_file(&path, MAX_SOURCE)?)?;
                self.name.get_or_insert_with(|| path.display().to_string());
                file = Some(path.into());
                Code::Source(source)
            }
            Input::Il(module) if module.is_empty() => {
                return Err(Error::invalid("the IL is empty"));
            }
            Input::Il(module) => {
                check_size("the IL", module.len() as u64, MAX_SOURCE)?;
                Code::Il { module, constants: self.constants }
            }
            Input::Link(parts) => Code::Link(hand_down(&mut self, parts)?),
            Input::Binary(binaries) => Code::Binary(binaries),
        };

        if let Code::Source(source) = &mut code {
            unhide(source, &mut self.headers);
        }

        let options = spell_flags(&self.flags, self.needs_exact_info)?;
        let parts = if let Code::Link(parts) = &code { &parts[..] } else { &[] };
        let needs_exact_answers =
            self.needs_exact_answers || parts.iter().any(|part| part.needs_exact_answers);
        let has_option = parts.iter().any(|part| part.needs_argument_names)
            || options.split(' ').any(|option| option == ARGUMENT_NAMES);
        Ok(ProgramSpec {
            needs_argument_names: self.needs_argument_names
                || (has_option && !self.needs_exact_info),
            needs_exact_answers,
            needs_exact_info: self.needs_exact_info || needs_exact_answers,
            is_object: self.is_object,
            code,
            options,
            file,
            include_dirs: self.include_dirs.into_iter().map(Into::into).collect(),
            headers: self.headers,
            dependencies: self.dependencies.into_iter().map(Into::into).collect(),
            name: self.name,
        })
    }
}

/// Moves what concerns compiling from a link request to each of its parts.
fn hand_down(link: &mut Request, parts: Vec<Request>) -> Result<Vec<ProgramSpec>> {
    if parts.is_empty() {
        return Err(Error::invalid("Request::link needs at least one part"));
    }
    let defines: Vec<_> =
        link.flags.extract_if(.., |flag| matches!(flag, Flag::Define { .. })).collect();
    let include_dirs = std::mem::take(&mut link.include_dirs);
    let headers = std::mem::take(&mut link.headers);
    let dependencies = std::mem::take(&mut link.dependencies);
    let complete = |mut part: Request| {
        if matches!(part.input, Input::Link(_)) && !part.is_object {
            return Err(Error::invalid("a part of Request::link cannot be a link itself"));
        }
        if part.is_binary() {
            return Err(Error::invalid("a part of Request::link cannot be a binary"));
        }
        part.flags.splice(..0, defines.iter().cloned());
        part.needs_argument_names |= link.needs_argument_names;
        part.include_dirs.extend_from_slice(&include_dirs);
        part.dependencies.extend_from_slice(&dependencies);
        part.headers = headers.clone().into_iter().chain(part.headers).collect();
        part.into_spec()
    };
    parts.into_iter().map(complete).collect()
}

fn checked_source(what: &str, source: Vec<u8>) -> Result<Vec<u8>> {
    check_size(what, source.len() as u64, MAX_SOURCE)?;
    // PoCL silently drops the kernels behind a NUL.
    if let Some(offset) = memchr::memchr(0, &source) {
        return Err(Error::invalid(if source.starts_with(b"\x03\x02\x23\x07") {
            format!("{what} is SPIR-V, not source; build it with Request::il")
        } else {
            format!(
                "{what} has a NUL byte at offset {offset}; the file may be UTF-16, so save it as UTF-8"
            )
        }));
    }
    if source.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&source).trim_ascii().is_empty() {
        return Err(Error::invalid(format!("{what} is empty")));
    }
    Ok(source)
}

/// Drivers repeat the options when they are asked, so for exact answers they stay as they are.
fn spell_flags(flags: &[Flag], is_exact: bool) -> Result<String> {
    let mut words = Vec::new();
    for flag in flags {
        match flag {
            Flag::Options(options) if is_exact => words.push(options.clone()),
            // Options read from a file end in a line break, which PoCL takes for part of the last.
            Flag::Options(options) => words.push(options.trim().replace(['\r', '\n', '\t'], " ")),
            Flag::Define { name, value } => words.push(spell_define(name, value)?),
        }
    }
    words.retain(|word| !word.is_empty());
    let options = words.join(" ");
    if options.contains('\0') {
        return Err(Error::invalid("the build options have a NUL byte"));
    }
    Ok(options)
}

/// Drivers disagree on quoting, so white space is spelled in ways that the preprocessor reads as
/// white space and no option parser does.
fn spell_define(name: &str, value: &str) -> Result<String> {
    let is_name = |c: char| c.is_alphanumeric() || "_(),.".contains(c);
    if !name.starts_with(|c: char| c.is_alphabetic() || c == '_') || !name.chars().all(is_name) {
        return Err(Error::invalid(format!("{name:?} is not a macro name")));
    }
    let mut option = format!("-D{name}=");
    let (mut quote, mut is_escaped) = (None, false);
    for (at, c) in value.trim().char_indices() {
        match (c.is_ascii_whitespace(), quote) {
            (true, Some(_)) => option.push_str(&format!("\\{:03o}", c as u8)),
            // `a / b` must not become `a//**/b`, which is a line comment.
            (true, None) if option.ends_with('/') && !option.ends_with("/**/") => {
                if value.trim()[at..].trim_start().starts_with(['*', '/']) {
                    return Err(Error::invalid(format!(
                        "the value of {name} needs parentheses after its '/'"
                    )));
                }
            }
            (true, None) if option.ends_with("/**/") => {}
            (true, None) => option.push_str("/**/"),
            (false, _) => option.push(c),
        }
        match quote {
            None if matches!(c, '"' | '\'') => quote = Some(c),
            Some(open) if open == c && !is_escaped => quote = None,
            _ => {}
        }
        is_escaped = c == '\\' && !is_escaped;
    }
    Ok(option)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(request: Request) -> String {
        request.into_spec().err().expect("an error").to_string()
    }

    #[test]
    fn defines_keep_their_meaning_without_spaces() {
        let spell = |value| spell_define("V", value).unwrap();
        assert_eq!(spell("unsigned  int"), "-DV=unsigned/**/int");
        assert_eq!(spell("6 / 3"), "-DV=6/**//3");
        assert!(spell_define("V", "a / *p").is_err());
        assert_eq!(spell("' '"), r"-DV='\040'");
    }

    #[test]
    fn bad_input_is_named() {
        assert_eq!(problem(Request::source(" \n")), "the source is empty");
        assert!(problem(Request::source(b"k\0e\0")).contains("UTF-16"));
        assert!(problem(Request::file("/no/such.cl")).starts_with("/no/such.cl: "));
        assert!(problem(Request::source("x").define("A B", 1)).contains("not a macro name"));
        assert!(problem(Request::source("x").options("-D\0")).contains("NUL"));
        assert!(problem(Request::source("x").specialize(0, [1])).contains("Request::il"));
        assert!(problem(Request::link(Vec::<Request>::new())).contains("at least one part"));
        assert!(problem(Request::link([Request::binary("x")])).contains("cannot be a binary"));
        assert!(problem(Request::source("x").or_source("y")).contains("needs Request::binary"));
        let huge = tempfile::NamedTempFile::new().unwrap();
        huge.as_file().set_len(MAX_SOURCE + 1).unwrap();
        assert!(problem(Request::file(&huge)).contains("1024 MiB"));
        for name in ["", "/etc/x.h", "a/../../x.h", ".."] {
            assert!(problem(Request::source("x").header(name, "")).contains("relative path"));
        }
    }
}
