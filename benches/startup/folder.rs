//! What the cache's own work costs as the folder, or a program's headers, grow.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use opencl_cache::{Context, ProgramCache, Request, SaveStatus};

use crate::Result;
use crate::kernels::Application;
use crate::rig::{Rig, Samples, Table};
use crate::sample::milliseconds;
use crate::work::BUILD;

fn tiny(number: usize) -> String {
    format!("kernel void run(global float *data) {{ *data = {number}; }}")
}

/// Each miss is paired with the driver's own compile and save of a kernel like it.
pub fn misses(rig: &Rig<'_>) -> Result<Table> {
    const BLOCK: usize = 500;
    let context = Context::new(std::slice::from_ref(&rig.device))?;
    let bare_context = opencl3::context::Context::try_from(&context)?;
    let cache = ProgramCache::builder().dir(rig.folder()?).no_worker().build();
    // New in every run, so that the driver's own cache has none of them.
    let first = fastrand::usize(..1 << 30);

    let mut rows = Vec::new();
    for block in 0..4 {
        let [mut bare, mut ours, mut extra] = <[Samples; 3]>::default();
        for number in block * BLOCK..(block + 1) * BLOCK {
            let started = Instant::now();
            let program = opencl3::program::Program::create_and_build_from_source(
                &bare_context,
                &tiny(first + 2 * number),
                "",
            )?;
            opencl3::kernel::Kernel::create(&program, "run")?;
            program.get_binaries()?;
            let bare_time = milliseconds(started);

            let started = Instant::now();
            let program = cache.build(&context, tiny(first + 2 * number + 1))?;
            let our_time = milliseconds(started);
            assert_eq!(program.report().save_status(), Some(&SaveStatus::Saved));
            bare.0.push(bare_time);
            ours.0.push(our_time);
            extra.0.push(our_time - bare_time);
        }
        rows.push((
            vec![format!("{} to {}", block * BLOCK, (block + 1) * BLOCK)],
            vec![bare, ours, extra],
        ));
    }
    Ok(Table { headings: &["entries", "driver alone, ms", "miss, ms", "difference, ms"], rows })
}

/// Each store is that of an entry's proof, after its first load. The folder is at its limit, so about
/// one in 30 evicts, and the 99th percentile is one of those. A plain write follows each, to show the
/// disk's own stalls.
pub fn scale(rig: &Rig<'_>) -> Result<Table> {
    const STORES: usize = 25_000;
    let context = Context::new(std::slice::from_ref(&rig.device))?;
    let file = rig.folder()?.join("tiny.cl");
    fs::write(&file, tiny(0))?;
    let application = Application { name: String::new(), files: vec![file.clone()], work: BUILD };
    let (drivers, sizes) = (rig.folder()?, [100, 100_000]);
    let random_name = || (0..64).map(|_| fastrand::digit(16)).collect::<String>();

    let (mut folders, mut stores) = (Vec::new(), Vec::new());
    for size in sizes {
        let folder = rig.folder()?;
        let entries = folder.join("opencl-cache-v1/entries");
        let builder = ProgramCache::builder().dir(&folder).no_worker();
        builder.clone().build().build(&context, Request::file(&file))?;
        let entry = fs::read_dir(&entries)?.next().ok_or("nothing was saved")??.path();
        let filler = [1; 4096];
        let record =
            folder.join("opencl-cache-v1/records").join(entry.file_name().ok_or("no name")?);
        (1..size).try_for_each(|_| fs::write(entries.join(random_name()), filler))?;

        let cache = builder.max_size(size * 4096 + entry.metadata()?.len()).build();
        cache.build(&context, Request::file(&file))?;
        cache.prune(None)?;
        let (mut times, mut plain) = (Samples::default(), Samples::default());
        for _ in 0..STORES {
            let started = Instant::now();
            let program = cache.build(&context, Request::file(&file))?;
            times.0.push(milliseconds(started));
            assert_eq!(program.report().reason(), None);
            // As if it had been another program's.
            fs::rename(&record, entries.join(random_name()))?;

            let started = Instant::now();
            fs::write(&record, filler).and_then(|()| fs::remove_file(&record))?;
            plain.0.push(milliseconds(started));
        }
        let figures = [(&times, 0.5), (&times, 0.99), (&times, 1.0), (&plain, 1.0)];
        stores.push(figures.map(|(of, at)| Samples(of.quantile(at).into_iter().collect())));
        rig.measure(rig.own("cached")?, &application, &folder, &drivers)?;
        folders.push(folder);
    }

    let mut hits = [Samples::default(), Samples::default()];
    for _ in 0..5 * rig.arguments.samples {
        for (folder, hits) in folders.iter().zip(&mut hits) {
            let sample = rig.measure(rig.own("cached")?, &application, folder, &drivers)?;
            assert_eq!(sample["origin"], "disk");
            hits.add(&sample["ready"]);
        }
    }
    let rows = sizes.iter().zip(hits).zip(stores).map(|((size, hits), stores)| {
        (vec![size.to_string()], [hits].into_iter().chain(stores).collect())
    });
    Ok(Table {
        headings: &[
            "entries",
            "hit, ms",
            "median load and store, ms",
            "99th percentile, ms",
            "longest, ms",
            "longest plain write, ms",
        ],
        rows: rows.collect(),
    })
}

/// The cases take turns. The other recipes are files of the usual size, which no build has cause to read.
pub fn recipes(rig: &Rig<'_>) -> Result<Table> {
    let context = Context::new(std::slice::from_ref(&rig.device))?;
    let mut cases = Vec::new();
    for count in [0, 100, 10_000] {
        let folder = rig.folder()?;
        let cache = ProgramCache::builder().dir(&folder).recipes(count > 0).build();
        cache.build(&context, tiny(0))?;
        for _ in 1..count {
            let name: String = (0..64).map(|_| fastrand::digit(16)).collect();
            for part in ["recipes", "history"] {
                fs::write(folder.join("opencl-cache-v1").join(part).join(&name), [1; 200])?;
            }
        }
        cache.prune(None)?;
        cases.push((count, cache, [Samples::default(), Samples::default()]));
    }
    for round in 0..100 * rig.arguments.samples {
        for (_, cache, [hits, misses]) in &mut cases {
            let is_miss = round % 20 == 0;
            let started = Instant::now();
            let program = cache
                .build(&context, tiny(if is_miss { fastrand::usize(1..1 << 30) } else { 0 }))?;
            if is_miss { misses } else { hits }.0.push(milliseconds(started));
            assert_eq!(program.report().reason().is_some(), is_miss);
        }
    }
    let rows =
        cases.into_iter().map(|(count, _, samples)| (vec![count.to_string()], samples.into()));
    Ok(Table { headings: &["recipes", "hit, ms", "miss, ms"], rows: rows.collect() })
}

/// One program that includes all of `programs`, from one copy of their folder and from ten.
pub fn scan(rig: &Rig<'_>, programs: &[PathBuf]) -> Result<Table> {
    let context = Context::new(std::slice::from_ref(&rig.device))?;
    let cache = ProgramCache::builder().dir(rig.folder()?).build();
    let originals = programs.first().and_then(|program| program.parent()).unwrap_or(Path::new("."));

    let mut rows = Vec::new();
    for copies in [1, 10] {
        let (root, mut source, mut bytes) = (rig.folder()?, String::new(), 0);
        for copy in 0..copies {
            fs::create_dir(root.join(copy.to_string()))?;
            for file in fs::read_dir(originals)?.flatten().filter(|file| file.path().is_file()) {
                bytes += fs::copy(file.path(), root.join(copy.to_string()).join(file.file_name()))?;
            }
            let names = programs.iter().flat_map(|program| program.file_name());
            source.extend(names.map(|name| format!("#include \"{copy}/{}\"\n", name.display())));
        }
        let mut samples = Samples::default();
        for _ in 0..rig.arguments.samples {
            let started = Instant::now();
            cache.explain(&context, Request::source(&source).include_dir(&root))?;
            samples.0.push(milliseconds(started));
        }
        rows.push((vec![copies.to_string(), (bytes / 1024).to_string()], vec![samples]));
    }
    Ok(Table { headings: &["copies", "KiB", "key, ms"], rows })
}
