//! Explains a miss by comparing its inputs with those of earlier builds of the same program.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::facts::{Fact, Topic};
use crate::digest::Key;
use crate::store::frame::Stored;
use crate::{Reason, ReasonKind};

/// Enough for a few devices and variants; a miss reads and writes all of them.
const BUILDS_KEPT: usize = 4;
const CHANGES_NAMED: usize = 3;

/// The latest builds of one program, newest first.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct History(Vec<(Key, Vec<Fact>)>);

impl Stored for History {
    const MAGIC: [u8; 8] = *b"OCLC-HIS";
}

impl History {
    pub fn add(&mut self, key: Key, facts: Vec<Fact>) {
        self.0.retain(|(earlier, _)| *earlier != key);
        self.0.insert(0, (key, facts));
        self.0.truncate(BUILDS_KEPT);
    }

    pub fn explain(&self, key: Key, facts: &[Fact]) -> Reason {
        if self.0.iter().any(|(earlier, _)| *earlier == key) {
            return Reason::new(ReasonKind::NotCached, "its entry was removed, or never saved");
        }
        let differences = self.0.iter().map(|(_, earlier)| changes(earlier, facts));
        let nearest = differences.filter(|found| !found.is_empty()).min_by_key(Vec::len);
        let Some(changes) = nearest else {
            return Reason::new(ReasonKind::NotCached, "not in the cache");
        };
        let mut named: Vec<_> = changes.iter().take(CHANGES_NAMED).map(Reason::to_string).collect();
        if changes.len() > CHANGES_NAMED {
            named.push(format!("and {} more", changes.len() - CHANGES_NAMED));
        }
        Reason::new(changes[0].kind(), named.join("; "))
    }
}

fn changes(old: &[Fact], new: &[Fact]) -> Vec<Reason> {
    let mut sides: BTreeMap<(Topic, &str), [Vec<&Fact>; 2]> = BTreeMap::new();
    for (side, facts) in [old, new].into_iter().enumerate() {
        for fact in facts {
            sides.entry((fact.topic, &fact.name)).or_default()[side].push(fact);
        }
    }
    let digests = |facts: &[&Fact]| facts.iter().map(|fact| fact.digest).collect::<BTreeSet<_>>();
    sides.retain(|_, [old, new]| digests(old) != digests(new));

    // Leave out what merely follows from another change.
    let has = |wanted| sides.keys().any(|(topic, _)| *topic == wanted);
    let (is_other_driver, is_other_device) = (has(Topic::DriverVersion), has(Topic::Device));
    let (mut causes, mut consequences) = (Vec::new(), Vec::new());
    for ((topic, name), [old, new]) in &sides {
        let follows = match topic {
            Topic::Layout => true,
            Topic::Header => old.is_empty() || new.is_empty(),
            Topic::Device => is_other_driver,
            Topic::DriverFile => is_other_driver || is_other_device,
            _ => false,
        };
        let value = |facts: &[&Fact]| facts.first().map(|fact| fact.value.clone());
        let change = describe(*topic, name, value(old).as_deref(), value(new).as_deref());
        if follows { &mut consequences } else { &mut causes }.push(change);
    }
    if causes.is_empty() { consequences } else { causes }
}

fn describe(topic: Topic, name: &str, old: Option<&str>, new: Option<&str>) -> Reason {
    use ReasonKind::{DriverChanged, HeaderChanged, OptionsChanged, SourceChanged};
    let (from, to) = (old.unwrap_or("unset"), new.unwrap_or("unset"));
    let (kind, text) = match topic {
        Topic::Source => (SourceChanged, format!("{name} changed")),
        Topic::Options => {
            let change = describe_options(old.unwrap_or_default(), new.unwrap_or_default());
            (OptionsChanged, format!("{name} changed: {change}"))
        }
        // A header's value is the number of files that its name can lead to.
        Topic::Header => match (old.map(str::parse::<u64>), new.map(str::parse::<u64>)) {
            (Some(Ok(before)), Some(Ok(now))) if now > before => {
                (HeaderChanged, format!("a new {name} appeared"))
            }
            (Some(Ok(before)), Some(Ok(now))) if now < before => {
                (HeaderChanged, format!("a {name} is gone"))
            }
            _ => (HeaderChanged, format!("{name} changed")),
        },
        Topic::Layout => (HeaderChanged, "the include folders changed".to_owned()),
        Topic::Location => {
            (HeaderChanged, "the folders moved, and __FILE__ or -g can tell".to_owned())
        }
        Topic::Parameter => (OptionsChanged, format!("{name} changed")),
        Topic::Device if from == to => (DriverChanged, format!("the properties of {to} changed")),
        Topic::DriverFile => (DriverChanged, format!("driver changed: {name} differs")),
        Topic::Layer => match (old, new) {
            (None, _) => (DriverChanged, format!("the layer {name} is now in use")),
            (_, None) => (DriverChanged, format!("the layer {name} is no longer in use")),
            _ => (DriverChanged, format!("the layer {name} changed")),
        },
        Topic::DriverVersion | Topic::Device | Topic::Variable => {
            (DriverChanged, format!("{name} changed: {from} to {to}"))
        }
    };
    Reason::new(kind, text)
}

fn describe_options(old: &str, new: &str) -> String {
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
    use crate::digest::Digest;
    use crate::key::Inputs;
    use crate::store::frame;

    fn build(options: &str, driver: &str) -> (Key, Vec<Fact>) {
        let facts = vec![
            Fact::new(Topic::Options, "options", Digest::of(options)).showing(options),
            Fact::new(Topic::DriverVersion, "driver", Digest::of(driver)).showing(driver),
            Fact::new(Topic::DriverFile, "libpocl.so", Digest::of(driver)),
        ];
        (crate::key::facts::digest(&facts), facts)
    }

    #[test]
    fn version_1_of_a_history_is_written_and_read_byte_for_byte() {
        let fixture = include_bytes!("../../tests/formats/history-v1.bin");
        let facts = |options: &str| {
            let spec = Request::source("kernel void k() {}").options(options).into_spec();
            Inputs::gather(&spec.unwrap(), &Default::default(), b"").unwrap().facts
        };
        let (lineage, mut history) = (Digest([7; 32]), History::default());
        history.add(Digest([1; 32]), facts("-DTILE=16"));
        assert_eq!(frame::encode(lineage, &[], &history), fixture);

        let read = frame::decode::<History>(lineage, fixture).unwrap().value;
        let reason = read.explain(Digest([2; 32]), &facts("-DTILE=32"));
        assert_eq!(reason.to_string(), "options changed: -DTILE=16 to -DTILE=32");
    }

    #[test]
    fn the_nearest_earlier_build_explains() {
        let mut history = History::default();
        for (key, facts) in [build("-w -DTILE=16", "3.1"), build("-DOTHER", "5.0")] {
            history.add(key, facts);
        }
        let explain = |(key, facts): (Key, Vec<Fact>)| history.explain(key, &facts).to_string();
        assert_eq!(
            explain(build("-w -DTILE=32", "3.1")),
            "options changed: -DTILE=16 to -DTILE=32"
        );
        assert_eq!(explain(build("-DTILE=16", "3.1")), "options changed: -w removed");
        assert_eq!(explain(build("-w -DTILE=16", "7.1")), "driver changed: 3.1 to 7.1");
        assert_eq!(explain(build("-DOTHER", "5.0")), "its entry was removed, or never saved");
    }
}
