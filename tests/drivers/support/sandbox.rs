//! The folders and environment of one test.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

use serde_json::Value;
use tempfile::TempDir;

use super::*;

/// Folders and an environment of one test's own. Processes start in `work`.
pub struct Sandbox {
    root: TempDir,
    pub driver: Driver,
    environment: BTreeMap<String, OsString>,
}

impl Sandbox {
    /// On PoCL, with `k.cl` in it, which computes 42.
    pub fn new() -> Self {
        Self::on(Driver::Pocl)
    }

    /// For a test that holds on any driver.
    pub fn preferring(driver: Driver) -> Self {
        Self::on(driver.or_only())
    }

    pub fn on(driver: Driver) -> Self {
        let root = tempfile::Builder::new().prefix("oclc").tempdir().unwrap();
        let mut sandbox = Self { root, driver, environment: BTreeMap::new() };
        for (name, folder) in
            [("HOME", "home"), (if cfg!(windows) { "TMP" } else { "TMPDIR" }, "tmp")]
        {
            fs::create_dir(sandbox.path(folder)).unwrap();
            sandbox.set(name, sandbox.path(folder));
        }
        for (name, path) in
            [("OPENCL_CACHE_DIR", "cache"), ("POCL_CACHE_DIR", "pocl"), ("FAULT_LOG", "calls")]
        {
            sandbox.set(name, sandbox.path(path));
        }
        #[cfg(target_os = "linux")]
        sandbox.choose_driver();
        sandbox
            .set("OPENCL_LAYERS", library("fixture_layer"))
            .set("AWS_EC2_METADATA_DISABLED", "true");
        sandbox.write("k.cl", kernel(42) + "kernel void another(void) {}\n");
        sandbox
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn work(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path("work").join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.work(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.environment.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    pub fn variable(&self, name: &str) -> Option<&OsString> {
        self.environment.get(name)
    }

    pub fn unset(&mut self, name: &str) -> &mut Self {
        self.environment.remove(name);
        self
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        // Windows's own libraries need its variables.
        let is_kept =
            |name: &OsString| cfg!(windows) && !name.to_string_lossy().starts_with("OPENCL_CACHE");
        command
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| is_kept(name)))
            .envs(&self.environment)
            .current_dir(self.path("work"))
            .args(arguments.split_whitespace());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn app_command(&self, arguments: &str) -> Command {
        self.opencl_command(&fixture("fixture-app"), arguments)
    }

    /// For a program that uses the driver.
    pub fn opencl_command(&self, program: &Path, arguments: &str) -> Command {
        let words = [self.driver.launcher(), vec![program.to_owned()]].concat();
        let mut command = self.command(&words[0], "");
        command.args(&words[1..]).args(arguments.split_whitespace());
        command
    }

    pub fn start(&self, arguments: &str) -> Running {
        Running::start(&mut self.app_command(arguments))
    }

    pub fn run(&self, arguments: &str) -> Run {
        self.start(arguments).finish()
    }

    /// The report of an application that builds one program and ends well.
    #[track_caller]
    pub fn app(&self, arguments: &str) -> Value {
        self.run(arguments).report()
    }

    /// The same, for arguments with spaces in them.
    #[track_caller]
    pub fn app_with(&self, arguments: &[&str]) -> Value {
        Running::start(self.app_command("").args(arguments)).finish().report()
    }

    pub fn tool(&self, arguments: &str) -> Run {
        Running::start(&mut self.opencl_command(TOOL.as_ref(), arguments)).finish()
    }

    /// Turns `fault` on until [`release`](Self::release).
    pub fn hold(&mut self, fault: &str) -> &mut Self {
        self.write("hold", "");
        self.set("FAULT", fault).set("FAULT_IF", "hold")
    }

    pub fn release(&self) {
        fs::remove_file(self.work("hold")).unwrap();
    }

    /// The layer's log so far.
    pub fn peek_calls(&self) -> Calls {
        let log = fs::read_to_string(self.path("calls")).unwrap_or_default();
        let parse = |line: &str| {
            let mut parts = line.splitn(3, ' ');
            Some((parts.next()?.parse().ok()?, parts.next()?.to_owned(), parts.next()?.to_owned()))
        };
        Calls(log.lines().filter_map(parse).collect())
    }

    /// The layer's log since this was last called.
    pub fn calls(&self) -> Calls {
        let calls = self.peek_calls();
        let _ = fs::remove_file(self.path("calls"));
        calls
    }

    /// The process that makes the next call of this kind.
    pub fn await_call(&self, event: &str) -> u32 {
        wait_for(event, || self.peek_calls().processes(event).last().copied())
    }

    /// The files in one part of the cache.
    pub fn stored(&self, area: &str) -> Vec<PathBuf> {
        files_under(
            &Path::new(&self.environment["OPENCL_CACHE_DIR"]).join("opencl-cache-v1").join(area),
        )
    }

    pub fn entries(&self) -> Vec<PathBuf> {
        self.stored("entries")
    }

    /// Every file in the cache, with its time and content.
    pub fn snapshot(&self) -> Vec<(PathBuf, SystemTime, Vec<u8>)> {
        let state = |path: PathBuf| {
            (path.clone(), path.metadata().unwrap().modified().unwrap(), fs::read(path).unwrap())
        };
        files_under(self.environment["OPENCL_CACHE_DIR"].as_ref()).into_iter().map(state).collect()
    }

    pub fn verdicts(&self) -> u64 {
        self.tool("stats --json").report()["verdicts"].as_u64().unwrap()
    }

    /// Makes every entry a miss, as a new driver does.
    pub fn lose_entries(&self) {
        for file in [self.entries(), self.stored("records")].concat() {
            fs::remove_file(file).unwrap();
        }
    }

    pub fn empty_cache(&self) {
        let _ = fs::remove_dir_all(&self.environment["OPENCL_CACHE_DIR"]);
    }
}

pub fn set_modified(path: &Path, time: SystemTime) {
    fs::File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let children = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut files: Vec<_> = children
        .flat_map(|child| {
            if child.file_type().is_ok_and(|kind| kind.is_dir()) {
                files_under(&child.path())
            } else {
                vec![child.path()]
            }
        })
        .collect();
    files.sort();
    files
}
