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
    let words: Vec<_> = line.split(' ').map(without_temporary_file).collect();
    let line = words.join(" ");
    let mut pieces = line.split(r"\0a");
    let first = pieces.next().into_iter();
    let rest = pieces.map(|piece| piece.trim_start_matches(|c: char| c.is_ascii_digit()));
    first.chain(rest).collect::<Vec<_>>().join(r"\0a")
}

fn without_temporary_file(word: &str) -> String {
    let Some((before, after)) = word.split_once("/tempfile") else { return word.to_owned() };
    format!("{}FILE{}", before.split('/').next().unwrap(), after.trim_start_matches(|c| c != '.'))
}

#[test]
fn nothing_else_is_left_out_of_a_reply() {
    assert_eq!(steady("program1 build [-w] -11"), "program1 build [-w] -11");
    assert_eq!(steady(r"5 a: /tmp/b/tempfile_X.cl:1: c\0a12:3"), r"5 a: FILE.cl:1: c\0a:3");
}
