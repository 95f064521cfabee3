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
    for (name, way, per_process) in [
        ("no cache, one after another, a process each", "source", 1),
        ("no cache, one after another", "source", PROGRAMS),
        ("build, one after another", "serial", PROGRAMS),
        ("build_all on threads, not saving", "in-process unsaved", PROGRAMS),
        ("build_all in workers", "cached", PROGRAMS),
    ] {
        if rig.arguments.skip.iter().any(|skipped| name.contains(skipped)) {
            continue;
        }
        let ready = |files| {
            Ok(rig.measure(rig.own(way)?, files, false, &rig.folder()?, &rig.folder()?)?["ready"]
                .as_f64()
                .ok_or("no time")?)
        };
        let sample = |_| files.chunks(per_process).map(ready).sum::<Result<f64>>();
        let samples = (0..rig.arguments.samples.min(3)).map(sample).collect::<Result<_>>()?;
        rows.push((vec![files.len().to_string(), name.to_owned()], vec![Samples(samples)]));
    }
    Ok(Table { headings: &["programs", "way", "all ready, ms"], rows })
}
