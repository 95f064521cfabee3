//! The steps of a build: look up, compile, link, save and load. Each does what it is told, in the
//! application or in a worker, and `policy` decides which comes next.

pub(crate) mod compile;
mod compiled;
mod context;
pub(crate) mod derive;
pub(crate) mod drivers_cache;
mod launch_code;
pub(crate) mod link;
pub(crate) mod load;
pub(crate) mod lookup;
mod migration;
mod miss_reason;
mod monitor;
pub(crate) mod own_binary;
mod prepared;
pub(crate) mod recipes;
pub(crate) mod rehearsal;
pub(crate) mod save;
mod settings;
mod shared;
mod staging;
mod timer;

pub(crate) use self::compiled::{CompileArgs, Compiled};
pub(crate) use self::context::{InWorker, RequestContext};
pub(crate) use self::launch_code::{LaunchWatch, add_launch_code};
pub(crate) use self::prepared::{Prepared, RequestSettings};
pub(crate) use self::settings::Settings;
pub(crate) use self::shared::Shared;
pub(crate) use self::staging::without_own_defines;
