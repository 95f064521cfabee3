use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::literal::literal;
use crate::steps::RequestSettings;
use crate::{Device, Mode, Program};

pub(crate) type Check =
    Arc<dyn Fn(&Program) -> Result<(), Box<dyn std::error::Error>> + Send + Sync>;

/// Says what to build: a source, with its options and headers. A `&str` converts into a request for
/// that source.
///
/// No file is read and nothing is checked until the request is built.
///
/// ```
/// # use opencl_cache::{Context, Device, ProgramCache, Request};
/// # let folder = tempfile::tempdir()?;
/// # let cache = ProgramCache::builder().dir(folder.path()).build();
/// # let context = Context::new(&[Device::first()?])?;
/// let source = r#"
///     #include "scale.h"
///     kernel void scale(global T *x) { x[get_global_id(0)] *= FACTOR; }
/// "#;
/// let request = Request::source(source)
///     .header("scale.h", "#define FACTOR 3")
///     .define("T", "unsigned int")
///     .options("-cl-fast-relaxed-math");
/// let program = cache.build(&context, request)?;
/// assert_eq!(program.kernel_names(), ["scale"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Request {
    pub(crate) input: Input,
    pub(crate) flags: Vec<Flag>,
    pub(crate) include_dirs: Vec<PathBuf>,
    pub(crate) headers: BTreeMap<String, Vec<u8>>,
    pub(crate) constants: BTreeMap<u32, Vec<u8>>,
    pub(crate) dependencies: Vec<PathBuf>,
    pub(crate) name: Option<String>,
    pub(crate) needs_argument_names: bool,
    pub(crate) needs_exact_answers: bool,
    pub(crate) needs_exact_info: bool,
    pub(crate) is_object: bool,
    pub(crate) settings: RequestSettings,
    pub(crate) check: Option<Check>,
    pub(crate) fallback: Option<Box<Self>>,
}

#[derive(Clone)]
pub(crate) enum Input {
    Source(Vec<u8>),
    File(PathBuf),
    Il(Vec<u8>),
    Link(Vec<Request>),
    /// One binary for each device, or one for all.
    Binary(Arc<Vec<Vec<u8>>>),
}

#[derive(Clone, Debug)]
pub(crate) enum Flag {
    Options(String),
    Define { name: String, value: String },
}

impl Request {
    /// Builds this OpenCL C source. It may be in any encoding that the driver takes.
    pub fn source(source: impl AsRef<[u8]>) -> Self {
        Self::new(Input::Source(source.as_ref().to_vec()))
    }

    /// Builds a source that comes in pieces. They are joined as `clCreateProgramWithSource` joins
    /// them.
    pub fn sources(pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut source = Vec::new();
        for piece in pieces {
            // A compiler skips a byte order mark only at the very start.
            let piece = piece.as_ref();
            let unmarked = piece.strip_prefix(b"\xEF\xBB\xBF").filter(|_| !source.is_empty());
            source.extend_from_slice(unmarked.unwrap_or(piece));
        }
        Self::new(Input::Source(source))
    }

    /// Builds the source in a file. The file's folder is searched for includes.
    pub fn file(path: impl AsRef<Path>) -> Self {
        Self::new(Input::File(path.as_ref().to_owned()))
    }

    /// Builds a SPIR-V module, or a module in another intermediate language that the driver takes.
    ///
    /// ```no_run
    /// # use opencl_cache::Request;
    /// let request = Request::il(std::fs::read("blur.spv")?).specialize(0, 16_u32.to_le_bytes());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn il(module: impl AsRef<[u8]>) -> Self {
        Self::new(Input::Il(module.as_ref().to_vec()))
    }

    /// Loads a binary that the application ships, such as the output of an offline compiler. Every device
    /// gets the same bytes, and the request's [`options`](Self::options) go to the build that follows.
    ///
    /// A worker tries each new binary first, so one that would crash the driver gives
    /// [`Error::BadBinary`](crate::Error::BadBinary), as one that the driver refuses does. The cache keeps
    /// only a record of how the load went, and no copy of the binary.
    pub fn binary(binary: impl AsRef<[u8]>) -> Self {
        Self::binaries(vec![binary.as_ref().to_vec()])
    }

    /// Builds `source` through the cache if this request's [binary](Self::binary) cannot be used, fails
    /// its [check](Self::check) or is [rejected](Program::reject). It is built for the binary's devices,
    /// unless it names its own. It takes no other setting from this request.
    ///
    /// ```
    /// # use opencl_cache::{Context, Device, Origin, ProgramCache, Request};
    /// # let folder = tempfile::tempdir()?;
    /// # let cache = ProgramCache::builder().dir(folder.path()).build();
    /// # let context = Context::new(&[Device::first()?])?;
    /// # let shipped = b"the binary of another driver, which this one does not take";
    /// let request = Request::binary(shipped).or_source("kernel void k() {}");
    /// let program = cache.build(&context, request)?;
    /// if program.report().origin() != Origin::Binary {
    ///     println!("the shipped binary does not fit this driver");
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn or_source(mut self, source: impl Into<Self>) -> Self {
        self.fallback = Some(Box::new(source.into()));
        self
    }

    /// Compiles the parts separately and links them. When one part changes, only that part is
    /// compiled again.
    ///
    /// This request's [`options`](Self::options) go to the linker. Its defines, include folders,
    /// headers and dependencies go to every part.
    ///
    /// ```
    /// # use opencl_cache::{Context, Device, ProgramCache, Request};
    /// # let context = Context::new(&[Device::first()?])?;
    /// # let folder = tempfile::tempdir()?;
    /// # let cache = ProgramCache::builder().dir(folder.path()).build();
    /// let library = "int twice(int x) { return 2 * x; }";
    /// let kernel = "int twice(int); kernel void run(global int *x) { *x = twice(*x); }";
    /// let program = cache.build(&context, Request::link([library, kernel]))?;
    /// assert_eq!(program.kernel_names(), ["run"]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn link(parts: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::new(Input::Link(parts.into_iter().map(Into::into).collect()))
    }

    /// Appends build options, which reach the driver as they are.
    pub fn options(mut self, options: impl Into<String>) -> Self {
        self.flags.push(Flag::Options(options.into()));
        self
    }

    /// Appends `-Dname=value`. The value may hold spaces.
    ///
    /// An `f32` arrives as that very `float`, and an `f64` as that very `double`: `2.0_f32` becomes
    /// `2.0f`. Any other value is written as it displays.
    pub fn define(mut self, name: impl Into<String>, value: impl fmt::Display) -> Self {
        self.flags.push(Flag::Define { name: name.into(), value: literal(&value) });
        self
    }

    /// Adds a folder to search for includes.
    ///
    /// Unlike `-I` in the options, this works with spaces and accents on every driver.
    pub fn include_dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.include_dirs.push(folder.as_ref().to_owned());
        self
    }

    /// Provides the header that `#include "name"` finds, for instance from `include_str!`. It wins over
    /// any file of that name.
    pub fn header(mut self, name: impl Into<String>, text: impl AsRef<[u8]>) -> Self {
        self.headers.insert(name.into(), text.as_ref().to_vec());
        self
    }

    /// Sets a specialization constant of an [`il`](Self::il) request to these bytes.
    pub fn specialize(mut self, id: u32, value: impl AsRef<[u8]>) -> Self {
        self.constants.insert(id, value.as_ref().to_vec());
        self
    }

    /// Declares that the program depends on a file, or on a folder with everything in it.
    ///
    /// A program is not cached if its includes cannot be resolved for certain, or if it uses
    /// `__DATE__`. Declaring a dependency makes it cacheable again: you promise that nothing but
    /// the declared files can change it.
    pub fn depends_on(mut self, path: impl AsRef<Path>) -> Self {
        self.dependencies.push(path.as_ref().to_owned());
        self
    }

    /// Gives the program a name for listings and the log. The name also shows which earlier
    /// build to compare with after the source has changed. Without one, the first kernel does.
    ///
    /// A file is named by its path. The name is not part of the key.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Builds for these devices only. By default the program is built for all of the context's
    /// devices.
    pub fn devices(mut self, devices: impl IntoIterator<Item = impl Into<Device>>) -> Self {
        self.settings.devices = Some(devices.into_iter().map(Into::into).collect());
        self
    }

    /// Asks for the names and types of the kernels' arguments, as the option `-cl-kernel-arg-info`
    /// does. Some drivers give this information only then.
    ///
    /// On a driver whose binaries lose it, a program with this request or that option is always built
    /// from source.
    pub fn needs_argument_names(mut self) -> Self {
        self.needs_argument_names = true;
        self
    }

    /// Insists that the program's raw handle and its kernels answer every [`Query`](crate::Query)
    /// as a source build does. Where a loaded binary would not, the program is built from source.
    ///
    /// This is for code that asks the driver itself. [`Program::info`] has a source build's answers,
    /// and costs no compile.
    pub fn needs_exact_answers(mut self) -> Self {
        self.needs_exact_answers = true;
        self
    }

    /// Insists that [`Program::info`] gives a source build's answers in every case. This is for
    /// code that takes all its answers from there and asks the driver for none, as the layer does.
    ///
    /// A link then compiles all its parts. In return the raw handle may lack argument names, even
    /// with `-cl-kernel-arg-info`.
    #[doc(hidden)]
    pub fn needs_exact_info(mut self) -> Self {
        self.needs_exact_info = true;
        self
    }

    /// Compiles without linking, as `clCompileProgram` does. The program has no kernels, and its
    /// raw handle is for `clLinkProgram`.
    ///
    /// Its [headers](Self::header) reach the driver as embedded headers. As a part of a
    /// [`link`](Self::link), it adds nothing to the link's log. A link with the option `-create-library`
    /// becomes such a part in the same way.
    #[doc(hidden)]
    pub fn compile_only(mut self) -> Self {
        self.is_object = true;
        self
    }

    /// Overrides the cache's mode. `OPENCL_CACHE_MODE=off` still wins.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.settings.mode = Some(mode);
        self
    }

    /// Overrides the cache's [time limit](crate::Builder::timeout).
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.settings.timeout = Some(limit);
        self
    }

    /// Waits for the save however long it takes, as an installer should. By default a slow save is
    /// given up or put off until the compiles have cost as much.
    pub fn wait_for_save(mut self) -> Self {
        self.settings.waits_for_save = true;
        self
    }

    /// Has `check` test every loaded binary before it is used. The cache notices crashes by itself,
    /// but it cannot notice wrong results.
    ///
    /// If `check` fails, the entry is discarded and the program is built from source. `check` gets
    /// a separate program, so its launches leave no trace in the one that is returned.
    ///
    /// ```
    /// # use opencl_cache::{Context, Device, ProgramCache, Request};
    /// # let context = Context::new(&[Device::first()?])?;
    /// # let folder = tempfile::tempdir()?;
    /// # let cache = ProgramCache::builder().dir(folder.path()).build();
    /// let request = Request::source("kernel void self_test() {}").check(|program| {
    ///     let kernel = program.kernel("self_test")?;
    ///     // Launch it, and return an error if the result is wrong.
    ///     Ok(())
    /// });
    /// cache.build(&context, request)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn check(
        mut self,
        check: impl Fn(&Program) -> Result<(), Box<dyn std::error::Error>> + Send + Sync + 'static,
    ) -> Self {
        self.check = Some(Arc::new(check));
        self.settings.has_check = true;
        self
    }

    /// The bytes of source or IL: a guess at how long the compile takes.
    pub(crate) fn size(&self) -> u64 {
        match &self.input {
            Input::Source(bytes) | Input::Il(bytes) => bytes.len() as u64,
            Input::File(path) => path.metadata().map_or(0, |file| file.len()),
            Input::Link(parts) => parts.iter().map(Self::size).sum(),
            Input::Binary(_) => 0,
        }
    }

    pub(crate) fn binaries(binaries: Vec<Vec<u8>>) -> Self {
        Self::new(Input::Binary(binaries.into()))
    }

    pub(crate) fn is_binary(&self) -> bool {
        matches!(self.input, Input::Binary(_))
    }

    fn new(input: Input) -> Self {
        Self {
            input,
            flags: Vec::new(),
            include_dirs: Vec::new(),
            headers: BTreeMap::new(),
            constants: BTreeMap::new(),
            dependencies: Vec::new(),
            name: None,
            needs_argument_names: false,
            needs_exact_answers: false,
            needs_exact_info: false,
            is_object: false,
            settings: RequestSettings::default(),
            check: None,
            fallback: None,
        }
    }
}

impl From<&str> for Request {
    fn from(source: &str) -> Self {
        Self::source(source)
    }
}

impl From<&String> for Request {
    fn from(source: &String) -> Self {
        Self::source(source)
    }
}

impl From<String> for Request {
    fn from(source: String) -> Self {
        Self::new(Input::Source(source.into_bytes()))
    }
}

impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Request");
        match &self.input {
            Input::Source(source) => fields.field("source_length", &source.len()),
            Input::File(path) => fields.field("file", path),
            Input::Il(module) => fields.field("il_length", &module.len()),
            Input::Link(parts) => fields.field("parts", parts),
            Input::Binary(binaries) => fields.field("binaries", &binaries.len()),
        };
        fields.field("name", &self.name).field("flags", &self.flags).finish_non_exhaustive()
    }
}
