//! The interface to what is special about a driver. `tests/drivers/audit.rs` checks the vendors' lists
//! against real drivers, and `docs/key.md` names their other sources.
//!
//! A list is a string of names with spaces between them. A final `*` stands for any ending, except in
//! `forbidding_variables` and in the lists of files to open.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use crate::base::spec::ProgramSpec;
use crate::{Context, Device, Result};

/// What is special about one vendor's driver. A vendor's file fills in the fields that differ from
/// [`PLAIN`] or from [`UNKNOWN`].
pub(crate) struct Vendor {
    // How the driver is recognised.
    /// The first words of the platform's name, or words in its version.
    pub platform: &'static str,
    /// Whether the vendor is this one only for the platform's CPUs.
    pub(super) is_for_cpus: bool,
    /// The file names of the driver's library.
    pub(super) libraries: &'static str,
    /// Nobody has audited which variables and libraries the driver reads, so the key has all that may
    /// be the driver's. `key/variables.rs` has the rule.
    pub has_unknown_code: bool,

    // The driver's settings.
    /// The variables that change the code.
    pub variables: &'static str,
    /// The exceptions from `variables`.
    pub ignored_variables: &'static str,
    /// The variables that bear the vendor's name, but are credentials of its other tools.
    pub credentials: &'static str,
    /// While this variable is set, any other with a name in mixed case may be a switch of the driver's.
    pub debug_switch: &'static str,
    /// The variables that hold build options, and so may name headers.
    pub option_variables: &'static str,
    /// The variables under which the driver reads inputs that we cannot know.
    pub forbidding_variables: &'static str,
    /// The executables, by name, for which the driver compiles in a way of their own.
    pub(super) special_applications: &'static str,

    // Where the compiler looks for headers.
    /// The include folders that the compiler searches unasked, as they are now.
    pub implied_folders: fn() -> Vec<PathBuf>,
    /// The compiler may look for headers in `/usr/include`, as Clang does unless told not to.
    pub searches_system_folders: bool,
    /// The driver's own headers that the compiler looks for in the program's folders first.
    pub implied_headers: &'static [&'static str],
    /// The driver takes the `a.h` in `-DH="a.h"` for a word of its own, and so for a file to compile.
    pub compiles_stray_words: bool,
    /// The folder in which the driver puts the source for a compile, and so looks for headers first.
    pub source_folder: fn() -> Option<PathBuf>,
    /// The macros that only this driver defines.
    pub macros: &'static str,

    // The files that the driver opens by name, so that the dynamic linker does not know of them.
    /// The files that are in the key, together with the libraries that they link to. Adding one makes
    /// every stored entry of the driver a miss.
    pub(super) keyed_files: &'static str,
    /// The files whose digests are not in the key, but are stored in each entry and compared at a
    /// look-up. `VERSION` stands for the version of the driver's library.
    pub(super) unkeyed_files: &'static str,
    /// A configuration file that is read for each program, from the working directory or from beside the
    /// driver. It counts whether it is present or absent.
    pub(super) configuration: &'static str,
    /// The configuration files that are read once, and count only where they exist.
    pub(super) optional_configuration: &'static str,
    /// A compiler that the driver runs as a program, from its own folder or from `PATH`.
    pub(super) compiler_program: &'static str,
    /// The start of the path of a program that the driver runs on SPIR-V.
    pub(super) translator: &'static str,
    /// An option that chooses another language, and the library that compiles that.
    pub(super) front_end: Option<(&'static str, &'static str)>,
    /// The headers and built-in functions that the compiler reads, from the folder of the library
    /// `builtins_owner`. A name that begins with `*` stands for all that end so, and `VERSION` for
    /// that library's major version.
    pub(super) builtins: &'static str,
    pub(super) builtins_owner: &'static str,

    // The driver's binaries.
    /// Whether the given version of the driver is known to keep specialization constants in a binary.
    pub(super) keeps_constants: fn(&str) -> bool,
    /// Says why a binary that was built with the given options must not be cached. The second argument
    /// is whether it is an object. This is asked for a program, and for each part of a link.
    pub(super) loss: fn(&str, bool) -> Option<&'static str>,
    /// The options that the driver takes a null pointer for.
    pub null_options: &'static str,
    /// The option that a link needs for its binary to be right.
    pub link_option: Option<LinkOption>,
    /// The option to add when a loaded binary is built, given the device's extensions. A loaded object is
    /// not built.
    pub(super) load_option: fn(&str) -> Option<&'static str>,
    /// Turns the driver's binary into the one to store.
    pub for_saving: Rewrite,
    /// Turns a stored binary into the one to load.
    pub for_loading: Rewrite,
    /// Whether an application's binary has damage that a worker's trial may survive by chance, or that
    /// shows only at a launch.
    pub is_damaged: fn(&[u8]) -> bool,
    /// For a driver that unpacks binaries into its own cache: the same binary, changed so that its files
    /// mix with no other program's.
    pub isolated: Option<Isolate>,
    /// Makes a binary with all of its code, from one that has just been loaded and asked for its size.
    pub complete: Option<Complete>,
    /// Follows the code that the driver generates at the launches of a binary that it has loaded.
    pub launch_code: fn(&[u8]) -> Option<Box<dyn LaunchCode>>,
    pub machine_code: Option<MachineCode>,

    // The driver's own cache, and the time that it takes.
    /// The variable that moves the driver's own cache, with which a worker gets a *private cache*.
    pub cache_variable: &'static str,
    /// The variables and values that make the driver keep everything in that cache.
    pub cache_switches: &'static [(&'static str, &'static str)],
    /// Empties a private cache before a compile, and says whether it could.
    pub empty_cache: fn(&Path) -> bool,
    /// Whether a second compile from the driver's own cache is better than loading a worker's binary that
    /// cannot be stored.
    pub has_better_cache: fn() -> bool,
    /// Asking for the binary generates all code, and leaves the program unfit for launches, while a
    /// second source build is quick.
    pub saves_slowly: bool,
    pub quick_save: Option<QuickSave>,
    /// Whether the machine code is only in Mesa's cache, which `mesa_cache.rs` carries along.
    pub(super) carries_own_cache: bool,
    /// More workers than this spend longer creating contexts than they gain.
    pub useful_workers: usize,
}

pub(crate) type LinkOption = fn(&ProgramSpec) -> Option<&'static str>;

/// Takes a binary and the options that built it.
type Rewrite = for<'a> fn(&'a [u8], &str) -> Cow<'a, [u8]>;
type Isolate = fn(&[u8]) -> Cow<'_, [u8]>;
type Complete = fn(&[u8], &str) -> Option<Vec<u8>>;

/// Prepares a private cache so that asking for the binary of the last compile is quick. It takes the
/// cache, the kernels' names and the driver's library.
type QuickSave = fn(&Path, &[String], &Path) -> Option<EndQuickSave>;

/// Takes the traces of a quick save out of the binary. `None` if the binary has an unknown format.
pub(crate) type EndQuickSave = Box<dyn Fn(&[u8]) -> Option<Vec<u8>>>;

/// For a driver that must still assemble its own binaries, and can also load what it has assembled.
/// Both functions take a private cache.
pub(crate) struct MachineCode {
    /// The code that the driver has made of a binary since the cache was emptied.
    pub find: fn(&Path, &[u8]) -> Option<Vec<u8>>,
    /// Whether a test kernel gives the same results from such code as from source. An error is the
    /// source build's, and says nothing about that.
    pub test: fn(&Path, &Context, &Device) -> Result<bool>,
}

/// The code that a driver generates for one loaded binary when its kernels are launched.
pub(crate) trait LaunchCode: Send {
    /// Where the driver puts the code.
    fn folder(&self) -> &Path;

    /// The sound files that have appeared since the last call, if any.
    fn take_new(&mut self) -> Option<CodeFiles>;

    /// A stored binary with as many of `new` as it has room for. `None` if that changes nothing, or
    /// if the files were made for another binary.
    fn add(&self, new: &CodeFiles, binary: &[u8], options: &str) -> Option<Vec<u8>>;
}

/// Files of generated code, by their paths in a binary.
pub(crate) struct CodeFiles(pub(super) Vec<(String, Vec<u8>)>);

/// An audited driver about which nothing is special.
pub(super) const PLAIN: Vendor = Vendor {
    platform: "",
    is_for_cpus: false,
    libraries: "",
    has_unknown_code: false,
    variables: "",
    ignored_variables: "",
    credentials: "",
    debug_switch: "",
    option_variables: "",
    forbidding_variables: "",
    special_applications: "",
    implied_folders: Vec::new,
    searches_system_folders: cfg!(unix),
    implied_headers: &[],
    compiles_stray_words: false,
    source_folder: || None,
    macros: "",
    keyed_files: "",
    unkeyed_files: "",
    configuration: "",
    optional_configuration: "",
    compiler_program: "",
    translator: "",
    front_end: None,
    builtins: "",
    builtins_owner: "*",
    keeps_constants: |_| false,
    loss: |_, _| None,
    null_options: "",
    link_option: None,
    load_option: |_| None,
    for_saving: |binary, _| Cow::Borrowed(binary),
    for_loading: |binary, _| Cow::Borrowed(binary),
    is_damaged: |_| false,
    isolated: None,
    complete: None,
    launch_code: |_| None,
    machine_code: None,
    cache_variable: "",
    cache_switches: &[],
    empty_cache: |_| false,
    has_better_cache: || false,
    saves_slowly: false,
    quick_save: None,
    carries_own_cache: false,
    useful_workers: usize::MAX,
};

/// A driver that nobody has audited. Its compiler is likely to be Clang.
pub(super) const UNKNOWN: Vendor = Vendor {
    has_unknown_code: true,
    implied_headers: CLANG_HEADERS,
    implied_folders: clang_folders,
    ..PLAIN
};

pub(super) const CLANG_HEADERS: &[&str] = &["opencl-c-base.h", "opencl-c.h"];

/// The include folders that Clang takes from the environment when it runs as a command does.
pub(super) fn clang_folders() -> Vec<PathBuf> {
    let lists = ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"].map(std::env::var_os);
    lists.iter().flatten().flat_map(std::env::split_paths).collect()
}
