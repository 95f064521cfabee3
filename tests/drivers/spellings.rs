//! A seeded property test. However includes and options are spelled, each file that a real driver
//! opens is one that the key has read, or else the program is not cached.

use std::collections::{BTreeMap, BTreeSet};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use fastrand::Rng;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use crate::support::*;

/// Each has every header, so that a driver finds one wherever it looks.
const FOLDERS: &[&str] =
    &[".", "src", "inc", "inc/sub", "my headers", "it's", "=inc", "120", "1", "include"];
const HEADERS: &[&str] = &["a.h", "b.h", "c.h", "d e.h", "a120.h", "a100.h", "3d.h"];
/// A header that the working directory and the source's folder lack, so that options decide.
const FAR_HEADER: &str = "far.h";

const PRELUDE: &str = "#define QUOTE(x) #x\n#define STR(x) QUOTE(x)\n\
    #define PASTE(a,b) a##b\n#define CAT(a,b) PASTE(a,b)\n";

/// In these, `@` stands for an operand.
#[rustfmt::skip]
const DIRECTIVES: &[&str] = &[
    "#include @", "#include@", "  #  include @ // why", "%:include @", "#/**/include/**/@",
    "#import @", "#include_next @", "#inc\\\nlude @", "#inc\\ \r\nlude \\\n@", "%\\\n:include @",
    "/* a\n b */ #include @", "#/*\n*/include @", "\x0c#\x0binclude @", "#include @ /* open\n*/",
    "\r#include @\r", "#if __has_include(@)\n#include @\n#endif", "#define H @\n#include H\n#undef H",
    "#define F(x) x\n#include F(@)",
];
#[rustfmt::skip]
const DOUBTFUL_DIRECTIVES: &[&str] = &[
    "??=include @", "#inc??/\nlude @", "#\u{a0}include @", "#pragma GCC dependency @",
    "#define V(...) __VA_ARGS__\n#include V(@)", "#define HAS __has_include(@)\n#if HAS\n#endif",
];
/// In these, `@` stands for a header's name.
#[rustfmt::skip]
const OPERANDS: &[&str] = &[
    "\"@\"", "\"@\"", "<@>", "<@>", "\"./@\"", "\"inc//@\"", "<inc//sub/../@>", "\"my headers/@\"",
    "<it's/@>", "STR(@)", "STR(ROOT/@)", "QUOTE(inc/@)", "STR(CAT(in,c)/@)", "FROM_OPTIONS",
];
#[rustfmt::skip]
const DOUBTFUL_OPERANDS: &[&str] = &[
    "STR(CAT(a,__OPENCL_C_VERSION__).h)", "STR(__ENDIAN_LITTLE__/@)", "STR(CL_VERSION_1_2/@)",
    "STR(true/@)", "STR(my headers/@)", "STR(cl_khr_fp64/@)",
];
#[rustfmt::skip]
const CONDITIONS: &[&str] = &[
    "if 0", "if 1", "ifdef __OPENCL_VERSION__", "ifndef __OPENCL_VERSION__", "ifdef __cplusplus",
    "if !defined(__OPENCL_VERSION__)", "if !defined __OPENCL_VERSION__ || defined(ROOT)",
    "if __OPENCL_VERSION__ < 100", "ifndef __OPENCL_C_VERSION__", "if 0 && TRICK", "if '\\0'",
    "if 0 /* a\n*/ + 1", "if 0\\\n1", "if(0)||1", "if !__OPENCL_VERSION__", "if 0 // \\\n || 1",
    "ifndef __OPENCL_VERSION__X",
];
/// Text that may seem to open or close a comment, a literal or a branch.
#[rustfmt::skip]
const NOISE: &[&str] = &[
    "#define N 1'000 // don't edit gen/*", "#define N 1'0'0 /* ' */", "#define N 0x1p-1'0 // '/*",
    "// */", "/* // */", "#define S \"/*\"", "#define C '\"' /* \" */", "#define C '\\'' // '/*",
    "#define S \"\\\\\" // \"/*", "// \\", "/* #endif */", "/*\n#else\n*/", "/\\\n* *\\\n/", "/*/ */",
    "#define E #endif", "#pragma unroll // /*", "#warning it's", "#if 0\nit's /*\n#endif", "#",
    "#if 0\n\"/*\n#endif", "#line 7", "#define TRICK 1 || 1", "#define ROOT inc/sub", "#undef ROOT",
    "#define u8 x'y'", "#pragma once", "#undef __OPENCL_VERSION__",
    "#ifndef __OPENCL_C_VERSION__\n#define __OPENCL_C_VERSION__ 100\n#endif",
];
#[rustfmt::skip]
const DOUBTFUL_NOISE: &[&str] = &[
    "#warning a /*", "#define R1 R\"(\")/*)\"", "// ??/", "#pragma mark /*",
    "#if 0\n#elifdef ROOT\n#endif", "#if 0\n#include <a/*b>\n*/\n#endif",
];
/// In these, `@` stands for a folder.
#[rustfmt::skip]
const OPTIONS: &[&str] = &[
    "-I@", "-I @", "-I\"@\"", "-I \"@\"", "\"-I@\"", "\"-I\" \"@\"", "-I'@'", "-I @/", "-I ./@/../@",
    "-I=@", "-Imy\\ headers", "-Imy\" \"headers", "-I\t@", "-DROOT=@", "-D ROOT=\"@\"", "-w",
    "-DFROM_OPTIONS=<@/b.h>", "-DFROM_OPTIONS=\\\"@/b.h\\\"", "-DFROM_OPTIONS=\"@/b.h\"",
    "-cl-std=CL1.2", "-cl-std=CLC++", "-DWHO=it's", "-DX=\"a -I@\"", "-DX=\"-I@\"",
];
/// Those that only rusticl takes.
#[rustfmt::skip]
const CLANG_OPTIONS: &[&str] = &[
    "-isystem @", "-iquote@", "-idirafter @", "-include @/c.h", "--include=@/c.h", "-imacros @/c.h",
    "-U__OPENCL_VERSION__", "--include-directory=@", "-iprefix ./ -iwithprefix @", "-ftrigraphs",
    "-Xclang -I@", "-internal-isystem @", "-x clc++",
];

fn pick<'a>(random: &mut Rng, list: &[&'a str]) -> &'a str {
    list[random.usize(..list.len())]
}

/// Mostly from `usual`, so that most programs can be cached and are put to the test.
fn pick_mostly<'a>(random: &mut Rng, usual: &[&'a str], rare: &[&'a str]) -> &'a str {
    if random.u8(..25) == 0 { pick(random, rare) } else { pick(random, usual) }
}

fn text(random: &mut Rng, depth: u32) -> String {
    let lines = random.u8(1..4);
    let mut line = || match random.u8(..10) {
        0..3 => pick_mostly(random, NOISE, DOUBTFUL_NOISE).to_owned(),
        3..5 if depth > 0 => {
            let otherwise =
                pick(random, &["else", "elif 1", "elif 0", "elif !defined(__OPENCL_VERSION__)"]);
            let (first, second) = (text(random, depth - 1), text(random, depth - 1));
            format!("#{}\n{first}#{otherwise}\n{second}#endif", pick(random, CONDITIONS))
        }
        _ => {
            let name = if random.u8(..5) == 0 { FAR_HEADER } else { pick(random, HEADERS) };
            let operand = pick_mostly(random, OPERANDS, DOUBTFUL_OPERANDS).replace('@', name);
            pick_mostly(random, DIRECTIVES, DOUBTFUL_DIRECTIVES).replace('@', &operand)
        }
    };
    (0..lines).map(|_| line() + "\n").collect()
}

fn options(random: &mut Rng, driver: Driver) -> String {
    let count = random.u8(..3);
    let option = |_| {
        let list = if driver == Driver::Rusticl && random.bool() { CLANG_OPTIONS } else { OPTIONS };
        pick(random, list).replace('@', pick(random, FOLDERS))
    };
    Vec::from_iter((0..count).map(option)).join(" ")
}

/// Sees which files in the folders any process opens.
struct Opens {
    events: OwnedFd,
    folders: BTreeMap<i32, &'static str>,
}

impl Opens {
    fn watch(sandbox: &Sandbox) -> Self {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).unwrap();
        let watch = |folder| inotify::add_watch(&events, sandbox.work(folder), WatchFlags::OPEN);
        let folders = FOLDERS.iter().map(|&folder| (watch(folder).unwrap(), folder)).collect();
        Self { events, folders }
    }

    fn take(&self) -> BTreeSet<String> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let (mut reader, mut files) =
            (inotify::Reader::new(&self.events, &mut buffer), BTreeSet::new());
        while let Ok(event) = reader.next() {
            assert!(!event.events().contains(ReadFlags::QUEUE_OVERFLOW));
            let name = event.file_name().filter(|_| !event.events().contains(ReadFlags::ISDIR));
            files.extend(
                name.map(|name| {
                    format!("{}/{}", self.folders[&event.wd()], name.to_string_lossy())
                }),
            );
        }
        files
    }
}

#[test]
fn every_file_that_a_driver_opens_is_in_the_key() {
    let (cases, seed) = (setting("CASES", 120), setting("SEED", 1));
    // Not Oclgrind, which hangs on some of these options.
    let drivers = [Driver::Rusticl, Driver::Pocl7, Driver::Intel];
    let (mut tested, mut misses) = (0, Vec::new());
    for (first, driver) in (0..).zip(drivers) {
        let mut sandbox = Sandbox::on(driver);
        sandbox.unset("OPENCL_LAYERS").set("POCL_KERNEL_CACHE", "0").write("src/k.cl", kernel(1));
        for (index, folder) in FOLDERS.iter().enumerate() {
            for name in HEADERS.iter().chain((index > 1).then_some(&FAR_HEADER)) {
                sandbox.write(format!("{folder}/{name}"), "");
            }
        }
        let opens = Opens::watch(&sandbox);
        let start = || {
            let mut app = Running::start(
                sandbox.app_command("src/k.cl --interactive --no-launch").stderr(Stdio::null()),
            );
            app.next_report();
            app
        };
        let mut app = start();

        for case in (first..cases).step_by(drivers.len()) {
            let random = &mut Rng::with_seed(seed << 32 | case);
            let (source, header) = (text(random, 2), text(random, 1));
            // The error spares the driver the making of code.
            sandbox.write("src/k.cl", format!("{PRELUDE}{source}\n#error done\n"));
            let nested = format!("#ifndef GUARD\n#define GUARD\n{header}\n#endif\n");
            FOLDERS.iter().for_each(|folder| sandbox.write(format!("{folder}/a.h"), &nested));
            let options = options(random, driver);
            opens.take();

            app.tell(&format!("explain {options}"));
            let (forecast, read) = (app.next_report(), opens.take());
            app.tell(&format!("plain {options}"));
            let (outcome, opened) = (app.try_next_report(), opens.take());
            if outcome.is_none() {
                // rusticl crashes on some options that it does not take.
                sandbox.write("src/k.cl", kernel(1));
                app = start();
            }
            if forecast["kind"] != "uncacheable" {
                misses.extend(opened.difference(&read).map(|file| {
                    format!("case {case} on {driver:?} missed {file}: {options}\n{source:?}\na.h: {header:?}")
                }));
                tested += u64::from(opened.len() > 1);
            }
        }
    }
    println!(
        "In {tested} of {cases} cases the program could be cached and the driver opened a header."
    );
    assert!(misses.is_empty(), "{}", misses.join("\n"));
    assert!(tested > cases / 5);
}
