//! The arguments that end up in the build options. Their order is part of the key, so it is kept,
//! although clap collects each kind apart.

use std::path::PathBuf;

use clap::{ArgMatches, Args, Command, FromArgMatches};

pub enum Flag {
    Options(String),
    Define { name: String, value: String },
    IncludeDir(PathBuf),
}

/// The defines and options, in the order of the command line.
pub struct Flags(pub Vec<Flag>);

#[derive(Args)]
struct ByKind {
    /// Build options, as the driver takes them
    #[arg(long, value_name = "STRING", allow_hyphen_values = true)]
    options: Vec<String>,
    /// Define a macro, as Request::define does [default value: 1]
    #[arg(short = 'D', long, value_name = "NAME[=VALUE]")]
    define: Vec<String>,
    /// A folder to search for includes, as with Request::include_dir
    #[arg(short = 'I', long, value_name = "FOLDER")]
    include_dir: Vec<PathBuf>,
}

impl FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let ByKind { options, define, include_dir } = ByKind::from_arg_matches(matches)?;
        let places = |id| matches.indices_of(id).into_iter().flatten();
        let defines = define.iter().map(|define| {
            let (name, value) = define.split_once('=').unwrap_or((define, "1"));
            Flag::Define { name: name.to_owned(), value: value.to_owned() }
        });
        let mut flags: Vec<_> = (places("options").zip(options.into_iter().map(Flag::Options)))
            .chain(places("define").zip(defines))
            .chain(places("include_dir").zip(include_dir.into_iter().map(Flag::IncludeDir)))
            .collect();
        flags.sort_by_key(|(place, _)| *place);
        Ok(Self(flags.into_iter().map(|(_, flag)| flag).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl Args for Flags {
    fn augment_args(command: Command) -> Command {
        ByKind::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        ByKind::augment_args_for_update(command)
    }
}
