//! Where the tests find the programs and drivers that they run.

use std::env;
use std::path::{Path, PathBuf};

pub const TOOL: &str = env!("CARGO_BIN_EXE_opencl-cache");

/// A file that one of the packages in `tests/fixtures` builds.
pub fn fixture(name: &str) -> PathBuf {
    // Cargo does not build other packages for a test, and those of an earlier run may be out of date.
    assert!(env::var_os("FIXTURES_ARE_BUILT").is_some(), "run these tests through scripts/test");
    Path::new(TOOL).with_file_name(name)
}

pub fn library(name: &str) -> PathBuf {
    fixture(&format!("{}{name}{}", env::consts::DLL_PREFIX, env::consts::DLL_SUFFIX))
}

pub fn example(name: &str) -> PathBuf {
    fixture("examples").join(name)
}

/// Something that `scripts/test --all` installs.
pub fn installed(path: &str) -> PathBuf {
    let default = || dirs::cache_dir().unwrap().join("opencl-cache-dev");
    let path = env::var_os("OPENCL_CACHE_DEV_TOOLS").map_or_else(default, PathBuf::from).join(path);
    assert!(
        path.exists(),
        "{} is missing: run the tests through scripts/test --all",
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
    /// A driver that the library's table does not know.
    Oclgrind,
    /// rusticl from Debian 13.
    Mesa25,
    /// It compiles and loads with no GPU, but launches nothing.
    IntelGpu,
    /// ROCm, whose offline devices compile and load but launch nothing.
    Amd,
}

impl Driver {
    /// The driver that this run uses wherever a test leaves the choice.
    pub fn only() -> Option<Self> {
        match env::var("ONLY_DRIVER").as_deref() {
            _ if cfg!(windows) => Some(Self::Intel),
            Ok("pocl") => Some(Self::Pocl),
            Ok("mesa25") => Some(Self::Mesa25),
            Ok(other) => panic!("ONLY_DRIVER is {other}, and neither pocl nor mesa25"),
            Err(_) => None,
        }
    }

    pub fn or_only(self) -> Self {
        Self::only().unwrap_or(self)
    }

    pub fn is_in_use(self) -> bool {
        self.or_only() == self
    }

    pub fn among(drivers: impl Into<Vec<Self>>) -> impl Iterator<Item = Self> {
        Self::only().map_or(drivers.into(), |only| vec![only]).into_iter()
    }

    pub fn all() -> impl Iterator<Item = Self> {
        Self::among([Self::Pocl, Self::Pocl7, Self::Intel, Self::Rusticl])
    }

    pub fn is_mesa(self) -> bool {
        matches!(self, Self::Rusticl | Self::Mesa25)
    }

    pub fn library(self) -> PathBuf {
        match self {
            Self::Pocl => system_library("libpocl.so.2"),
            Self::Pocl7 => installed("pocl7/lib/libpocl.so"),
            Self::Intel => installed("intel/lib/intel-ocl-cpu/libintelocl.so"),
            Self::Rusticl => system_library("libRusticlOpenCL.so.1"),
            Self::Oclgrind => installed("/usr/lib/oclgrind/liboclgrind-rt-icd.so"),
            Self::Mesa25 => installed("mesa25/usr/lib/x86_64-linux-gnu/libRusticlOpenCL.so.1"),
            Self::IntelGpu => {
                installed("intel-gpu/usr/lib/x86_64-linux-gnu/intel-opencl/libigdrcl.so")
            }
            Self::Amd => installed("amd/usr/lib/x86_64-linux-gnu/libamdocl64.so"),
        }
    }

    /// The words before a program's path, for a driver that needs a newer C library than ours.
    pub fn launcher(self) -> Vec<PathBuf> {
        match self {
            Self::Mesa25 | Self::Amd => {
                let libraries = self.library().with_file_name("");
                vec![libraries.join("ld-linux-x86-64.so.2"), "--library-path".into(), libraries]
            }
            _ => Vec::new(),
        }
    }
}
