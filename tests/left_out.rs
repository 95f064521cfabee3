//! Cargo leaves out, without a word, the tests whose features are off. This says so.
#![cfg(not(all(feature = "cli", feature = "opencl3-0_12")))]

#[test]
#[ignore = "the tests on real drivers were NOT run; run `scripts/with-opencl cargo test --all-features`"]
fn driver_tests() {
    panic!("the tests on real drivers need `scripts/with-opencl cargo test --all-features`");
}
