//! What a request comes to.

use super::compiled::Compiled;
use crate::Report;
use crate::cl::ProgramHandle;
use crate::crash::CrashKeys;

pub(crate) struct Built {
    pub body: Body,
    pub report: Report,
}

pub(crate) enum Body {
    Compiled(Compiled),
    Loaded(Loaded),
}

pub(crate) struct Loaded {
    pub handle: ProgramHandle,
    /// In the order of the source build.
    pub kernel_names: Vec<String>,
    /// Whom a later failure of this program counts against.
    pub keys: Vec<CrashKeys>,
    pub loses_argument_names: bool,
    /// Whether this process has created each kernel once, which is part of the load.
    pub has_created_kernels: bool,
}
