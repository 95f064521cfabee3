use std::fmt;

/// Declares [`ReasonKind`] together with its names, so that the two cannot drift apart.
macro_rules! reason_kinds {
    ($($(#[$doc:meta])* $kind:ident = $number:literal $name:literal,)*) => {
        /// The kind of a [`Reason`], for code to match on and for statistics.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum ReasonKind {
            $($(#[$doc])* $kind,)*
        }

        impl ReasonKind {
            pub(crate) fn number(self) -> usize {
                match self {
                    $(Self::$kind => $number,)*
                }
            }

            /// A number that has no kind of its own counts as the plainest.
            pub(crate) fn with_number(number: usize) -> Self {
                match number {
                    $($number => Self::$kind,)*
                    _ => Self::NotCached,
                }
            }

            /// A name that never changes, such as `header-changed`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

// The numbers are places in the statistics on disk, so none may be given again, 13 included.
reason_kinds! {
    /// There is no entry, and no earlier build to compare with.
    NotCached = 0 "not-cached",
    /// The source or IL differs from the last build's.
    SourceChanged = 1 "source-changed",
    /// A header or a declared dependency differs from the last build's.
    HeaderChanged = 2 "header-changed",
    /// The options, specialization constants or salt differ from the last build's.
    OptionsChanged = 3 "options-changed",
    /// The device, its driver or the driver's environment differs from the last build's.
    DriverChanged = 4 "driver-changed",
    /// The entry failed its own checks.
    Damaged = 5 "damaged",
    /// The driver or the application refused the binary, or the driver's replies made no sense.
    Rejected = 6 "rejected",
    /// The driver crashed or hung, or the process was interrupted.
    Crashed = 7 "crashed",
    /// Earlier failures forbid the step for now.
    Verdict = 8 "verdict",
    /// An input cannot be known for certain.
    Uncacheable = 9 "uncacheable",
    /// The request needs argument names, which this driver's binaries lose.
    ArgumentNames = 10 "argument-names",
    /// The mode, or another setting, says so.
    Setting = 11 "setting",
    /// The cache's folder cannot be used.
    Storage = 12 "storage",
    /// OpenCL cannot mix source and binaries, and another of the devices has no binary.
    OtherDevice = 14 "other-device",
    /// The request needs exact answers, which this driver does not give after a load.
    ExactAnswers = 15 "exact-answers",
    /// The working directory, or another place where headers are looked for, differs from the last
    /// build's.
    FoldersChanged = 16 "folders-changed",
    /// Saving would take longer than it is worth so far.
    SlowSave = 17 "slow-save",
}

/// Why a program was compiled, or was not saved. It displays as a short phrase, such as
/// `common.h changed`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    kind: ReasonKind,
    text: String,
}

impl Reason {
    pub(crate) fn new(kind: ReasonKind, text: impl ToString) -> Self {
        Self { kind, text: text.to_string() }
    }

    /// The kind, for code to match on. The wording may change between releases.
    pub fn kind(&self) -> ReasonKind {
        self.kind
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
