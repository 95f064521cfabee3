//! Tables and JSON. Names and driver strings stay text, and a closed pipe is no failure.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::Value;
use tabwriter::TabWriter;

#[derive(Clone, Copy)]
pub struct Output {
    pub is_json: bool,
}

impl Output {
    /// A row per record under `headings`, or an object a line.
    pub fn records<const N: usize>(
        self,
        headings: [&str; N],
        records: impl IntoIterator<Item = (Value, [String; N])>,
    ) -> io::Result<()> {
        let (objects, rows): (Vec<_>, Vec<_>) = records.into_iter().unzip();
        if self.is_json {
            return print(
                objects.iter().map(|object| format!("{object}\n")).collect::<String>().as_bytes(),
            );
        }
        let headings = (!rows.is_empty()).then(|| headings.map(str::to_owned));
        table(headings.into_iter().chain(rows))
    }

    /// Labelled values, or one object.
    pub fn summary(
        self,
        object: Value,
        rows: impl IntoIterator<Item = [String; 2]>,
    ) -> io::Result<()> {
        if self.is_json { print(format!("{object}\n").as_bytes()) } else { table(rows) }
    }

    /// Prints one sentence, or with `--json` one object.
    pub fn sentence(self, object: Value, text: impl Display) -> io::Result<()> {
        let line = if self.is_json { object.to_string() } else { plain(&text.to_string(), &[]) };
        print(format!("{line}\n").as_bytes())
    }
}

/// Writes to standard error, keeping the lines and tabs of a compiler's log.
pub fn complain(message: impl Display) {
    // There is nowhere left to report a failure of this.
    let _ = writeln!(io::stderr(), "{}", plain(&message.to_string(), &['\n', '\t']));
}

/// Reports an error in one file, whose name the error may begin with already.
pub fn complain_of(file: &Path, error: &dyn Display) {
    let (file, error) = (file.to_string_lossy(), error.to_string());
    let cause = error.strip_prefix(&*file).map_or_else(|| format!(": {error}"), str::to_owned);
    complain(format!("error: {}{cause}", plain(&file, &[])));
}

/// Escapes all that a terminal would act on, except `kept`. Windows's line ends count as `\n`.
pub fn plain(text: &str, kept: &[char]) -> String {
    let is_active =
        |c: char| c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    let escape = |c: char| {
        if is_active(c) && !kept.contains(&c) {
            c.escape_default().to_string()
        } else {
            c.to_string()
        }
    };
    text.replace("\r\n", "\n").chars().map(escape).collect()
}

pub fn entries(count: u64) -> String {
    format!("{count} {}", if count == 1 { "entry" } else { "entries" })
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> io::Result<()> {
    let mut aligned = TabWriter::new(Vec::new());
    for row in rows {
        writeln!(aligned, "{}", row.map(|cell| plain(&cell, &[])).join("\t"))?;
    }
    print(&aligned.into_inner().map_err(|error| io::Error::other(error.to_string()))?)
}

pub fn print(bytes: &[u8]) -> io::Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// A progress bar, which draws on a terminal only.
pub fn progress_bar(template: &str, length: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(length as u64).with_style(style);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}
