//! A hit is never stale, whatever happens to the headers.

use std::fs;

use crate::support::*;

#[cfg(target_os = "linux")]
#[test]
fn headers_that_options_and_the_environment_name_are_tracked() {
    let mut sandbox = Sandbox::new();
    sandbox.write("k.cl", including("<v.h>"));
    sandbox.set("POCL_EXTRA_BUILD_FLAGS", "-I extra");
    assert_tracked(&sandbox, "extra/v.h", || sandbox.app("k.cl"));

    let sandbox = Sandbox::on(Driver::Rusticl);
    sandbox.write("k.cl", kernel("V"));
    assert_tracked(&sandbox, "first.h", || {
        sandbox.app_with(&["k.cl", "--options=-include first.h"])
    });

    for (driver, variable) in [
        (Driver::Intel, "OPENCL_PROGRAM_COMPILE_OPTIONS"),
        (Driver::Oclgrind, "OCLGRIND_BUILD_OPTIONS"),
    ] {
        let mut sandbox = Sandbox::on(driver);
        sandbox.set(variable, "-Iextra").write("k.cl", including("<v.h>"));
        assert_tracked(&sandbox, "extra/v.h", || sandbox.app("k.cl"));
    }
}

#[test]
fn the_folder_that_clang_takes_for_its_own_is_tracked() {
    for driver in
        Driver::among([Driver::Intel, Driver::Oclgrind]).filter(|driver| !driver.is_mesa())
    {
        let sandbox = Sandbox::on(driver);
        sandbox.write("k.cl", including("<v.h>"));
        assert_tracked(&sandbox, "include/v.h", || sandbox.app("k.cl"));
    }
}

#[test]
fn a_folder_named_include_is_otherwise_like_any_other() {
    let sandbox = Sandbox::preferring(Driver::Intel);
    sandbox.write("k.cl", including("<v.h>"));
    sandbox.write("include/v.h", "#define V 1");
    assert_built(&sandbox.app("k.cl --include-dir include"), "source", 1);
    fs::rename(sandbox.work("include"), sandbox.work("moved")).unwrap();
    assert_built(&sandbox.app("k.cl --include-dir moved"), "disk", 1);
}

#[test]
fn odd_spellings_hide_no_header() {
    let sandbox = Sandbox::on(Driver::Intel);
    sandbox.write("k.cl", including("<v.h>"));
    assert_tracked(&sandbox, "my headers/v.h", || {
        sandbox.app_with(&["k.cl", "--options=\"-Imy headers\""])
    });

    sandbox.write("k.cl", format!("#define N 1'000 // don't edit gen/*\n{}", including("\"w.h\"")));
    assert_tracked(&sandbox, "w.h", || sandbox.app("k.cl --options=-cl-std=CLC++"));
}

#[cfg(target_os = "linux")]
#[test]
fn what_is_not_fully_understood_is_not_cached() {
    let with_fallback = format!(
        "#ifndef __OPENCL_C_VERSION__\n#define __OPENCL_C_VERSION__ 100\n#endif\n\
         #define QUOTE(x) #x\n#define STR(x) QUOTE(x)\n\
         #define PASTE(a,b) a##b\n#define CAT(a,b) PASTE(a,b)\n{}",
        including("STR(CAT(compat,__OPENCL_C_VERSION__).h)")
    );
    for (source, options, reason) in [
        (with_fallback, "-cl-std=CL1.2", "the driver may define __OPENCL_C_VERSION__"),
        (including("<120.h>"), "-iprefix ./ -iwithprefix gen", "-iprefix is not known"),
    ] {
        let sandbox = Sandbox::on(Driver::Rusticl);
        for value in [1, 2] {
            for header in ["compat120.h", "gen/120.h"] {
                sandbox.write(header, format!("#define V {value}"));
            }
            sandbox.write("k.cl", &source);
            let report = sandbox.app_with(&["k.cl", "--options", options]);
            assert_built(&report, "source", value);
            assert_says(&report["reason"], reason);
        }
        assert!(sandbox.entries().is_empty());
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_link_that_points_elsewhere_during_the_compile_and_back_is_noticed() {
    for worker in ["", "--worker"] {
        let mut sandbox = Sandbox::on(Driver::Intel);
        sandbox.write("k.cl", including("\"inc/v.h\""));
        sandbox.write("one/v.h", "#define V 1");
        sandbox.write("two/v.h", "#define V 2");
        sandbox.set("FAULT", "compile:gate source-kernel:gate");
        let point_at = |folder| {
            std::os::unix::fs::symlink(folder, sandbox.work("new")).unwrap();
            fs::rename(sandbox.work("new"), sandbox.work("inc")).unwrap();
        };
        point_at("one");
        let app = sandbox.start(&format!("k.cl {worker}"));
        sandbox.await_call("compile");
        point_at("two");
        sandbox.write("compile.open", "");
        sandbox.await_call("source-kernel");
        point_at("one");
        sandbox.write("source-kernel.open", "");
        assert_says(&app.finish().report()["saved"], "changed during the compile");
        assert_built(&sandbox.app("k.cl"), "source", 1);
    }
}

#[test]
fn what_cannot_be_known_is_cached_only_on_the_callers_word() {
    let unresolved = format!(
        "#define QUOTE(x) #x\n#define STR(x) QUOTE(x)\n{}",
        including("STR(gen/__ENDIAN_LITTLE__/v.h)")
    );
    let dated = format!("constant char built[] = __DATE__;\n{}", including("\"gen/1/v.h\""));
    for (source, reason) in
        [(unresolved, "the driver may define __ENDIAN_LITTLE__"), (dated, "uses __DATE__")]
    {
        let sandbox = Sandbox::preferring(Driver::Intel);
        sandbox.write("k.cl", source);
        sandbox.write("gen/1/v.h", "#define V 7");
        for worker in ["", "--worker"] {
            let report = sandbox.app(&format!("k.cl {worker}"));
            assert_built(&report, "source", 7);
            assert_says(&report["reason"], reason);
        }
        assert_tracked(&sandbox, "gen/1/v.h", || sandbox.app("k.cl --depends-on gen"));
    }
}

#[test]
fn odd_paths_and_headers_in_memory_work_on_every_driver_and_survive_a_move() {
    for driver in Driver::all() {
        let mut sandbox = Sandbox::on(driver);
        let cache = sandbox.path("my caché");
        sandbox.set("OPENCL_CACHE_DIR", cache);
        sandbox.write(
            "my projéct/src/k.cl",
            format!(
                "#include \"../a.h\"\n#include <b.h>\n#include \"sub/m.h\"\n{}",
                kernel("A + B + M + W")
            ),
        );
        sandbox.write("my projéct/a.h", "#define A 1");
        sandbox.write("my projéct/in clude/b.h", "#define B 20");
        let run = |root: &str, w: i32| {
            let mut command = sandbox.app_command("--options -cl-kernel-arg-info");
            command.args([
                format!("{root}/src/k.cl"),
                format!("--include-dir={root}/in clude"),
                format!("--header=../w.h=#define W {w}"),
            ]);
            Running::start(command.arg("--header=sub/m.h=#include \"../../w.h\"\n#define M 300"))
                .finish()
                .report()
        };
        let cold = run("my projéct", 4000);
        assert_built(&cold, "source", 4321);
        assert_eq!(cold["signature"][1], "out", "{driver:?}");

        fs::rename(sandbox.work("my projéct"), sandbox.work("moved")).unwrap();
        sandbox.calls();
        assert_computes(&run("moved", 4000), 4321);
        assert_eq!(sandbox.calls().count("create"), 1, "{driver:?}");
        assert_built(&run("moved", 5000), "source", 5321);
        assert_eq!(
            files_under(&sandbox.path("tmp")).iter().filter(|file| file.ends_with("m.h")).count(),
            0
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn random_trees_and_edits_compute_what_an_uncached_build_computes() {
    const FOLDERS: [&str; 5] = [".", "src", "inc", "inc/sub", "lib"];
    const ARGUMENTS: &str = "src/k.cl --include-dir inc --options=-Ilib";
    let mut random = fastrand::Rng::with_seed(setting("SEED", 1));

    // Header n adds its own term, and may include later ones. `lib` always has every header.
    let include = |random: &mut fastrand::Rng, n: usize| match random.usize(..5) {
        0 => format!("#include <h{n}.h>\n"),
        1 => format!("#if __has_include(\"sub/h{n}.h\")\n#include \"sub/h{n}.h\"\n#endif\n"),
        2 => format!("#include STR(h{n}.h)\n"),
        3 => format!("#if {}\n# /* either */ inc\\\nlude \"h{n}.h\"\n#endif\n", random.u8(..2)),
        _ => format!("#include \"h{n}.h\"\n"),
    };
    let header = |random: &mut fastrand::Rng, n: usize| {
        let includes: String = (n + 1..4)
            .map(|later| if random.bool() { include(random, later) } else { String::new() })
            .collect();
        format!("+ {}\n{includes}", random.u32(1000..10_000))
    };

    let drivers = [Driver::Intel, Driver::Pocl].into_iter().cycle();
    for driver in drivers.take(setting("TREES", 2) as usize) {
        let mut sandbox = Sandbox::on(driver);
        (0..4).for_each(|n| sandbox.write(format!("lib/h{n}.h"), header(&mut random, n)));
        let terms: String = (0..3).map(|n| include(&mut random, n)).collect();
        sandbox.write(
            "src/k.cl",
            format!(
                "#define QUOTE(x) #x\n#define STR(x) QUOTE(x)\n{}",
                kernel(format!("0\n{terms}"))
            ),
        );
        for _ in 0..10 {
            let cached = sandbox.unset("OPENCL_CACHE_MODE").app(ARGUMENTS);
            let again = sandbox.app(ARGUMENTS);
            let plain = sandbox.set("OPENCL_CACHE_MODE", "off").app(ARGUMENTS)["results"][0]
                .as_i64()
                .unwrap() as i32;
            assert_computes(&cached, plain);
            assert_built(&again, "disk", plain);

            let (folder, n) = (random.choice(FOLDERS).unwrap(), random.usize(..4));
            let path = format!("{folder}/h{n}.h");
            if folder == "lib"
                || random.u8(..3) > 0
                || fs::remove_file(sandbox.work(&path)).is_err()
            {
                sandbox.write(path, header(&mut random, n));
            }
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn editing_one_of_darktables_headers_recompiles_exactly_the_programs_that_reach_it() {
    let sandbox = Sandbox::on(Driver::Intel);
    let mut programs = Vec::new();
    for file in files_under(&installed("darktable/usr/share/darktable/kernels")) {
        let name = file.file_name().unwrap().to_str().unwrap();
        sandbox.write(format!("kernels/{name}"), fs::read(&file).unwrap());
        programs.extend(name.ends_with(".cl").then(|| format!("kernels/{name}")));
    }
    assert!(programs.len() >= 36);
    let compiled = || {
        let run = sandbox.tool(&format!("build --json {}", programs.join(" ")));
        assert!(run.status.success() && run.reports().len() == programs.len(), "{run:?}");
        let reports = run.reports().into_iter().filter(|report| report["origin"] == "source");
        let compiled: Vec<_> =
            reports.map(|report| report["file"].as_str().unwrap().to_owned()).collect();
        assert_eq!(sandbox.calls().count("compile"), compiled.len());
        compiled
    };
    assert_eq!(compiled(), programs);
    assert!(compiled().is_empty());

    // The C preprocessor is the judge of who reaches the header.
    let reaches = |program: &&String| {
        let headers =
            sandbox.command("cc", &format!("-x c -MM {program}")).output().unwrap().stdout;
        String::from_utf8(headers).unwrap().contains("noise_generator.h")
    };
    let expected: Vec<_> = programs.iter().filter(reaches).cloned().collect();
    assert!(!expected.is_empty() && expected.len() < programs.len());
    let header = fs::read(sandbox.work("kernels/noise_generator.h")).unwrap();
    sandbox.write("kernels/noise_generator.h", [&header[..], b"\n// edited\n"].concat());
    assert_eq!(
        sandbox.tool(&format!("explain --json {}", expected[0])).report()["reason"],
        "noise_generator.h changed"
    );
    assert_eq!(compiled(), expected);
}

#[cfg(target_os = "linux")]
#[test]
fn the_system_folders_are_tracked_where_drivers_search_them() {
    for driver in Driver::all() {
        let sandbox = Sandbox::on(driver);
        // Only from a folder two levels down, such as /usr/include, does this name lead anywhere.
        let name = format!("<../..{}>", sandbox.work("far/v.h").display());
        let host_side =
            "#ifdef HOST\n#include <math.h>\n#include <stdint.h>\n#include <stdio.h>\n#endif";
        sandbox.write("k.cl", format!("{host_side}\n#if __has_include({name})\n#include {name}\n#else\n#define V 0\n#endif\n{}", kernel("V")));
        if driver == Driver::Intel || driver.is_mesa() {
            assert_tracked(&sandbox, "far/v.h", || sandbox.app("k.cl"));
        } else {
            sandbox.write("far/v.h", "#define V 1");
            assert_built(&sandbox.app("k.cl"), "source", 0);
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn hashcats_kernels_can_be_cached() {
    let mut sandbox = Sandbox::on(Driver::Intel);
    let folder = installed("hashcat-data/usr/share/hashcat/OpenCL");
    let is_kernel = |file: &std::path::PathBuf| {
        file.extension().is_some_and(|ending| ending == "cl")
            && !file.to_str().unwrap().contains("/inc_")
    };
    let kernels: Vec<_> = files_under(&folder).into_iter().filter(is_kernel).collect();
    assert!(kernels.len() > 1000);
    let options = format!(
        "--options=-D KERNEL_STATIC -D XM2S(x)=#x -D M2S(x)=XM2S(x) -D INCLUDE_PATH={}",
        folder.display()
    );
    let mut tool = sandbox.unset("OPENCL_LAYERS").command(TOOL, "explain --json");
    let step = setting("EVERY", 100) as usize;
    let run = Running::start(tool.arg(options).args(kernels.iter().step_by(step))).finish();
    assert_eq!(run.reports().len(), kernels.len().div_ceil(step), "{run:?}");
    for report in run.reports() {
        assert_eq!(report["reason"], "not in the cache", "{report}");
    }
}

#[test]
fn every_way_to_reach_a_header_is_tracked() {
    let quoting = "#define QUOTE(x) #x\n#define STR(x) QUOTE(x)\n";
    let cases = [
        (including("\"v.h\""), "v.h", ""),
        (including("\"v.h\""), "src/v.h", ""),
        (including("<v.h>"), "inc/v.h", "--options=-Iinc"),
        (including("\"outer/o.h\""), "inc/v.h", "--include-dir inc"),
        (
            format!("{quoting}{}", including("STR(ROOT/v.h)")),
            "far/away/v.h",
            "--define ROOT=far/away",
        ),
        (
            format!(
                "#ifdef NEVER\n#include \"absent.h\"\n#include NEVER\n#endif\n{}",
                including("\"v.h\"")
            ),
            "v.h",
            "",
        ),
        (
            format!("\u{feff}{}", including("\\\n\"v.h\"").trim_end().replace('\n', "\r\n")),
            "v.h",
            "",
        ),
    ];
    for (source, header, arguments) in cases {
        let sandbox = Sandbox::preferring(Driver::Intel);
        sandbox.write(
            "inc/outer/o.h",
            b"// caf\xE9\r\n#pragma once\r\n#include \"o.h\"\r\n#include \"../v.h\"",
        );
        sandbox.write("src/k.cl", source);
        assert_tracked(&sandbox, header, || sandbox.app(&format!("src/k.cl {arguments}")));
    }
}

#[test]
fn an_edit_during_the_compile_is_not_stored_under_the_old_key() {
    for worker in ["", "--worker"] {
        let mut sandbox = Sandbox::preferring(Driver::Intel);
        sandbox.write("k.cl", including("\"v.h\""));
        sandbox.write("v.h", "#define V 1");
        let app = sandbox.hold("compile:hang").start(&format!("k.cl {worker}"));
        sandbox.await_call("compile");
        sandbox.write("v.h", "#define V 2");
        sandbox.release();
        assert_says(&app.finish().report()["saved"], "changed during the compile");

        sandbox.write("v.h", "#define V 1");
        assert_built(&sandbox.app("k.cl"), "source", 1);
    }
}

mod quick {
    use super::*;

    #[test]
    fn a_header_that_appears_is_a_miss() {
        let sandbox = Sandbox::preferring(Driver::Pocl);
        sandbox.write("src/k.cl", format!("#include \"v.h\"\n#if __has_include(\"more.h\")\n#define M 10\n#else\n#define M 0\n#endif\n{}", kernel("V + M")));
        sandbox.write("src/v.h", "#define V 1");
        assert_built(&sandbox.app("src/k.cl"), "source", 1);
        for (path, result, reason) in
            [("v.h", 2, "a new v.h appeared"), ("src/more.h", 12, "a new more.h appeared")]
        {
            sandbox.write(path, "#define V 2");
            let report = sandbox.app("src/k.cl");
            assert_built(&report, "source", result);
            assert_eq!(report["reason"], reason);
        }
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_header_that_only_pocl_would_find_is_never_stale() {
        let quoting = "#define QUOTE(x) #x\n#define STR(x) QUOTE(x)\n";
        for (operand, header) in [("\"v.h\"", "../pocl/v.h"), ("STR(min/v.h)", "_cl_min/v.h")] {
            let sandbox = Sandbox::new();
            sandbox.write("k.cl", format!("{quoting}{}", including(operand)));
            sandbox.write("v.h", "#define V 9");
            sandbox.write("min/v.h", "#define V 9");
            for (value, worker) in [(1, "--worker"), (2, ""), (3, "--worker")] {
                sandbox.write(header, format!("#define V {value}"));
                assert_built(&sandbox.app(&format!("k.cl {worker}")), "source", value);
            }
        }
    }

    #[test]
    fn a_time_that_is_pasted_from_pieces_is_not_cached_and_other_pasting_is() {
        let sandbox = Sandbox::preferring(Driver::Intel);
        let joining = "#define JOIN(a, b, c) a ## b ## c\n#define NAME(a, b) a ## __ ## b\n";
        for (pieces, kind) in [
            ("__TI, ME, __", "uncacheable"),
            ("__, DATE, __", "uncacheable"),
            ("_, _TIME, __", "uncacheable"),
            ("__fu, n, c__", "source-changed"),
        ] {
            sandbox.write("k.cl", kernel(0));
            sandbox.app("k.cl");
            sandbox.write("k.cl", format!("{joining}{}", kernel(format!("JOIN({pieces})[0]"))));
            assert_eq!(sandbox.app("k.cl")["kind"], kind, "{pieces}");
        }
    }

    #[test]
    fn a_header_in_memory_wins_over_a_file_in_the_working_directory() {
        for driver in Driver::all() {
            let sandbox = Sandbox::on(driver);
            sandbox.write("k.cl", including("\"v.h\""));
            sandbox.write("v.h", "#define V 1");
            let build = || sandbox.app_with(&["k.cl", "--header", "v.h=#define V 2"]);
            for origin in ["source", "disk"] {
                assert_built(&build(), origin, 2);
            }
            sandbox.write("k.cl", including("\"sub/a.h\""));
            let headers = ["v.h=#define V 2", "sub/v.h=#define V 3", "sub/a.h=#include \"./v.h\""];
            let arguments = headers.map(|header| ["--header", header]);
            assert_computes(&sandbox.app_with(&[&["k.cl"], arguments.as_flattened()].concat()), 3);

            sandbox.write("k.cl", format!("#define NAME <v.h>\n{}", including("NAME")));
            assert_says(&build()["message"], "hides the header in memory");
        }
    }
}
