//! Cold, then warm, and every way back to the source.

use std::fs;

use serde_json::json;

use crate::support::*;

// The sandbox's devices are 0: basic, 1: pthread, 2: pthread.

#[cfg(target_os = "linux")]
#[test]
fn a_hit_compiles_nothing_and_equals_the_source_build() {
    let mut sandbox = Sandbox::new();
    for (context, compiles) in
        [("0", 1), ("0,1", 2), ("1,0", 2), ("1,2", 1), ("2,0,1", 2), ("0,0", 1)]
    {
        sandbox.unset("OPENCL_CACHE_MODE").empty_cache();
        sandbox.calls();
        let arguments = format!("k.cl --context {context}");
        let cold = sandbox.app(&arguments);
        assert_built(&cold, "source", 42);
        assert_eq!(
            (sandbox.calls().count("compile"), sandbox.entries().len()),
            (compiles, compiles),
            "{context}"
        );

        let warm = sandbox.app(&arguments);
        assert_built(&warm, "disk", 42);
        assert_eq!(sandbox.calls().count("compile"), 0, "{context}");

        let plain = sandbox.set("OPENCL_CACHE_MODE", "off").app(&arguments);
        for fact in ["results", "kernels", "signature"] {
            assert_eq!((&cold[fact], &warm[fact]), (&plain[fact], &plain[fact]), "{context}");
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn only_the_devices_without_an_entry_compile() {
    let sandbox = Sandbox::new();
    assert_built(&sandbox.app("k.cl --context 0,1 --only 1"), "source", 42);
    assert_built(&sandbox.app("k.cl --context 0,1 --only 1"), "disk", 42);
    assert_built(&sandbox.app("k.cl --context 2"), "disk", 42);
    sandbox.calls();

    let both = sandbox.app("k.cl --context 0,1");
    assert_eq!(
        (&both["origins"], &both["results"]),
        (&json!(["source", "disk"]), &json!([42, 42]))
    );
    assert_eq!(sandbox.calls().count("compile"), 1);
}

#[cfg(target_os = "linux")]
#[test]
fn sub_devices_share_their_roots_entry() {
    for (driver, root) in [(Driver::Pocl, 1), (Driver::Intel, 0)] {
        for worker in ["", "--worker"] {
            let sandbox = Sandbox::on(driver);
            let arguments = format!("k.cl --context {root} {worker}");
            assert_built(&sandbox.app(&format!("{arguments} --sub-devices")), "source", 42);
            assert_built(&sandbox.app(&format!("{arguments} --sub-devices")), "disk", 42);
            assert_built(&sandbox.app(&arguments), "disk", 42);
        }
    }
}

#[test]
fn another_programs_entry_is_not_taken() {
    let sandbox = Sandbox::preferring(Driver::Pocl);
    sandbox.app("k.cl");
    let first = sandbox.entries().remove(0);
    sandbox.write("seven.cl", kernel(7));
    sandbox.app("seven.cl");
    fs::copy(sandbox.entries().iter().find(|&entry| *entry != first).unwrap(), first).unwrap();
    assert_built(&sandbox.app("k.cl"), "source", 42);
}

#[test]
fn defines_may_hold_spaces_on_every_driver() {
    for driver in Driver::all() {
        let sandbox = Sandbox::on(driver);
        sandbox.write("k.cl", kernel("(T) V"));
        let mut command = sandbox.app_command("k.cl");
        command.args(["--define", "T=unsigned char", "--define", "V=(596 / 2)"]);
        assert_built(&Running::start(&mut command).finish().report(), "source", 42);
    }
}

#[test]
fn floats_arrive_exactly_and_with_their_type() {
    let singles = [2.0, 0.1, -0.0, -1.5, f32::MAX, f32::MIN_POSITIVE, 1e-45, f32::NEG_INFINITY];
    let doubles = [2.0, 0.1, -1e300, 5e-324, f64::INFINITY];
    let cases = (singles.iter().map(|x| (format!("{x}_f32"), 4, "uint", u64::from(x.to_bits()))))
        .chain(doubles.iter().map(|x| (format!("{x}_f64"), 8, "ulong", x.to_bits())));
    let (mut arguments, mut checks) = ("k.cl --define N=NaN_f32".to_owned(), "isnan(N)".to_owned());
    for (n, (value, size, integer, bits)) in cases.enumerate() {
        arguments += &format!(" --define F{n}={value}");
        checks += &format!(" && sizeof(F{n}) == {size} && as_{integer}(F{n}) == {bits}ul");
    }
    // Mesa has no doubles here.
    for driver in Driver::all().filter(|driver| !driver.is_mesa()) {
        let sandbox = Sandbox::on(driver);
        sandbox.write("k.cl", kernel(format!("({checks}) * (1 / F0) * 84")));
        assert_built(&sandbox.app(&arguments), "source", 42);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn spir_v_is_keyed_by_its_specialization_constants() {
    let sandbox = Sandbox::on(Driver::Intel);
    sandbox.write_spir_v();
    for origin in ["source", "disk"] {
        assert_built(&sandbox.app("k.spv"), origin, 42);
        assert_built(&sandbox.app("k.spv --specialize 7 --worker"), origin, 7);
    }
    let changed = sandbox.app("k.spv --specialize 8");
    assert_built(&changed, "source", 8);
    assert_eq!(changed["reason"], "specialization constant 1 changed");
}

#[test]
fn a_link_that_fails_says_why() {
    let sandbox = Sandbox::preferring(Driver::Pocl);
    sandbox.write("main.cl", format!("int nowhere(void);\n{}", kernel("nowhere()")));
    for _ in 0..2 {
        assert_eq!(sandbox.app("--link main.cl")["error"], "Build");
    }
}

#[test]
fn build_all_keeps_order_and_goes_on_after_a_failure() {
    let sandbox = Sandbox::preferring(Driver::Pocl);
    sandbox.write("bad.cl", "not OpenCL");
    sandbox.write("long.cl", kernel(7) + &"\n".repeat(1000));
    for worker in ["--worker", ""] {
        let run = sandbox.run(&format!("--all k.cl bad.cl missing.cl long.cl {worker}"));
        let outcomes: Vec<_> = run
            .reports()
            .iter()
            .map(|report| json!([report["results"], report["error"]]))
            .collect();
        assert_eq!(
            json!(outcomes),
            json!([[[42], null], [null, "Build"], [null, "Io"], [[7], null]])
        );
        assert!((1..=4).all(|done| run.stderr.contains(&format!("progress {done}/4"))), "{run:?}");
    }
}

#[test]
fn modes_do_what_they_say() {
    let mut sandbox = Sandbox::preferring(Driver::Pocl);
    assert_eq!(sandbox.set("OPENCL_CACHE_MODE", "off").app("k.cl")["reason"], "the cache is off");
    assert!(!sandbox.path("cache").exists());

    let read_only = sandbox.set("OPENCL_CACHE_MODE", "read-only").app("k.cl");
    assert_eq!(
        (&read_only["saved"], &read_only["canaries"]),
        (&json!("not saved: the cache is read-only"), &json!(true))
    );
    assert!(sandbox.entries().is_empty());

    assert_eq!(sandbox.set("OPENCL_CACHE_MODE", "rebuild").app("k.cl")["saved"], "saved");
    assert_built(&sandbox.app("k.cl"), "source", 42);
    assert_built(&sandbox.set("OPENCL_CACHE_MODE", " \"Read-Only\"\r").app("k.cl"), "disk", 42);

    let run = sandbox.set("OPENCL_CACHE_MODE", "sometimes").run("k.cl");
    assert_built(&run.report(), "disk", 42);
    assert!(run.stderr.contains("OPENCL_CACHE_MODE=\"sometimes\" is ignored"), "{run:?}");
}

mod quick {
    use super::*;

    #[test]
    fn the_same_program_comes_back_on_every_driver() {
        for driver in Driver::all() {
            let sandbox = Sandbox::on(driver);
            let others: String = ["m", "z", "a", "q"]
                .map(|name| format!("kernel void {name}(global int *x) {{ *x = 1; }}\n"))
                .concat();
            let source = format!(
                "#warning mind the gap\n{others}__attribute__((reqd_work_group_size(1, 1, 1)))\n{}",
                kernel(42)
            );
            sandbox.write("k.cl", source);
            let cold = sandbox.app("k.cl");
            // rusticl keeps no warnings.
            assert_says(&cold["log"], if driver.is_mesa() { "" } else { "mind the gap" });
            for _ in 0..2 {
                let warm = sandbox.app("k.cl");
                assert_built(&warm, "disk", 42);
                assert_eq!(
                    (&warm["kernels"], &warm["log"]),
                    (&cold["kernels"], &cold["log"]),
                    "{driver:?}"
                );
                assert_eq!(
                    (&warm["signature"][0], &warm["signature"][2]),
                    (&json!(1), &json!([1, 1, 1])),
                    "{driver:?}"
                );
                assert_eq!(warm["signature"][1], cold["signature"][1], "{driver:?}");
            }
        }
    }

    #[test]
    fn a_damaged_entry_never_reaches_the_driver_and_is_replaced() {
        let sandbox = Sandbox::preferring(Driver::Pocl);
        sandbox.app("k.cl");
        let damages: [fn(&mut Vec<u8>); 5] = [
            |bytes| bytes.clear(),
            |bytes| bytes.truncate(bytes.len() / 2),
            |bytes| bytes[500..].fill(0),
            |bytes| bytes[1000] ^= 1,
            |bytes| bytes.push(0),
        ];
        for damage in damages {
            let entry = &sandbox.entries()[0];
            let mut bytes = fs::read(entry).unwrap();
            damage(&mut bytes);
            fs::write(entry, bytes).unwrap();
            sandbox.calls();

            let report = sandbox.app("k.cl");
            assert_built(&report, "source", 42);
            assert_eq!(report["kind"], "damaged");
            assert!(!sandbox.calls().has_loaded_stored_binary());
            assert_built(&sandbox.app("k.cl"), "disk", 42);
        }
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn source_that_does_not_compile_gives_each_devices_log_and_no_entry() {
        let sandbox = Sandbox::new();
        sandbox.write("bad.cl", kernel("undeclared_name"));
        for (arguments, logs) in
            [("", 1), ("--worker", 1), ("--context 0,1,2", 3), ("--context 0,1 --worker", 2)]
        {
            let report = sandbox.app(&format!("bad.cl {arguments}"));
            assert_eq!(
                (&report["error"], &report["logs"]),
                (&json!("Build"), &json!(logs)),
                "{report}"
            );
            assert_says(&report["message"], "undeclared_name");
        }
        assert!(sandbox.entries().is_empty());
    }

    #[test]
    fn changing_one_part_of_a_link_recompiles_only_that_one() {
        for driver in Driver::all() {
            let sandbox = Sandbox::on(driver);
            // The layer's tests link in a worker on every driver, and PoCL takes seconds for each link.
            let is_slow = matches!(driver, Driver::Pocl | Driver::Pocl7);
            for worker in ["", "--worker"].into_iter().take(if is_slow { 1 } else { 2 }) {
                sandbox.empty_cache();
                sandbox.write(
                    "main.cl",
                    format!("int a(void); int b(void);\n{}", kernel("a() | b()")),
                );
                sandbox.write("a.cl", "int a(void) { return A; }");
                sandbox.write("b.cl", "int b(void) { return 2; }");
                let arguments = format!("--link main.cl a.cl b.cl --define A=40 {worker}");
                for (origin, compiles) in [("source", 3), ("disk", 0)] {
                    assert_built(&sandbox.app(&arguments), origin, 42);
                    assert_eq!(sandbox.calls().count("compile"), compiles, "{driver:?} {worker}");
                }
                sandbox.write("b.cl", "int b(void) { return 3; }");
                let changed = sandbox.app(&arguments);
                assert_built(&changed, "source", 43);
                assert_eq!(
                    (&changed["reason"], sandbox.calls().count("compile")),
                    (&json!("source of b.cl changed"), 1),
                    "{driver:?} {worker}"
                );
            }
        }
    }
}
