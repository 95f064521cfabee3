use std::fmt;
use std::str::FromStr;

use super::error::Error;

/// What a cache may do.
///
/// It is parsed and displayed as in the variable `OPENCL_CACHE_MODE`.
///
/// ```
/// use opencl_cache::Mode;
///
/// assert_eq!("READ_ONLY".parse::<Mode>()?, Mode::ReadOnly);
/// assert_eq!(Mode::ReadOnly.to_string(), "read-only");
/// # Ok::<(), opencl_cache::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Mode {
    /// The cache loads and saves binaries.
    #[default]
    On,
    /// Every program is built from source in this process, and nothing on disk is touched.
    Off,
    /// The cache loads binaries, but neither saves nor removes any. It still keeps its record of
    /// crashes.
    ReadOnly,
    /// Every program is compiled and saved again, whatever entries and verdicts there are.
    Rebuild,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::On => "on",
            Self::Off => "off",
            Self::ReadOnly => "read-only",
            Self::Rebuild => "rebuild",
        })
    }
}

impl FromStr for Mode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mode = match text.trim().to_ascii_lowercase().replace(['-', '_', ' '], "").as_str() {
            "readonly" => Some(Self::ReadOnly),
            "rebuild" => Some(Self::Rebuild),
            switch => parse_switch(switch).map(|is_on| if is_on { Self::On } else { Self::Off }),
        };
        mode.ok_or_else(|| {
            Error::invalid(format!(
                "{text:?} is not a mode: expected on, off, read-only or rebuild"
            ))
        })
    }
}

pub(crate) fn parse_switch(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "true" | "yes" => Some(true),
        "0" | "off" | "false" | "no" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mode_is_read_as_it_is_shown_and_as_people_type_it() {
        for mode in [Mode::On, Mode::Off, Mode::ReadOnly, Mode::Rebuild] {
            assert_eq!(mode.to_string().parse::<Mode>().unwrap(), mode);
        }
        for (text, mode) in [("ReadOnly\r\n", Mode::ReadOnly), ("Off", Mode::Off), ("0", Mode::Off)]
        {
            assert_eq!(text.parse::<Mode>().unwrap(), mode);
        }
        assert!("of".parse::<Mode>().unwrap_err().to_string().contains("expected on, off"));
    }
}
