use std::fmt;
use std::time::Duration;

use crate::base::query::Differences;
use crate::{Device, Origin, Query, Reason, ReasonKind, SaveStatus};

/// Says where a [`Program`](crate::Program) came from, and why. It displays as one line, such as
/// `loaded from disk in 2.4 ms (compiling took 1.04 s)`.
///
/// A build is a *hit* if it needed no compile, and a *miss* otherwise.
///
/// ```
/// # use opencl_cache::{Context, Device, Origin, ProgramCache};
/// # let context = Context::new(&[Device::first()?])?;
/// # let folder = tempfile::tempdir()?;
/// # let cache = ProgramCache::builder().dir(folder.path()).build();
/// let source = "kernel void zero(global int *out) { *out = 0; }";
/// let cold = cache.build(&context, source)?;
/// assert_eq!(cold.report().origin(), Origin::Source);
/// assert_eq!(cold.report().reason().unwrap().to_string(), "not in the cache");
///
/// let warm = cache.build(&context, source)?;
/// assert_eq!(warm.report().origin(), Origin::Disk);
/// println!("saved {:?}", warm.report().time_saved());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Report {
    /// Each device's report. There is at least one.
    pub(crate) devices: Vec<DeviceReport>,
    pub(crate) elapsed: Duration,
    pub(crate) compile_time: Duration,
    pub(crate) differences: Differences,
    pub(crate) is_native_code: bool,
    pub(crate) is_compiled_ahead: bool,
    pub(crate) had_canaries: bool,
    pub(crate) has_fatal_binaries: bool,
}

impl Report {
    /// Where the program came from: [`Origin::Source`] if any device needed a compile.
    pub fn origin(&self) -> Origin {
        self.most_telling().origin
    }

    /// Why a compile was needed. `None` on a hit.
    pub fn reason(&self) -> Option<&Reason> {
        self.most_telling().reason()
    }

    /// What became of the compiled binary. `None` on a hit.
    pub fn save_status(&self) -> Option<&SaveStatus> {
        self.most_telling().save_status()
    }

    /// The compiler's warnings, replayed on a hit. [`devices`](Self::devices) has them per device.
    pub fn build_log(&self) -> &str {
        self.most_telling().build_log()
    }

    /// The same facts for each device, in the order of the request's or the context's devices.
    pub fn devices(&self) -> &[DeviceReport] {
        &self.devices
    }

    /// How long the whole call took. On a miss that includes the save.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// How long the compile took, without the save. On a hit this is the time of the earlier
    /// compile.
    pub fn compile_time(&self) -> Duration {
        self.compile_time
    }

    /// The compile time that this call did not have to spend.
    pub fn time_saved(&self) -> Duration {
        self.compile_time.saturating_sub(self.elapsed)
    }

    /// The queries that this program's raw handle, or a kernel of it, answers otherwise than a
    /// source build. [`Program::info`](crate::Program::info) has the source build's answers, and
    /// [`Request::needs_exact_answers`](crate::Request::needs_exact_answers) insists on them.
    ///
    /// It names all queries where there is nothing to compare with, as for a link of loaded parts. No
    /// loaded program has a source or a build log, so those two are not among the queries.
    pub fn differing_queries(&self) -> Vec<Query> {
        self.differences.queries()
    }

    /// Whether the program was loaded as NVIDIA's [machine code](crate::Builder::native_code).
    pub fn is_native_code(&self) -> bool {
        self.is_native_code
    }

    /// Whether a crash during this call would have been remembered by the next start. That needs a
    /// writable folder with working file locks.
    pub fn had_canaries(&self) -> bool {
        self.had_canaries
    }

    /// Whether a worker has died or hung in asking the driver for this program's binaries.
    #[doc(hidden)]
    pub fn has_fatal_binaries(&self) -> bool {
        self.has_fatal_binaries
    }

    fn most_telling(&self) -> &DeviceReport {
        let has_own_reason = |device: &&DeviceReport| {
            device.reason().is_some_and(|reason| reason.kind() != ReasonKind::OtherDevice)
        };
        self.devices.iter().find(has_own_reason).unwrap_or(&self.devices[0])
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let elapsed = Span(self.elapsed);
        match self.origin() {
            Origin::Source if self.is_compiled_ahead => {
                write!(f, "compiled ahead in {}", Span(self.compile_time))?
            }
            // A link's time includes that of the parts which it has loaded.
            Origin::Source => {
                write!(f, "compiled in {}", Span(self.compile_time.min(self.elapsed)))?
            }
            Origin::Disk => write!(f, "loaded from disk in {elapsed}")?,
            Origin::Prebuilt => write!(f, "loaded from a prebuilt cache in {elapsed}")?,
            Origin::Remote => write!(f, "loaded from the remote store in {elapsed}")?,
            Origin::Binary => write!(f, "loaded from the application's binary in {elapsed}")?,
        }
        match self.reason() {
            Some(reason) => write!(f, " ({reason})")?,
            None if self.origin() == Origin::Binary => {}
            None => write!(f, " (compiling took {})", Span(self.compile_time))?,
        }
        match self.save_status() {
            Some(SaveStatus::Saved) => f.write_str(", and saved")?,
            Some(SaveStatus::NotSaved { reason }) if Some(reason) != self.reason() => {
                write!(f, ", not saved ({reason})")?;
            }
            _ => {}
        }
        if self.is_native_code {
            f.write_str(", as machine code")?;
        }
        if self.differences.loses_argument_names {
            f.write_str(", without argument names")?;
        }
        let is_by_choice = self.reason().is_some_and(|why| why.kind() == ReasonKind::Setting);
        if !self.had_canaries && !is_by_choice {
            f.write_str(", without canaries")?;
        }
        if self.origin() == Origin::Source {
            write!(f, "; ready after {elapsed}")?;
        }
        Ok(())
    }
}

/// Says what a [`Report`] says, for one device.
#[derive(Clone, Debug)]
pub struct DeviceReport {
    pub(crate) device: Device,
    pub(crate) origin: Origin,
    pub(crate) reason: Option<Reason>,
    pub(crate) save_status: Option<SaveStatus>,
    pub(crate) build_log: String,
}

impl DeviceReport {
    /// The device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Where the device's code came from.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// Why the device needed a compile. `None` on a hit.
    pub fn reason(&self) -> Option<&Reason> {
        self.reason.as_ref()
    }

    /// What became of the device's compiled binary. `None` on a hit.
    pub fn save_status(&self) -> Option<&SaveStatus> {
        self.save_status.as_ref()
    }

    /// The warnings of the device's compiler, replayed on a hit.
    pub fn build_log(&self) -> &str {
        // Some drivers write an empty line where they have nothing to say.
        if self.build_log.trim().is_empty() { "" } else { &self.build_log }
    }
}

/// A duration to about three figures.
struct Span(Duration);

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs_f64() {
            seconds @ 1.0.. => write!(f, "{seconds:.2} s"),
            seconds @ 0.1.. => write!(f, "{:.0} ms", seconds * 1e3),
            seconds => write!(f, "{:.1} ms", seconds * 1e3),
        }
    }
}
