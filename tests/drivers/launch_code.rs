//! The code that PoCL generates at a first launch, which a worker adds to the entry afterwards.

use std::fs;

use crate::support::*;

#[test]
fn a_used_program_is_refreshed_once() {
    let sandbox = Sandbox::new();
    sandbox.write("k.cl", including("\"v.h\""));
    let run = |more: &[&str]| {
        sandbox.app_with(&[&["k.cl", "--header", "v.h=#define V 42", "--worker"], more].concat())
    };
    run(&["--no-launch"]);
    run(&["--no-launch"]);
    assert_eq!(sandbox.calls().count("binaries"), 1);

    for saves in [1, 0] {
        assert_built(&run(&[]), "disk", 42);
        assert_eq!(sandbox.calls().count("binaries"), saves);
    }
    assert!(sandbox.unpacks_launch_code(|| drop(run(&["--no-launch"]))));
}

#[test]
fn a_bundle_that_is_made_just_after_the_application_carries_it() {
    let mut sandbox = Sandbox::new();
    sandbox.app("k.cl --worker --no-flush");
    assert_eq!(sandbox.tool("bundle --output k.bundle --json").report()["entries"], 1);

    sandbox.set("OPENCL_CACHE_PREBUILT", "k.bundle").empty_cache();
    let load = || assert_eq!(sandbox.app("k.cl --no-launch")["origin"], "prebuilt");
    assert!(sandbox.unpacks_launch_code(load));
}

#[test]
fn a_refresh_waits_for_a_save_that_is_slow_to_begin() {
    let mut sandbox = Sandbox::new();
    // The first worker compiles, the second saves, and the third refreshes.
    sandbox.before_each_worker("[ $(wc -l < starts) != 2 ] || export FAULT=open:gate");
    sandbox.app("k.cl --no-flush");
    wait_until("all three workers", || sandbox.peek_calls().count("open") == 4);
    // One that did not wait would give up in this time.
    std::thread::sleep(std::time::Duration::from_secs(1));
    sandbox.write("open.open", "");
    sandbox.await_workers();
    assert_eq!(sandbox.calls().count("binaries"), 2);
}

#[test]
fn a_cache_that_the_application_has_removed_stays_removed() {
    let sandbox = Sandbox::new();
    sandbox.app("k.cl");
    let mut app = sandbox.start("k.cl --worker --no-flush --interactive");
    assert_built(&app.next_report(), "disk", 42);
    let is_queue = |file: &std::path::PathBuf| file.extension().is_some_and(|end| end == "refresh");
    wait_until("the refresh to be queued", || sandbox.stored("locks").iter().any(is_queue));
    let workers = children(app.id());

    fs::remove_dir_all(sandbox.path("cache")).unwrap();
    app.finish();
    wait_until("the worker to leave", || !workers.iter().copied().any(is_running));
    assert!(!workers.is_empty() && !sandbox.path("cache").exists());
}
