//! What application and worker say to each other: a greeting, then length-framed messages.

use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::crash::{CrashKeys, Step};

pub(super) const ARGUMENT: &str = "--opencl-cache-worker";
/// Raise this with every change to a message or a job.
const PROTOCOL_VERSION: u32 = 1;
const GREETING: &str = "opencl-cache worker ";
/// What an executable may print before it calls `init`.
const MAX_CHATTER: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) struct Assignment {
    pub job: Vec<u8>,
    /// For each step.
    pub limit: Duration,
    /// Whether a save goes on after the application has gone.
    pub may_outlive: bool,
    /// Nobody waits for any part of it.
    pub is_backlog: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Envelope {
    pub assignment: Assignment,
    /// A folder that the worker removes when it ends.
    pub scratch: Option<OsString>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Event {
    /// The worker begins on the driver, to find the device.
    Opening,
    Step(Step, CrashKeys),
    /// The source build has succeeded.
    Compiled,
    /// The driver has handed over the binary, so the slow part of saving is over.
    Extracted,
    TimedOut,
    Done(Vec<u8>),
}

fn versions() -> String {
    format!("{PROTOCOL_VERSION}.{}", crate::key::VERSION)
}

pub(super) fn greet(mut output: impl Write, process: u64) -> io::Result<()> {
    output.write_all(format!("\n{GREETING}{} {process}\n", versions()).as_bytes())
}

/// Returns the worker's process id. The error completes "the worker ...".
pub(super) fn read_greeting(input: impl BufRead) -> Result<u64, String> {
    let mut lines = input.take(MAX_CHATTER).split(b'\n').map_while(Result::ok);
    let greeting = lines
        .find_map(|line| Some(String::from_utf8(line).ok()?.strip_prefix(GREETING)?.to_owned()));
    let greeting = greeting.ok_or("did not greet; does it call opencl_cache::init()?")?;
    match greeting.split_once(' ') {
        Some((theirs, process)) if theirs == versions() => {
            process.parse().map_err(|_| "greeted oddly".to_owned())
        }
        _ => Err("comes from a release with another protocol or key version".to_owned()),
    }
}

pub(super) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    Ok([&(body.len() as u64).to_le_bytes()[..], &body].concat())
}

pub(super) fn read<T: DeserializeOwned>(mut input: impl Read) -> io::Result<T> {
    let mut length = [0; 8];
    input.read_exact(&mut length)?;
    // The buffer grows with what arrives, not with what is announced.
    let mut body = Vec::new();
    input.take(u64::from_le_bytes(length)).read_to_end(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digest::Digest;

    /// An application and its worker may come from different releases. If this fails, raise
    /// `PROTOCOL_VERSION`, so that they refuse each other.
    #[test]
    fn the_messages_are_pinned() {
        let mut bytes = Vec::new();
        greet(&mut bytes, 300).unwrap();
        assert_eq!(bytes, b"\nopencl-cache worker 1.1 300\n");

        let limit = Duration::from_secs(600);
        let assignment = Assignment { job: vec![1], limit, may_outlive: true, is_backlog: false };
        bytes.extend(encode(&Envelope { assignment, scratch: None }).unwrap());
        let subject = CrashKeys { key: Digest([7; 32]), driver: Digest([9; 32]) };
        for event in [
            Event::Opening,
            Event::Step(Step::Save, subject),
            Event::Compiled,
            Event::Extracted,
            Event::TimedOut,
            Event::Done(vec![2]),
        ] {
            bytes.extend(encode(&event).unwrap());
        }
        assert_eq!(Digest::of(bytes).short(), "140a930511dcebdd");
    }
}
