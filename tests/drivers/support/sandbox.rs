//! The folders and environment of one test.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::*;

const NOBODY: u32 = 65534;

/// Folders and an environment of one test's own. Processes start in `work`.
pub struct Sandbox {
    root: TempDir,
    driver: Driver,
    environment: BTreeMap<String, OsString>,
}

impl Sandbox {
    /// On PoCL, with `k.cl` in it, which computes 42.
    pub fn new() -> Self {
        Self::on(Driver::Pocl)
    }

    pub fn on(driver: Driver) -> Self {
        let root = tempfile::Builder::new().prefix("oclc").tempdir().unwrap();
        let mut sandbox = Self { root, driver, environment: BTreeMap::new() };
        for (name, folder) in [("HOME", "home"), ("TMPDIR", "tmp")] {
            fs::create_dir(sandbox.path(folder)).unwrap();
            sandbox.set(name, sandbox.path(folder));
        }
        for (name, path) in
            [("OPENCL_CACHE_DIR", "cache"), ("POCL_CACHE_DIR", "pocl"), ("FAULT_LOG", "calls")]
        {
            sandbox.set(name, sandbox.path(path));
        }
        sandbox.set("PATH", "/usr/bin:/bin").set("OCL_ICD_VENDORS", driver.library());
        sandbox.set("RUSTICL_ENABLE", "llvmpipe").set(
            "POCL_DEVICES",
            if driver == Driver::Pocl7 { "cpu" } else { "basic pthread pthread" },
        );
        sandbox
            .set("OPENCL_LAYERS", fixture("libfixture_layer.so"))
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

    pub fn unset(&mut self, name: &str) -> &mut Self {
        self.environment.remove(name);
        self
    }

    /// Moves the clock of later processes.
    pub fn let_time_pass(&mut self, offset: &str) {
        self.set("LD_PRELOAD", system_library("faketime/libfaketimeMT.so.1"));
        self.set("FAKETIME", offset)
            .set("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .set("NO_FAKE_STAT", "1");
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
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

    /// A shell script to name as worker. It adds a line to `starts`, and then runs `body`.
    pub fn worker_script(&self, body: &str) -> PathBuf {
        // Written by another process: a descriptor of ours could leak into a fork and make it busy.
        let write = "printf '%s\\n' '#!/bin/sh' 'echo >> starts' \"$0\" > worker; chmod +x worker";
        assert!(self.command("sh", "-c").args([write, body]).status().unwrap().success());
        self.work("worker")
    }

    /// Compiles a shared library from C, to preload.
    pub fn c_library(&self, name: &str, source: &str) -> PathBuf {
        self.write(format!("{name}.c"), source);
        let mut compiler = self.command("cc", &format!("-shared -fPIC {name}.c -o {name}.so"));
        assert!(compiler.status().unwrap().success());
        self.work(format!("{name}.so"))
    }

    /// Compiles a program from C, with OpenCL if it calls that.
    pub fn c_program(&self, name: &str, source: &str) -> PathBuf {
        self.write(format!("{name}.c"), source);
        let mut compiler =
            self.command("cc", &format!("{name}.c -o {name} -Wl,--as-needed -lOpenCL"));
        assert!(compiler.status().unwrap().success());
        self.work(name)
    }

    /// Assembles `k.spv`, whose kernel writes specialization constant 1, by default 42.
    pub fn write_spir_v(&self) {
        self.write("k.spvasm", include_str!("constant.spvasm"));
        let mut assembler = self.command("spirv-as", "--target-env spv1.0 k.spvasm -o k.spv");
        assert!(assembler.status().unwrap().success());
    }

    /// Names the tool as worker, behind a script that first runs `commands`.
    pub fn before_each_worker(&mut self, commands: &str) -> &mut Self {
        let script = self.worker_script(&format!("{commands}\nexec '{TOOL}' \"$@\""));
        self.set("OPENCL_CACHE_WORKER", script)
    }

    /// Starts the application through another program, such as `taskset`.
    pub fn start_through(&self, wrapper: &[&str], arguments: &str) -> Running {
        let mut command = self.command(wrapper[0], "");
        command.args(&wrapper[1..]).arg(fixture("fixture-app")).args(arguments.split_whitespace());
        Running::start(&mut command)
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

    pub fn verdicts(&self) -> u64 {
        self.tool("stats --json").report()["verdicts"].as_u64().unwrap()
    }

    pub fn empty_cache(&self) {
        let _ = fs::remove_dir_all(&self.environment["OPENCL_CACHE_DIR"]);
    }

    /// Lets processes that run as another user at the sandbox and its layer. Returns the
    /// application, copied to where they can start it.
    pub fn open_to_all(&mut self) -> PathBuf {
        for name in ["fixture-app", "libfixture_layer.so"] {
            fs::copy(fixture(name), self.path(name)).unwrap();
        }
        self.set("OPENCL_LAYERS", self.path("libfixture_layer.so"));
        chmod(self.root.path(), 0o777);
        chmod(&self.path("tmp"), 0o777);
        self.path("fixture-app")
    }

    /// Runs as a user whom permissions bind, which root is not.
    pub fn run_unprivileged(&self, program: &Path, arguments: &str) -> Run {
        use std::os::unix::process::CommandExt;
        let mut command = self.command(program, arguments);
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        Running::start(&mut command).finish()
    }

    /// Starts `program` where the cache's parent folder, `disk`, is a file system of `size`. It is
    /// mounted in a namespace of that process's own.
    pub fn on_small_disk(&mut self, size: &str, program: &Path) -> Command {
        fs::create_dir_all(self.path("disk")).unwrap();
        self.set("OPENCL_CACHE_DIR", self.path("disk/cache"));
        let disk = self.path("disk");
        self.with_mounts(
            &format!("mount -t tmpfs -o size={size} none '{}'", disk.display()),
            program,
        )
    }

    /// Runs the application after `mounts`, a shell command that only it sees the effect of.
    pub fn run_with_mounts(&self, mounts: &str, arguments: &[&str]) -> Run {
        Running::start(self.with_mounts(mounts, &fixture("fixture-app")).args(arguments)).finish()
    }

    pub fn with_mounts(&self, mounts: &str, program: &Path) -> Command {
        let mut command =
            self.command("unshare", if is_root() { "--mount" } else { "--mount --map-root-user" });
        command.args(["sh", "-c", &format!("{mounts} && exec \"$0\" \"$@\"")]).arg(program);
        command
    }
}

pub fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(mode)).unwrap();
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
