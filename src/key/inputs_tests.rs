use std::fs;

use tempfile::TempDir;

use super::*;
use crate::Request;
use crate::base::keys::BinaryKind;
use crate::key::key;

fn gather(request: Request) -> Result<Inputs> {
    Inputs::gather(&request.into_spec()?, &Implied::default(), b"")
}

fn tree(files: &[(&str, &str)]) -> TempDir {
    let root = TempDir::new().unwrap();
    for (name, text) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}

fn of_main(root: &TempDir) -> Result<Inputs> {
    gather(Request::file(root.path().join("main.cl")).include_dir(root.path().join("lib")))
}

/// Why it is not cached, even on the caller's word.
fn refusal(root: &TempDir) -> String {
    let main = root.path().join("main.cl");
    gather(Request::file(&main).depends_on(&main)).unwrap().uncacheable_reason.expect("a reason")
}

/// Users' entries are filed under these. If one changes, all of theirs become misses.
#[test]
fn keys_are_pinned() {
    let root = tree(&[("main.cl", "#include \"a.h\"\n#include <absent.h>"), ("lib/a.h", "int a;")]);
    let requests = [
        Request::source("kernel void k() {}").options("-w").define("N", 1),
        Request::source("#include \"m.h\"").header("m.h", "int m;"),
        Request::file(root.path().join("main.cl")).include_dir(root.path().join("lib")),
        Request::il([3, 2, 0x23, 7]).specialize(1, [2]),
        Request::link(["int a;", "int b;"]),
    ];
    let keys = requests.map(|request| {
        key(gather(request).unwrap().digest, Digest::of("device"), BinaryKind::Executable).short()
    });
    assert_eq!(
        keys,
        [
            "f2987ef1a03a96ad",
            "1391facbdd260730",
            "a84aa96808fbdaa0",
            "da3b8ac24e26548b",
            "f97e60dcd4de4295"
        ]
    );
}

#[test]
fn a_moved_tree_keeps_its_key_unless_it_can_tell() {
    for (header, is_portable) in [("int a;", true), ("constant char a[] = __FILE__;", false)] {
        let [here, there] =
            [(); 2].map(|()| tree(&[("main.cl", "#include \"a.h\""), ("lib/a.h", header)]));
        assert_eq!(of_main(&here).unwrap().digest == of_main(&there).unwrap().digest, is_portable);
    }
}

#[test]
fn cycles_end() {
    let root = tree(&[("main.cl", "#include \"a.h\""), ("lib/a.h", "#include \"../lib/a.h\"")]);
    assert_eq!(of_main(&root).unwrap().uncacheable_reason, None);
}

#[cfg(unix)]
#[test]
fn a_link_to_a_header_differs_from_a_copy() {
    let root = tree(&[
        ("main.cl", "#include \"a.h\"\n#include \"b.h\""),
        ("a.h", "#pragma once"),
        ("b.h", "#pragma once"),
    ]);
    let copied = of_main(&root).unwrap().digest;
    fs::remove_file(root.path().join("b.h")).unwrap();
    std::os::unix::fs::symlink("a.h", root.path().join("b.h")).unwrap();
    assert_ne!(of_main(&root).unwrap().digest, copied);
}

#[test]
fn a_macro_defined_in_a_later_header_is_followed() {
    let root = tree(&[
        ("main.cl", "#define FIRST \"a.h\"\n#include FIRST\n#include SECOND"),
        ("a.h", "#define SECOND \"b.h\""),
        ("b.h", "int one;"),
    ]);
    let before = of_main(&root).unwrap().digest;
    fs::write(root.path().join("b.h"), "int two;").unwrap();
    assert_ne!(of_main(&root).unwrap().digest, before);
}

#[test]
fn a_declared_folder_lifts_doubt_and_is_tracked() {
    let root = tree(&[("deep/er/a.h", "1")]);
    let request = Request::source("constant char built[] = __DATE__;");
    assert_eq!(
        gather(request.clone()).unwrap().uncacheable_reason.unwrap(),
        "the source uses __DATE__"
    );

    let declared = || gather(request.clone().depends_on(root.path())).unwrap();
    let before = declared();
    assert_eq!(before.uncacheable_reason, None);
    fs::write(root.path().join("deep/er/a.h"), "2").unwrap();
    assert_ne!(declared().digest, before.digest);
}

#[test]
fn includes_past_a_limit_are_not_cached() {
    let chain = tree(&[("main.cl", "#include \"0.h\"")]);
    for n in 0..=200 {
        fs::write(chain.path().join(format!("{n}.h")), format!("#include \"{}.h\"", n + 1))
            .unwrap();
    }
    assert!(refusal(&chain).contains("deeper than the limit of 200"));

    let includes: String = (0..=10_000).map(|n| format!("#include \"{n}.h\"\n")).collect();
    let crowd = tree(&[("main.cl", &includes)]);
    for n in 0..=10_000 {
        fs::write(crowd.path().join(format!("{n}.h")), "").unwrap();
    }
    assert!(refusal(&crowd).contains("limit of 10000 files"));

    let huge = tree(&[("main.cl", "#include \"huge.h\"")]);
    fs::File::create(huge.path().join("huge.h")).unwrap().set_len(1 << 36).unwrap();
    assert!(refusal(&huge).contains("limit of 64 MiB"));
}

#[cfg(unix)]
#[test]
fn devices_and_pipes_are_not_read() {
    let device = tree(&[("main.cl", "#include \"/dev/zero\"")]);
    assert_eq!(refusal(&device), "/dev/zero is a device, pipe or socket, not a file");

    let pipe = tree(&[("main.cl", "#include \"pipe.h\"")]);
    assert!(
        std::process::Command::new("mkfifo")
            .arg(pipe.path().join("pipe.h"))
            .status()
            .unwrap()
            .success()
    );
    assert!(refusal(&pipe).contains("pipe.h is a device, pipe or socket"));
}
