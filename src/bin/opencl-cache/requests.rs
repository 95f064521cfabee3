//! Turns the command line into the very requests that an application would make.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use opencl_cache::Request;

use crate::flags::{Flag, Flags};
use crate::output::{complain, complain_of};

/// The library's limit on a source, a module or a header.
const MAX_FILE: u64 = 1 << 30;

#[derive(Args)]
pub struct Requests {
    /// OpenCL C files, or SPIR-V modules that end in .spv
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// How the application passes its source
    #[arg(long = "as", value_name = "CALL", value_enum, default_value_t)]
    call: Call,
    #[command(flatten)]
    flags: Flags,
    /// A header that the application gives in memory, as with Request::header [default name: the file's]
    #[arg(long, value_name = "[NAME=]FILE")]
    header: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Call {
    /// Request::file
    #[default]
    File,
    /// Request::source
    Source,
    /// ocl's ProgramBuilder::src; -D then stands for cmplr_def
    OclSrc,
    /// ocl's ProgramBuilder::src_file; -D then stands for cmplr_def
    OclSrcFile,
}

impl Requests {
    /// Each file with its request. One that cannot be read is complained of, and left out.
    pub fn readable(&self) -> Result<Vec<(&Path, Request)>, String> {
        let headers = self.header.iter().map(|header| read_header(header));
        let headers = headers.collect::<Result<Vec<_>, _>>()?;
        let complete = |request| {
            let request =
                self.flags.0.iter().fold(request, |request, flag| self.add(request, flag));
            headers.iter().fold(request, |request, (name, text)| request.header(*name, text))
        };
        let requests = self.files.iter().filter_map(|file| {
            let request = self.start(file).inspect_err(|error| complain_of(file, error)).ok()?;
            Some((file.as_path(), complete(request)))
        });
        Ok(requests.collect())
    }

    fn start(&self, file: &Path) -> Result<Request, String> {
        let is_spir_v = file.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("spv"));
        // `ocl` puts these line breaks around a source. They move `__LINE__`, so they are in the key.
        let request = match self.call {
            _ if is_spir_v => Request::il(read(file)?),
            Call::File => Request::file(file),
            Call::Source => Request::source(read(file)?),
            Call::OclSrc => Request::sources([&b"\n\n"[..], &read(file)?]),
            Call::OclSrcFile => Request::sources([&b"\n"[..], &read(file)?, b"\n"]),
        };
        Ok(request.name(file.to_string_lossy()))
    }

    fn add(&self, request: Request, flag: &Flag) -> Request {
        let is_ocl = matches!(self.call, Call::OclSrc | Call::OclSrcFile);
        match flag {
            Flag::Options(options) => request.options(options),
            Flag::Define { name, value } if is_ocl => request.options(format!("-D {name}={value}")),
            Flag::Define { name, value } => request.define(name, value),
            Flag::IncludeDir(folder) => request.include_dir(folder),
        }
    }
}

fn read_header(argument: &str) -> Result<(&str, Vec<u8>), String> {
    let file_name = Path::new(argument).file_name().and_then(|name| name.to_str());
    let (name, file) = match argument.split_once('=') {
        Some(named) if !Path::new(argument).is_file() => named,
        _ => (file_name.unwrap_or(argument), argument),
    };
    if Path::new(name).is_file() {
        complain(format!(
            "warning: {name} is in the working directory, where drivers look first, so the entry \
             serves only an application that has it in its own; run this from another folder"
        ));
    }
    Ok((name, read(Path::new(file))?))
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    let failed = |error| format!("{}: {error}", path.display());
    // The kind of file is checked first, because opening a pipe waits for a writer.
    let metadata = path.metadata().map_err(failed)?;
    if !metadata.is_file() {
        return Err(format!("{} is not a file", path.display()));
    }
    if metadata.len() > MAX_FILE {
        return Err(format!("{} is over the limit of {} MiB", path.display(), MAX_FILE >> 20));
    }
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes))
        .map_err(failed)?;
    Ok(bytes)
}
