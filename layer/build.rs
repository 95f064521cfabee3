//! Names the systems on which the layer can be preloaded.

use std::env;

fn main() {
    let is = |name, values: &[&str]| env::var(name).is_ok_and(|value| values.contains(&&*value));
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(preloadable)");
    if is("CARGO_CFG_TARGET_OS", &["linux"])
        && is("CARGO_CFG_TARGET_ENV", &["gnu"])
        && is("CARGO_CFG_TARGET_ARCH", &["x86_64", "aarch64"])
    {
        println!("cargo::rustc-cfg=preloadable");
    }
}
