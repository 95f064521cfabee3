//! Random calls get the same replies with no layer, cold and warm.
//!
//! `SEED`, `SEEDS` and `STEPS` choose the sequences.

use super::*;

#[test]
fn random_calls_get_the_same_replies_on_pocl() {
    compare(Sandbox::on(Driver::Pocl).set("POCL_DEVICES", "basic pthread"));
}

#[test]
fn random_calls_get_the_same_replies_on_intel() {
    compare(&Sandbox::on(Driver::Intel));
}

fn compare(sandbox: &Sandbox) {
    let steps = setting("STEPS", 400);
    sandbox.c_program("calls", include_str!("random_calls.c"));
    sandbox.write_spir_v();
    for seed in (setting("SEED", 1)..).take(setting("SEEDS", 1) as usize) {
        sandbox.empty_cache();
        let arguments = format!("{seed} {steps}");
        let plain = Running::start(&mut sandbox.command("./calls", &arguments)).finish();
        let [cold, warm] = [(); 2].map(|()| under_layer(sandbox, &format!("./calls {arguments}")));
        for (way, run) in [("plain", &plain), ("cold", &cold), ("warm", &warm)] {
            let last = run.stdout.lines().last();
            assert!(run.status.success(), "seed {seed}, {way}: {} at {last:?}", run.status);
        }
        let expected: Vec<_> = plain.stdout.lines().map(steady).collect();
        assert!(expected.len() as u64 >= steps, "seed {seed}: only {} replies", expected.len());
        for (way, run) in [("cold", &cold), ("warm", &warm)] {
            let found: Vec<_> = run.stdout.lines().map(steady).collect();
            for line in 0..expected.len().max(found.len()) {
                assert_eq!(found.get(line), expected.get(line), "seed {seed}, {way}, line {line}");
            }
        }
        assert!(hits(&warm) > hits(&cold), "seed {seed}: {}", warm.stderr);
        assert!(!warm.stderr.contains("compiled in"), "seed {seed}: {}", warm.stderr);
    }
}

/// Leaves out of a build log what depends on the process: the names of PoCL's temporary files, the
/// notes that it collects from earlier builds, and the number that Intel's runtime gives a program.
fn steady(line: &str) -> String {
    let line = line.split("ignoring debug info").next().unwrap();
    let after = |text: &str, mark: &str, is_dropped: fn(char) -> bool| {
        let pieces: Vec<_> =
            text.split(mark).map(|piece| piece.trim_start_matches(is_dropped)).collect();
        pieces.join(mark)
    };
    after(&after(line, "/tempfile", |c| c != '.'), r"\0a", |c| c.is_ascii_digit())
}
