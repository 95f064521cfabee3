//! The tool's verb `build`: making the entry that an application asks for, and saying whether it is saved.

use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::support::*;

#[test]
fn defines_folders_and_headers_give_the_applications_entry() {
    let sandbox = Sandbox::preferring(Driver::Intel);
    let includes = "#include \"a.h\"\n#include \"sub/b.h\"\n#include \"c.h\"\n";
    sandbox.write("src/k.cl", format!("{includes}{}", kernel("A + B + C + D + E")));
    for (path, text) in
        [("lib/a.h", "#define A 1"), ("my/b.h", "#define B 2"), ("my/c.h", "#define C 4")]
    {
        sandbox.write(path, text);
    }
    let flags =
        "--options=-w -DD=8 --define E --include-dir lib --header sub/b.h=my/b.h --header my/c.h";
    let built = sandbox.tool(&format!("build src/k.cl --json {flags}"));
    assert_eq!((&built.report()["saved"], built.stderr.as_str()), (&json!(true), ""));
    assert_eq!(sandbox.tool("list --json").report()["options"], "-w -DD=8 -DE=1");

    let mut arguments = vec!["--header", "sub/b.h=#define B 2", "--header", "c.h=#define C 4"];
    arguments
        .extend("src/k.cl --options=-w --define D=8 --define E=1 --include-dir lib".split(' '));
    assert_built(&sandbox.app_with(&arguments), "disk", 16);

    let reordered = flags.replace("--options=-w", "") + " --options=-w";
    let reason = &sandbox.tool(&format!("explain src/k.cl --json {reordered}")).report()["reason"];
    assert_eq!(reason, "options changed: -w -DD=8 -DE=1 to -DD=8 -DE=1 -w");

    assert!(sandbox.tool("explain k.cl --header k.cl").stderr.contains("in the working directory"));
    let missing = sandbox.tool("build k.cl --header none.h");
    assert!(missing.status.code() == Some(1) && missing.stderr.contains("none.h: "), "{missing:?}");
}

#[cfg(feature = "ocl-0_19")]
#[test]
fn a_bundle_can_be_made_for_each_way_that_ocl_takes_a_source() {
    for call in ["src", "src-file"] {
        let mut sandbox = Sandbox::preferring(Driver::Intel);
        sandbox.write("k.cl", kernel("V + __LINE__"));
        sandbox.tool(&format!("build k.cl --as ocl-{call} -D V=10 --options=-w"));
        sandbox.tool("bundle -o k.bundle");
        sandbox.set("OPENCL_CACHE_PREBUILT", "k.bundle").empty_cache();
        let report = sandbox.app(&format!("k.cl --ocl-builder {call} --define V=10 --options=-w"));
        assert_built(&report, "prebuilt", if call == "src" { 13 } else { 12 });
    }
}

#[test]
fn build_says_what_became_of_each_save_and_can_insist_on_it() {
    let mut sandbox = Sandbox::preferring(Driver::Pocl);
    let nine: String = (1..=9).map(|number| format!("kernel void k{number}(void) {{}}")).collect();
    sandbox.write("nine.cl", nine);
    for arguments in ["k.cl", "nine.cl --in-process"] {
        let run = sandbox.tool(&format!("build --require-saved {arguments}"));
        assert!(run.status.success() && run.stdout.contains(", and saved"), "{run:?}");
    }

    sandbox.write("dated.cl", kernel("sizeof __DATE__"));
    for (name, value, file, wanted) in [
        ("OPENCL_CACHE_MODE", "on", "dated.cl", "__DATE__"),
        ("OPENCL_CACHE_MODE", "read-only", "k.cl -D A", "read-only"),
        ("OPENCL_CACHE_MAX_SIZE", "1k", "k.cl -D B", "over the cache's limit"),
        ("FAULT", "sizes:abort", "k.cl -D C", "saving a binary crashed"),
    ] {
        let report = sandbox.set(name, value).tool(&format!("build --json {file}")).report();
        assert_eq!(report["saved"], false);
        assert_says(&report["not_saved_reason"], wanted);
        let run = sandbox.tool(&format!("build --require-saved {file}"));
        assert!(
            run.status.code() == Some(1) && run.stderr.contains("it is not saved: "),
            "{run:?}"
        );
        sandbox.unset(name);
    }
    let rebuilt = sandbox.set("OPENCL_CACHE_MODE", "rebuild").tool("build k.cl --json").report();
    assert_eq!((&rebuilt["saved"], &rebuilt["not_saved_reason"]), (&json!(true), &json!(null)));
}

#[test]
fn the_compile_time_leaves_out_the_save() {
    let mut sandbox = Sandbox::preferring(Driver::Intel);
    let mut command =
        sandbox.hold("sizes:hang").opencl_command(TOOL.as_ref(), "build k.cl --in-process");
    let tool = Running::start(&mut command);
    sandbox.await_call("sizes");
    thread::sleep(Duration::from_secs(1));
    sandbox.release();

    let output = tool.finish().stdout;
    let seconds = |label: &str| {
        let mut words = output.split_once(label).unwrap().1.split_whitespace();
        let number: f64 = words.next().unwrap().parse().unwrap();
        if words.next() == Some("ms") { number / 1e3 } else { number }
    };
    assert!(seconds("ready after") - seconds("compiled in") > 0.9, "{output}");
}
