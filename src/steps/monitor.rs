//! Notices an input that changes during a compile, even if it is changed back before the end.
//!
//! A file shows a write in its time stamp. But a link can be pointed elsewhere and back, a folder
//! can be moved away and back, and a header can appear and vanish. So every step of every path is
//! watched, where the system can do that, and is compared before and after.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::os::{self, NameWatcher};

pub(crate) struct Monitor {
    steps: BTreeSet<PathBuf>,
    stamps: Vec<Option<(u128, u64)>>,
    watcher: Option<NameWatcher>,
}

impl Monitor {
    pub fn start<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        let (mut steps, mut pending) =
            (BTreeSet::new(), Vec::from_iter(paths.into_iter().cloned()));
        while let Some(path) = pending.pop() {
            for step in path.ancestors().filter(|step| step.file_name().is_some()) {
                if steps.insert(step.to_owned())
                    && let Ok(target) = fs::read_link(step)
                {
                    pending.push(step.with_file_name(target));
                }
            }
        }
        let watcher = (!steps.is_empty()).then(|| NameWatcher::start(&steps)).flatten();
        Self { stamps: steps.iter().map(|step| stamp(step)).collect(), steps, watcher }
    }

    pub fn has_seen_change(&self) -> bool {
        self.watcher.as_ref().is_some_and(NameWatcher::has_seen_change)
            || !self.steps.iter().map(|step| stamp(step)).eq(self.stamps.iter().copied())
    }
}

/// A folder's own time stamp is left out: it changes with every file that anybody makes in it.
fn stamp(path: &Path) -> Option<(u128, u64)> {
    let metadata = fs::symlink_metadata(path).ok()?;
    let changed = if metadata.is_dir() { 0 } else { os::change_stamp(&metadata) };
    Some((os::file_id(path, &metadata), changed))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn notices(change: impl FnOnce(&dyn Fn(&str) -> PathBuf) -> std::io::Result<()>) -> bool {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        fs::create_dir_all(at("real/deep")).unwrap();
        symlink("real", at("second")).unwrap();
        symlink("second/deep", at("first")).unwrap();
        let monitor = Monitor::start(&[at("first/a.h")]);
        change(&at).unwrap();
        monitor.has_seen_change()
    }

    #[test]
    fn a_change_that_is_undone_is_noticed_at_any_step_and_nowhere_else() {
        for step in ["first", "second", "real", "real/deep"] {
            let away_and_back = |at: &dyn Fn(&str) -> PathBuf| {
                fs::rename(at(step), at("away")).and_then(|()| fs::rename(at("away"), at(step)))
            };
            assert!(notices(away_and_back), "{step}");
        }
        for (file, is_input) in [("real/deep/a.h", true), ("real/deep/b.h", false), ("a.h", false)]
        {
            assert_eq!(
                notices(|at| fs::write(at(file), "").and_then(|()| fs::remove_file(at(file)))),
                is_input
            );
        }
    }
}
