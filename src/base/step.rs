//! The risky steps of a build, and what can come of them short of a crash.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::reason::{Reason, ReasonKind};

/// A group of calls in which drivers are known to kill a process. The order is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Step {
    Load,
    Save,
    Compile,
    /// The application's own test of a loaded program. It is counted apart from `Load`, because a
    /// load that goes well says nothing about wrong results.
    Check,
}

/// The process that takes a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Application,
    Worker,
}

impl Step {
    pub fn name(self) -> &'static str {
        match self {
            Self::Load => "load",
            Self::Save => "save",
            Self::Compile => "compile",
            Self::Check => "check",
        }
    }

    pub fn activity(self) -> &'static str {
        match self {
            Self::Load => "loading a binary",
            Self::Save => "saving a binary",
            Self::Compile => "compiling",
            Self::Check => "checking a binary",
        }
    }
}

/// A compile that has succeeded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Compilation {
    pub time: Duration,
    pub kernels: usize,
    /// Why the request's inputs may not be those that were compiled. No save follows then.
    pub doubt: Option<String>,
    /// An option that another layer has added, for which the key does not stand.
    pub added_option: Option<String>,
}

/// Why there is no binary.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum SaveError {
    /// The driver refused this step, or gave a reply that makes no sense.
    Refused(Step, Refusal),
    /// A quick save has met a format from which it cannot remove its traces.
    UnknownFormat,
    /// The driver's machine code has failed its test.
    FailedTest,
}

/// How a step has failed without a crash. A record keeps the text.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("failed: {0}")]
    Error(String),
    #[error("gave other kernels than the source build")]
    OtherKernels,
    /// The kernel of this name takes other arguments or another work-group size.
    #[error("gave another {0} than the source build")]
    OtherSignature(String),
    #[error(
        "gave kernels that describe themselves otherwise than those of the driver's own binary"
    )]
    OtherAnswers,
    #[error("gave an object that does not link")]
    ObjectDoesNotLink,
}

impl Refusal {
    pub fn of(error: impl ToString) -> Self {
        Self::Error(error.to_string())
    }

    pub fn reason(&self, step: Step) -> Reason {
        Reason::new(ReasonKind::Rejected, format!("{} {self}", step.activity()))
    }
}
