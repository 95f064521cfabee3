//! The verbs for the remote store.

use std::io::Write;
use std::path::Path;

use opencl_cache::ProgramCache;
use serde_json::json;

use crate::Outcome;
use crate::output::{Output, entries};

pub fn keygen(name: &str, file: &Path, output: Output) -> Outcome {
    let key = opencl_cache::SigningKey::generate(name)?;
    let mut options = std::fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let written = options
        .write(true)
        .create_new(true)
        .open(file)
        .and_then(|mut file| writeln!(file, "{}", key.reveal()));
    written.map_err(|error| format!("{}: {error}", file.display()))?;

    let public_key = key.public_key().to_string();
    output.sentence(
        json!({ "file": file.to_string_lossy(), "public_key": public_key }),
        &public_key,
    )?;
    Ok(true)
}

pub fn push(cache: &ProgramCache, output: Output) -> Outcome {
    let uploaded = cache.push()?;
    output.sentence(json!({ "uploaded": uploaded }), format!("Uploaded {}", entries(uploaded)))?;
    Ok(true)
}
