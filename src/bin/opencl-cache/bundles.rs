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
    file: &Path,
    output: Output,
) -> Outcome {
    let mut bundle = Bundle::new();
    if let Some(name) = namespace {
        bundle.namespace(name);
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
            names if names.is_empty() => "build the programs first".to_owned(),
            names => format!("try --namespace with one of these: {names}"),
        };
        return Err(format!("there are no entries to bundle; {advice}").into());
    }
    bundle.write(file)?;
    let text = format!("Wrote {} to {}", entries(bundle.len() as u64), file.display());
    output.sentence(json!({ "file": file.to_string_lossy(), "entries": bundle.len() }), text)?;
    Ok(true)
}

pub fn list(file: &Path, output: Output) -> Outcome {
    print_entries(&open(file)?.entries(), output)
}

pub fn verify(file: &Path, output: Output) -> Outcome {
    let opened = open(file);
    let (count, problem) =
        (opened.as_ref().ok().map(Bundle::len), opened.err().map(|why| why.to_string()));
    let object = json!({ "file": file.to_string_lossy(), "entries": count, "problem": problem });
    if output.is_json || problem.is_none() {
        let text =
            format!("{} is sound, with {}", file.display(), entries(count.unwrap_or(0) as u64));
        output.sentence(object, text)?;
    }
    Ok(problem.inspect(|problem| complain(format!("error: {problem}"))).is_none())
}

/// Reading a bundle verifies its index and every entry.
fn open(file: &Path) -> Result<Bundle, Box<dyn Error>> {
    if file.is_dir() {
        return Err(
            format!("{} is a folder, not a bundle; name it with --dir", file.display()).into()
        );
    }
    let mut bundle = Bundle::new();
    bundle.add_path(file)?;
    Ok(bundle)
}
