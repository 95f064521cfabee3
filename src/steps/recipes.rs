//! Keeps each request's recipe and the order of the requests, and finds them again.

use std::collections::HashSet;
use std::env;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use super::context::RequestContext;
use super::prepared::Prepared;
use super::shared::Shared;
use crate::Mode;
use crate::base::digest::{Digest, Hasher};
use crate::base::limits::{MAX_RECIPE, disk_size};
use crate::base::sync::{PerProcess, lock};
use crate::store::{Bucket, CacheDir, Recipe, Trail};

/// A recipe's time of last use may be this much behind, which spares most hits a write.
const USE_PRECISION: Duration = Duration::from_secs(3600);
/// A recipe takes at most this part of the folder, so that it does not push its own entry out.
const SHARE_OF_FOLDER: u64 = 16;

static ORDER: PerProcess<Mutex<Order>> = PerProcess::new();

/// The requests of this process so far.
#[derive(Default)]
struct Order {
    seen: HashSet<Digest>,
    /// The folder, the id and the trail of the latest one.
    latest: Option<(PathBuf, Digest, Trail)>,
}

/// The id of a request's recipe, unless it is to have none. No edit to a header on disk changes it.
pub(crate) fn id(shared: &Shared, request: &Prepared) -> Option<Digest> {
    let is_cacheable = request.rules.targets.iter().all(|target| target.cacheable().is_ok());
    (shared.settings.keeps_recipes && is_cacheable).then(|| {
        let (given, is_exact) =
            (request.inputs.digest_without_files(), request.spec.needs_exact_info);
        Hasher::default().field("recipe").field(given.0).number(is_exact.into()).finish()
    })
}

/// Keeps the recipe of a request that has an entry now. A hit writes only what is new. The order of builds
/// that run beside others is chance, so it replaces none on record unless they have missed.
pub(crate) fn keep(cx: &RequestContext<'_>, id: Digest, is_miss: bool, is_alone: bool) {
    let Some(dir) = cx.dir.as_ref().ok().filter(|dir| !dir.is_shared) else { return };
    if cx.rules.mode == Mode::ReadOnly {
        return;
    }
    let Ok(known) = dir.read::<Trail>(Bucket::History, id) else { return };
    let mut trail = known.clone().unwrap_or_default();
    let vendor = cx.request.targets[0].identity.driver.vendor_name();
    if !trail.vendors.contains(&vendor) {
        trail.vendors.push(vendor);
    }
    if (is_miss || known.is_none()) && write_recipe(cx, dir, id, &trail).is_none() {
        return;
    }
    if known.as_ref() != Some(&trail) {
        write_trail(dir, id, &trail);
    } else if dir.stat(Bucket::History, id).is_some_and(|file| !is_recent(file.last_used)) {
        dir.touch(Bucket::History, id);
    }

    let (mut order, folder) = (lock(ORDER.get()), dir.bucket(Bucket::Recipes));
    if !order.seen.insert(id) {
        // The same program may have been built for another vendor's device.
        if let Some((_, _, held)) = order.latest.as_mut().filter(|(_, latest, _)| *latest == id) {
            *held = trail;
        }
        return;
    }
    let earlier = order.latest.replace((folder.clone(), id, trail));
    drop(order);
    if let Some((_, earlier, trail)) = earlier.filter(|(own, ..)| *own == folder)
        && trail.next.is_none_or(|next| next != id && (is_miss || is_alone))
    {
        write_trail(dir, earlier, &Trail { next: Some(id), ..trail });
    }
}

/// A recipe from the folder, or else from a bundle. A bundle also says what came next, where the folder cannot.
pub(crate) fn find(shared: &Shared, id: Digest) -> Option<Recipe> {
    let dir = shared.dir().ok().filter(|dir| !dir.is_shared);
    let own = dir.and_then(|dir| dir.recipe(id).ok()?);
    if own.as_ref().is_some_and(|own| own.trail.next.is_some()) {
        return own;
    }
    shared.prebuilt_recipe(id).or(own)
}

/// Trouble with the folder has been warned of by the save.
fn write_recipe(cx: &RequestContext<'_>, dir: &CacheDir, id: Digest, trail: &Trail) -> Option<()> {
    let settings = &cx.shared.settings;
    let recipe = Recipe {
        id,
        spec: cx.request.spec.clone(),
        directory: env::current_dir().unwrap_or_default(),
        settings: settings.key_settings(),
        trail: trail.clone(),
    };
    let limit = MAX_RECIPE.min(settings.max_entry_size() / SHARE_OF_FOLDER);
    let bytes = Some(recipe.encode()).filter(|bytes| disk_size(bytes.len() as u64) <= limit)?;
    dir.writer().put(Bucket::Recipes, id, &bytes).ok()
}

fn write_trail(dir: &CacheDir, id: Digest, trail: &Trail) {
    let _ = dir.writer().put_value(Bucket::History, id, trail);
}

fn is_recent(time: SystemTime) -> bool {
    time.elapsed().is_ok_and(|age| age < USE_PRECISION)
}
