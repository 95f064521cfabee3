//! The bytes between application and worker. The worker sends a greeting and then events. The
//! application sends one [`Setup`] and then each job. Each message has its length in front.

use std::ffi::OsString;
use std::io::{self, BufRead, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::key;
use crate::os::OpenFile;
use crate::policy::StartError;

pub(super) const ARGUMENT: &str = "--opencl-cache-worker";
/// Raise this with every change to a message or a job.
const PROTOCOL_VERSION: u32 = 8;
const GREETING: &str = "opencl-cache worker ";
/// How much an executable may print before it calls `init`.
const MAX_CHATTER: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Setup {
    /// The application's process id.
    pub application: u32,
    /// The application's descriptors that the worker may have inherited.
    pub inherited: Vec<OpenFile>,
    /// A folder that the worker removes when it ends.
    pub scratch: Option<OsString>,
}

fn versions() -> String {
    format!("{PROTOCOL_VERSION}.{}", key::VERSION)
}

pub(super) fn greet(mut output: impl Write, process: u64) -> io::Result<()> {
    output.write_all(format!("\n{GREETING}{} {process}\n", versions()).as_bytes())
}

/// The worker's process id, or `None` if no greeting came.
pub(super) fn read_greeting(input: impl BufRead) -> Option<Result<u64, StartError>> {
    let mut lines = input.take(MAX_CHATTER).split(b'\n').map_while(Result::ok);
    let greeting = lines
        .find_map(|line| Some(String::from_utf8(line).ok()?.strip_prefix(GREETING)?.to_owned()))?;
    Some(match greeting.split_once(' ') {
        Some((theirs, process)) if theirs == versions() => {
            process.parse().map_err(|_| StartError::OddGreeting)
        }
        _ => Err(StartError::OtherRelease),
    })
}

pub(super) fn encode(message: &impl Serialize) -> Vec<u8> {
    // Our types hold nothing that postcard refuses; if one did, reading it would fail.
    let body = postcard::to_stdvec(message).unwrap_or_default();
    [&(body.len() as u64).to_le_bytes()[..], &body].concat()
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
    use std::time::Duration;

    use super::*;
    use crate::Request;
    use crate::base::digest::Digest;
    use crate::base::keys::BinaryKind;
    use crate::base::keys::CrashKeys;
    use crate::base::step::Step;
    use crate::base::step::{Compilation, Refusal, SaveError};
    use crate::policy::Reply;
    use crate::policy::{Allowance, Event, SentEntry, WorkerError};
    use crate::steps::Settings;
    use crate::worker::jobs::*;

    /// An application and its worker may come from different releases. If this fails, raise
    /// `PROTOCOL_VERSION`, so that they refuse each other.
    #[test]
    fn the_messages_are_pinned() {
        let mut bytes = Vec::new();
        greet(&mut bytes, 300).unwrap();
        assert_eq!(bytes, b"\nopencl-cache worker 8.1 300\n");
        bytes.extend(encode(&Setup { application: 2, inherited: vec![(3, 4)], scratch: None }));

        let keys = CrashKeys { key: Digest([7; 32]), driver: Digest([9; 32]) };
        let time = Duration::from_millis(1500);
        let parts = [Request::source("a").header("h", "b"), Request::il([1]).specialize(2, [3])];
        let spec = Request::link(parts).options("-w").name("n").into_spec().unwrap();
        let (stamp, cache_buster) = (keys.key, Some(5));
        let compile = CompileJob {
            spec: spec.clone(),
            stamp,
            saves: true,
            cache_buster,
            uses_objects: false,
        };
        let entry = || SentEntry { keys, bytes: vec![1] };
        for task in [
            Task::Compile(compile.into()),
            Task::Save(keys),
            Task::Try { entries: vec![entry()], is_object: false },
            Task::TryOwn { keys, binaries: vec![vec![1]], options: "-w".to_owned() },
            Task::Rehearse { spec: spec.into(), step: Step::Save, keys },
            Task::Derive { kind: BinaryKind::Native, from: entry(), keys, tests_driver: true },
        ] {
            bytes.extend(encode(&Job {
                settings: Settings::default(),
                platform: "p".to_owned(),
                devices: vec![DeviceId { position: Some(1), identity: Some(keys.driver) }],
                directory: None,
                stack_size: 6,
                allowance: Allowance { compile_time: time, budget: Some(2 * time) },
                task,
            }));
        }

        let doubt = Some("changed".to_owned());
        let replies = [
            Reply::Compiled(Compilation { time, kernels: 2, doubt, added_option: None }),
            Reply::Made(Ok((entry(), Some(Default::default())))),
            Reply::Made(Err(SaveError::Refused(Step::Save, Refusal::of("no")))),
            Reply::Made(Err(SaveError::UnknownFormat)),
            Reply::Made(Err(SaveError::FailedTest)),
            Reply::DoesNotCompile { code: -11, options: "-w".to_owned(), log: "oops".to_owned() },
            Reply::Tried(Ok(Default::default())),
            Reply::Failed,
            Reply::Unable(WorkerError::BadJob),
        ];
        let events = [
            Event::Heartbeat,
            Event::Step(Step::Save, keys),
            Event::TimedOut(time),
            Event::OverBudget,
            Event::Exiting,
        ];
        for event in events.into_iter().chain(replies.map(Event::Done)) {
            bytes.extend(encode(&event));
        }
        assert_eq!(Digest::of(bytes).short(), "388d7bddd1ebb564");
    }
}
