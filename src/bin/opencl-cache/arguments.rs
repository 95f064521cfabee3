use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{ArgAction, Args, Parser, Subcommand};
use clap_complete::Shell;

use crate::requests::Requests;

/// Build OpenCL programs through the cache, and look after it.
#[derive(Parser)]
#[command(
    name = "opencl-cache",
    version,
    after_help = "\
Examples:
  opencl-cache run -- ./my-program --its-option
  opencl-cache build kernels/*.cl -D TILE=16 --options=-cl-fast-relaxed-math
  opencl-cache explain kernels/blur.cl -D TILE=32
  opencl-cache bundle --output kernels.bundle
  opencl-cache warm

Settings:
  OPENCL_CACHE_DIR, _MODE, _MAX_SIZE, _TIMEOUT, _WORKER, _PREBUILT, _NATIVE, _RECIPES, _REMOTE and _LAYER

Exit status: 0 done, 1 could not be done, 2 wrong usage; `run` has that of its command"
)]
pub struct Arguments {
    #[command(subcommand)]
    pub verb: Verb,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Print one JSON object a line
    #[arg(long, global = true)]
    pub json: bool,
    /// Show the log: misses, and given twice, hits as well
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
    /// The cache's folder, instead of OPENCL_CACHE_DIR or the default
    #[arg(long, global = true, value_name = "FOLDER")]
    pub dir: Option<PathBuf>,
    /// An application's own part of the folder
    #[arg(long, global = true, value_name = "NAME")]
    pub namespace: Option<String>,
    /// Use the folder even if other users can write to it
    #[arg(long, global = true)]
    pub shared: bool,
}

#[derive(Subcommand)]
pub enum Verb {
    /// Run any program, unchanged, with its OpenCL builds cached
    #[command(after_help = "Example:\n  opencl-cache run --report -- clpeak --compute-sp")]
    Run {
        /// End with one line for each OpenCL program, on standard error
        #[arg(long)]
        report: bool,
        /// The program to run, and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Print the settings that `run` makes, as lines for a shell
    #[command(after_help = "Example:\n  eval \"$(opencl-cache env)\"")]
    Env,
    /// Build each file as one program, and keep its binary
    #[command(after_help = "\
Examples:
  opencl-cache build *.cl -D TILE=16 --include-dir common --device nvidia
  opencl-cache build blur.cl --as ocl-src -D TILE=16 --require-saved")]
    Build {
        #[command(flatten)]
        programs: Programs,
        /// How many to build at once [default: by cores and memory]
        #[arg(long, short, value_name = "N")]
        jobs: Option<NonZero<usize>>,
        /// Start no worker processes
        #[arg(long)]
        in_process: bool,
        /// Fail if the next build of a program would not find it
        #[arg(long)]
        require_saved: bool,
    },
    /// Build what was used lately, or what bundles of sources hold, for today's drivers
    #[command(after_help = "\
Examples:
  opencl-cache warm
  opencl-cache warm kernels.bundle --device nvidia")]
    Warm {
        /// Bundles that were made with --sources [default: the recipes in this cache]
        bundles: Vec<PathBuf>,
        /// A number from `devices`, part of a name, or all [default: those of each recipe's vendor]
        #[arg(long, value_name = "N|NAME|all")]
        device: Option<String>,
    },
    /// Say whether a build would hit, and if not, why; it changes nothing
    #[command(after_help = "Example:\n  opencl-cache explain blur.cl -D TILE=32")]
    Explain(Programs),
    /// List the OpenCL devices
    #[command(after_help = "Example:\n  opencl-cache devices --json")]
    Devices,
    /// List the entries of the cache, the most recently used first, or those of a bundle
    #[command(after_help = "\
Examples:
  opencl-cache list --namespace my-app
  opencl-cache list kernels.bundle")]
    List {
        /// A bundle to list instead of the cache
        bundle: Option<PathBuf>,
    },
    /// List the verdicts, which ban a step after the driver has failed in it
    #[command(after_help = "Example:\n  opencl-cache verdicts --json")]
    Verdicts,
    /// Show size, hits, misses by reason and time saved
    #[command(after_help = "Example:\n  opencl-cache stats --json")]
    Stats,
    /// Check every entry, and remove the cache's damaged ones; the exit status is 1 if any is damaged
    #[command(
        after_help = "Examples:\n  opencl-cache verify\n  opencl-cache verify kernels.bundle"
    )]
    Verify {
        /// A bundle to check instead of the cache. It is not changed
        bundle: Option<PathBuf>,
    },
    /// Remove the least recently used entries, and what killed builds left
    #[command(after_help = "Example:\n  opencl-cache prune --older-than 30d --max-size 200M")]
    Prune {
        /// Shrink to this size [default: the cache's limit]
        #[arg(long, value_name = "SIZE")]
        max_size: Option<ByteSize>,
        /// Remove what has not been used for this long
        #[arg(long, value_name = "AGE", value_parser = humantime::parse_duration)]
        older_than: Option<Duration>,
    },
    /// Remove all entries, recipes, verdicts and statistics, and what killed builds left
    #[command(after_help = "Example:\n  opencl-cache clear")]
    Clear,
    /// Forget all verdicts, so that what crashed is tried again
    #[command(after_help = "Example:\n  opencl-cache retry")]
    Retry,
    /// Pack the cache into one read-only file, or merge bundles
    #[command(after_help = "\
Examples:
  opencl-cache bundle --output kernels.bundle
  opencl-cache bundle --output all.bundle nvidia.bundle amd.bundle")]
    Bundle {
        /// The bundle to write
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
        /// Add the recipes, which hold the source, so that the bundle serves any driver
        #[arg(long)]
        sources: bool,
        /// Bundles and cache folders to merge [default: this cache]
        inputs: Vec<PathBuf>,
    },
    /// Print the script with which a shell completes this tool's arguments
    #[command(after_help = "Example:\n  source <(opencl-cache completions bash)")]
    Completions {
        /// The shell that is to read the script
        shell: Shell,
    },
    /// Make a key pair for the remote store, and print the public key
    #[cfg(feature = "remote")]
    #[command(after_help = "Example:\n  opencl-cache keygen farm-1 --output farm-1.key")]
    Keygen {
        /// A name by which people tell keys apart
        name: String,
        /// The new file for the signing key
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
    },
    /// Sign and upload the entries that the remote store lacks
    #[cfg(feature = "remote")]
    #[command(after_help = "\
Example:
  OPENCL_CACHE_REMOTE=redis://cache.farm.example \\
  OPENCL_CACHE_REMOTE_SIGNING_KEY_FILE=farm-1.key opencl-cache push")]
    Push,
}

#[derive(Args)]
pub struct Programs {
    #[command(flatten)]
    pub requests: Requests,
    /// A number from `devices`, part of a device's or platform's name, or all [default: the first]
    #[arg(long, value_name = "N|NAME|all")]
    pub device: Option<String>,
}
