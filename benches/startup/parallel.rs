//! Many programs with every cache empty: one after another, on threads, and in workers.

use crate::Result;
use crate::kernels::Program;
use crate::rig::{Rig, Samples, Table};

const PROGRAMS: usize = 16;

pub fn run(rig: &Rig<'_>, programs: &[Program]) -> Result<Table> {
    let mut files: Vec<_> = programs.iter().map(|program| program.file.as_path()).collect();
    files.sort_by_key(|file| {
        std::cmp::Reverse(file.metadata().map_or(0, |metadata| metadata.len()))
    });
    files.truncate(PROGRAMS);

    let mut rows = Vec::new();
    for (name, way) in [
        ("no cache, one after another", "source"),
        ("build, one after another", "serial"),
        ("build_all on threads, not saving", "in-process unsaved"),
        ("build_all in workers", "cached"),
    ] {
        let mut samples = Samples::default();
        for _ in 0..rig.arguments.samples.min(3) {
            if !rig.arguments.skip.iter().any(|skipped| name.contains(skipped)) {
                samples.add(&rig.measure(rig.own(way)?, &files, false, &rig.folder()?, &rig.folder()?)?["ready"]);
            }
        }
        rows.push((vec![files.len().to_string(), name.to_owned()], vec![samples]));
    }
    Ok(Table { headings: &["programs", "way", "all ready, ms"], rows })
}
