//! How failures add up to verdicts. No I/O. `docs/crash-safety.md` has the rules in a table.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::budget::SlowSaves;
use crate::base::digest::Key;
use crate::base::query::Differences;
use crate::base::step::{Place, Step};
use crate::store::frame::{Stored, appended};

const FAILURES_OF_A_KEY: usize = 2;
const FAILURES_OF_A_DRIVER: usize = 3;
const MINUTE: u64 = 60;
const DAY: u64 = 24 * 60 * MINUTE;
/// A verdict lasts twice as long each time it is confirmed, up to 64 times the first.
const MAX_DOUBLINGS: u32 = 6;

/// How we know of a failure. The order is stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Evidence {
    /// An application died and left a canary's marker. Ctrl-C does that too.
    Marker,
    /// An error code, or a failure that may be the fault of one binary only.
    Refusal,
    /// A worker crashed.
    Crash,
    /// A worker died of something that may pass, such as a full disk.
    Unclear,
    /// A worker ran into this time limit.
    Timeout(Duration),
}

#[derive(Clone, Debug)]
pub(crate) struct Failure {
    pub evidence: Evidence,
    pub process: u64,
    /// The words that follow the step's [activity](Step::activity) in a sentence.
    pub detail: String,
}

/// What is known of one key, or of one driver. It outlives the entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    /// The failures of each [`Step`].
    steps: [Failures; 4],
    /// This field only keeps its place in the format.
    _unused: Option<(u64, bool)>,
    /// A worker has survived this compile, so none needs to go first again.
    pub compiled_in_worker: bool,
    /// The number in an unused `-D` that makes the driver miss its own, damaged cache.
    pub cache_buster: Option<u64>,
    /// The size of an entry that was too large to keep, so that it is not made again in vain.
    pub oversize: u64,
    #[serde(deserialize_with = "appended")]
    pub(super) proof: Option<Proof>,
    /// How many source builds have put off a slow save.
    #[serde(deserialize_with = "appended")]
    pub saves_put_off: u32,
    /// For a driver, whether a test kernel gave the same results as machine code as from source.
    #[serde(deserialize_with = "appended")]
    pub is_machine_code_sound: Option<bool>,
    /// The names for a listing, which are empty until the record has had failures.
    #[serde(deserialize_with = "appended")]
    pub names: Names,
    #[serde(deserialize_with = "appended")]
    pub slow_saves: SlowSaves,
    /// The time of a compile that was too short to be worth saving, so that none is made for a save.
    #[serde(deserialize_with = "appended")]
    pub short_compile: Option<Duration>,
    /// For a driver, whether its binaries have a format which a quick save cannot handle.
    #[serde(deserialize_with = "appended")]
    pub has_unknown_format: bool,
    /// An option that another layer added to the last compile, so that none is made for a save.
    #[serde(deserialize_with = "appended")]
    pub added_option: Option<String>,
}

/// What people call the program and the device that a record is about.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Names {
    pub program: Option<String>,
    pub device: String,
}

/// Says that a binary was loaded, and each of its kernels created and compared with the source
/// build's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Proof {
    pub checksum: u64,
    pub differences: Differences,
}

/// The failures of one step since its last success.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Failures {
    /// The key and process of the latest few.
    latest: Vec<(Key, u64)>,
    detail: String,
    verdict: Option<Verdict>,
    /// How often the verdict has lapsed and the step has then failed again.
    confirmations: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub(super) evidence: Evidence,
    pub detail: String,
    /// When the verdict was given, in seconds since 1970.
    since: u64,
    /// How long the verdict binds the application, in seconds. `None` means until a worker has
    /// succeeded.
    lasts: Option<u64>,
}

impl Stored for Record {
    const MAGIC: [u8; 8] = *b"OCLC-REC";
}

impl Step {
    /// How long a step's first verdict lasts. Refusing a compile is an error, so that verdict is
    /// short.
    pub(super) fn first_term(self) -> Duration {
        Duration::from_secs(if self == Self::Compile { MINUTE } else { DAY })
    }
}

impl Failure {
    pub fn of_marker(process: u64) -> Self {
        let detail = "crashed or was interrupted".to_owned();
        Self { evidence: Evidence::Marker, process, detail }
    }
}

impl Record {
    pub fn verdict(&self, step: Step, place: Place, limit: Duration, now: u64) -> Option<&Verdict> {
        let failures = &self.steps[step as usize];
        failures.verdict.as_ref().filter(|verdict| match verdict.evidence {
            Evidence::Timeout(then) if limit > then => false,
            // The application's deaths are no reason to keep a worker from compiling or saving.
            // A load is different: its only purpose is that the application loads next.
            Evidence::Marker if place == Place::Worker && step != Step::Load => false,
            _ => failures.remaining(place, now) != Some(0),
        })
    }

    /// The proof of the binary that has this checksum.
    pub fn proof_of(&self, checksum: u64) -> Option<Proof> {
        self.proof.filter(|proof| proof.checksum == checksum)
    }

    pub fn has_unnamed_failures(&self) -> bool {
        self.has_failures() && self.names == Names::default()
    }

    pub(super) fn name_failures(&mut self, names: Names) {
        if self.has_unnamed_failures() {
            self.names = names;
        }
    }

    /// The verdicts that bind the application at the time `now`.
    pub fn verdicts(&self, now: u64) -> impl Iterator<Item = (Step, &Verdict)> {
        let all = [Step::Load, Step::Save, Step::Compile, Step::Check].into_iter();
        all.filter_map(move |step| {
            Some((step, self.verdict(step, Place::Application, Duration::ZERO, now)?))
        })
    }

    /// Whether this record, which is filed under `key`, is a driver's and not a program's.
    pub fn is_of_driver(&self, key: Key) -> bool {
        self.has_failed_machine_code_test()
            || self.steps.iter().flat_map(|failures| &failures.latest).any(|seen| seen.0 != key)
    }

    /// When `step` will be tried again in `place`. `None`: not by itself.
    pub fn retry_in(&self, step: Step, place: Place, now: u64) -> Option<Duration> {
        self.steps[step as usize].remaining(place, now).map(Duration::from_secs)
    }

    /// How `step` last failed, if it has not succeeded since.
    pub fn last_failure(&self, step: Step) -> Option<&str> {
        let failures = &self.steps[step as usize];
        (!failures.latest.is_empty()).then_some(&failures.detail)
    }

    pub fn has_failures(&self) -> bool {
        self.steps.iter().any(|failures| !failures.latest.is_empty())
            || self.has_failed_machine_code_test()
            || self.slow_saves.has_any()
            || self.added_option.is_some()
    }

    pub fn has_verdict(&self, now: u64) -> bool {
        self.verdicts(now).next().is_some() || self.has_failed_machine_code_test()
    }

    pub fn has_failed_machine_code_test(&self) -> bool {
        self.is_machine_code_sound == Some(false)
    }

    pub fn forget_failures(&mut self) {
        (self.steps, self.slow_saves, self.added_option) = Default::default();
        self.is_machine_code_sound.take_if(|is_sound| !*is_sound);
    }

    pub(super) fn succeed(&mut self, step: Step, place: Place) {
        let failures = &mut self.steps[step as usize];
        let failed_in_worker = failures.verdict.as_ref().is_some_and(|v| v.evidence.is_witnessed());
        // The application may yet die of a compile or a load that a worker survives, so its
        // deaths stay on record. It never repeats a worker's save.
        if place == Place::Application || failed_in_worker || step == Step::Save {
            *failures = Failures::default();
        }
        if step == Step::Save {
            self.slow_saves = SlowSaves::default();
        }
    }

    pub(super) fn fail(&mut self, step: Step, key: Key, failure: &Failure, now: u64) {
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
        if failure.evidence.is_witnessed() || failures.latest.len() >= FAILURES_OF_A_KEY {
            failures.convict(step, failure.evidence, failure.detail.clone(), now);
        }
    }

    pub(super) fn fail_driver(&mut self, step: Step, key: Key, failure: &Failure, now: u64) {
        let failures = &mut self.steps[step as usize];
        let is_repeat =
            failures.latest.iter().any(|seen| seen.0 == key || seen.1 == failure.process);
        if is_repeat && !failures.has_lapsed(failure.evidence, now) {
            return;
        }
        failures.add(key, failure);
        if failures.latest.len() >= FAILURES_OF_A_DRIVER {
            // Other programs may fare better, so this verdict always lapses.
            let evidence = match failure.evidence {
                Evidence::Crash => Evidence::Unclear,
                other => other,
            };
            let detail = format!("failed for three programs in a row; the last {}", failure.detail);
            failures.convict(step, evidence, detail, now);
        }
    }
}

impl Verdict {
    /// Whether we saw a worker die in the step.
    pub fn is_witnessed(&self) -> bool {
        self.evidence.is_witnessed()
    }
}

impl Evidence {
    /// Whether we saw a worker die, which leaves no doubt that the step is to blame.
    pub(super) fn is_witnessed(self) -> bool {
        !matches!(self, Self::Marker | Self::Refusal)
    }
}

impl Failures {
    fn add(&mut self, key: Key, failure: &Failure) {
        self.latest.insert(0, (key, failure.process));
        self.latest.truncate(FAILURES_OF_A_DRIVER);
        self.detail.clone_from(&failure.detail);
    }

    fn convict(&mut self, step: Step, evidence: Evidence, detail: String, now: u64) {
        // Failures while the verdict stands confirm nothing: a job's ranks are interrupted together.
        if self.has_lapsed(evidence, now) {
            self.confirmations = self.confirmations.saturating_add(1);
        }
        // Only a success lifts the verdict of a crash, so a milder failure must not replace it.
        let has_crashed = self.verdict.as_ref().is_some_and(|old| old.evidence == Evidence::Crash);
        let evidence = if has_crashed { Evidence::Crash } else { evidence };
        let lasts =
            (evidence != Evidence::Crash).then(|| self.doubled(step.first_term().as_secs()));
        self.verdict = Some(Verdict { evidence, detail, since: now, lasts });
    }

    /// Whether there is a verdict, and it had lapsed for the process that has now failed.
    fn has_lapsed(&self, evidence: Evidence, now: u64) -> bool {
        let place = if evidence.is_witnessed() { Place::Worker } else { Place::Application };
        self.verdict.is_some() && self.remaining(place, now) == Some(0)
    }

    /// The seconds until the verdict lapses in `place`, or `None` if it never does.
    fn remaining(&self, place: Place, now: u64) -> Option<u64> {
        let Some(verdict) = &self.verdict else { return Some(0) };
        let term = match (verdict.evidence, place) {
            // Another try in a worker risks nothing, and the cause may have been repaired.
            (Evidence::Crash | Evidence::Unclear, Place::Worker) => self.doubled(MINUTE),
            _ => verdict.lasts?,
        };
        // A clock that was set back must not prolong it.
        Some(term.saturating_sub(now.abs_diff(verdict.since)))
    }

    fn doubled(&self, term: u64) -> u64 {
        term << self.confirmations.min(MAX_DOUBLINGS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::digest::Digest;
    use crate::store::frame;

    const KEY: Key = Digest([7; 32]);
    const LIMIT: Duration = Duration::from_secs(600);
    const NOW: u64 = 1_800_000_000;

    fn failure(evidence: Evidence, process: u64) -> Failure {
        Failure { evidence, process, detail: "crashed".to_owned() }
    }

    /// Whether `step` is forbidden to the application, and to a worker.
    fn bans(record: &Record, step: Step, now: u64) -> [bool; 2] {
        [Place::Application, Place::Worker]
            .map(|place| record.verdict(step, place, LIMIT, now).is_some())
    }

    #[test]
    fn version_1_is_read_and_what_is_written_begins_with_it() {
        let fixture = include_bytes!("../../tests/formats/record-v1.bin");
        let failures = |evidence, lasts| Failures {
            latest: vec![(KEY, 300)],
            detail: "crashed".to_owned(),
            verdict: Some(Verdict { evidence, detail: "crashed".to_owned(), since: NOW, lasts }),
            confirmations: 1,
        };
        let record = Record {
            steps: [
                failures(Evidence::Crash, None),
                failures(Evidence::Timeout(LIMIT), Some(DAY)),
                failures(Evidence::Marker, Some(MINUTE)),
                failures(Evidence::Refusal, Some(DAY)),
            ],
            _unused: Some((5, true)),
            compiled_in_worker: true,
            cache_buster: Some(6),
            oversize: 8,
            ..Record::default()
        };
        let read = frame::decode::<Record>(KEY, fixture).unwrap().value;
        assert_eq!(read, record);
        assert_eq!(bans(&read, Step::Load, NOW), [true, true]);

        let mut differences = Differences::default();
        differences.add(crate::Query::HasConstructors);
        differences.loses_argument_names = true;
        let record = Record {
            proof: Some(Proof { checksum: 5, differences }),
            saves_put_off: 3,
            is_machine_code_sound: Some(true),
            names: Names { program: Some("fill.cl".into()), device: "cpu".into() },
            ..record
        };
        let fixture = include_bytes!("../../tests/formats/record-v1-appended.bin");
        assert_eq!(frame::decode::<Record>(KEY, fixture).unwrap().value, record);
        assert!(frame::encode(KEY, &[], &record)[24..].starts_with(&fixture[24..]));
    }

    #[test]
    fn it_takes_markers_of_two_processes() {
        let mut record = Record::default();
        for _ in 0..8 {
            record.fail(Step::Load, KEY, &failure(Evidence::Marker, 1), NOW);
        }
        assert_eq!(bans(&record, Step::Load, NOW), [false, false]);
        record.fail(Step::Load, KEY, &failure(Evidence::Marker, 2), NOW);
        assert_eq!(bans(&record, Step::Load, NOW + DAY - 1), [true, true]);
        assert_eq!(bans(&record, Step::Load, NOW + DAY), [false, false]);
        assert_eq!(bans(&record, Step::Save, NOW), [false, false]);
    }

    #[test]
    fn a_milder_failure_does_not_shorten_the_verdict_of_a_crash() {
        for milder in [Evidence::Refusal, Evidence::Unclear, Evidence::Timeout(LIMIT)] {
            let mut record = Record::default();
            record.fail(Step::Save, KEY, &failure(Evidence::Crash, 1), NOW);
            record.fail(Step::Save, KEY, &failure(milder, 2), NOW + MINUTE);
            assert_eq!(bans(&record, Step::Save, NOW + 999 * DAY), [true, false]);
        }
    }

    #[test]
    fn a_worker_is_not_bound_by_the_applications_deaths_and_does_not_undo_them() {
        let mut record = Record::default();
        for process in [1, 2] {
            record.fail(Step::Compile, KEY, &failure(Evidence::Marker, process), NOW);
            record.succeed(Step::Compile, Place::Worker);
        }
        assert_eq!(bans(&record, Step::Compile, NOW), [true, false]);
    }

    #[test]
    fn a_crash_is_tried_again_in_a_worker_only_and_later_each_time() {
        let (mut record, mut now) = (Record::default(), NOW);
        for minutes in [1, 2, 4, 8, 16, 32, 64, 64] {
            record.fail(Step::Save, KEY, &failure(Evidence::Crash, now), now);
            now += minutes * MINUTE;
            assert_eq!(bans(&record, Step::Save, now - 1), [true, true]);
            assert_eq!(bans(&record, Step::Save, now), [true, false]);
        }
        assert_eq!(bans(&record, Step::Save, now + 999 * DAY), [true, false]);
        record.succeed(Step::Save, Place::Worker);
        assert_eq!(bans(&record, Step::Save, now), [false, false]);
    }

    #[test]
    fn a_driver_takes_three_keys_in_three_processes() {
        let mut record = Record::default();
        for (key, process) in [(1, 1), (2, 1), (3, 1), (1, 2), (2, 2)] {
            let failure = failure(Evidence::Marker, process);
            record.fail_driver(Step::Load, Digest([key; 32]), &failure, NOW);
        }
        assert_eq!(bans(&record, Step::Load, NOW), [false, false]);
        record.fail_driver(Step::Load, Digest([3; 32]), &failure(Evidence::Crash, 3), NOW);
        let retry_in = record.retry_in(Step::Load, Place::Application, NOW);
        assert_eq!(retry_in, Some(Duration::from_secs(DAY)));
    }

    #[test]
    fn a_longer_time_limit_gets_a_fresh_try() {
        let mut record = Record::default();
        record.fail(Step::Compile, KEY, &failure(Evidence::Timeout(LIMIT), 1), NOW);
        assert!(record.verdict(Step::Compile, Place::Worker, LIMIT, NOW).is_some());
        assert!(record.verdict(Step::Compile, Place::Worker, 2 * LIMIT, NOW).is_none());
    }
}
