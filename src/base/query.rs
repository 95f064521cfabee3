//! The raw queries whose answers are stored with each entry.

use serde::{Deserialize, Serialize};

/// What a query is asked of, and so which OpenCL function takes it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Subject {
    Program,
    Build,
    Kernel,
    WorkGroup,
    Argument,
}

/// Declares [`Query`] together with its subjects, names and numbers.
macro_rules! queries {
    ($($query:ident = $subject:ident $name:literal $number:literal,)*) => {
        /// A query that OpenCL answers about a built program, a kernel or an argument.
        ///
        /// [`Report::differing_queries`](crate::Report::differing_queries) names those that a
        /// driver answers differently after a load.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Query {
            $(#[doc = concat!("`", $name, "`")] $query,)*
        }

        impl Query {
            pub(crate) const ALL: &[Self] = &[$(Self::$query),*];

            /// OpenCL's name for the query, such as `CL_KERNEL_ARG_NAME`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$query => $name,)*
                }
            }

            /// The value of OpenCL's constant of that name.
            pub fn number(self) -> u32 {
                match self {
                    $(Self::$query => $number,)*
                }
            }

            pub(crate) fn subject(self) -> Subject {
                match self {
                    $(Self::$query => Subject::$subject,)*
                }
            }
        }
    };
}

// Records on disk have one bit for each, in this order: add new queries at the end.
queries! {
    KernelCount = Program "CL_PROGRAM_NUM_KERNELS" 0x1167,
    KernelNames = Program "CL_PROGRAM_KERNEL_NAMES" 0x1168,
    HasConstructors = Program "CL_PROGRAM_SCOPE_GLOBAL_CTORS_PRESENT" 0x116A,
    HasDestructors = Program "CL_PROGRAM_SCOPE_GLOBAL_DTORS_PRESENT" 0x116B,
    BuildOptions = Build "CL_PROGRAM_BUILD_OPTIONS" 0x1182,
    BinaryType = Build "CL_PROGRAM_BINARY_TYPE" 0x1184,
    GlobalVariableSize = Build "CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE" 0x1185,
    ArgumentCount = Kernel "CL_KERNEL_NUM_ARGS" 0x1191,
    Attributes = Kernel "CL_KERNEL_ATTRIBUTES" 0x1195,
    WorkGroupSize = WorkGroup "CL_KERNEL_WORK_GROUP_SIZE" 0x11B0,
    RequiredWorkGroupSize = WorkGroup "CL_KERNEL_COMPILE_WORK_GROUP_SIZE" 0x11B1,
    LocalMemorySize = WorkGroup "CL_KERNEL_LOCAL_MEM_SIZE" 0x11B2,
    PreferredWorkGroupMultiple = WorkGroup "CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE" 0x11B3,
    PrivateMemorySize = WorkGroup "CL_KERNEL_PRIVATE_MEM_SIZE" 0x11B4,
    AddressQualifier = Argument "CL_KERNEL_ARG_ADDRESS_QUALIFIER" 0x1196,
    AccessQualifier = Argument "CL_KERNEL_ARG_ACCESS_QUALIFIER" 0x1197,
    TypeName = Argument "CL_KERNEL_ARG_TYPE_NAME" 0x1198,
    TypeQualifier = Argument "CL_KERNEL_ARG_TYPE_QUALIFIER" 0x1199,
    ArgumentName = Argument "CL_KERNEL_ARG_NAME" 0x119A,
}

/// How a loaded program's answers differ from the source build's. It is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Differences {
    /// One bit for each [`Query`].
    queries: u64,
    pub loses_argument_names: bool,
    /// The source build's answers are not known, so any query may differ.
    pub are_unknown: bool,
}

impl Differences {
    /// No differences, or unknown ones.
    pub fn unknown_if(are_unknown: bool) -> Self {
        Self { are_unknown, ..Self::default() }
    }

    pub fn add(&mut self, query: Query) {
        self.queries |= 1 << query as u32;
    }

    /// Whether `other` has each of these differences too.
    pub fn are_among(self, other: Self) -> bool {
        self.queries & !other.queries == 0
            && self.loses_argument_names <= other.loses_argument_names
            && self.are_unknown <= other.are_unknown
    }

    pub fn queries(self) -> Vec<Query> {
        let differs = |&query: &Query| self.are_unknown || self.queries & (1 << query as u32) != 0;
        Query::ALL.iter().copied().filter(differs).collect()
    }
}
