//! PoCL's launch code in an application that uses the library. `layer/pocl.rs` has more.

use crate::support::*;

#[test]
fn a_bundle_that_is_made_just_after_the_application_carries_it() {
    for worker in ["", "--worker"] {
        let mut sandbox = Sandbox::new();
        sandbox.app(&format!("k.cl {worker}"));
        assert_eq!(sandbox.tool("bundle --output k.bundle --json").report()["entries"], 1);

        sandbox.set("OPENCL_CACHE_PREBUILT", "k.bundle").empty_cache();
        let load = || assert_eq!(sandbox.app("k.cl --no-launch")["origin"], "prebuilt");
        assert!(sandbox.unpacks_launch_code(1, load));
    }
}

#[test]
fn a_bundles_entry_that_lacks_it_goes_into_the_folder_with_it_unless_that_is_read_only() {
    let mut sandbox = Sandbox::new();
    sandbox.tool("build k.cl");
    sandbox.tool("bundle --output k.bundle");
    sandbox.set("OPENCL_CACHE_PREBUILT", "k.bundle").empty_cache();
    for mode in ["read-only", "on"] {
        assert_built(&sandbox.set("OPENCL_CACHE_MODE", mode).app("k.cl"), "prebuilt", 42);
    }
    let load = || assert_eq!(sandbox.app("k.cl --no-launch")["origin"], "disk");
    assert!(sandbox.unpacks_launch_code(1, load));
}

#[test]
fn it_is_kept_where_pocl_deletes_it_or_launches_generic_code() {
    for (variable, variant) in
        [("POCL_KERNEL_CACHE", "1-1-1"), ("POCL_WORK_GROUP_SPECIALIZATION", "0-0-0")]
    {
        let mut sandbox = Sandbox::new();
        assert_built(&sandbox.set(variable, "0").app("k.cl --worker"), "source", 42);
        let entry = std::fs::read(&sandbox.entries()[0]).unwrap();
        assert!(memchr::memmem::find(&entry, format!("/run/{variant}").as_bytes()).is_some());
        assert_built(&sandbox.app("k.cl --worker"), "disk", 42);
    }
}
