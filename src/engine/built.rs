//! What a request comes to.

use super::report::Report;
use crate::base::keys::CrashKeys;
use crate::base::query::Differences;
use crate::cl::ProgramHandle;
use crate::steps::{Compiled, LaunchWatch};

pub(crate) struct Built {
    pub body: Body,
    pub report: Report,
    /// The targets whose slow saves have been put off.
    pub put_off: Vec<usize>,
}

pub(crate) enum Body {
    Compiled(Compiled),
    Loaded(Loaded),
}

pub(crate) struct Loaded {
    /// The watches are dropped before the handle, with which the driver may delete the code.
    pub launch_code: Vec<LaunchWatch>,
    pub handle: ProgramHandle,
    /// The kernels' names, in the order of the source build.
    pub kernel_names: Vec<String>,
    /// Whom a later failure of this program counts against.
    pub keys: Vec<CrashKeys>,
    pub differences: Differences,
    /// Each target's stored answers, still encoded. Empty where there are none.
    pub answers: Vec<Vec<u8>>,
    /// Each device's binary, where no entry may have it, or where the program is an object. A driver may
    /// give none for an object that it has loaded.
    pub binaries: Vec<Vec<u8>>,
    /// Whether this process has created each kernel once, which is part of the load.
    pub has_created_kernels: bool,
}

impl Body {
    /// The kernels' names, in the order of the source build.
    pub fn kernel_names(&self) -> &[String] {
        match self {
            Self::Compiled(compiled) => &compiled.kernel_names,
            Self::Loaded(loaded) => &loaded.kernel_names,
        }
    }
}
