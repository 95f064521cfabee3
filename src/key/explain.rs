//! Explains a miss by comparing its inputs with those of earlier builds of the same program.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::description::{Circumstances, Description};
use crate::Reason;
use crate::ReasonKind::{
    self, DriverChanged, FoldersChanged, HeaderChanged, OptionsChanged, SourceChanged,
};
use crate::base::digest::Key;
use crate::base::facts::{Copies, Fact, Topic};
use crate::source::folder_names;

/// How many builds of a program are kept: enough for a few devices and variants. A miss reads and
/// writes all of them.
const BUILDS_KEPT: usize = 4;
const CHANGES_NAMED: usize = 3;

/// The latest builds of one program, newest first.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct History(Vec<(Key, Description)>);

/// The ways in which a build differs from an earlier one. Never empty.
pub(crate) struct Changes(Vec<Reason>);

/// What is known of two builds as a whole, and decides how a difference in one input is worded.
struct Comparison {
    is_other_driver: bool,
    is_other_device: bool,
    is_other_working_directory: bool,
    /// Whether the source is from a file now, if that has changed.
    is_now_from_file: Option<bool>,
    is_same_bare_source: bool,
}

/// Whether a difference is worth naming beside the others.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Cause,
    /// The difference may merely follow from a cause.
    Consequence,
    /// The difference follows from almost any change to includes.
    Remainder,
}

impl History {
    pub fn add(&mut self, key: Key, build: Description) {
        self.0.retain(|(earlier, _)| *earlier != key);
        for (_, earlier) in &mut self.0 {
            earlier.forget_values();
        }
        self.0.insert(0, (key, build));
        self.0.truncate(BUILDS_KEPT);
    }

    pub fn has(&self, key: Key) -> bool {
        self.0.iter().any(|(earlier, _)| *earlier == key)
    }

    /// How `build` differs from the earlier one that is most like it.
    pub fn nearest(&self, build: &Description) -> Option<Changes> {
        let all = self.0.iter().filter_map(|(_, earlier)| Changes::between(earlier, build));
        all.min_by_key(Changes::distance)
    }
}

impl Changes {
    pub fn between(old: &Description, new: &Description) -> Option<Self> {
        let mut sides: BTreeMap<(Topic, &str), [Vec<&Fact>; 2]> = BTreeMap::new();
        for (side, build) in [old, new].into_iter().enumerate() {
            for fact in build.0.iter().filter(|fact| !fact.is_circumstances()) {
                sides.entry((fact.topic, &fact.name)).or_default()[side].push(fact);
            }
        }
        let digests =
            |facts: &[&Fact]| facts.iter().map(|fact| fact.digest).collect::<BTreeSet<_>>();
        sides.retain(|_, [old, new]| digests(old) != digests(new));
        // The same options have another digest if the key has the names of their folders.
        sides.retain(|(topic, _), [old, new]| {
            let texts =
                |facts: &[&Fact]| Vec::from_iter(facts.iter().map(|fact| fact.value.clone()));
            *topic != Topic::Options || texts(old) != texts(new)
        });
        // Not every description has the chip.
        sides.retain(|(topic, _), both| *topic != Topic::Device || !both.iter().any(Vec::is_empty));

        let has = |wanted| sides.keys().any(|(topic, _)| *topic == wanted);
        let circumstances = old.circumstances().zip(new.circumstances());
        let comparison =
            Comparison::new(has(Topic::DriverVersion), has(Topic::Device), circumstances);
        let described = sides.iter().map(|((topic, name), [old, new])| match topic {
            Topic::Header => comparison.header(name, old, new),
            _ => comparison.other(*topic, name, old.first().copied(), new.first().copied()),
        });
        let described: Vec<_> = described.collect();
        let best = described.iter().map(|(rank, _)| rank).min()?;
        let mut seen = BTreeSet::new();
        let named =
            described.iter().filter(|(rank, why)| rank == best && seen.insert(why.to_string()));
        Some(Self(named.map(|(_, reason)| reason.clone()).collect()))
    }

    /// Orders the builds that a miss could be compared with.
    pub fn distance(&self) -> usize {
        self.0.len()
    }

    pub fn reason(&self) -> Reason {
        let mut named: Vec<_> = self.0.iter().take(CHANGES_NAMED).map(Reason::to_string).collect();
        if self.0.len() > CHANGES_NAMED {
            named.push(format!("and {} more", self.0.len() - CHANGES_NAMED));
        }
        Reason::new(self.0[0].kind(), named.join("; "))
    }
}

impl Comparison {
    fn new(
        is_other_driver: bool,
        is_other_device: bool,
        circumstances: Option<(Circumstances, Circumstances)>,
    ) -> Self {
        let holds = |test: fn(&Circumstances, &Circumstances) -> bool| {
            circumstances.as_ref().is_some_and(|(old, new)| test(old, new))
        };
        Self {
            is_other_driver,
            is_other_device,
            is_other_working_directory: holds(|old, new| {
                old.working_directory != new.working_directory
            }),
            is_now_from_file: holds(|old, new| old.is_from_file != new.is_from_file)
                .then(|| holds(|_, new| new.is_from_file)),
            is_same_bare_source: holds(|old, new| {
                old.bare_source.is_some() && old.bare_source == new.bare_source
            }),
        }
    }

    /// Each driver searches folders, reads files and heeds variables of its own.
    fn unless_other_driver(&self) -> Rank {
        if self.is_other_driver || self.is_other_device { Rank::Consequence } else { Rank::Cause }
    }

    fn header(&self, name: &str, old: &[&Fact], new: &[&Fact]) -> (Rank, Reason) {
        let changed =
            |rank, text: &str| (rank, Reason::new(HeaderChanged, format!("{name} {text}")));
        let copies = |facts: &[&Fact]| {
            facts.iter().try_fold(Copies::default(), |all, fact| Some(all.merge(fact.held()?)))
        };
        match (copies(old), copies(new)) {
            _ if old.is_empty() => changed(Rank::Consequence, "is a new input"),
            _ if new.is_empty() => changed(Rank::Consequence, "is no longer an input"),
            (Some(old), Some(new)) => self.copies(name, &old, &new),
            // A declared dependency counts by its content alone.
            _ => changed(Rank::Cause, "changed"),
        }
    }

    fn copies(&self, name: &str, old: &Copies, new: &Copies) -> (Rank, Reason) {
        let cause = |kind: ReasonKind, text: String| (Rank::Cause, Reason::new(kind, text));
        let (is_same, has_moved) = (old.contents == new.contents, self.is_other_working_directory);
        let has_crossed = old.is_in_working_directory != new.is_in_working_directory;
        let now = |is_so| if is_so { "now" } else { "no longer" };
        if is_same && old.is_in_memory != new.is_in_memory {
            cause(FoldersChanged, format!("{name} is {} given in memory", now(new.is_in_memory)))
        } else if has_moved && has_crossed {
            let now = now(new.is_in_working_directory);
            cause(
                FoldersChanged,
                format!("the working directory changed, and {name} is {now} in it"),
            )
        } else if has_moved && !is_same && (old.has_relative_path || new.has_relative_path) {
            cause(FoldersChanged, format!("the working directory changed, and {name} differs"))
        } else if old.count != new.count && old.is_in_memory == new.is_in_memory {
            let text = match new.count {
                0 => format!("{name} is gone"),
                count if count < old.count => format!("one {name} is gone"),
                _ => format!("a new {name} appeared"),
            };
            (self.unless_other_driver(), Reason::new(HeaderChanged, text))
        } else if !is_same {
            cause(HeaderChanged, format!("{name} changed"))
        } else {
            (Rank::Consequence, self.folders())
        }
    }

    /// The reason for headers that are the same, but are looked for or found elsewhere.
    fn folders(&self) -> Reason {
        let text = match self.is_now_from_file {
            Some(true) => {
                "the source is now read from a file, whose folder is searched for headers"
            }
            Some(false) => {
                "the source is no longer read from a file, whose folder was searched for headers"
            }
            None if self.is_other_working_directory => {
                "the include folders or the working directory changed"
            }
            None => "the include folders changed",
        };
        Reason::new(FoldersChanged, text)
    }

    fn other(
        &self,
        topic: Topic,
        name: &str,
        old: Option<&Fact>,
        new: Option<&Fact>,
    ) -> (Rank, Reason) {
        let [old, new] = [old, new].map(|fact| fact.map(|fact| fact.value.as_str()));
        let (from, to) = (old.unwrap_or("unset"), new.unwrap_or("unset"));
        let rank = match topic {
            Topic::Device if self.is_other_driver => Rank::Consequence,
            Topic::DriverFile | Topic::Variable => self.unless_other_driver(),
            Topic::Location => Rank::Consequence,
            _ => Rank::Cause,
        };
        let (kind, text) = match topic {
            Topic::Source if self.is_same_bare_source => {
                (SourceChanged, format!("{name} changed, but only in white space"))
            }
            Topic::Source => (SourceChanged, format!("{name} changed")),
            Topic::Options => {
                let change = describe_options(old.unwrap_or_default(), new.unwrap_or_default());
                (OptionsChanged, format!("{name} changed: {change}"))
            }
            Topic::Header | Topic::Layout => return (Rank::Remainder, self.folders()),
            Topic::Location => {
                let what = match self.is_other_working_directory {
                    true => "the working directory changed",
                    false => "the include folders moved",
                };
                (FoldersChanged, format!("{what}, which a program with __FILE__ or -g can tell"))
            }
            Topic::Parameter => (OptionsChanged, format!("{name} changed")),
            Topic::Device if from == to => {
                (DriverChanged, format!("the properties of {to} changed"))
            }
            Topic::DriverFile => (DriverChanged, format!("driver changed: {name} differs")),
            Topic::Layer => match (old, new) {
                (None, _) => (DriverChanged, format!("the layer {name} is now in use")),
                (_, None) => (DriverChanged, format!("the layer {name} is no longer in use")),
                _ => (DriverChanged, format!("the layer {name} changed")),
            },
            Topic::Variable => match (old, new) {
                (None, _) => (DriverChanged, format!("{name} is now set")),
                (_, None) => (DriverChanged, format!("{name} is no longer set")),
                _ => (DriverChanged, format!("{name} changed")),
            },
            Topic::DriverVersion | Topic::Device => {
                (DriverChanged, format!("{name} changed: {from} to {to}"))
            }
        };
        (rank, Reason::new(kind, text))
    }
}

fn describe_options(old: &str, new: &str) -> String {
    // Other names for the same folders are no cause, if there is another.
    let renamed = folder_names::as_in(old, new).filter(|renamed| renamed != new);
    let old = renamed.as_deref().unwrap_or(old);
    let only_in = |these: &str, those: &str| {
        let those: BTreeSet<_> = those.split(' ').collect();
        let words: Vec<_> =
            these.split(' ').filter(|word| !word.is_empty() && !those.contains(word)).collect();
        Some(words.join(" ")).filter(|words| !words.is_empty())
    };
    match (only_in(old, new), only_in(new, old)) {
        (Some(removed), Some(added)) => format!("{removed} to {added}"),
        (Some(removed), None) => format!("{removed} removed"),
        (None, Some(added)) => format!("{added} added"),
        (None, None) => format!("{old} to {new}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Request;
    use crate::base::digest::Digest;
    use crate::key::inputs::Inputs;
    use crate::store::frame;

    fn build(options: &str, driver: &str) -> (Key, Description) {
        let facts = vec![
            Fact::new(Topic::Options, "options", Digest::of(options)).showing(options),
            Fact::new(Topic::DriverVersion, "driver", Digest::of(driver)).showing(driver),
            Fact::new(Topic::DriverFile, "libpocl.so", Digest::of(driver)),
        ];
        (crate::base::facts::digest(&facts), Description(facts))
    }

    #[test]
    fn version_1_of_a_history_is_written_and_read_byte_for_byte() {
        let fixture = include_bytes!("../../tests/formats/history-v1.bin");
        let facts = |options: &str| {
            let spec = Request::source("kernel void k() {}").options(options).into_spec();
            Description(Inputs::gather(&spec.unwrap(), &Default::default(), b"").unwrap().facts)
        };
        let (lineage, mut history) = (Digest([7; 32]), History::default());
        history.add(Digest([1; 32]), facts("-DTILE=16"));
        assert_eq!(frame::encode(lineage, &[], &history), fixture);

        let read = frame::decode::<History>(lineage, fixture).unwrap().value;
        let reason = read.nearest(&facts("-DTILE=32")).unwrap().reason();
        assert_eq!(reason.to_string(), "options changed: -DTILE=16 to -DTILE=32");
    }

    #[test]
    fn the_nearest_earlier_build_explains() {
        let mut history = History::default();
        for (key, facts) in [build("-w -DTILE=16", "3.1"), build("-DOTHER", "5.0")] {
            history.add(key, facts);
        }
        let explain = |(_, build)| history.nearest(&build).unwrap().reason().to_string();
        assert_eq!(
            explain(build("-w -DTILE=32", "3.1")),
            "options changed: -DTILE=16 to -DTILE=32"
        );
        assert_eq!(explain(build("-DTILE=16", "3.1")), "options changed: -w removed");
        assert_eq!(explain(build("-w -DTILE=16", "7.1")), "driver changed: 3.1 to 7.1");
        assert!(history.has(build("-DOTHER", "5.0").0));
    }

    #[test]
    fn a_renamed_folder_is_not_blamed_for_another_option() {
        assert_eq!(describe_options("-I /a -DN=1", "-I /b -DN=2"), "-DN=1 to -DN=2");
        assert_eq!(describe_options("-g -I/a", "-g -I/b"), "-I/a to -I/b");
        assert_eq!(describe_options("-I/a", "-I/b -I/a"), "-I/b added");
    }

    #[test]
    fn a_stored_value_of_a_variable_is_neither_shown_nor_stored_again() {
        let with = |value: &str| {
            let fact = Fact::new(Topic::Variable, "VOLCANO_KEY", Digest::of(value)).showing(value);
            Description(vec![fact])
        };
        let mut history = History(vec![(Digest([1; 32]), with("secret"))]);
        let explain = |build| history.nearest(&build).unwrap().reason().to_string();
        assert_eq!(explain(with("")), "VOLCANO_KEY changed");
        assert_eq!(explain(Description(Vec::new())), "VOLCANO_KEY is no longer set");

        history.add(Digest([2; 32]), with(""));
        assert!(history.0.iter().all(|(_, build)| build.0[0].value.is_empty()));
    }

    #[test]
    fn a_header_is_blamed_only_if_it_has_changed() {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        let (source, header) = ("#include \"v.h\"\nkernel void k() {}", "#define V 1");
        for folder in ["lib", "empty"] {
            std::fs::create_dir(at(folder)).unwrap();
        }
        for (name, text) in [("k.cl", source), ("lib/v.h", header)] {
            std::fs::write(at(name), text).unwrap();
        }
        let describe = |request: Request| {
            let spec = request.into_spec().unwrap();
            Description::of_program(
                &spec,
                &Inputs::gather(&spec, &Default::default(), b"").unwrap(),
            )
        };
        let in_memory = |source: &str| Request::source(source).include_dir(at("lib"));
        let old = describe(in_memory(source));
        let assert_says = |old: &Description, request, wanted: &str| {
            assert_eq!(
                Changes::between(old, &describe(request)).unwrap().reason().to_string(),
                wanted
            );
        };

        assert_says(
            &old,
            in_memory(source).include_dir(at("empty")),
            "the include folders changed",
        );
        assert_says(&old, in_memory(source).options("-I none"), "options changed: -I none added");
        assert_says(
            &old,
            Request::source(source).header("v.h", header),
            "v.h is now given in memory",
        );
        assert_says(&old, Request::source(source).header("v.h", ""), "v.h changed");
        assert_says(&old, Request::source(source), "v.h is gone");
        assert_says(
            &old,
            Request::file(at("k.cl")).include_dir(at("lib")),
            "the source is now read from a file, whose folder is searched for headers",
        );
        let spaced = format!("\u{feff}\n{}\r\n", source.replace('\n', "\r\n"));
        assert_says(&old, in_memory(&spaced), "source changed, but only in white space");

        std::fs::write(at("lib/v.h"), "").unwrap();
        assert_says(&old, in_memory(source), "v.h changed");
    }
}
