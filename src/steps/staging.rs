//! The options that the compiler sees, and the private folder that some of them point into.
//!
//! In-memory headers are written there, because `clCompileProgram`'s own headers lose argument
//! names on PoCL and cannot follow `../` on rusticl. Folders that a driver's `-I` would trip over
//! are linked there.

use std::ffi::CString;
use std::path::{Component, Path, PathBuf};
use std::{env, fs, io};

use crate::base::error::AtPath;
use crate::base::files::write_file;
use crate::base::spec::{ProgramSpec, SECOND_NAME};
use crate::key::Inputs;
use crate::store::{CacheDir, Scratch, scratch_in};
use crate::{Error, Result, os};

/// The defines that we add to the options. A hexadecimal number follows each.
const HEADERS_DEFINE: &str = "-DOPENCL_CACHE_HEADERS_";
const RETRY_DEFINE: &str = "-DOPENCL_CACHE_RETRY_";

pub(super) struct Stage {
    pub options: String,
    _folder: Option<Scratch>,
}

impl Stage {
    pub fn new(
        spec: &ProgramSpec,
        inputs: &Inputs,
        cache_buster: Option<u64>,
        cache: Option<&CacheDir>,
    ) -> Result<Self> {
        let is_hidden = |name: &&String| spec.headers.contains_key(&format!("{name}{SECOND_NAME}"));
        if let Some(name) =
            spec.headers.keys().filter(is_hidden).find(|name| inputs.looks_for(name))
        {
            return Err(Error::invalid(format!(
                "another {name} in the working directory hides the header in memory from a macro, \
                 an option or a file that includes it; rename one of the two"
            )));
        }
        let mut folders: Vec<PathBuf> = spec.home().into_iter().map(Into::into).collect();
        let has_headers = stages_headers(spec);
        let leading = folders.len() + usize::from(has_headers);
        folders.extend(spec.include_dirs.iter().map(Into::into));

        let is_plain = |folder: &PathBuf| os::spell_folder(folder).is_some();
        let mut staged = None;
        if has_headers || !folders.iter().all(is_plain) {
            match stage_somewhere(spec, &folders, &inputs.digest.short(), cache) {
                Ok((stage, stand_ins)) => (staged, folders) = (Some(stage), stand_ins),
                Err(_) if !inputs.may_include => folders.retain(is_plain),
                // With nowhere to write, quotes are all that a plain build could try too.
                Err(_) if !has_headers => {}
                Err(error) => return Err(error),
            }
        }

        let spell = |folder: &PathBuf| {
            os::spell_folder(folder).unwrap_or_else(|| format!("\"{}\"", folder.display()))
        };
        let mut words: Vec<_> =
            folders.iter().map(|folder| format!("-I {}", spell(folder))).collect();
        words.insert(leading.min(words.len()), spec.options.clone());
        // Older NVIDIA drivers serve code from their own cache after a header has changed.
        words.extend(inputs.headers.map(|digest| format!("{HEADERS_DEFINE}{}", digest.short())));
        words.extend(cache_buster.map(|number| format!("{RETRY_DEFINE}{number:x}")));
        words.retain(|word| !word.is_empty());
        Ok(Self { options: words.join(" "), _folder: staged })
    }
}

/// Options, or a log that repeats them, as they would be without the defines that we add.
pub(crate) fn without_own_defines(text: &str) -> String {
    without_define(&without_define(text, HEADERS_DEFINE), RETRY_DEFINE)
}

fn without_define(text: &str, define: &str) -> String {
    let mut pieces = text.split(define);
    let mut kept = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        kept.truncate(kept.strip_suffix(' ').unwrap_or(&kept).len());
        kept += piece.trim_start_matches(|c: char| c.is_ascii_hexdigit());
    }
    kept
}

/// Whether the headers in memory are written to the stage. An object's are embedded instead.
fn stages_headers(spec: &ProgramSpec) -> bool {
    !spec.headers.is_empty() && !spec.is_object
}

/// A request with a NUL in its options or names is refused before this, and no real path has one.
pub(crate) fn c_options(options: &str) -> CString {
    CString::new(options).unwrap_or_default()
}

/// The folder's name is the same each time, where it is free, because it is part of the options,
/// and those are part of the key of the driver's own cache.
fn stage_somewhere(
    spec: &ProgramSpec,
    folders: &[PathBuf],
    name: &str,
    cache: Option<&CacheDir>,
) -> Result<(Scratch, Vec<PathBuf>)> {
    let fill = |stage: io::Result<Scratch>| {
        let stage = stage?;
        os::spell_folder(stage.path())
            .ok_or_else(|| io::Error::other("drivers cannot take this path"))?;
        populate(stage.path(), spec, folders).map(|stand_ins| (stage, stand_ins))
    };
    let fill_in = |parent: &Path| fill(scratch_in(parent, Some(name)).map(Scratch::from));
    let temporary = env::temp_dir();
    (cache.and_then(|cache| fill(cache.scratch(Some(name))).ok()))
        .map_or_else(|| fill_in(&temporary).at(&temporary), Ok)
        .or_else(|error: Error| match cfg!(unix) {
            true => fill_in(Path::new("/tmp")).map_err(|_| error),
            false => Err(error),
        })
}

/// Returns the folders to search: that of the headers, then `folders` or links to them.
fn populate(stage: &Path, spec: &ProgramSpec, folders: &[PathBuf]) -> io::Result<Vec<PathBuf>> {
    let mut stand_ins = Vec::new();
    if stages_headers(spec) {
        // Deep enough that no name's leading `..` leaves the stage.
        let climbs = |name: &String| {
            Path::new(name).components().filter(|part| *part == Component::ParentDir).count()
        };
        let mut root = stage.join("headers");
        root.extend(std::iter::repeat_n("in", spec.headers.keys().map(climbs).max().unwrap_or(0)));
        fs::create_dir_all(&root)?;
        for (name, text) in &spec.headers {
            let path = root.join(name);
            fs::create_dir_all(path.parent().unwrap_or(&root))?;
            // Two names are one file where letter case does not count, as `A.h` and `a.h` are.
            if fs::read(&path).is_ok_and(|other| other != *text) {
                return Err(io::Error::other(format!(
                    "the header {name} is the same file as another here"
                )));
            }
            write_file(&path, text)?;
        }
        stand_ins.push(root);
    }
    for (index, folder) in folders.iter().enumerate() {
        if os::spell_folder(folder).is_some() {
            stand_ins.push(folder.clone());
        } else {
            let link = stage.join(index.to_string());
            os::link_folder(folder, &link)?;
            stand_ins.push(link);
        }
    }
    Ok(stand_ins)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_defines_are_left_out() {
        let users = "-w -DOPENCL_CACHE_LINE=64 -DA";
        assert_eq!(
            without_own_defines(&format!("{users} {HEADERS_DEFINE}1f {RETRY_DEFINE}a0")),
            users
        );
    }
}
