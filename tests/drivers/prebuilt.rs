//! Bundles and read-only folders.

use std::fs;

use crate::support::*;

fn bundled() -> Sandbox {
    with_bundle(Sandbox::preferring(Driver::Pocl))
}

fn with_bundle(mut sandbox: Sandbox) -> Sandbox {
    sandbox.app("k.cl");
    assert_eq!(sandbox.tool("bundle --json --output k.bundle").report()["entries"], 1);
    sandbox.empty_cache();
    sandbox.calls();
    sandbox.set("OPENCL_CACHE_PREBUILT", "k.bundle");
    sandbox
}

#[cfg(target_os = "linux")]
#[test]
fn a_bundle_serves_another_user_in_another_folder_with_a_read_only_home() {
    let maker = Sandbox::new();
    let write_tree = |sandbox: &Sandbox, root: &str| {
        sandbox.write(format!("{root}/k.cl"), format!("#include \"v.h\"\n{}", kernel("V")));
        sandbox.write(format!("{root}/v.h"), "#define V 42");
    };
    write_tree(&maker, "src");
    assert!(
        maker.tool("build src/k.cl").status.success()
            && maker.tool("bundle -o k.bundle").status.success()
    );

    let mut user = Sandbox::new();
    let app = user.open_to_all();
    write_tree(&user, "share/kernels");
    fs::copy(maker.work("k.bundle"), user.work("share/k.bundle")).unwrap();
    chmod(&user.path("home"), 0o555);
    user.unset("OPENCL_CACHE_DIR").set("OPENCL_CACHE_PREBUILT", "share/k.bundle");
    for worker in ["", "--worker"] {
        assert_built(
            &user.run_unprivileged(&app, &format!("share/kernels/k.cl {worker}")).report(),
            "prebuilt",
            42,
        );
        let calls = user.calls();
        assert_eq!(
            (calls.count("compile"), calls.count("create")),
            (0, if worker.is_empty() { 1 } else { 2 })
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn bundles_and_folders_merge_and_embed() {
    let mut sandbox = with_bundle(Sandbox::new());
    sandbox.set("OCL_ICD_VENDORS", Driver::Intel.library()).app("k.cl");
    fs::rename(sandbox.path("cache"), sandbox.work("intel")).unwrap();
    assert_built(
        &sandbox.set("OPENCL_CACHE_PREBUILT", "k.bundle::intel").app("k.cl"),
        "prebuilt",
        42,
    );

    assert_eq!(sandbox.tool("bundle --json -o all.bundle k.bundle intel").report()["entries"], 2);
    sandbox.unset("OPENCL_CACHE_PREBUILT");
    for driver in [Driver::Pocl, Driver::Intel] {
        assert_built(
            &sandbox.set("OCL_ICD_VENDORS", driver.library()).app("k.cl --embedded all.bundle"),
            "prebuilt",
            42,
        );
    }
    assert!(sandbox.entries().is_empty());
}

#[test]
fn a_verdict_overrides_a_bundle() {
    let mut sandbox = bundled();
    sandbox.set("FAULT", "create:abort").set("OPENCL_CACHE_MODE", "read-only");
    assert_eq!([(); 4].map(|()| sandbox.run("k.cl").died()), [true, true, false, false]);
}

#[test]
fn a_bundle_is_listed_and_verified() {
    let sandbox = Sandbox::preferring(Driver::Intel);
    sandbox.tool("build k.cl -D N=1");
    sandbox.tool("bundle -o k.bundle");
    let (local, listed) =
        (sandbox.tool("list --json").report(), sandbox.tool("list k.bundle --json").report());
    assert!(["id", "name", "options", "kernels"].iter().all(|field| listed[field] == local[field]));
    assert!(sandbox.tool("list k.bundle").stdout.contains("-DN=1"));
    assert_eq!(sandbox.tool("verify k.bundle --json").report()["entries"], 1);

    let mut bytes = fs::read(sandbox.work("k.bundle")).unwrap();
    bytes[500] ^= 1;
    sandbox.write("k.bundle", &bytes);
    for verb in ["verify", "verify --json", "list"] {
        let run = sandbox.tool(&format!("{verb} k.bundle"));
        assert!(
            run.status.code() == Some(1) && run.stderr.contains("checksum is wrong"),
            "{run:?}"
        );
    }
    assert_eq!(fs::read(sandbox.work("k.bundle")).unwrap(), bytes);
}

#[test]
fn a_folders_namespace_is_bundled() {
    let sandbox = Sandbox::preferring(Driver::Intel);
    let bundled = |arguments: &str| {
        let run = sandbox.tool(&format!("bundle -o k.bundle theirs {arguments}"));
        assert!(run.status.success(), "{run:?}");
        sandbox.tool("list --json k.bundle").report()["options"].clone()
    };
    sandbox.tool("build k.cl --dir theirs --namespace one -D N=1");
    assert_eq!(bundled(""), "-DN=1");

    sandbox.tool("build k.cl --dir theirs --namespace two -D N=2");
    assert_eq!(bundled("--namespace two"), "-DN=2");
    assert!(sandbox.tool("bundle -o k.bundle theirs").stderr.contains("choose one of one, two"));
    let mistyped = sandbox.tool("bundle -o k.bundle theirs --namespace too");
    assert!(mistyped.stderr.contains("theirs has these: one, two"), "{mistyped:?}");
}

mod quick {
    use super::*;

    #[test]
    fn a_damaged_or_foreign_bundle_is_a_warning_and_a_source_build() {
        let mut sandbox = bundled();
        sandbox.set("OPENCL_CACHE_MODE", "read-only");
        let whole = fs::read(sandbox.work("k.bundle")).unwrap();
        let flipped = |at: usize| [&whole[..at], &[!whole[at]], &whole[at + 1..]].concat();
        for bytes in [
            whole[..whole.len() - 1].to_vec(),
            flipped(16),
            flipped(40),
            flipped(500),
            Vec::new(),
            kernel(1).into_bytes(),
        ] {
            sandbox.write("k.bundle", bytes);
            let run = sandbox.run("k.cl");
            assert_built(&run.report(), "source", 42);
            assert!(
                run.warnings() == 1 && run.stderr.contains("k.bundle is not a usable bundle"),
                "{run:?}"
            );
            assert_eq!(sandbox.calls().count("create"), 0);
        }
    }

    #[test]
    fn a_bundles_entry_is_proven_once_and_a_local_one_overrides_it() {
        let mut sandbox = bundled();
        for loads in [2, 1] {
            assert_built(&sandbox.app("k.cl --worker"), "prebuilt", 42);
            assert_eq!(sandbox.calls().count("create"), loads);
        }
        sandbox.set("OPENCL_CACHE_MODE", "rebuild").app("k.cl");
        assert_built(&sandbox.unset("OPENCL_CACHE_MODE").app("k.cl"), "disk", 42);
    }
}
