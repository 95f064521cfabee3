//! The verbs that make and read bundles.

use std::error::Error;
use std::path::{Path, PathBuf};

use opencl_cache::{Bundle, ProgramCache};
use serde_json::json;

use crate::Outcome;
use crate::maintenance::print_entries;
use crate::output::{Output, complain, entries};

pub fn make(
    cache: &ProgramCache,
    namespace: Option<&str>,
    inputs: &[PathBuf],
    has_sources: bool,
    file: &Path,
    output: Output,
) -> Outcome {
    let mut bundle = Bundle::new();
    if let Some(name) = namespace {
        bundle.namespace(name);
    }
    if has_sources {
        bundle.sources();
    }
    if inputs.is_empty() {
        bundle.add_cache(cache)?;
    }
    for input in inputs {
        bundle.add_path(input)?;
    }
    if bundle.is_empty() {
        let others = if inputs.is_empty() { cache.namespaces()? } else { Vec::new() };
        let advice = match others.join(", ") {
            names if names.is_empty() => "build the programs first, and if the application has a \
                cache of its own, run it with that cache empty"
                .to_owned(),
            names => format!("try --namespace with one of these: {names}"),
        };
        return Err(format!("there are no entries to bundle; {advice}").into());
    }
    if has_sources && bundle.recipe_count() == 0 {
        return Err("there are no recipes to bundle; a cache keeps none in a shared folder, \
            or with OPENCL_CACHE_RECIPES=0"
            .into());
    }
    bundle.write(file)?;
    let object = json!({ "file": file.to_string_lossy(), "entries": bundle.len(), "recipes": bundle.recipe_count() });
    output.sentence(object, format!("Wrote {} to {}", contents(&bundle), file.display()))?;
    Ok(true)
}

pub fn list(file: &Path, output: Output) -> Outcome {
    print_entries(&open(file)?.entries(), output)
}

pub fn verify(file: &Path, output: Output) -> Outcome {
    let opened = open(file);
    let (bundle, problem) = (opened.as_ref().ok(), opened.as_ref().err().map(ToString::to_string));
    let object = json!({
        "file": file.to_string_lossy(),
        "entries": bundle.map(Bundle::len),
        "recipes": bundle.map(Bundle::recipe_count),
        "problem": problem,
    });
    if output.is_json || problem.is_none() {
        let text = format!(
            "{} is sound, with {}",
            file.display(),
            bundle.map(contents).unwrap_or_default()
        );
        output.sentence(object, text)?;
    }
    Ok(problem.inspect(|problem| complain(format!("error: {problem}"))).is_none())
}

fn contents(bundle: &Bundle) -> String {
    let entries = entries(bundle.len() as u64);
    match bundle.recipe_count() {
        0 => entries,
        1 => format!("{entries} and 1 recipe"),
        recipes => format!("{entries} and {recipes} recipes"),
    }
}

/// Reading a bundle verifies its index, and every entry and recipe.
fn open(file: &Path) -> Result<Bundle, Box<dyn Error>> {
    if file.is_dir() {
        return Err(
            format!("{} is a folder, not a bundle; name it with --dir", file.display()).into()
        );
    }
    let mut bundle = Bundle::new();
    bundle.sources().add_path(file)?;
    Ok(bundle)
}
