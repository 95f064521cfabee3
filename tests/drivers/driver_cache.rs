//! PoCL's own cache, which its binaries are packed from and unpacked into.

use std::fs;

use crate::support::*;

type Damage = fn(&mut Vec<u8>);

fn damage_libraries(sandbox: &Sandbox, damage: Damage) {
    let mut libraries = files_under(&sandbox.path("pocl"));
    libraries.retain(|file| file.extension().is_some_and(|ending| ending == "so"));
    assert!(!libraries.is_empty());
    for library in libraries {
        let mut bytes = fs::read(&library).unwrap();
        damage(&mut bytes);
        fs::write(library, bytes).unwrap();
    }
}

#[test]
fn its_damage_never_gets_into_an_entry() {
    let cases: [(Driver, &str, Damage); 4] = [
        (Driver::Pocl, "", Vec::clear),
        (Driver::Pocl7, "--worker", Vec::clear),
        (Driver::Pocl, "--worker", |bytes| bytes.truncate(bytes.len() / 2)),
        (Driver::Pocl7, "", |bytes| bytes[1024..].fill(0)),
    ];
    for (driver, worker, damage) in cases {
        let mut sandbox = Sandbox::on(driver);
        sandbox.set("OPENCL_CACHE_MODE", "off").app("k.cl");
        damage_libraries(sandbox.unset("OPENCL_CACHE_MODE"), damage);
        sandbox.app(&format!("k.cl --no-launch {worker}"));

        // As on another machine.
        fs::remove_dir_all(sandbox.path("pocl")).unwrap();
        assert_built(&sandbox.app("k.cl"), "disk", 42);
    }
}

#[test]
fn a_save_that_its_damage_has_crashed_succeeds_the_next_time() {
    let sandbox = Sandbox::new();
    sandbox.app("k.cl");
    sandbox.empty_cache();
    damage_libraries(&sandbox, Vec::clear);
    assert!(sandbox.run("k.cl").died());
    assert_built(&sandbox.app("k.cl"), "source", 42);
    assert_built(&sandbox.app("k.cl"), "disk", 42);
}

#[test]
fn a_rebuild_takes_nothing_from_it() {
    let mut sandbox = Sandbox::new();
    sandbox.app("k.cl");
    damage_libraries(&sandbox, Vec::clear);
    assert_built(&sandbox.set("OPENCL_CACHE_MODE", "rebuild").app("k.cl"), "source", 42);
    assert_built(&sandbox.unset("OPENCL_CACHE_MODE").app("k.cl"), "disk", 42);
}

#[test]
fn with_it_switched_off_one_process_does_not_delete_anothers_code() {
    for driver in [Driver::Pocl, Driver::Pocl7] {
        let mut sandbox = Sandbox::on(driver);
        sandbox.set("POCL_KERNEL_CACHE", "0").app("k.cl");
        let mut first = sandbox.start("k.cl --pause");
        assert_eq!(first.next_report()["origin"], "disk");
        assert_built(&sandbox.app("k.cl"), "disk", 42);
        first.tell("");
        assert_built(&first.finish().report(), "disk", 42);
    }
}
