//! Turns what the layer has written into the text of `--report`.

use std::collections::BTreeSet;
use std::process::ExitStatus;
use std::time::Duration;

/// One of the layer's lines, as its `report.rs` describes them.
struct Line<'a> {
    text: &'a str,
    event: &'a str,
    saved: Duration,
}

/// Each warning once, one line for each program and then a summary, or else the reason why the cache did nothing.
pub fn lines(written: &str, status: ExitStatus) -> Vec<String> {
    let (warnings, all): (Vec<_>, Vec<_>) =
        written.lines().filter_map(Line::parse).partition(|line| line.event == "Warning");
    let warnings = BTreeSet::from_iter(warnings.iter().map(|line| line.text));
    let programs: Vec<_> = (all.iter())
        .filter(|line| !line.text.is_empty() && !matches!(line.event, "NoWorker" | "OutOfReach"))
        .map(|line| line.text)
        .collect();
    let last = if programs.is_empty() { why_nothing(&all, status) } else { summary(&all) };
    warnings.into_iter().chain(programs).map(str::to_owned).chain([last]).collect()
}

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut fields = line.split('\t');
        let (text, event) = (fields.next()?, fields.next()?);
        Some(Self { text, event, saved: Duration::from_micros(fields.next()?.parse().ok()?) })
    }
}

fn count(all: &[Line<'_>], event: &str) -> usize {
    all.iter().filter(|line| line.event == event).count()
}

fn summary(all: &[Line<'_>]) -> String {
    let counted = |number: usize, one: &str, many: &str| {
        format!("{number} {}", if number == 1 { one } else { many })
    };
    let saved = all.iter().map(|line| line.saved).fold(Duration::ZERO, Duration::saturating_add);
    let mut parts = vec![
        counted(count(all, "Hit"), "hit", "hits"),
        counted(count(all, "Compiled"), "compile", "compiles"),
        format!("{:.2} s saved", saved.as_secs_f64()),
    ];
    let refused = count(all, "Refused");
    for (number, one, many) in [
        (count(all, "Crashed"), "compiler crash survived", "compiler crashes survived"),
        (count(all, "Uncached"), "build left to the driver", "builds left to the driver"),
        (count(all, "Guarded") + refused, "own binary guarded", "own binaries guarded"),
        (refused, "of them refused", "of them refused"),
        (count(all, "Unguarded"), "own binary not guarded", "own binaries not guarded"),
        (count(all, "QueryRefused"), "query for binaries refused", "queries for binaries refused"),
    ] {
        if number > 0 {
            parts.push(counted(number, one, many));
        }
    }
    let protection = match all.iter().find(|line| line.event == "NoWorker") {
        Some(line) => format!("A worker was missing, because {}", line.text),
        None => "A worker protected the run".to_owned(),
    };
    format!("In all: {}. {protection}.", parts.join(", "))
}

fn why_nothing(all: &[Line<'_>], status: ExitStatus) -> String {
    let text = if count(all, "Off") > 0 {
        "the cache is off; unset OPENCL_CACHE_MODE to use it"
    } else if count(all, "LeftAlone") > 0 {
        "the command has opencl-cache built in, so the layer left it alone; it needs no `run`"
    } else if let Some(line) = all.iter().find(|line| line.event == "OutOfReach") {
        return format!(
            "{} has an OpenCL loader built in, which the layer cannot reach, so it was left alone; \
             use a build of it that links to libOpenCL.so.1",
            line.text
        );
    } else if status.code().is_none() {
        return format!("the command was ended before it had built a program ({status})");
    } else if !all.is_empty() {
        "the command used OpenCL, but built and loaded no program"
    } else if cfg!(windows) {
        "the command never reached the layer: it did not use OpenCL, or its OpenCL loader has no \
         layers, or it runs as administrator and so takes layers from the registry alone"
    } else {
        "the command never reached the layer: it did not use OpenCL, or it cleared its environment"
    };
    text.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_summary_adds_up_every_process() {
        let written = "\tReached\t0\na\tHit\t1500000\n\tReached\t0\nb\tHit\t250000\nc\tCompiled\t0\n\
            w\tWarning\t0\nw\tWarning\t0\nd\tGuarded\t0\ne\tRefused\t0\nit is lost\tNoWorker\t0\nhalf a li";
        let summary = "In all: 2 hits, 1 compile, 1.75 s saved, 2 own binaries guarded, \
            1 of them refused. A worker was missing, because it is lost.";
        assert_eq!(lines(written, ExitStatus::default()), ["w", "a", "b", "c", "d", "e", summary]);
    }
}
