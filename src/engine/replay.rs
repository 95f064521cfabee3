//! Turns a recipe into today's request, and makes its entry.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::run::make_entries;
use crate::base::files::read_file;
use crate::base::limits::MAX_RECIPE;
use crate::base::rules::Goal;
use crate::base::spec::{Code, ProgramSpec};
use crate::driver::Driver;
use crate::source::folder_names;
use crate::steps::{Prepared, Shared};
use crate::store::Recipe;
use crate::{Error, Origin, Result, SaveStatus};

/// Makes the entry of a recipe for one device. Returns whether that took a compile.
pub(crate) fn replay(
    shared: &Arc<Shared>,
    recipe: &Recipe,
    driver: &'static Driver,
) -> Result<bool> {
    // Only a worker can go to another working directory.
    let can_go_there = shared.settings.worker.is_some() && recipe.directory.is_dir();
    let directory = if can_go_there { recipe.directory.clone() } else { PathBuf::new() };
    let mut spec = recipe.spec.clone();
    refresh(&mut spec, &directory);
    let request =
        Prepared::for_entries(&shared.settings, &[driver], spec, Goal::Entries, directory)?;
    match make_entries(shared, &request)?.pop() {
        Some(report) if report.origin != Origin::Source => Ok(false),
        Some(report) => match report.save_status {
            Some(SaveStatus::NotSaved { reason }) => {
                Err(Error::unavailable(format!("it is not saved: {reason}")))
            }
            _ => Ok(true),
        },
        None => Ok(false),
    }
}

/// Gives a request for a file the source that is in it today, if it is still there.
pub(super) fn refresh(spec: &mut ProgramSpec, directory: &Path) {
    let today =
        spec.file.as_ref().and_then(|file| read_file(&directory.join(file), MAX_RECIPE).ok());
    match (&mut spec.code, today) {
        (Code::Source(source), Some(today)) => *source = today,
        (Code::Link(parts), _) => parts.iter_mut().for_each(|part| refresh(part, directory)),
        _ => {}
    }
}

/// Moves a request's folders as those of another have moved from `then` to `now`. The application may be
/// installed elsewhere than where its recipes were made.
pub(super) fn move_like(spec: &mut ProgramSpec, then: &ProgramSpec, now: &ProgramSpec) {
    if let Some((then, now)) = then.parts().first().zip(now.parts().first()) {
        return move_like(spec, then, now);
    }
    if let Code::Link(parts) = &mut spec.code {
        return parts.iter_mut().for_each(|part| move_like(part, then, now));
    }
    spec.options = folder_names::rename(&spec.options, &then.options, &now.options);
    let folders = then
        .include_dirs
        .iter()
        .zip(&now.include_dirs)
        .map(|(old, new)| (old.as_ref(), new.as_ref()));
    let moves: Vec<(&Path, &Path)> = folders.chain(then.home().zip(now.home())).collect();
    for path in spec.include_dirs.iter_mut().chain(&mut spec.file) {
        let moved = |&(old, new): &(&Path, &Path)| {
            let rest = Path::new(path).strip_prefix(old).ok()?;
            Some(OsString::from(if rest.as_os_str().is_empty() {
                new.to_owned()
            } else {
                new.join(rest)
            }))
        };
        *path = moves
            .iter()
            .filter(|(old, new)| old != new)
            .find_map(moved)
            .unwrap_or_else(|| path.clone());
    }
}
