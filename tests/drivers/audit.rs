//! Records every variable that a driver asks for, every file that it opens, and every macro that
//! its headers define in real builds. The key must know each, or `audit/harmless.txt` must list it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

#[test]
fn pocl() {
    audit(Driver::Pocl);
}

#[test]
fn pocl_7() {
    audit(Driver::Pocl7);
}

#[test]
fn intel() {
    audit(Driver::Intel);
}

#[test]
fn rusticl() {
    audit(Driver::Rusticl);
}

#[test]
fn oclgrind() {
    audit(Driver::Oclgrind);
}

#[test]
fn intel_gpu() {
    audit(Driver::IntelGpu);
}

#[test]
fn amd() {
    audit(Driver::Amd);
}

/// The application's arguments for a driver that launches nothing.
fn without_gpu(driver: Driver) -> &'static str {
    match driver {
        Driver::IntelGpu => "--no-launch",
        Driver::Amd => "--no-launch --offline gfx1030",
        _ => "",
    }
}

fn audit(driver: Driver) {
    let mut sandbox = Sandbox::on(driver);
    sandbox.unset("OPENCL_LAYERS").write("k.cl", including("\"v.h\""));
    sandbox.write("v.h", "#define V ((int) (sqrt(1764.0f + get_global_id(0)) + 0.5f))");
    let (variables, files) = record(&sandbox, driver);
    assert!(!variables.is_empty() && files.iter().any(|file| file.ends_with("v.h")));

    let mut judge = Judge::new(&sandbox);
    let mut unexplained: Vec<_> = variables
        .into_iter()
        .filter(|name| !is_harmless(name) && !judge.has_variable(name))
        .collect();
    let paths = files.iter().filter(|path| !is_harmless(&spell(&sandbox, path)));
    unexplained
        .extend(paths.filter(|path| !judge.has_file(path)).map(|path| spell(&sandbox, path)));
    let macros = files
        .iter()
        .filter(|file| !file.starts_with(sandbox.path("")))
        .flat_map(|file| macros_in(file));
    unexplained.extend(
        BTreeSet::from_iter(macros)
            .into_iter()
            .filter(|name| !is_harmless(name) && !judge.doubts_macro(name)),
    );
    assert!(
        unexplained.is_empty(),
        "not in the key, and not known to be harmless:\n{}",
        unexplained.join(" ")
    );
}

/// The variables and files of a compile, a link, a save, a load and their launches.
fn record(sandbox: &Sandbox, driver: Driver) -> (BTreeSet<String>, BTreeSet<PathBuf>) {
    let spy = sandbox.c_library("spy", include_str!("audit/spy.c"));
    let (trace, preload) = (sandbox.path("trace"), format!("LD_PRELOAD={}", spy.display()));
    let strace = [
        "strace",
        "-fyA",
        "--seccomp-bpf",
        "--trace=/^open|stat|access",
        "-o",
        trace.to_str().unwrap(),
        "-E",
        &preload,
    ];
    let mut builds = vec!["k.cl", "k.cl", "--link k.cl"];
    if matches!(driver, Driver::Intel | Driver::Pocl7) {
        sandbox.write_spir_v();
        builds.push("k.spv");
    }
    for arguments in builds {
        let arguments = format!("{arguments} {}", without_gpu(driver));
        let report = sandbox.start_through(&strace, &arguments).finish().report();
        assert!(
            report["results"].as_array().unwrap().iter().all(|result| result == 42),
            "{report}"
        );
    }

    let variables = fs::read_to_string(sandbox.work("variables")).unwrap();
    let path = |line: &str| {
        let (before, after) = line.split_once('"')?;
        // With `-y`, the folder that a path is relative to stands before it, in angle brackets.
        let folder = before.split(['<', '>']).nth(1).unwrap_or_default();
        let is_input =
            !["O_WRONLY", "O_CREAT", "O_DIRECTORY"].iter().any(|flag| after.contains(flag));
        let name = after.split('"').next().unwrap();
        let path: PathBuf = sandbox.work(folder).join(name).components().collect();
        let is_opened = before.split('(').next()?.contains("open");
        // A folder that a driver only looks for would be searched if it were there.
        let is_sought = path.starts_with(sandbox.work("")) && after.contains("ENOENT");
        (is_input && (is_opened || is_sought)).then_some(path)
    };
    let files = fs::read_to_string(trace).unwrap().lines().filter_map(path).collect();
    (variables.lines().map(str::to_owned).collect(), files)
}

/// The macros without parameters that a header defines.
fn macros_in(file: &Path) -> Vec<String> {
    let text = file
        .extension()
        .filter(|ending| *ending == "h")
        .and_then(|_| fs::read_to_string(file).ok());
    let name = |line: &str| {
        let mut words = line.trim_start().strip_prefix('#')?.split_whitespace();
        let (directive, name) = (words.next()?, words.next()?);
        (directive == "define" && !name.contains('(')).then(|| name.to_owned())
    };
    text.unwrap_or_default().lines().filter_map(name).collect()
}

/// A path as the list has it.
fn spell(sandbox: &Sandbox, path: &Path) -> String {
    path.strip_prefix(sandbox.path(""))
        .map_or(path.to_owned(), |inner| Path::new("SANDBOX").join(inner))
        .display()
        .to_string()
}

fn is_harmless(name: &str) -> bool {
    let lines = include_str!("audit/harmless.txt").lines().filter(|line| !line.starts_with('#'));
    lines.flat_map(str::split_whitespace).any(|pattern| matches(pattern, "*", name))
}

/// Finds out from outside what the key covers.
struct Judge<'a> {
    sandbox: &'a Sandbox,
    app: Running,
    /// What the cache has stored, which names the driver's files that it has examined.
    stored: Vec<u8>,
}

impl<'a> Judge<'a> {
    fn new(sandbox: &'a Sandbox) -> Self {
        let mut app = sandbox.start(&format!("k.cl --interactive {}", without_gpu(sandbox.driver)));
        assert_eq!(app.next_report()["origin"], "disk");
        let files = [sandbox.stored("history"), sandbox.entries()].concat();
        Self {
            sandbox,
            app,
            stored: files.iter().flat_map(|file| fs::read(file).unwrap()).collect(),
        }
    }

    fn misses(&mut self) -> bool {
        self.app.tell("explain ");
        !self.app.next_report()["reason"].is_null()
    }

    fn has_variable(&mut self, name: &str) -> bool {
        assert!(!self.misses());
        self.app.tell(&format!("set {name}=7"));
        let misses = self.misses();
        self.app.tell(&match self.sandbox.variable(name) {
            Some(value) => format!("set {name}={}", value.display()),
            None => format!("unset {name}"),
        });
        misses
    }

    /// Whether a header's name that is made with this macro keeps a program out of the cache.
    fn doubts_macro(&mut self, name: &str) -> bool {
        self.sandbox.write(
            "k.cl",
            format!("#define Q(x) #x\n#define STR(x) Q(x)\n#include STR({name}/v.h)"),
        );
        self.app.tell("explain ");
        self.app.next_report()["kind"] == "uncacheable"
    }

    /// A file of the sandbox is changed to see. The driver's own must be left as they are.
    fn has_file(&mut self, path: &Path) -> bool {
        if !path.starts_with(self.sandbox.path("")) {
            let name = path.file_name().unwrap().as_encoded_bytes();
            return memchr::memmem::find(&self.stored, name).is_some();
        }
        assert!(!self.misses());
        let before = fs::read(path);
        self.sandbox.write(path, "// changed\n");
        let misses = self.misses();
        before.map_or_else(|_| fs::remove_file(path), |bytes| fs::write(path, bytes)).unwrap();
        misses
    }
}
