//! Processes build and load while they are killed, their entries are damaged, and the disk fills.
//!
//! `KILLS=1000 scripts/test --all stress --nocapture` is the long form.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use crate::support::*;

const PROGRAMS: i32 = 6;

#[test]
fn nothing_goes_wrong_under_random_kills() {
    let mut random = fastrand::Rng::with_seed(setting("SEED", 1));
    let mut sandbox = Sandbox::on(Driver::Intel);
    (0..PROGRAMS).for_each(|number| {
        sandbox.write(format!("{number}.cl"), format!("#include \"m.h\"\n{}", kernel(number)))
    });

    // The disk exists in this process's namespace, and others reach it through `/proc`.
    let mount = Running::start(&mut sandbox.on_small_disk("256k", Path::new("cat")));
    wait_until("the mount", || process_status(mount.id(), "Name").as_deref() == Some("cat"));
    let disk =
        PathBuf::from(format!("/proc/{}/root{}", mount.id(), sandbox.path("disk").display()));
    sandbox.set("OPENCL_CACHE_DIR", disk.join("cache"));

    let (mut kills, mut origins) = (0, Vec::new());
    let mut check = |number: i32, run: Run| {
        assert!(run.status.success() || run.status.to_string().contains("SIGKILL"), "{run:?}");
        for report in run.reports() {
            // Two interrupted compiles in a row earn a minute's refusal.
            if report["error"] != "CompilerCrashed" {
                assert_computes(&report, number);
            }
            origins.push(report["origin"].to_string());
        }
    };
    let mut apps: Vec<(i32, Running)> = Vec::new();
    while kills < setting("KILLS", 40) {
        while apps.len() < 3 {
            let (number, worker) =
                (random.i32(0..PROGRAMS), random.choice(["", "--worker", "--worker"]).unwrap());
            apps.push((
                number,
                sandbox.start(&format!("{number}.cl {number}.cl --header m.h= {worker}")),
            ));
        }
        thread::sleep(Duration::from_millis(random.u64(..160)));

        let stored = [sandbox.entries(), sandbox.stored("records")].concat();
        match (random.u8(..20), random.choice(&stored)) {
            (0..=1, Some(file)) => _ = fs::remove_file(file),
            (2..=4, Some(file)) => {
                let mut bytes = fs::read(file).unwrap_or_default();
                bytes.truncate(random.usize(..=2 * bytes.len()));
                bytes
                    .iter_mut()
                    .skip(random.usize(..4000))
                    .take(100)
                    .for_each(|byte| *byte = !*byte);
                _ = fs::write(file, bytes);
            }
            (5, _) => _ = fs::write(disk.join("ballast"), vec![1; 256 << 10]),
            (6..=7, _) => _ = fs::remove_file(disk.join("ballast")),
            (8..=9, _) => assert!(sandbox.tool("retry").status.code().is_some()),
            (10..=11, _) => {
                let is_worker = |process: &u32| apps.iter().all(|(_, app)| app.id() != *process);
                let workers = sandbox.processes().into_iter().filter(|id| *id != mount.id());
                if let Some(worker) = random.choice(workers.filter(is_worker).collect::<Vec<_>>()) {
                    signal(worker, libc::SIGKILL);
                    kills += 1;
                }
            }
            (12..=16, _) => {
                let (number, mut app) = apps.swap_remove(random.usize(..apps.len()));
                if !app.has_ended() {
                    signal(app.id(), libc::SIGKILL);
                    kills += 1;
                }
                check(number, app.finish());
            }
            _ => {}
        }
        apps.extract_if(.., |(_, app)| app.has_ended())
            .for_each(|(number, app)| check(number, app.finish()));
    }
    apps.into_iter().for_each(|(number, app)| check(number, app.finish()));

    let calls = sandbox.calls();
    wait_until("the last workers", || {
        !calls.processes("+context").into_iter().collect::<HashSet<_>>().into_iter().any(is_running)
    });
    let calls = Calls(calls.0.into_iter().chain(sandbox.calls().0).collect());
    let made: HashSet<_> = calls.details("binary").into_iter().collect();
    assert!(
        calls.details("create").iter().all(|binary| made.contains(binary)),
        "a driver got bytes that it never made"
    );
    let hits = origins.iter().filter(|origin| origin.contains("disk")).count();
    println!(
        "{kills} kills, {} builds finished, {hits} of them hits, {} loads",
        origins.len(),
        calls.count("create")
    );
    assert!(hits > 0);

    // Whatever the dead left is collected in time.
    _ = fs::remove_file(disk.join("ballast"));
    sandbox.let_time_pass("+13h");
    assert!(sandbox.tool("prune").status.success());
    assert_eq!([sandbox.stored("tmp"), sandbox.stored("locks")].concat(), Vec::<PathBuf>::new());
    assert!(sandbox.stored("running").len() <= 1);
}
