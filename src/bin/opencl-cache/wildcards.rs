//! Windows's shells leave `*.cl` as it is, for each program to expand.

use std::path::PathBuf;

use crate::arguments::Verb;

pub fn expanded(mut verb: Verb) -> Verb {
    match &mut verb {
        Verb::Build { programs, .. } | Verb::Explain(programs) => {
            expand(&mut programs.requests.files)
        }
        Verb::Bundle { inputs, .. } | Verb::Warm { bundles: inputs, .. } => expand(inputs),
        _ => {}
    }
    verb
}

/// A pattern that matches nothing is kept, and so is reported as missing.
fn expand(paths: &mut Vec<PathBuf>) {
    let options = glob::MatchOptions { case_sensitive: false, ..Default::default() };
    let matches = |path: &PathBuf| {
        // Only `*` and `?` are special, and no file can have those in its name.
        let pattern = path.to_str().filter(|_| !path.exists())?.replace('[', "[[]");
        let found: Vec<_> = glob::glob_with(&pattern, options).ok()?.flatten().collect();
        Some(found).filter(|found| !found.is_empty())
    };
    *paths = paths.drain(..).flat_map(|path| matches(&path).unwrap_or(vec![path])).collect();
}
