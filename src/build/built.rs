//! What a request comes to.

use super::compiled::Compiled;
use super::late_saves::LateSaves;
use super::policy::FollowUp;
use crate::Report;
use crate::cl::ProgramHandle;
use crate::crash::CrashKeys;
use crate::query::Differences;

pub(crate) struct Built {
    pub body: Body,
    pub report: Report,
    /// Each with its target.
    pub follow_ups: Vec<(usize, FollowUp)>,
    pub late_saves: LateSaves,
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
    pub differences: Differences,
    /// Each target's stored answers, still encoded. Empty where there are none.
    pub answers: Vec<Vec<u8>>,
    /// Whether this process has created each kernel once, which is part of the load.
    pub has_created_kernels: bool,
}
