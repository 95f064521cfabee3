//! How the environment spells the settings.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt};

use bytesize::ByteSize;

use crate::Mode;
use crate::base::files::absolute;
use crate::base::mode::parse_switch;
use crate::os::{self, Invocation};
use crate::steps::Settings;
use crate::store::Prebuilt;

impl Settings {
    pub fn from_environment() -> Self {
        let defaults = Self::default();
        // Even the home folder comes from the caller's environment.
        if os::is_set_uid() {
            return defaults;
        }
        let mode =
            parsed("OPENCL_CACHE_MODE", "on, off, read-only or rebuild", |text| text.parse().ok());
        let prebuilt = variable("OPENCL_CACHE_PREBUILT").unwrap_or_default();
        let prebuilt = env::split_paths(&prebuilt).filter(|path| !path.as_os_str().is_empty());
        #[cfg(not(feature = "remote"))]
        if variable("OPENCL_CACHE_REMOTE").is_some() {
            log::warn!(
                "OPENCL_CACHE_REMOTE is ignored: opencl-cache was built without the feature `remote`"
            );
        }
        Self {
            dir: (variable("OPENCL_CACHE_DIR").map(|dir| absolute(&with_home(dir.into()))))
                .or_else(|| Some(dirs::cache_dir()?.join("opencl-cache")))
                .map(Into::into),
            mode: mode.unwrap_or_default(),
            is_forced_off: mode == Some(Mode::Off),
            max_size: parsed("OPENCL_CACHE_MAX_SIZE", "a size such as 500M or 2 GiB", parse_size),
            timeout: seconds("OPENCL_CACHE_TIMEOUT"),
            worker: variable("OPENCL_CACHE_WORKER").map(|path| executable(&with_home(path.into()))),
            prebuilt: prebuilt.map(|path| Prebuilt::Path(absolute(&with_home(path)))).collect(),
            keeps_native_code: parsed("OPENCL_CACHE_NATIVE", "1 or 0", parse_switch)
                .unwrap_or(defaults.keeps_native_code),
            keeps_recipes: parsed("OPENCL_CACHE_RECIPES", "1 or 0", parse_switch)
                .unwrap_or(defaults.keeps_recipes),
            #[cfg(feature = "remote")]
            remote: remote_settings(),
            ..defaults
        }
    }

    /// Leaves out the remote store, whose URL may hold a password.
    pub fn fmt_as(&self, name: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(name)
            .field("dir", &self.dir)
            .field("namespace", &self.namespace)
            .field("mode", &self.mode)
            .field("worker", &self.worker.as_ref().map(|worker| &worker.executable))
            .finish_non_exhaustive()
    }
}

#[cfg(feature = "remote")]
fn remote_settings() -> crate::store::remote::RemoteSettings {
    const KEY_FILE: &str = "OPENCL_CACHE_REMOTE_SIGNING_KEY_FILE";
    const PUBLIC_KEYS: &str = "OPENCL_CACHE_REMOTE_PUBLIC_KEYS";

    // No warning here repeats a value, which may be a secret in the wrong place.
    let text = |name| variable(name).map(|value| value.to_string_lossy().into_owned());
    let read_key = |path: OsString| {
        let text =
            std::fs::read_to_string(with_home(path.into())).map_err(|error| error.to_string());
        let key =
            text.and_then(|text| text.parse().map_err(|error: crate::Error| error.to_string()));
        key.inspect_err(|why| log::warn!("{KEY_FILE} is ignored: {why}")).ok()
    };
    let public_keys = text(PUBLIC_KEYS).unwrap_or_default();
    let public_keys =
        public_keys.split(|c: char| c == ',' || c.is_whitespace()).filter(|key| !key.is_empty());
    let defaults = crate::store::remote::RemoteSettings::default();
    crate::store::remote::RemoteSettings {
        url: text("OPENCL_CACHE_REMOTE"),
        public_keys: public_keys
            .filter_map(|key| {
                key.parse()
                    .inspect_err(|why| log::warn!("a key in {PUBLIC_KEYS} is ignored: {why}"))
                    .ok()
            })
            .collect(),
        signing_key: variable(KEY_FILE).and_then(read_key),
        timeout: seconds("OPENCL_CACHE_REMOTE_TIMEOUT").unwrap_or(defaults.timeout),
    }
}

/// A bare name is left for `PATH` to resolve.
pub(crate) fn executable(path: &Path) -> Invocation {
    let executable = if path.components().count() > 1 { absolute(path) } else { path.to_owned() };
    Invocation { executable, arguments: Vec::new() }
}

/// Service files and `docker --env` leave a tilde as it is.
fn with_home(path: PathBuf) -> PathBuf {
    path.strip_prefix("~").ok().and_then(|rest| Some(dirs::home_dir()?.join(rest))).unwrap_or(path)
}

/// Without the quotes and line ends that env files and `set` leave in. Empty is unset.
fn variable(name: &str) -> Option<OsString> {
    let value = env::var_os(name)?;
    let Some(text) = value.to_str().map(str::trim) else { return Some(value) };
    let unquoted =
        ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    Some(unquoted.unwrap_or(text).into()).filter(|value: &OsString| !value.is_empty())
}

fn parsed<T>(name: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let value = variable(name)?;
    let parsed = value.to_str().and_then(parse);
    if parsed.is_none() {
        log::warn!("{name}={value:?} is ignored: expected {expected}");
    }
    parsed
}

fn seconds(name: &str) -> Option<Duration> {
    parsed(name, "a number of seconds above 0", parse_seconds)
}

/// Zero is refused: some tools take it for "nothing", others for "no limit".
fn parse_size(text: &str) -> Option<u64> {
    text.parse::<ByteSize>().ok().map(|size| size.0).filter(|&size| size > 0)
}

fn parse_seconds(text: &str) -> Option<Duration> {
    let plain = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    plain.or_else(|| humantime::parse_duration(text).ok()).filter(|limit| !limit.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(["500M", "500 mb", "0.5G"].map(parse_size), [Some(500_000_000); 3]);
        assert_eq!(parse_size("2 GiB"), Some(2 << 30));
        assert_eq!(["0", "-1", "1,5G", "lots"].map(parse_size), [None; 4]);
        assert_eq!(["90", "90s", "1m 30s"].map(parse_seconds), [Some(Duration::from_secs(90)); 3]);
        assert_eq!(["0", "-5", "inf", "NaN", "1e99"].map(parse_seconds), [None; 5]);
    }
}
