//! Random calls get the same replies with no layer, cold and warm.
//!
//! `SEED`, `SEEDS` and `STEPS` choose the sequences.

use super::*;

/// A build log differs between two plain runs from these words on. PoCL collects notes from earlier
/// builds and puts them before its last line, and Intel's runtime prints freed memory for a link's option.
const UNSTEADY: [&str; 5] =
    ["ignoring debug info", "<unknown>:0:0:", "Device basic", "Device pthread", "link options:"];

#[test]
fn random_calls_get_the_same_replies_on_pocl() {
    compare(Sandbox::on(Driver::Pocl).set("POCL_DEVICES", "basic pthread"));
}

#[test]
fn random_calls_get_the_same_replies_on_intel() {
    compare(&Sandbox::on(Driver::Intel));
}

#[test]
fn a_wrong_argument_of_a_module_gets_the_same_reply() {
    let sandbox = with_plain_program(Driver::Intel);
    sandbox.write_spir_v();
    assert_as_plain(&sandbox, &["il-argument", "k.spv"]);
}

fn compare(sandbox: &Sandbox) {
    let (first, wanted) = (setting("SEED", 1), setting("SEEDS", 1) as usize);
    let seeds = (first..).take(2 * wanted + 3);
    let compared = seeds.filter(|&seed| compare_from(sandbox, seed, setting("STEPS", 400)));
    assert_eq!(compared.take(wanted).count(), wanted, "the driver crashes with no layer");
}

/// Returns false if the sequence crashes the driver with no layer, which leaves nothing to compare.
fn compare_from(sandbox: &Sandbox, seed: u64, steps: u64) -> bool {
    sandbox.c_program("calls", include_str!("random_calls.c"));
    sandbox.write_spir_v();
    sandbox.empty_cache();
    let arguments = format!("{seed} {steps}");
    let plain = Running::start(&mut sandbox.command("./calls", &arguments)).finish();
    if plain.status.code().is_none() {
        return false;
    }
    let [cold, warm] = [(); 2].map(|()| under_layer(sandbox, &format!("./calls {arguments}")));
    for (way, run) in [("plain", &plain), ("cold", &cold), ("warm", &warm)] {
        let last = run.stdout.lines().last();
        assert!(run.status.success(), "seed {seed}, {way}: {} at {last:?}", run.status);
    }
    let expected: Vec<_> = plain.stdout.lines().map(steady).collect();
    assert!(expected.len() as u64 >= steps, "seed {seed}: only {} replies", expected.len());
    for (way, run) in [("cold", &cold), ("warm", &warm)] {
        let found: Vec<_> = run.stdout.lines().map(steady).collect();
        let lines = 0..expected.len().max(found.len());
        let pairs = lines.map(|line| (line, found.get(line), expected.get(line)));
        let differing: Vec<_> = pairs.filter(|(_, found, plain)| found != plain).collect();
        assert!(differing.is_empty(), "seed {seed}, {way}: {differing:#?}");
    }
    assert!(hits(&warm) > hits(&cold), "seed {seed}: {}", warm.stderr);
    assert!(!warm.stderr.contains("compiled in"), "seed {seed}: {}", warm.stderr);
    true
}

/// Leaves out of a build log what depends on the process: what is `UNSTEADY`, the names of PoCL's
/// temporary files, and the number that Intel's runtime gives a program.
fn steady(line: &str) -> String {
    if !line.contains("build info 1183") {
        return line.to_owned();
    }
    let end = UNSTEADY.into_iter().filter_map(|start| line.find(start)).min();
    let line = line[..end.unwrap_or(line.len())].trim_end_matches(r"\00");
    // A log that is empty but for those notes cannot be asked for with too little room.
    let line = line.replacen(" -30 0 ", " 0 ", 1);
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
    assert_eq!(
        steady(r"build info 1183 a: /tmp/b/tempfile_X.cl:1: c\0a12:3"),
        r"build info 1183 a: FILE.cl:1: c\0a:3"
    );
}
