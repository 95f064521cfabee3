//! `cargo test` leaves out the tests on real drivers without a word. This says so.

#[test]
#[ignore = "the tests on real drivers were NOT run; run `scripts/test`"]
fn driver_tests() {
    panic!("the tests on real drivers need `scripts/test`");
}
