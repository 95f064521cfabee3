//! What makes two devices, on one machine or two, produce and accept the same binary.

use std::cell::LazyCell;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use super::inputs::Implied;
use super::variables::{Rule, possible_paths, settings_in};
use crate::base::digest::{Digest, Hasher};
use crate::base::environment::{self, Variables};
use crate::base::facts::{self, Fact, Topic};
use crate::base::files::{means_absent, read_file};
use crate::base::limits::MAX_FILE;
use crate::base::patterns::Patterns;
use crate::base::spec::ProgramSpec;
use crate::driver::{Driver, DriverFiles, Vendor, file_name, named_content};
use crate::{Error, Result};

pub(crate) struct Identity {
    pub digest: Digest,
    pub driver: &'static Driver,
    pub facts: Vec<Fact>,
    pub implied: Implied,
    /// The paths of the driver's configuration, and of the files that variables may name.
    pub paths: Vec<PathBuf>,
    /// Why the driver cannot be known for certain.
    pub uncacheable_reason: Option<String>,
    /// The present settings are not the first that the driver may have read.
    has_other_settings: bool,
    /// The variables that are named after the driver, and are left out as credentials.
    pub credentials: Vec<String>,
    builtins_stamp: Digest,
    optional_parts: Vec<Fact>,
}

impl Identity {
    /// `extra_variables` extends the vendor's table.
    pub fn of(driver: &'static Driver, extra_variables: &[String]) -> Self {
        let mut identity = Self {
            digest: Digest([0; 32]),
            driver,
            facts: driver.facts.clone(),
            implied: Implied::of(driver.vendor),
            paths: Vec::new(),
            uncacheable_reason: None,
            has_other_settings: false,
            credentials: Vec::new(),
            builtins_stamp: Digest([0; 32]),
            optional_parts: Vec::new(),
        };
        let completed = driver.find_files().and_then(|all| identity.complete(all, extra_variables));
        identity.uncacheable_reason = completed.err().map(|error| error.to_string());
        identity.digest = facts::digest(&identity.facts);
        identity
    }

    /// Adds the parts of the driver that only some programs go through, such as those from IL.
    pub fn include_parts_for(&mut self, spec: &ProgramSpec) {
        match self.files().map(|files| files.optional_parts(self.vendor(), spec)).transpose() {
            Ok(facts) => self.optional_parts = facts.unwrap_or_default(),
            Err(error) => self.uncacheable_reason = Some(error.to_string()),
        }
    }

    pub fn device_name(&self) -> &str {
        &self.driver.name
    }

    pub fn driver_version(&self) -> &str {
        &self.driver.version
    }

    pub fn driver_library(&self) -> Option<&Path> {
        Some(&self.files()?.library)
    }

    pub fn layers(&self) -> &[PathBuf] {
        self.files().map_or(&[], |files| &files.layers)
    }

    /// Whether the driver may need the library of this file name.
    pub fn may_need(&self, library: &str) -> bool {
        self.files().is_none_or(|files| files.may_need(library))
    }

    /// Stands for the driver's libraries and configuration files, whichever its device.
    pub fn files_digest(&self) -> Digest {
        let files = self.facts.iter().filter(|fact| fact.topic == Topic::DriverFile);
        facts::digest(files)
    }

    pub fn digest_without_chip(&self) -> Digest {
        let chip = self.driver.chip.as_ref().map(|chip| chip.digest);
        let others = self.facts.iter().filter(|fact| Some(fact.digest) != chip);
        facts::digest(others)
    }

    /// What a binary of `spec`, or of its object, would lose of the source build.
    pub fn loss(&self, spec: &ProgramSpec, is_object: bool) -> Option<&'static str> {
        let implied: Vec<_> = self.implied.options.iter().map(|(_, options)| &**options).collect();
        self.driver.loss(spec, &implied.join(" "), is_object)
    }

    pub fn vendor(&self) -> &'static Vendor {
        self.driver.vendor
    }

    /// The parts of the driver that an entry names. It serves only a driver that has the same.
    pub fn unkeyed_driver_files(&self) -> Vec<(String, Digest)> {
        let files = self.files().into_iter().flat_map(|files| &files.unkeyed_driver_files);
        files
            .chain(&self.optional_parts)
            .chain(&self.driver.chip)
            .map(|fact| (fact.name.clone(), fact.digest))
            .collect()
    }

    /// The stamp and the digest of the driver's own headers and built-in functions, for an entry.
    pub fn builtins(&self) -> Option<[Digest; 2]> {
        let digest = self.files()?.builtins.digest();
        Some([self.builtins_stamp, digest.unwrap_or(self.builtins_stamp)])
    }

    /// Whether the driver has the headers and built-in functions that an entry has `stored`.
    pub fn has_builtins(&self, stored: Option<[Digest; 2]>) -> bool {
        let Some(DriverFiles { builtins, .. }) = self.files() else { return true };
        match stored {
            Some([stamp, digest]) => {
                stamp == self.builtins_stamp || builtins.digest() == Some(digest)
            }
            None => builtins.seem_untouched(),
        }
    }

    /// Whether a compile in this process would now give what the identity stands for.
    pub fn is_unchanged(&self, extra_variables: &[String]) -> bool {
        let is_same = |now: Self| now.digest == self.digest && !now.has_other_settings;
        !self.has_other_settings && is_same(Self::of(self.driver, extra_variables))
    }

    /// Notes that this process compiles now, at which the driver may read its settings for good.
    pub fn note_compile(&self) {
        self.driver.has_met_other_settings.fetch_or(self.has_other_settings, Ordering::Relaxed);
    }

    fn files(&self) -> Option<&'static DriverFiles> {
        self.driver.files.get()
    }

    /// Adds the driver's files, its configuration and its variables, as they are now.
    fn complete(&mut self, files: &DriverFiles, extra_variables: &[String]) -> Result<()> {
        let names = [self.driver.platform.as_str(), &file_name(&files.library)];
        let layers: Vec<_> = files.layers.iter().map(|layer| file_name(layer)).collect();
        let rule = Rule::new(self.driver.vendor, &names, &layers);
        let extra = Patterns(extra_variables.iter().map(String::as_str).collect());
        let (mut own, mut keyed) = (Variables::new(), Variables::new());
        for (name, value) in env::vars_os() {
            if rule.counts(&name, &value) {
                own.push((name, value));
            } else if extra.has(name.as_encoded_bytes()) {
                keyed.push((name, value));
            } else if rule.is_named_after_unknown_code(&name) {
                self.credentials.push(name.to_string_lossy().into_owned());
            }
        }
        own.sort();
        keyed.extend_from_slice(&own);
        keyed.sort();

        let (mut configuration, mut settings) = (Vec::new(), own.clone());
        for path in &files.configuration {
            let digest = self.read_configuration(path, &mut settings)?.unwrap_or(Digest([0; 32]));
            configuration.push(Fact::new(Topic::DriverFile, file_name(path), digest));
        }
        let mut read_once = Vec::new();
        for path in &files.optional_configuration {
            let digest = self.read_configuration(path, &mut settings)?;
            read_once.extend(digest.map(|own| Fact::new(Topic::DriverFile, file_name(path), own)));
        }
        configuration.extend_from_slice(&read_once);
        self.facts =
            identity_facts(&[&files.facts[..], &self.facts].concat(), &configuration, &keyed);

        let named = self.follow_settings(&rule, &settings)?;
        self.facts.extend_from_slice(&named);
        self.builtins_stamp = files.builtins.stamp();
        let read_once = facts::digest(&[read_once, named].concat());
        let read_once = Hasher::default().field(read_once.0).field(self.builtins_stamp.0).finish();
        self.check_settings(&rule, &own, read_once)
    }

    /// Takes the options that settings hold, and returns the facts of the files that they name. No
    /// fact or message has any part of a value, which may be a secret.
    fn follow_settings(&mut self, rule: &Rule, settings: &Variables) -> Result<Vec<Fact>> {
        let mut facts = Vec::new();
        for (name, value) in settings {
            let label = name.to_string_lossy();
            if rule.holds_options(name, value) {
                self.implied.options.push((label.into(), value.to_string_lossy().into()));
                continue;
            }
            for path in possible_paths(name, value) {
                let label = format!("what {label} names");
                let digest = named_content(&path)
                    .map_err(|error| Error::unavailable(format!("{label}: {error}")))?;
                facts.extend(digest.map(|digest| Fact::new(Topic::DriverFile, label, digest)));
                self.paths.push(path);
            }
        }
        if self.driver.vendor.searches_system_folders {
            self.implied
                .options
                .push((String::new(), "-I/usr/local/include -I/usr/include".into()));
        }
        Ok(facts)
    }

    /// Fails if the driver may follow other settings than the present ones. It reads some only once, so
    /// after a change it may follow the old or the new, and a worker would follow the new.
    fn check_settings(&mut self, rule: &Rule, variables: &Variables, files: Digest) -> Result<()> {
        let first = self.driver.first_variables.get_or_init(|| {
            let mut first = environment::before_drivers();
            first.retain(|(name, value)| rule.counts(name, value));
            first
        });
        let is_kept =
            |variable: &&(OsString, _)| first.contains(variable) && variables.contains(variable);
        let changed = match first.iter().chain(variables).find(|variable| !is_kept(variable)) {
            Some((name, _)) => Some(name.to_string_lossy()),
            None if *self.driver.first_files.get_or_init(|| files) != files => {
                Some("one of the driver's files".into())
            }
            None if self.driver.has_met_other_settings.load(Ordering::Relaxed) => {
                Some("one of the driver's settings".into())
            }
            None => None,
        };
        if let Some(changed) = changed {
            self.has_other_settings = true;
            return Err(Error::unavailable(format!("{changed} changed inside this process")));
        }
        let mut forbidding = self.driver.vendor.forbidding_variables.split_ascii_whitespace();
        match forbidding.find(|name| env::var_os(name).is_some_and(|value| value != "0")) {
            Some(name) => {
                Err(Error::unavailable(format!("{name} makes the driver read other files")))
            }
            None => Ok(()),
        }
    }

    /// The digest of a configuration file, if there is one. Its settings are added to `settings`.
    fn read_configuration(
        &mut self,
        path: &Path,
        settings: &mut Variables,
    ) -> Result<Option<Digest>> {
        self.paths.push(path.to_owned());
        let bytes = match read_file(path, MAX_FILE) {
            Ok(bytes) => bytes,
            Err(Error::Io { path, cause }) if !means_absent(&cause) => {
                return Err(Error::Io { path, cause });
            }
            Err(_) => return Ok(None),
        };
        let parse = || (bytes.clone(), Digest::of(&bytes), settings_in(&bytes));
        let (first, other) =
            (self.driver.first_configuration.get_or_init(parse), LazyCell::new(parse));
        let (_, digest, found) = if first.0 == bytes { first } else { &*other };
        settings.extend_from_slice(found);
        Ok(Some(*digest))
    }
}

fn identity_facts(driver: &[Fact], configuration: &[Fact], variables: &Variables) -> Vec<Fact> {
    // Only the digest is kept: a variable that merely matches a pattern may hold a secret.
    let variables = variables.iter().map(|(name, value)| {
        let mut hasher = Hasher::default();
        hasher.field(name.as_encoded_bytes()).field(value.as_encoded_bytes());
        Fact::new(Topic::Variable, name.to_string_lossy(), hasher.finish())
    });
    driver.iter().chain(configuration).cloned().chain(variables).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::{device_digest, device_facts};

    /// Users' entries are filed under this. If it changes, all of theirs become misses.
    #[test]
    fn the_identity_is_pinned() {
        let replies = [b"platform\0".to_vec(), b"device\0".to_vec()];
        let digest = |instruction_sets| {
            let device = device_digest(("linux", "x86_64"), &replies, instruction_sets);
            let configuration = Fact::new(Topic::DriverFile, "cl.cfg", Digest::of("settings"));
            let facts = identity_facts(
                &device_facts("device", "3.1", device),
                &[configuration],
                &vec![("POCL_EXTRA_BUILD_FLAGS".into(), "-DV=5".into())],
            );
            facts::digest(&facts).short()
        };
        assert_eq!(
            [digest(None), digest(Some(&[1, 0, 1]))],
            ["ccd29fbd10dbfbd1", "a6eb0252d714d83e"]
        );
    }
}
