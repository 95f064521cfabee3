#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| opencl_cache::fuzz::scanner(input));
