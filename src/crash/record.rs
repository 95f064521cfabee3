//! What failures add up to. `docs/crash-safety.md` has the rules in a table.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Step;
use crate::clock::now;
use crate::digest::Key;
use crate::store::frame::Stored;

const FAILURES_OF_A_KEY: usize = 2;
const FAILURES_OF_A_DRIVER: usize = 3;
const MINUTE: u64 = 60;
const DAY: u64 = 24 * 60 * MINUTE;
/// A verdict lasts twice as long each time it is confirmed, up to 64 times the first.
const MAX_DOUBLINGS: u32 = 6;

/// How we know of a failure. The order is stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Evidence {
    /// A dead process left a marker, as Ctrl-C does too.
    Marker,
    /// A refusal, or a failure that may be the fault of one binary.
    Refusal,
    /// A worker crashed.
    Crash,
    /// A worker died, of what we cannot tell, or on inputs that may change unseen.
    Unclear,
    /// A worker ran into this time limit.
    Timeout(Duration),
}

pub(crate) struct Failure {
    pub evidence: Evidence,
    pub process: u64,
    pub detail: String,
}

/// What is known of one key, or of one driver. It outlives the entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    /// By [`Step`].
    steps: [Failures; 4],
    pub proof: Option<Proof>,
    /// A worker has survived the compile, so the application may run it.
    pub compiled_in_worker: bool,
    /// An unused define that gets the compile past a poisoned driver cache.
    pub cache_buster: Option<u64>,
    /// The size of an entry that was over the folder's limit, so that none is made in vain again.
    pub oversize: u64,
}

/// That a binary has been loaded, and each of its kernels created and compared.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Proof {
    pub checksum: u64,
    pub loses_argument_names: bool,
}

/// The failures of one step since its last success.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Failures {
    /// The key and process of the latest few.
    latest: Vec<(Key, u64)>,
    detail: String,
    verdict: Option<Verdict>,
    confirmations: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub evidence: Evidence,
    pub detail: String,
    /// In seconds since 1970.
    since: u64,
    /// In seconds. `None`: for good.
    lasts: Option<u64>,
}

impl Stored for Record {
    const MAGIC: [u8; 8] = *b"OCLC-REC";
}

impl Record {
    pub fn verdict(&self, step: Step, limit: Duration) -> Option<&Verdict> {
        self.steps[step as usize].verdict.as_ref().filter(|verdict| verdict.stands(now(), limit))
    }

    /// How `step` last failed, if it has not succeeded since.
    pub fn suspicion(&self, step: Step) -> Option<&str> {
        let failures = &self.steps[step as usize];
        (!failures.latest.is_empty()).then_some(&failures.detail)
    }

    pub fn has_failures(&self) -> bool {
        self.steps.iter().any(|failures| !failures.latest.is_empty())
    }

    pub fn has_verdict(&self) -> bool {
        let mut verdicts = self.steps.iter().flat_map(|failures| &failures.verdict);
        verdicts.any(|verdict| verdict.stands(now(), Duration::ZERO))
    }

    pub fn forget_failures(&mut self) {
        self.steps = Default::default();
    }

    pub fn clear(&mut self, step: Step) {
        self.steps[step as usize] = Failures::default();
    }

    pub(super) fn fail(&mut self, step: Step, key: Key, failure: &Failure) {
        match step {
            Step::Compile => self.compiled_in_worker = false,
            Step::Load | Step::Check => self.proof = None,
            Step::Save => {}
        }
        let failures = &mut self.steps[step as usize];
        // One death leaves a marker for each thread that was at work.
        if failure.evidence == Evidence::Marker && failures.latest.contains(&(key, failure.process))
        {
            return;
        }
        failures.add(key, failure);
        let is_witnessed = !matches!(failure.evidence, Evidence::Marker | Evidence::Refusal);
        if is_witnessed || failures.latest.len() >= FAILURES_OF_A_KEY {
            failures.convict(step, failure.evidence, failure.detail.clone());
        }
    }

    pub(super) fn fail_driver(&mut self, step: Step, key: Key, failure: &Failure) {
        let failures = &mut self.steps[step as usize];
        let has_lapsed =
            failures.verdict.as_ref().is_some_and(|verdict| !verdict.stands(now(), Duration::ZERO));
        if !has_lapsed
            && failures.latest.iter().any(|seen| seen.0 == key || seen.1 == failure.process)
        {
            return;
        }
        failures.add(key, failure);
        if failures.latest.len() >= FAILURES_OF_A_DRIVER {
            // Other programs may fare better, so this verdict always lapses.
            let evidence = if failure.evidence == Evidence::Crash {
                Evidence::Unclear
            } else {
                failure.evidence
            };
            failures.convict(
                step,
                evidence,
                format!("failed for three programs in a row; the last {}", failure.detail),
            );
        }
    }
}

impl Failures {
    fn add(&mut self, key: Key, failure: &Failure) {
        self.latest.insert(0, (key, failure.process));
        self.latest.truncate(FAILURES_OF_A_DRIVER);
        self.detail.clone_from(&failure.detail);
    }

    fn convict(&mut self, step: Step, evidence: Evidence, detail: String) {
        match &self.verdict {
            Some(verdict) if verdict.lasts.is_none() => return,
            // The ranks of a job, interrupted together, confirm nothing.
            Some(verdict) if verdict.stands(now(), Duration::ZERO) => {}
            Some(_) => self.confirmations = self.confirmations.saturating_add(1),
            None => {}
        }
        let first = first_term(step).as_secs();
        let lasts =
            (evidence != Evidence::Crash).then_some(first << self.confirmations.min(MAX_DOUBLINGS));
        self.verdict = Some(Verdict { evidence, detail, since: now(), lasts });
    }
}

impl Verdict {
    /// `None` if it never lapses.
    pub fn remaining(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.since.saturating_add(self.lasts?).saturating_sub(now())))
    }

    fn stands(&self, now: u64, limit: Duration) -> bool {
        let has_more_time = matches!(self.evidence, Evidence::Timeout(then) if limit > then);
        // A clock that was set back must not prolong it.
        !has_more_time && self.lasts.is_none_or(|lasts| now.abs_diff(self.since) < lasts)
    }
}

/// How long a verdict that lapses lasts the first time.
pub(super) fn first_term(step: Step) -> Duration {
    Duration::from_secs(if step == Step::Compile { MINUTE } else { DAY })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::digest::Digest;
    use crate::store::frame;

    const KEY: Key = Digest([7; 32]);
    const LIMIT: Duration = Duration::from_secs(600);

    fn failure(evidence: Evidence, process: u64) -> Failure {
        Failure { evidence, process, detail: "crashed".to_owned() }
    }

    #[test]
    fn version_1_is_written_and_read_byte_for_byte() {
        let fixture = include_bytes!("../../tests/formats/record-v1.bin");
        let failures = |evidence, lasts| Failures {
            latest: vec![(KEY, 300)],
            detail: "crashed".to_owned(),
            verdict: Some(Verdict {
                evidence,
                detail: "crashed".to_owned(),
                since: 1_800_000_000,
                lasts,
            }),
            confirmations: 1,
        };
        let record = Record {
            steps: [
                failures(Evidence::Crash, None),
                failures(Evidence::Timeout(LIMIT), Some(DAY)),
                failures(Evidence::Marker, Some(MINUTE)),
                failures(Evidence::Refusal, Some(DAY)),
            ],
            proof: Some(Proof { checksum: 5, loses_argument_names: true }),
            compiled_in_worker: true,
            cache_buster: Some(6),
            oversize: 8,
        };
        assert_eq!(frame::encode(KEY, &[], &record), fixture);
        let read = frame::decode::<Record>(KEY, fixture).unwrap().value;
        assert_eq!(read, record);
        assert!(read.verdict(Step::Load, LIMIT).is_some());
    }

    #[test]
    fn it_takes_markers_of_two_processes() {
        let mut record = Record::default();
        for _ in 0..8 {
            record.fail(Step::Load, KEY, &failure(Evidence::Marker, 1));
        }
        assert!(record.verdict(Step::Load, LIMIT).is_none());
        record.fail(Step::Load, KEY, &failure(Evidence::Marker, 2));
        assert_eq!(record.verdict(Step::Load, LIMIT).unwrap().lasts, Some(DAY));
        assert!(record.verdict(Step::Save, LIMIT).is_none());
    }

    #[test]
    fn a_driver_takes_three_keys_in_three_processes() {
        let mut record = Record::default();
        for (key, process) in [(1, 1), (2, 1), (3, 1), (1, 2), (2, 2)] {
            record.fail_driver(Step::Load, Digest([key; 32]), &failure(Evidence::Marker, process));
        }
        assert!(record.verdict(Step::Load, LIMIT).is_none());
        record.fail_driver(Step::Load, Digest([3; 32]), &failure(Evidence::Crash, 3));
        assert_eq!(record.verdict(Step::Load, LIMIT).unwrap().lasts, Some(DAY));
    }

    #[test]
    fn a_longer_time_limit_gets_a_fresh_try() {
        let mut record = Record::default();
        record.fail(Step::Compile, KEY, &failure(Evidence::Timeout(LIMIT), 1));
        assert!(record.verdict(Step::Compile, LIMIT).is_some());
        assert!(record.verdict(Step::Compile, 2 * LIMIT).is_none());
    }
}
