//! Building what the recipes name, for today's drivers.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::batch::in_parallel;
use crate::base::digest::Digest;
use crate::base::spec::Code;
use crate::driver::Driver;
use crate::engine;
use crate::steps::Shared;
use crate::store::{Prebuilt, Recipe};
use crate::worker::useful_jobs;
use crate::{Device, Error, Mode, ProgramCache, Result};

/// A recipe in the folder is replayed if it was used within this time.
const LATELY: Duration = Duration::from_secs(30 * 24 * 3600);

/// Says what [`ProgramCache::warm_with`] is to build, and for which devices.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct WarmOptions {
    bundles: Vec<PathBuf>,
    devices: Option<Vec<Device>>,
}

impl WarmOptions {
    /// Chooses what [`ProgramCache::warm`] does.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the recipes of a [bundle with sources](crate::Bundle::sources), and not those in the folder. It
    /// may be called several times. If this machine has no device of a recipe's vendor, all are used.
    pub fn bundle(mut self, path: impl AsRef<Path>) -> Self {
        self.bundles.push(path.as_ref().to_owned());
        self
    }

    /// Builds every recipe for these devices, whichever vendor it was used with.
    pub fn devices(mut self, devices: impl IntoIterator<Item = impl Into<Device>>) -> Self {
        self.devices = Some(devices.into_iter().map(Into::into).collect());
        self
    }
}

/// What [`ProgramCache::warm`] has made of one recipe on one device.
#[derive(Debug)]
pub struct Replay {
    name: String,
    device: Option<Device>,
    /// Whether the entry took a compile.
    outcome: Result<bool>,
}

impl Replay {
    /// The program's name or file, or else its first kernel or the id of its recipe.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The device, or `None` if the recipe cannot be read or has no device here.
    pub fn device(&self) -> Option<&Device> {
        self.device.as_ref()
    }

    /// Whether the program was compiled and saved. It is false if it was cached already, or has an error.
    pub fn was_compiled(&self) -> bool {
        matches!(self.outcome, Ok(true))
    }

    /// Why the program has no entry.
    pub fn error(&self) -> Option<&Error> {
        self.outcome.as_ref().err()
    }
}

/// A recipe is read again when its turn comes, so that they are not all in memory at once.
struct Job<'a> {
    id: Digest,
    bundle: Option<&'a Prebuilt>,
    driver: &'static Driver,
    size: usize,
}

impl ProgramCache {
    /// Builds the programs that were used in the last 30 days for today's drivers, in parallel, as after a
    /// driver update. Each is built from its [recipe](crate::Builder::recipes), for the devices of the vendors that
    /// it was used with. What is cached is skipped, and one failure does not stop the rest.
    ///
    /// With a worker, each request gets its own working directory again. Without one it gets this process's.
    ///
    /// ```
    /// # use opencl_cache::{Context, Device, ProgramCache};
    /// # let folder = tempfile::tempdir()?;
    /// # let cache = ProgramCache::builder().dir(folder.path()).build();
    /// # let context = Context::new(&[Device::first()?])?;
    /// cache.build(&context, "kernel void k() {}")?;
    /// for replay in cache.warm()? {
    ///     assert!(replay.error().is_none(), "{} has no entry", replay.name());
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// The folder cannot be used, the mode saves nothing, or there is no device.
    pub fn warm(&self) -> Result<Vec<Replay>> {
        self.warm_with(&WarmOptions::new(), |_, _| {})
    }

    /// Does the same as [`warm`](Self::warm) with other recipes or devices. After each replay it calls
    /// `progress` on this thread, with the number of those that are done and of all.
    ///
    /// # Errors
    /// As for `warm`, or a bundle cannot be read or has no recipes.
    pub fn warm_with(
        &self,
        options: &WarmOptions,
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Vec<Replay>> {
        if matches!(self.mode(), Mode::Off | Mode::ReadOnly) {
            return Err(Error::invalid(format!(
                "nothing can be saved in the mode {}",
                self.mode()
            )));
        }
        let bundles: Vec<_> = options.bundles.iter().cloned().map(Prebuilt::Path).collect();
        let recipes = self.list_recipes(&bundles)?;
        if recipes.is_empty() {
            return Ok(Vec::new());
        }
        let drivers = distinct_drivers(&options.devices.clone().map_or_else(Device::all, Ok)?);

        let (mut jobs, mut replays) = (Vec::new(), Vec::new());
        for (id, bundle) in recipes {
            let recipe = self.read_recipe(id, bundle);
            let chosen =
                recipe.as_ref().map_err(Error::clone).and_then(|recipe| match options.devices {
                    Some(_) => Ok(drivers.clone()),
                    None => choose_drivers(recipe, &drivers, bundle.is_some()),
                });
            let size = recipe.as_ref().map_or(0, size_of_source);
            match chosen {
                Ok(chosen) => {
                    jobs.extend(chosen.into_iter().map(|driver| Job { id, bundle, driver, size }))
                }
                Err(error) => replays.push(Replay {
                    name: name_of(id, recipe.ok()),
                    device: None,
                    outcome: Err(error),
                }),
            }
        }
        // The largest program goes first, so that it does not run alone at the end.
        jobs.sort_by_key(|job| std::cmp::Reverse(job.size));
        let total = jobs.len() + replays.len();
        let at_once = jobs.iter().map(|job| useful_jobs(&self.shared.settings, job.driver)).min();
        progress(replays.len(), total);
        in_parallel(
            jobs,
            at_once.unwrap_or(1).min(total),
            |job| self.replay(&job),
            |replay| {
                replays.push(replay);
                progress(replays.len(), total);
            },
        );
        replays.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(replays)
    }

    fn list_recipes<'a>(
        &self,
        bundles: &'a [Prebuilt],
    ) -> Result<Vec<(Digest, Option<&'a Prebuilt>)>> {
        let dir = self.shared.dir()?;
        if bundles.is_empty() {
            let ids = dir.recipe_ids(SystemTime::now().checked_sub(LATELY).unwrap_or(UNIX_EPOCH));
            // Others could have put recipes into a shared folder, and this cache keeps none there.
            return Ok(ids.into_iter().filter(|_| !dir.is_shared).map(|id| (id, None)).collect());
        }
        let mut recipes = Vec::new();
        for bundle in bundles {
            bundle.check_trust(self.shared.settings.allows_shared_dir)?;
            let ids = bundle.recipe_ids()?;
            if ids.is_empty() {
                let name = bundle.name();
                return Err(Error::invalid(format!(
                    "{name} has no recipes; make it with `bundle --sources`"
                )));
            }
            recipes.extend(ids.into_iter().map(|id| (id, Some(bundle))));
        }
        Ok(recipes)
    }

    fn read_recipe(&self, id: Digest, bundle: Option<&Prebuilt>) -> Result<Recipe> {
        let found = match bundle {
            Some(bundle) => bundle.recipe(id)?,
            None => self.shared.dir()?.recipe(id)?,
        };
        found.ok_or_else(|| Error::unavailable("its recipe has been removed"))
    }

    fn replay(&self, job: &Job<'_>) -> Replay {
        let recipe = self.read_recipe(job.id, job.bundle);
        let outcome = recipe.as_ref().map_err(Error::clone).and_then(|recipe| {
            let settings = &self.shared.settings;
            let shared = match settings.key_settings() == recipe.settings {
                true => Arc::clone(&self.shared),
                false => {
                    Shared::new(settings.clone().with_key_settings(recipe.settings.clone())).into()
                }
            };
            engine::replay(&shared, recipe, job.driver)
        });
        Replay {
            name: name_of(job.id, recipe.ok()),
            device: Some(job.driver.device.clone()),
            outcome,
        }
    }
}

/// Equal devices share their entries.
fn distinct_drivers(devices: &[Device]) -> Vec<&'static Driver> {
    let mut drivers = Vec::<&Driver>::new();
    for driver in devices.iter().flat_map(Driver::of) {
        let digests = |driver: &'static Driver| driver.facts.iter().map(|fact| fact.digest);
        if !drivers.iter().any(|known| digests(known).eq(digests(driver))) {
            drivers.push(driver);
        }
    }
    drivers
}

fn choose_drivers(
    recipe: &Recipe,
    drivers: &[&'static Driver],
    takes_any: bool,
) -> Result<Vec<&'static Driver>> {
    let vendors = &recipe.trail.vendors;
    let own: Vec<_> =
        drivers.iter().copied().filter(|driver| vendors.contains(&driver.vendor_name())).collect();
    match (own.is_empty(), takes_any) {
        (false, _) => Ok(own),
        (true, true) => Ok(drivers.to_vec()),
        (true, false) => Err(Error::unavailable(format!(
            "it was used with {}, which has no device here; choose a device to build it for",
            vendors.join(" and ")
        ))),
    }
}

fn size_of_source(recipe: &Recipe) -> usize {
    let size = |code: &Code| match code {
        Code::Source(bytes) | Code::Il { module: bytes, .. } => bytes.len(),
        _ => 0,
    };
    size(&recipe.spec.code) + recipe.spec.parts().iter().map(|part| size(&part.code)).sum::<usize>()
}

fn name_of(id: Digest, recipe: Option<Recipe>) -> String {
    let title = recipe.as_ref().and_then(|recipe| recipe.spec.title());
    title.map_or_else(|| format!("recipe {}", id.short()), Into::into)
}
