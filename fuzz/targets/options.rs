#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| opencl_cache::fuzz::options(input));
