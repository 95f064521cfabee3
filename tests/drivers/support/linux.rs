//! What only the tests on Linux can do: choose a driver, compile C, mount, signal and change users.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::*;

const NOBODY: u32 = 65534;

impl Sandbox {
    pub(super) fn choose_driver(&mut self) {
        let library = self.driver.library();
        let devices = if self.driver == Driver::Pocl7 { "cpu" } else { "basic pthread pthread" };
        self.set("PATH", "/usr/bin:/bin").set("OCL_ICD_VENDORS", &library);
        self.set("RUSTICL_ENABLE", "llvmpipe").set("POCL_DEVICES", devices);
        // Large pages make the drivers' compilers about a tenth quicker.
        self.set("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1");
        if self.driver == Driver::IntelGpu {
            // Only 1, which writes the GPU's commands to a file. Other values open a connection.
            self.set("NEOReadDebugKeys", "1").set("SetCommandStreamReceiver", "1");
            self.set("ProductFamilyOverride", "tgllp").set("AUBDumpCaptureFileName", "/dev/null");
            // One test mounts over it. Made later, it would be a change during others' compiles.
            fs::create_dir_all("/tmp/IntelIGC").unwrap();
            self.set("LD_LIBRARY_PATH", library.ancestors().nth(2).unwrap());
        }
    }

    /// Moves the clock of later processes.
    pub fn let_time_pass(&mut self, offset: &str) {
        self.set("LD_PRELOAD", system_library("faketime/libfaketimeMT.so.1"));
        self.set("FAKETIME", offset)
            .set("FAKETIME_DONT_FAKE_MONOTONIC", "1")
            .set("NO_FAKE_STAT", "1");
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

    /// Compiles an OpenCL layer from C that defines the `install` of `layer.c`.
    pub fn c_layer(&self, name: &str, source: &str) -> PathBuf {
        self.c_library(name, &[include_str!("layer.c"), source].concat())
    }

    /// Makes the driver behave like NVIDIA's, beneath the layer that logs the calls.
    pub fn imitate_nvidia(&mut self) -> &mut Self {
        let nvidia = self.c_layer("nvidia", include_str!("nvidia_layer.c"));
        self.set("OPENCL_LAYERS", std::env::join_paths([nvidia, library("fixture_layer")]).unwrap())
    }

    /// A driver that the library's table does not know, under the name of another platform.
    pub fn on_platform(name: &str) -> Self {
        let mut sandbox = Self::on(Driver::Oclgrind);
        let source = format!("#define NAME {name:?}\n{}", include_str!("renaming_layer.c"));
        let layer = sandbox.c_layer("renaming", &source);
        sandbox.set("OPENCL_LAYERS", layer);
        sandbox
    }

    /// Compiles a program from C, with OpenCL if it calls that.
    pub fn c_program(&self, name: &str, source: &str) -> PathBuf {
        self.write(format!("{name}.c"), source);
        let mut compiler =
            self.command("cc", &format!("{name}.c -o {name} -Wl,--as-needed -lOpenCL"));
        assert!(compiler.status().unwrap().success());
        self.work(name)
    }

    /// Whether `load` gives an emptied PoCL the code for a launch of `run` in groups of this size.
    pub fn unpacks_launch_code(&self, group: usize, load: impl FnOnce()) -> bool {
        fs::remove_dir_all(self.path("pocl")).unwrap();
        load();
        let files = files_under(&self.path("pocl"));
        files.iter().any(|file| file.to_string_lossy().contains(&format!("/run/{group}-1-1")))
    }

    /// The processes that run in this sandbox now.
    pub fn processes(&self) -> Vec<u32> {
        let mark = format!("HOME={}\0", self.path("home").display());
        let is_ours = |process: &u32| {
            let environment = fs::read(format!("/proc/{process}/environ")).unwrap_or_default();
            String::from_utf8_lossy(&environment).contains(&mark)
        };
        processes().filter(is_ours).collect()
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
        command
            .args(&wrapper[1..])
            .args(self.driver.launcher())
            .arg(fixture("fixture-app"))
            .args(arguments.split_whitespace());
        Running::start(&mut command)
    }

    /// Lets processes that run as another user at the sandbox and its layer. Returns the
    /// application, copied to where they can start it.
    pub fn open_to_all(&mut self) -> PathBuf {
        for name in ["fixture-app", "libfixture_layer.so"] {
            fs::copy(fixture(name), self.path(name)).unwrap();
        }
        self.set("OPENCL_LAYERS", self.path("libfixture_layer.so"));
        chmod(&self.path(""), 0o777);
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

fn processes() -> impl Iterator<Item = u32> {
    let all = fs::read_dir("/proc").unwrap().flatten();
    all.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// An orphan may stay a zombie where the container's first process reaps none.
pub fn is_running(process: u32) -> bool {
    process_status(process, "State").is_some_and(|state| !state.starts_with('Z'))
}

pub fn is_root() -> bool {
    // SAFETY: `geteuid` has no preconditions.
    unsafe { libc::geteuid() == 0 }
}
