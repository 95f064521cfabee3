//! Many programs with every cache empty: one after another, on threads, and in workers.

use std::cmp::Reverse;
use std::path::PathBuf;

use crate::Result;
use crate::kernels::Application;
use crate::rig::{Rig, Samples, Table};
use crate::work::BUILD;

const WAYS: [(&str, &str); 4] = [
    ("no cache, one after another", "source"),
    ("build, one after another", "cached"),
    ("build_all on threads, not saving", "at-once in-process unsaved"),
    ("build_all in workers", "at-once"),
];

pub fn run(rig: &Rig<'_>, mut files: Vec<PathBuf>) -> Result<Table> {
    files.sort_by_key(|file| Reverse(file.metadata().map_or(0, |metadata| metadata.len())));
    files.truncate(16);
    let application = Application { name: files.len().to_string(), files, work: BUILD };

    let is_wanted =
        |(name, _): &(&str, _)| !rig.arguments.skip.iter().any(|skipped| name.contains(skipped));
    let mut cases: Vec<_> =
        WAYS.into_iter().filter(is_wanted).map(|way| (way, Samples::default())).collect();
    for _ in 0..rig.arguments.samples.min(3) {
        for ((_, way), samples) in &mut cases {
            let sample =
                rig.measure(rig.own(way)?, &application, &rig.folder()?, &rig.folder()?)?;
            samples.add(&sample["whole"]);
        }
    }
    let row = |((name, _), samples): ((&str, _), _)| {
        (vec![application.name.clone(), name.to_owned()], vec![samples])
    };
    let rows = cases.into_iter().map(row).collect();
    Ok(Table { headings: &["programs", "way", "whole start, ms"], rows })
}
