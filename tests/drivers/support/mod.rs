//! What the tests share.
#![cfg_attr(windows, allow(dead_code, reason = "fewer tests run there"))]

mod assertions;
mod calls;
#[cfg(target_os = "linux")]
mod linux;
mod processes;
mod programs;
mod sandbox;

pub use assertions::*;
pub use calls::*;
#[cfg(target_os = "linux")]
pub use linux::*;
pub use processes::*;
pub use programs::*;
pub use sandbox::*;

/// A program whose kernel `run` writes `value`.
pub fn kernel(value: impl std::fmt::Display) -> String {
    format!("kernel void run(global int *out) {{ *out = {value}; }}\n")
}

/// The same for the macro `V`, which is to come from a header.
pub fn including(operand: &str) -> String {
    format!("#include {operand}\n{}", kernel("V"))
}

/// The same for a macro that may be undefined, and then counts as 0.
pub fn kernel_of_optional(name: &str) -> String {
    format!("#ifndef {name}\n#define {name} 0\n#endif\n{}", kernel(name))
}

/// A number from the environment, for the long form of a seeded test.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Each `wildcard` in `pattern` stands for any text.
pub fn matches(pattern: &str, wildcard: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once(wildcard) else { return pattern == text };
    text.strip_prefix(start).is_some_and(|text| {
        (0..=text.len()).filter_map(|at| text.get(at..)).any(|end| matches(rest, wildcard, end))
    })
}
