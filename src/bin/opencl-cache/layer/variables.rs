//! The environment that puts a program under the layer.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::error::Error;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use opencl_cache::Mode;

use crate::arguments::Common;

pub type Variables = Vec<(&'static str, OsString)>;

const HOW_TO_GET_IT: &str = "The packages of opencl-cache have it beside the tool, as does `scripts/install` \
    in its repository, and OPENCL_CACHE_LAYER can name its file";

/// Which programs are to get the variables.
#[derive(PartialEq)]
pub enum Scope {
    /// One command, which is likely to use OpenCL.
    Command,
    /// All that a shell starts.
    Session,
}

#[cfg_attr(not(all(target_os = "linux", target_env = "gnu")), expect(unused_variables))]
pub fn variables(common: &Common, mode: Mode, scope: Scope) -> Result<Variables, Box<dyn Error>> {
    if cfg!(target_os = "macos") {
        return Err("Apple's OpenCL has no layers".into());
    }
    let tool = env::current_exe()?.canonicalize()?;
    let layer = find_layer(&tool)?;
    // The last layer is the one nearest the application.
    let others = list("OPENCL_LAYERS").into_iter();
    let layers = others.filter(|other| other.file_name() != layer.file_name());
    let layers = env::join_paths(layers.chain([layer.clone()]))
        .map_err(|error| format!("{} cannot be listed as a layer: {error}", layer.display()))?;

    let level = [None, Some("debug")].get(usize::from(common.verbose)).unwrap_or(&Some("trace"));
    // For its own cache, PyOpenCL adds a random name to each source.
    let for_pyopencl = setting("PYOPENCL_NO_CACHE").or((mode != Mode::Off).then(|| "1".into()));
    let wanted = [
        ("OPENCL_LAYERS", Some(layers)),
        ("OPENCL_CACHE_WORKER", setting("OPENCL_CACHE_WORKER").or(Some(tool.into()))),
        ("OPENCL_CACHE_DIR", common.dir.as_ref().map(path::absolute).transpose()?.map(Into::into)),
        ("OPENCL_CACHE_LAYER_NAMESPACE", common.namespace.as_ref().map(Into::into)),
        ("OPENCL_CACHE_LAYER_SHARED", common.shared.then(|| "1".into())),
        ("OPENCL_CACHE_LAYER_LOG", level.map(Into::into)),
        ("PYOPENCL_NO_CACHE", for_pyopencl),
    ];
    let variables = wanted.into_iter().filter_map(|(name, value)| Some((name, value?)));
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    let variables = variables.chain(super::preload::variables(&layer, scope == Scope::Command));
    Ok(variables.collect())
}

/// The paths in a variable such as `PATH`.
pub fn list(name: &str) -> Vec<PathBuf> {
    setting(name).map(|list| env::split_paths(&list).collect()).unwrap_or_default()
}

pub fn setting(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn find_layer(tool: &Path) -> Result<PathBuf, Box<dyn Error>> {
    let name = format!("{DLL_PREFIX}opencl_cache_layer{DLL_SUFFIX}");
    let places = match setting("OPENCL_CACHE_LAYER") {
        Some(named) => vec![path::absolute(named)?],
        None => {
            let prefix = tool.ancestors().nth(2).unwrap_or(tool);
            let package = python_packages(prefix).find(|package| has_copy(package, tool));
            let folders = [tool.with_file_name("")].into_iter().chain(package);
            folders.chain([prefix.join("lib")]).map(|folder| folder.join(&name)).collect()
        }
    };
    places.iter().find(|place| place.is_file()).cloned().ok_or_else(|| {
        let places: Vec<_> = places.iter().map(|place| place.display().to_string()).collect();
        format!("the layer is missing: there is no file {}. {HOW_TO_GET_IT}", places.join(" or "))
            .into()
    })
}

/// Where pip may have put the Python package, if it has put the tool into `prefix`.
fn python_packages(prefix: &Path) -> impl Iterator<Item = PathBuf> {
    let libraries = ["lib", "lib64", "Lib"].map(|name| prefix.join(name));
    let versions = libraries.clone().into_iter().flat_map(fs::read_dir).flatten().flatten();
    let versions =
        versions.filter(|folder| folder.file_name().as_encoded_bytes().starts_with(b"py"));
    let parents = libraries.into_iter().chain(versions.map(|folder| folder.path()));
    let sites =
        parents.flat_map(|parent| ["site-packages", "dist-packages"].map(|site| parent.join(site)));
    [prefix.to_owned()].into_iter().chain(sites).map(|site| site.join("opencl_cache"))
}

/// The package has a copy of its tool, which tells it from another version's.
fn has_copy(package: &Path, tool: &Path) -> bool {
    let size = |file: &Path| file.metadata().map(|file| file.len()).ok();
    tool.file_name().is_some_and(|name| size(&package.join(name)) == size(tool))
}
