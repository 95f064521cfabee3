//! Folders that are missing, odd, full, or not ours.

#[cfg(target_os = "linux")]
use std::{ffi::OsStr, fs, os::unix::fs::symlink, os::unix::prelude::*};

use crate::support::*;

#[cfg(target_os = "linux")]
#[test]
fn a_full_or_read_only_disk_costs_one_warning() {
    for worker in ["", "--worker"] {
        let arguments = format!("k.cl k.cl {worker}");
        let mut sandbox = Sandbox::new();
        let mut full = sandbox.on_small_disk("16k", &fixture("fixture-app"));
        assert_built_with_one_warning(
            &Running::start(full.args(arguments.split_whitespace())).finish(),
            "No space left",
        );
        let mut read_only = sandbox.on_small_disk("16k,ro", &fixture("fixture-app"));
        assert_built_with_one_warning(
            &Running::start(read_only.args(arguments.split_whitespace())).finish(),
            "Read-only",
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn no_home_costs_one_warning() {
    let mut sandbox = Sandbox::new();
    let app = sandbox.open_to_all();
    sandbox.unset("HOME").unset("OPENCL_CACHE_DIR");
    // A user whom the password file does not know has no home at all.
    let mut command = sandbox.command("unshare", if is_root() { "" } else { "--map-user=54321" });
    if is_root() {
        command.uid(54321);
    }
    assert_built_with_one_warning(
        &Running::start(command.arg(app).args(["k.cl", "k.cl"])).finish(),
        "no home folder",
    );
}

#[cfg(target_os = "linux")]
#[test]
fn any_name_will_do_and_the_folder_is_private_and_tagged() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    let folder = sandbox.path(OsStr::from_bytes(b"a b/caf\xC3\xA9/\xFF\xFE"));
    sandbox.set("OPENCL_CACHE_DIR", &folder);
    assert_eq!(sandbox.app("k.cl --worker")["saved"], "saved");
    assert_built(&sandbox.app("k.cl"), "disk", 42);
    assert_eq!(folder.metadata().unwrap().mode() & 0o777, 0o700);
    assert!(
        fs::read_to_string(folder.join("CACHEDIR.TAG"))
            .unwrap()
            .starts_with("Signature: 8a477f597d28d172789f06886806bc55")
    );

    sandbox.set("OPENCL_CACHE_DIR", "~/tilde").app("k.cl");
    sandbox.unset("OPENCL_CACHE_DIR").app("k.cl");
    assert!(
        sandbox.path("home/tilde").is_dir() && sandbox.path("home/.cache/opencl-cache").is_dir()
    );
}

#[test]
fn a_folder_that_is_deleted_under_the_application_comes_back() {
    let sandbox = Sandbox::preferring(Driver::Intel);
    let mut app = sandbox.start("k.cl --interactive");
    app.next_report();
    sandbox.empty_cache();
    app.tell("again");
    assert_eq!(app.next_report()["saved"], "saved");
}

#[cfg(target_os = "linux")]
#[test]
fn a_shared_folder_serves_another_user() {
    let mut sandbox = Sandbox::new();
    let app = sandbox.open_to_all();
    fs::create_dir(sandbox.path("cache")).unwrap();
    chmod(&sandbox.path("cache"), 0o777);
    sandbox.unset("FAULT_LOG").app("k.cl --shared");

    let own = sandbox.path("other-pocl");
    let run = sandbox.set("POCL_CACHE_DIR", own).run_unprivileged(&app, "k.cl --shared");
    assert_built(&run.report(), "disk", 42);
    assert_eq!((&run.report()["canaries"], run.warnings()), (&true.into(), 0));
}

mod quick {
    use super::*;

    #[cfg(target_os = "linux")]
    #[test]
    fn an_unusable_folder_costs_one_warning() {
        for worker in ["", "--worker"] {
            let arguments = format!("k.cl k.cl {worker}");
            let sandbox = Sandbox::new();
            fs::write(sandbox.path("cache"), "a file").unwrap();
            assert_built_with_one_warning(&sandbox.run(&arguments), "is not a folder");

            fs::remove_file(sandbox.path("cache")).unwrap();
            fs::create_dir(sandbox.path("cache")).unwrap();
            chmod(&sandbox.path("cache"), 0o777);
            let run = sandbox.run(&arguments);
            assert_built_with_one_warning(&run, "can be written by other users");
            assert_eq!(
                (&run.reports()[0]["canaries"], files_under(&sandbox.path("cache")).len()),
                (&false.into(), 0)
            );
        }
    }

    #[test]
    fn no_entry_goes_for_a_reader_or_for_a_writer_with_a_lower_limit_than_the_folders() {
        let mut sandbox = Sandbox::preferring(Driver::Intel);
        sandbox.set("OPENCL_CACHE_MAX_SIZE", "10 GiB").app("k.cl --shared");
        let entries = sandbox.entries()[0].with_file_name("");
        for number in 0..43 {
            let file = std::fs::File::create(entries.join(format!("{number:064x}"))).unwrap();
            file.set_len(48 << 20).unwrap();
        }
        sandbox.tool("prune --shared");

        let mut expected = 44;
        for (mode, limit, added) in
            [("read-only", "", 0), ("read-only", "1M", 0), ("on", "", 1), ("on", "1M", 1)]
        {
            sandbox.write("k.cl", kernel(format!("{expected} + {}", limit.len())));
            sandbox.set("OPENCL_CACHE_MODE", mode).set("OPENCL_CACHE_MAX_SIZE", limit);
            let shared = if mode == "on" && !limit.is_empty() { "--shared" } else { "" };
            assert_eq!(sandbox.app(&format!("k.cl --worker {shared}"))["origin"], "source");
            expected += added;
            assert_eq!(sandbox.entries().len(), expected, "{mode} {limit}");
        }
    }

    #[test]
    fn the_least_recently_used_go_and_a_namespace_has_its_own_limit() {
        let mut sandbox = Sandbox::preferring(Driver::Intel);
        assert_built(&sandbox.app("k.cl --namespace mine"), "source", 42);
        // Room for a few entries, of which those of PoCL are the largest.
        let limit: u64 = if sandbox.driver == Driver::Pocl { 256 } else { 64 };
        sandbox.set("OPENCL_CACHE_MAX_SIZE", format!("{limit} KiB"));
        for number in 0..10 {
            sandbox.write(format!("{number}.cl"), kernel(number));
            let reports = sandbox.run(&format!("k.cl {number}.cl")).reports();
            assert_built(&reports[0], if number == 0 { "source" } else { "disk" }, 42);
            assert!(
                sandbox.tool("stats --json").report()["bytes"].as_u64().unwrap() <= limit << 10
            );
        }
        assert_built(&sandbox.app("9.cl"), "disk", 9);
        assert_built(&sandbox.app("0.cl"), "source", 0);
        assert_built(&sandbox.app("k.cl --namespace mine"), "disk", 42);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn only_our_own_files_are_ever_deleted() {
        let mut sandbox = Sandbox::preferring(Driver::Intel);
        let (home, hex) = (sandbox.path("home"), "ab".repeat(32));
        let ours = home.join("opencl-cache-v1");
        let precious = [
            home.join("thesis.tex"),
            home.join("entries").join(&hex),
            home.join("photos").join(&hex),
            home.join("photos/0"),
        ];
        for file in &precious {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "precious").unwrap();
        }
        sandbox.set("OPENCL_CACHE_DIR", &home).app("k.cl");
        assert!(!home.join("CACHEDIR.TAG").exists() && ours.join("CACHEDIR.TAG").exists());

        fs::write(ours.join("entries/notes.txt"), "precious").unwrap();
        symlink(&precious[0], ours.join("entries").join(&hex)).unwrap();
        for area in ["history", "tally", "running/local"] {
            fs::remove_dir_all(ours.join(area)).unwrap();
            symlink(home.join("photos"), ours.join(area)).unwrap();
        }
        for verb in ["build k.cl", "verify", "prune --max-size 1", "clear"] {
            assert!(sandbox.tool(verb).status.success());
        }
        for file in precious.iter().chain([&ours.join("entries/notes.txt")]) {
            assert_eq!(fs::read_to_string(file).unwrap(), "precious");
        }
        assert_eq!(sandbox.tool("stats --json").report()["entries"], 0);
    }
}
