//! Errors that pass, files that change under us, and limits on what we may write.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use crate::support::*;

const ERRORS: [&str; 3] = ["EMFILE", "EIO", "ESTALE"];

/// Builds `k.cl` twice, in a process whose first such `call` on `file` fails with `error`.
#[track_caller]
fn build_twice(sandbox: &Sandbox, file: &Path, call: &str, error: &str) -> [Value; 2] {
    let injection = format!("--inject={call}:error={error}:when=1");
    let strace = ["strace", "--output=trace", "-P", file.to_str().unwrap(), &injection];
    let run = sandbox.start_through(&strace, "k.cl k.cl").finish();
    assert!(
        fs::read_to_string(sandbox.work("trace")).unwrap().contains("(INJECTED)"),
        "{call} of {file:?}"
    );
    run.reports().try_into().unwrap_or_else(|_| panic!("{run:#?}"))
}

/// A program whose entry has more than 256 KiB, and which computes 42.
fn large_program() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let table: String = (0..80_000).map(|_| format!("{},", random.i32(1..))).collect();
    format!("constant int table[] = {{42, {table}}};\n{}", kernel("table[get_global_id(0)]"))
}

#[test]
fn an_unreadable_entry_is_kept() {
    let sandbox = Sandbox::new();
    sandbox.app("k.cl");
    let entry = &sandbox.entries()[0];
    for (call, error) in ["openat", "statx", "read"].into_iter().zip(ERRORS) {
        sandbox.calls();
        let [first, second] = build_twice(&sandbox, entry, call, error);
        assert_computes(&first, 42);
        assert_built(&second, "disk", 42);
        assert_eq!(sandbox.calls().count("sizes"), 0, "{call}: it was saved again");
    }
}

#[test]
fn an_unreadable_verdict_is_kept_and_nothing_is_risked_meanwhile() {
    let mut sandbox = Sandbox::new();
    sandbox.set("FAULT", "sizes:abort").app("k.cl --worker");
    let contents =
        || sandbox.stored("records").iter().map(|file| fs::read(file).unwrap()).collect();
    let before: Vec<_> = contents();
    for record in sandbox.stored("records") {
        for (call, error) in ["openat", "statx", "read"].into_iter().zip(ERRORS) {
            build_twice(&sandbox, &record, call, error)
                .iter()
                .for_each(|report| assert_computes(report, 42));
        }
    }
    assert_eq!((sandbox.verdicts(), contents()), (1, before));
}

#[test]
fn caching_goes_on_after_an_error_on_the_folder_a_header_or_the_driver() {
    let sandbox = Sandbox::new();
    sandbox.write("k.cl", format!("#include \"v.h\"\n{}", kernel("V")));
    sandbox.write("v.h", "#define V 42");
    sandbox.app("k.cl");
    let driver = Driver::Pocl.library().canonicalize().unwrap();
    for file in [sandbox.path("cache"), "v.h".into(), driver] {
        for error in ERRORS {
            // The dynamic linker and PoCL use other calls than this.
            let [first, second] = build_twice(&sandbox, &file, "statx", error);
            assert_computes(&first, 42);
            assert_built(&second, "disk", 42);
        }
    }
    assert_eq!(sandbox.entries().len(), 1);
}

#[test]
fn an_entry_that_is_cut_short_during_its_load_does_no_harm() {
    let mut sandbox = Sandbox::new();
    sandbox.write("k.cl", large_program());
    sandbox.app("k.cl");
    let entry = sandbox.entries().remove(0);
    assert!(entry.metadata().unwrap().len() > 256 << 10);

    sandbox.calls();
    let app = sandbox.hold("create:hang").start("k.cl");
    sandbox.await_call("create");
    fs::write(entry, "").unwrap();
    sandbox.release();
    assert_built(&app.finish().report(), "disk", 42);
}

#[test]
fn copying_over_a_bundle_or_an_entry_costs_a_source_build_at_worst() {
    let mut sandbox = Sandbox::new();
    sandbox.write("k.cl", large_program());
    sandbox.app("k.cl");
    sandbox.tool("bundle --output k.bundle");
    sandbox.set("OPENCL_CACHE_MODE", "read-only").set("OPENCL_CACHE_PREBUILT", "k.bundle");
    let files = [sandbox.entries().remove(0), sandbox.work("k.bundle")];
    let files = files.map(|file| (fs::read(&file).unwrap(), file));

    let is_over = AtomicBool::new(false);
    let run = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                files.iter().for_each(|(bytes, file)| fs::write(file, bytes).unwrap());
            }
        });
        let run = sandbox.run(&"k.cl ".repeat(30));
        is_over.store(true, Ordering::Relaxed);
        run
    });
    assert_eq!(run.reports().len(), 30, "{run:#?}");
    run.reports().iter().for_each(|report| assert_computes(report, 42));
}

#[test]
fn a_file_size_limit_means_built_and_not_saved() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    sandbox.unset("FAULT_LOG").write("k.cl", large_program());
    for (blocks, worker) in [(0, ""), (0, "--worker"), (100, ""), (100, "--worker")] {
        sandbox.empty_cache();
        let limited = format!("ulimit -f {blocks}; exec \"$0\" \"$@\"");
        let run =
            sandbox.start_through(&["sh", "-c", &limited], &format!("k.cl {worker}")).finish();
        assert_built(&run.report(), "source", 42);
        assert_says(&run.report()["saved"], "file size limit");
    }
    assert_eq!(sandbox.app("k.cl")["saved"], "saved");
}
