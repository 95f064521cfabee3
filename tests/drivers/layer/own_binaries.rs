//! An application's own binaries, under the layer and through `Request::binary`.

use std::fs;

use serde_json::{Value, json};

use super::*;

const OWN_CACHE: &str = "own-cache k.cl";
const INVALID_BINARY: i32 = -42;

/// A sandbox in which `./plain` has saved its binary, which is also in `k.bin`.
fn with_own_binary(driver: Driver) -> Sandbox {
    let sandbox = with_plain_program(driver);
    assert_computes(&without_layer(&sandbox).report(), 42);
    fs::copy(sandbox.work("binary"), sandbox.work("k.bin")).unwrap();
    sandbox.calls();
    sandbox
}

fn without_layer(sandbox: &Sandbox) -> Run {
    Running::start(&mut sandbox.command("./plain", OWN_CACHE)).finish()
}

/// Returns the codes of the load, of a run that must compute the right result.
#[track_caller]
fn guarded(sandbox: &Sandbox) -> Value {
    let report = under_layer(sandbox, &format!("./plain {OWN_CACHE}")).report();
    assert_computes(&report, 42);
    report["load"].clone()
}

fn survives_crashes_in_loads(driver: Driver) {
    let mut sandbox = with_own_binary(driver);
    for fault in ["create:segfault", "build:abort", "kernel:segfault"] {
        sandbox.empty_cache();
        sandbox.set("FAULT", fault);
        assert!(without_layer(&sandbox).died());
        for _ in 0..2 {
            assert_eq!(guarded(&sandbox), json!([INVALID_BINARY, INVALID_BINARY]), "{fault}");
        }
    }
}

#[test]
fn a_load_that_would_crash_is_refused_on_intel() {
    survives_crashes_in_loads(Driver::Intel);
}

#[test]
fn really_damaged_binaries_kill_no_start_and_spoil_no_cache() {
    survives_real_damage(Driver::Pocl);
    survives_real_damage(Driver::Pocl7);
}

fn survives_real_damage(driver: Driver) {
    let mut sandbox = with_own_binary(driver);
    let whole = fs::read(sandbox.work("binary")).unwrap();
    let bitcode = memchr::memmem::find(&whole, b"BC\xC0\xDE").unwrap();
    let blanked = |start: usize| {
        let mut binary = whole.clone();
        binary[start..start + 512].fill(0);
        binary
    };
    let cut = |length: usize| whole[..length].to_vec();
    let damaged = [cut(100), cut(whole.len() / 2), blanked(80), blanked(bitcode + 64)];
    let mut deaths = 0;
    for (number, binary) in damaged.iter().enumerate() {
        sandbox.write("binary", binary);
        sandbox.set("POCL_CACHE_DIR", sandbox.path(format!("plain-{number}")));
        deaths += usize::from(without_layer(&sandbox).died());

        sandbox.set("POCL_CACHE_DIR", sandbox.path(format!("guarded-{number}")));
        assert_ne!(guarded(&sandbox)[0], 0, "damage {number}");
        sandbox.write("binary", &whole);
        assert_eq!(without_layer(&sandbox).report(), json!({"load": [0, 0], "results": [42]}));
    }
    assert!(deaths > 0);
}

#[test]
fn neither_other_binaries_crashes_nor_a_killed_worker_refuse_a_binary() {
    let mut sandbox = with_own_binary(Driver::Intel);
    let whole = fs::read(sandbox.work("binary")).unwrap();
    sandbox.set("FAULT", "create:segfault");
    for padding in 1..=3 {
        sandbox.write("binary", [whole.clone(), vec![0; padding]].concat());
        assert_eq!(guarded(&sandbox)[0], INVALID_BINARY);
    }
    sandbox.write("binary", &whole);
    sandbox.set("FAULT", "create:kill").set("FAULT_IN", "worker");
    assert_eq!(guarded(&sandbox), json!([0, 0]));
}

#[test]
fn a_binary_that_gives_an_error_gives_the_drivers_own_and_needs_one_worker() {
    for driver in [Driver::Pocl, Driver::Intel] {
        let sandbox = with_plain_program(driver);
        sandbox
            .write("binary", "not a binary of any driver, but long enough for a header".repeat(9));
        let plain = without_layer(&sandbox).report()["load"].clone();
        assert_eq!(guarded(&sandbox), plain);
        sandbox.calls();
        assert_eq!(guarded(&sandbox), plain);
        assert_eq!(sandbox.calls().processes("open").len(), 1);
    }
}

#[test]
fn interruptions_refuse_no_query_for_binaries() {
    let mut sandbox = with_plain_program(Driver::Intel);
    under_layer(&sandbox, "./plain build k.cl").report();
    sandbox.set("FAULT", "create:kill").set("FAULT_IN", "application");
    for _ in 0..2 {
        assert!(under_layer(&sandbox, "./plain build k.cl").died());
    }
    sandbox.unset("FAULT");
    let run = under_layer(&sandbox, "./plain binaries k.cl");
    assert_computes(&run.reports()[1], 42);
}

#[test]
fn without_a_worker_a_shipped_binary_kills_two_starts_if_there_is_source() {
    let mut sandbox = with_own_binary(Driver::Intel);
    sandbox.set("FAULT", "create:segfault");
    let deaths = [(); 3].map(|()| sandbox.run("k.bin --or-source k.cl").died());
    assert_eq!(deaths, [true, true, false]);

    // Those deaths may have been interruptions, so they refuse nothing to a request without source.
    sandbox.unset("FAULT");
    assert_built(&sandbox.app("k.bin"), "binary", 42);
}

#[test]
fn a_shipped_binary_that_fails_its_check_gives_way_to_the_source() {
    let sandbox = with_own_binary(Driver::Intel);
    sandbox.write("k.cl", kernel(7));
    assert_built(&sandbox.app("k.bin --or-source k.cl --expect 42"), "binary", 42);
    assert_built(&sandbox.app("k.bin --or-source k.cl --expect 7"), "source", 7);
    assert_built(&sandbox.app("k.bin --or-source k.cl --expect 7"), "disk", 7);
}

mod quick {
    use super::*;

    #[test]
    fn a_load_that_would_crash_is_refused_from_the_first_start_on() {
        survives_crashes_in_loads(Driver::Pocl);
    }

    #[test]
    fn a_binary_that_has_loaded_well_starts_no_worker() {
        for driver in Driver::all() {
            let sandbox = with_own_binary(driver);
            for loads in [2, 1] {
                assert_eq!(guarded(&sandbox), json!([0, 0]));
                let calls = sandbox.calls();
                assert_eq!((calls.count("create"), calls.count("compile")), (loads, 0));
                assert_eq!(calls.processes("open").len(), loads);
            }
        }
    }

    #[test]
    fn a_binary_from_a_proven_entry_starts_no_worker_at_its_first_load() {
        for driver in Driver::all() {
            let sandbox = with_plain_program(driver);
            guarded(&sandbox);
            sandbox.calls();
            assert_eq!(guarded(&sandbox), json!([0, 0]));
            assert_eq!(sandbox.calls().count("open"), 1, "{driver:?}");
        }
    }

    #[test]
    fn a_shipped_binary_is_loaded_or_else_its_source_is_built() {
        let mut sandbox = with_own_binary(Driver::Pocl);
        assert_built(&sandbox.app("k.bin --worker"), "binary", 42);
        assert!(sandbox.entries().is_empty());

        sandbox.empty_cache();
        sandbox.set("FAULT", "create:segfault");
        let run = sandbox.run("k.bin --worker");
        assert!(run.stdout.contains("the binary cannot be used") && !run.died(), "{run:#?}");
        assert_built(&sandbox.app("k.bin --worker --or-source k.cl"), "source", 42);
    }
}
