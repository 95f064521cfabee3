//! A sandbox per test, and the processes that run in it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;
use tempfile::TempDir;

pub const TOOL: &str = env!("CARGO_BIN_EXE_opencl-cache");
pub const NOBODY: u32 = 65534;
/// Only a hang takes this long.
const DEADLINE: Duration = Duration::from_secs(300);

/// A program whose kernel `run` writes `value`.
pub fn kernel(value: impl std::fmt::Display) -> String {
    format!("kernel void run(global int *out) {{ *out = {value}; }}\n")
}

/// An example, or a fixture, up to date even if only this test target was asked for.
pub fn example(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let features = [
            ("cli", true),
            ("remote", cfg!(feature = "remote")),
            ("ocl-0_19", cfg!(feature = "ocl-0_19")),
        ];
        let features: Vec<_> =
            features.iter().filter(|(_, is_on)| *is_on).map(|(name, _)| *name).collect();
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--examples", "--features", &features.join(",")]);
        cargo.args((!cfg!(debug_assertions)).then_some("--release"));
        // Build scripts watch these, and would run again if they saw the ones that Cargo gave us.
        for (name, _) in env::vars().filter(|(name, _)| {
            name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        }) {
            cargo.env_remove(name);
        }
        assert!(cargo.current_dir(env!("CARGO_MANIFEST_DIR")).status().unwrap().success());
        Path::new(TOOL).with_file_name("examples")
    });
    FOLDER.join(name)
}

/// Something that `scripts/with-opencl` installs.
pub fn installed(path: &str) -> PathBuf {
    let default = || dirs::cache_dir().unwrap().join("opencl-cache-dev");
    let path = env::var_os("OPENCL_CACHE_DEV_TOOLS").map_or_else(default, PathBuf::from).join(path);
    assert!(
        path.exists(),
        "{} is missing: run the tests through scripts/with-opencl",
        path.display()
    );
    path
}

pub fn system_library(name: &str) -> PathBuf {
    installed(&format!("/usr/lib/{}-linux-gnu/{name}", env::consts::ARCH))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    Pocl,
    Pocl7,
    Intel,
    Rusticl,
}

impl Driver {
    pub const ALL: [Self; 4] = [Self::Pocl, Self::Pocl7, Self::Intel, Self::Rusticl];

    pub fn library(self) -> PathBuf {
        match self {
            Self::Pocl => system_library("libpocl.so.2"),
            Self::Pocl7 => installed("pocl7/lib/libpocl.so"),
            Self::Intel => installed("intel/lib/intel-ocl-cpu/libintelocl.so"),
            Self::Rusticl => system_library("libRusticlOpenCL.so.1"),
        }
    }
}

/// Folders and an environment of one test's own. Processes start in `work`.
pub struct Sandbox {
    root: TempDir,
    environment: BTreeMap<String, OsString>,
}

impl Sandbox {
    /// On PoCL, with `k.cl` in it, which computes 42.
    pub fn new() -> Self {
        Self::on(Driver::Pocl)
    }

    pub fn on(driver: Driver) -> Self {
        let root = tempfile::Builder::new().prefix("oclc").tempdir().unwrap();
        let mut sandbox = Self { root, environment: BTreeMap::new() };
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
            .set("OPENCL_LAYERS", example("libfixture_layer.so"))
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
        self.command(example("fixture-app"), arguments)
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

    pub fn tool(&self, arguments: &str) -> Run {
        Running::start(&mut self.command(TOOL, arguments)).finish()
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

    pub fn empty_cache(&self) {
        let _ = fs::remove_dir_all(&self.environment["OPENCL_CACHE_DIR"]);
    }

    /// Lets processes that run as another user at the sandbox and its layer. Returns the
    /// application, copied to where they can start it.
    pub fn open_to_all(&mut self) -> PathBuf {
        for name in ["fixture-app", "libfixture_layer.so"] {
            fs::copy(example(name), self.path(name)).unwrap();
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
        let mut command =
            self.command("unshare", if is_root() { "--mount" } else { "--mount --map-root-user" });
        let script = format!("mount -t tmpfs -o size={size} none \"$0\" && exec \"$@\"");
        command.args(["sh", "-c", &script]).arg(self.path("disk")).arg(program);
        command
    }
}

/// A process that is killed if the test lets go of it.
pub struct Running {
    child: Child,
    stdout: Option<BufReader<ChildStdout>>,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let mut child =
            command.spawn().unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
        Self { stdout: child.stdout.take().map(BufReader::new), child }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    pub fn next_report(&mut self) -> Value {
        let line = self.stdout.as_mut().unwrap().lines().next().expect("a report").unwrap();
        serde_json::from_str(&line).unwrap()
    }

    /// Waits for the process, and for the end of its pipes.
    pub fn finish(mut self) -> Run {
        drop(self.child.stdin.take());
        let (stdout, stderr) = (self.stdout.take(), self.child.stderr.take());
        let read = |pipe: Option<Box<dyn std::io::Read + Send>>| {
            thread::spawn(move || {
                let mut bytes = Vec::new();
                pipe.into_iter().for_each(|mut pipe| _ = pipe.read_to_end(&mut bytes));
                String::from_utf8_lossy(&bytes).into_owned()
            })
        };
        let readers = [
            read(stdout.map(|pipe| Box::new(pipe) as _)),
            read(stderr.map(|pipe| Box::new(pipe) as _)),
        ];
        let status = wait_for("the process to end", || self.child.try_wait().unwrap());
        wait_until("its pipes to close", || readers.iter().all(thread::JoinHandle::is_finished));
        let [stdout, stderr] = readers.map(|reader| reader.join().unwrap());
        Run { status, stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Debug)]
pub struct Run {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn reports(&self) -> Vec<Value> {
        self.stdout.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    #[track_caller]
    pub fn report(&self) -> Value {
        let mut reports = self.reports();
        assert!(self.status.success() && reports.len() == 1, "{self:#?}");
        reports.remove(0)
    }

    /// By a signal, or by a driver's `exit(0)`.
    pub fn died(&self) -> bool {
        self.status.signal().is_some() || (self.status.success() && self.reports().is_empty())
    }

    pub fn warnings(&self) -> usize {
        self.stderr.matches("WARN").count()
    }
}

/// Process, event and detail of each call.
#[derive(Debug)]
pub struct Calls(pub Vec<(u32, String, String)>);

impl Calls {
    pub fn count(&self, event: &str) -> usize {
        self.processes(event).len()
    }

    pub fn processes(&self, event: &str) -> Vec<u32> {
        self.0.iter().filter(|call| call.1 == event).map(|call| call.0).collect()
    }

    pub fn details(&self, event: &str) -> Vec<&str> {
        self.0.iter().filter(|call| call.1 == event).map(|call| call.2.as_str()).collect()
    }
}

/// Checks a report's origin, and the result on every device.
#[track_caller]
pub fn assert_built(report: &Value, origin: &str, result: i32) {
    assert_eq!(report["origin"], origin, "{report}");
    assert_computes(report, result);
}

#[track_caller]
pub fn assert_computes(report: &Value, result: i32) {
    let results = report["results"].as_array().filter(|results| !results.is_empty());
    assert!(
        results.is_some_and(|results| results.iter().all(|each| *each == result)),
        "expected {result}: {report}"
    );
}

#[track_caller]
pub fn assert_says(text: &Value, wanted: &str) {
    assert!(
        text.as_str().is_some_and(|text| text.contains(wanted)),
        "expected {wanted:?} in {text}"
    );
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < DEADLINE, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(3));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// For processes that a test has started, itself or through its application.
pub fn signal(process: u32, signal: i32) {
    // SAFETY: `kill` has no preconditions.
    unsafe { libc::kill(process as i32, signal) };
}

/// A field of `/proc/PID/status`, while there is such a process.
pub fn process_status(process: u32, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    status
        .lines()
        .find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}

/// An orphan may stay a zombie where the container's first process reaps none.
pub fn is_running(process: u32) -> bool {
    process_status(process, "State").is_some_and(|state| !state.starts_with('Z'))
}

pub fn is_root() -> bool {
    // SAFETY: `geteuid` has no preconditions.
    unsafe { libc::geteuid() == 0 }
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

/// A number from the environment, for the long form of a seeded test.
pub fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}
