//! Recipes: where they are kept, `warm`, and bundles of sources.

use std::fs;

use serde_json::Value;

use crate::support::*;

const SECRET: &str = "a_name_that_only_the_source_has";

/// The outcomes of `warm`, in the order of the programs' names.
fn warm(sandbox: &Sandbox, arguments: &str) -> Vec<Value> {
    let run = sandbox.tool(&format!("warm --json {arguments}"));
    let outcomes: Vec<_> = run.reports().iter().map(|one| one["outcome"].clone()).collect();
    assert_eq!(run.status.success(), !outcomes.contains(&"failed".into()), "{run:#?}");
    outcomes
}

/// `warm` builds for each of a vendor's devices, and the sandbox's PoCL has two kinds.
fn with_one_device() -> Sandbox {
    let mut sandbox = Sandbox::preferring(Driver::Intel);
    sandbox.set("POCL_DEVICES", "basic");
    sandbox
}

fn has_secret(path: impl AsRef<std::path::Path>) -> bool {
    memchr::memmem::find(&fs::read(path).unwrap(), SECRET.as_bytes()).is_some()
}

fn with_secret() -> Sandbox {
    let sandbox = Sandbox::preferring(Driver::Intel);
    sandbox.write("k.cl", format!("// {SECRET}\n{}", kernel(42)));
    sandbox
}

#[test]
fn one_recipe_that_fails_does_not_stop_the_others() {
    let mut sandbox = Sandbox::preferring(Driver::Intel);
    sandbox.write("gone.cl", including("\"gone.h\""));
    sandbox.write("gone.h", "#define V 1");
    for arguments in ["gone.cl", "k.cl", "k.cl --define BAD=1"] {
        sandbox.app(arguments);
    }
    sandbox.lose_entries();
    fs::remove_file(sandbox.work("gone.h")).unwrap();
    let run = sandbox.set("FAULT", "compile:segfault").set("FAULT_FOR", "BAD").tool("warm");
    assert!(run.stdout.starts_with("1 compiled, 0 cached already, 2 not replayed"), "{run:#?}");
    assert!(run.stderr.contains("gone.h") && run.stderr.contains("crashed"), "{run:#?}");
    assert_eq!(run.status.code(), Some(1));

    assert_built(&sandbox.app("k.cl"), "disk", 42);
    sandbox.write("gone.h", "#define V 2");
    assert_built(&sandbox.app("gone.cl"), "source", 2);
}

#[test]
fn a_bundle_of_sources_from_another_user_gives_no_wrong_program() {
    let [theirs, mut ours] = [(); 2].map(|()| Sandbox::preferring(Driver::Intel));
    for (sandbox, value) in [(&theirs, 1), (&ours, 2)] {
        sandbox.write("k.cl", including("\"v.h\""));
        sandbox.write("v.h", format!("#define V {value}"));
    }
    theirs.app("k.cl");
    theirs.tool("bundle --sources --output k.bundle");
    fs::copy(theirs.work("k.bundle"), ours.work("k.bundle")).unwrap();

    // Their folder is still there, so this builds their program.
    assert_eq!(warm(&ours, "k.bundle"), ["compiled"]);
    assert_built(&ours.set("OPENCL_CACHE_PREBUILT", "k.bundle").app("k.cl"), "source", 2);
    drop(theirs);
    ours.empty_cache();
    assert_eq!(warm(&ours, "k.bundle"), ["compiled"]);
    assert_built(&ours.app("k.cl"), "disk", 2);
}

#[test]
fn a_damaged_recipe_in_a_bundle_is_refused_by_name() {
    let sandbox = with_secret();
    sandbox.write("other.cl", kernel(1));
    sandbox.run("k.cl other.cl");
    sandbox.tool("bundle --output plain.bundle");
    assert!(sandbox.tool("warm plain.bundle").stderr.contains("has no recipes"));

    assert_eq!(sandbox.tool("bundle --sources --json --output k.bundle").report()["recipes"], 2);
    let mut bytes = fs::read(sandbox.work("k.bundle")).unwrap();
    let at = memchr::memmem::find(&bytes, SECRET.as_bytes()).unwrap();
    bytes[at] ^= 1;
    sandbox.write("k.bundle", bytes);
    sandbox.empty_cache();
    assert_eq!(warm(&sandbox, "k.bundle"), ["compiled", "failed"]);
    for verb in ["warm", "verify"] {
        assert!(
            sandbox.tool(&format!("{verb} k.bundle")).stderr.contains("is refused: it is damaged")
        );
    }
}

#[test]
fn links_and_keyed_variables_are_replayed_as_they_were_given() {
    let mut sandbox = Sandbox::preferring(Driver::Intel);
    sandbox.write("k.cl", format!("int helper(void);\n{}", kernel("helper()")));
    sandbox.write("helper.cl", "#include \"v.h\"\nint helper(void) { return V; }");
    let arguments =
        ["k.cl", "helper.cl", "--link", "--header", "v.h=#define V 3", "--key-variable", "MINE"];
    assert_built(&sandbox.set("MINE", "1").app_with(&arguments), "source", 3);
    sandbox.lose_entries();
    assert_eq!(warm(&sandbox, ""), ["compiled"]);
    assert_built(&sandbox.app_with(&arguments), "disk", 3);
}

mod quick {
    use super::*;

    #[test]
    fn the_start_after_warm_has_no_compile_from_any_working_directory() {
        let sandbox = with_one_device();
        sandbox.write("here.h", "#define W 1");
        sandbox.write("headers/v.h", "#include \"here.h\"\n#define V (W + 4)");
        sandbox.write("a.cl", including("<v.h>"));
        sandbox.run("a.cl k.cl --options -Iheaders");
        sandbox.lose_entries();

        let mut elsewhere = sandbox.opencl_command(TOOL.as_ref(), "warm");
        let run = Running::start(elsewhere.current_dir(sandbox.path("tmp"))).finish();
        assert!(run.stdout.starts_with("2 compiled, 0 cached"), "{run:#?}");
        assert_eq!(warm(&sandbox, ""), ["cached"; 2]);
        sandbox.calls();
        assert_built(
            &sandbox.run("a.cl k.cl --options -Iheaders --worker").reports()[0],
            "disk",
            5,
        );
        let calls = sandbox.calls();
        assert_eq!((calls.count("compile"), calls.count("open")), (0, 1));
    }

    #[test]
    fn a_stale_recipe_gives_todays_program() {
        let sandbox = with_one_device();
        sandbox.write("k.cl", including("\"v.h\""));
        sandbox.write("v.h", "#define V 1");
        sandbox.app("k.cl");
        sandbox.write("v.h", "#define V 2");
        assert_eq!(warm(&sandbox, ""), ["compiled"]);
        assert_built(&sandbox.app("k.cl"), "disk", 2);
        sandbox.write("k.cl", kernel(3));
        assert_eq!(warm(&sandbox, ""), ["compiled"]);
        assert_built(&sandbox.app("k.cl"), "disk", 3);
    }

    #[test]
    fn source_is_only_in_a_private_folder_and_in_a_bundle_that_asks_for_it() {
        let mut sandbox = with_secret();
        let holders = |sandbox: &Sandbox| {
            files_under(&sandbox.path("cache")).into_iter().filter(|file| has_secret(file)).count()
        };
        sandbox.app("k.cl --shared");
        sandbox.set("OPENCL_CACHE_RECIPES", "0").app("k.cl");
        sandbox.unset("OPENCL_CACHE_RECIPES").set("OPENCL_CACHE_MODE", "read-only").app("k.cl");
        assert_eq!(holders(&sandbox), 0);

        assert_built(&sandbox.unset("OPENCL_CACHE_MODE").app("k.cl"), "disk", 42);
        assert_eq!(holders(&sandbox), 1);
        for (arguments, has_source) in [
            ("--sources -o a", true),
            ("-o b", false),
            ("-o c a", false),
            ("-o d ../cache", false),
            ("--sources -o e a", true),
            ("--sources -o f ../cache", true),
        ] {
            assert!(sandbox.tool(&format!("bundle {arguments}")).status.success());
            let output = arguments.split(' ').skip_while(|word| *word != "-o").nth(1).unwrap();
            assert_eq!(has_secret(sandbox.work(output)), has_source, "{arguments}");
        }
    }

    #[test]
    fn recipes_count_towards_the_size_and_are_removed_with_the_rest() {
        let sandbox = Sandbox::preferring(Driver::Intel);
        sandbox.write("k.cl", format!("// {}\n{}", "x".repeat(1 << 20), kernel(42)));
        for verb in ["clear", "prune --older-than 0s", "prune --max-size 500K"] {
            sandbox.empty_cache();
            sandbox.app("k.cl");
            assert!(sandbox.tool("stats --json").report()["bytes"].as_u64().unwrap() > 1 << 20);
            sandbox.tool(verb);
            assert!(sandbox.stored("recipes").is_empty(), "{verb}");
        }
    }

    #[test]
    fn a_hit_writes_no_recipe_again() {
        let sandbox = Sandbox::preferring(Driver::Intel);
        sandbox.write("a.cl", kernel(1));
        let stored = || {
            sandbox.run("a.cl k.cl");
            let files = [sandbox.stored("recipes"), sandbox.stored("history")].concat();
            Vec::from_iter(files.iter().map(|file| file.metadata().unwrap().modified().unwrap()))
        };
        assert_eq!(stored(), stored());
    }
}
