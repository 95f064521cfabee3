//! The cache inside a library, which has no `main` and may make a cache for each program.

use crate::support::*;

#[test]
fn all_caches_in_a_process_share_its_workers() {
    let sandbox = Sandbox::on(Driver::Intel);
    (1..=3).for_each(|number| sandbox.write(format!("{number}.cl"), kernel(number)));
    assert_eq!(sandbox.run("1.cl 2.cl 3.cl --worker --cache-each").reports().len(), 3);
    let compilers = sandbox.calls().processes("compile");
    assert_eq!(compilers, [compilers[0]; 3]);
}

#[test]
fn auto_init_gives_workers_to_a_program_that_never_calls_init() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    let run = |sandbox: &Sandbox| {
        let app = Running::start(&mut sandbox.command(fixture("fixture-host"), ""));
        (app.id(), app.finish())
    };
    let (_, crashed) = run(sandbox.set("FAULT", "compile:segfault"));
    assert_eq!((crashed.status.code(), crashed.stdout.as_str()), (Some(0), "main\n0\n"));

    sandbox.unset("FAULT").empty_cache();
    sandbox.calls();
    let (id, built) = run(&sandbox);
    assert_eq!(built.stdout, "main\n1\n");
    let compilers = sandbox.calls().processes("compile");
    assert!(compilers.len() == 1 && compilers[0] != id, "{compilers:?}");
}

/// Loads the plug-in, lets it build, and unloads it. Prints the threads that it left, and whether
/// it is still mapped.
const HOST: &str = r#"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
int main(int count, char **arguments) {
    dlopen("libOpenCL.so.1", RTLD_NOW);
    void *plugin = dlopen(arguments[1], RTLD_NOW);
    printf("%zu ", ((size_t (*)(void)) dlsym(plugin, "plugin_build"))());
    dlclose(plugin);
    printf("%s ", dlopen(arguments[1], RTLD_NOW | RTLD_NOLOAD) ? "loaded" : "unloaded");
    fflush(stdout);
    return system("ls /proc/$PPID/task | wc -l") != 0;
}"#;

#[test]
fn a_plugin_starts_no_worker_unless_named_and_can_be_unloaded() {
    let mut sandbox = Sandbox::new();
    sandbox.set("POCL_DEVICES", "basic").write("host.c", HOST);
    assert!(sandbox.command("cc", "host.c -o host -ldl").status().unwrap().success());
    let host = |sandbox: &Sandbox| {
        Running::start(
            sandbox.command(sandbox.work("host"), "").arg(fixture("libfixture_plugin.so")),
        )
    };

    for _cold_then_warm in 0..2 {
        let app = host(&sandbox);
        let (id, run) = (app.id(), app.finish());
        assert!(run.status.success() && run.stdout == "1 unloaded 1\n", "{run:?}");
        assert!(sandbox.calls().0.iter().all(|call| call.0 == id));
    }
    sandbox.set("OPENCL_CACHE_WORKER", TOOL).empty_cache();
    let app = host(&sandbox);
    let id = app.id();
    // The pool's threads may still run, so it must stay.
    assert!(app.finish().stdout.starts_with("1 loaded"));
    assert_ne!(sandbox.calls().processes("compile")[0], id);
}
