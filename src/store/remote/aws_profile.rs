//! The parts of AWS's settings that OpenDAL passes over: the order of its endpoints, and a profile's
//! region and `credential_process`.

use std::process::{Command, Stdio};
use std::{env, fs};

use futures_util::FutureExt;
use opendal::services::S3Config;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, SharedConfig};
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, OsEnv, ProvideCredential,
    ProvideCredentialChain, Result,
};

/// AWS's two variables in their order, and then OpenDAL's own.
const ENDPOINT_VARIABLES: [&str; 4] =
    ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT", "AWS_S3_ENDPOINT"];
/// OpenDAL turns this into the endpoint of the bucket's region.
const AWS_ITSELF: &str = "https://s3.amazonaws.com";

/// Fills in what `config` leaves open and the profile says. Returns the credentials to use instead
/// of OpenDAL's own, if the profile needs that.
pub(super) fn apply(config: &mut S3Config) -> Option<ProvideCredentialChain<Credential>> {
    if config.disable_config_load {
        return None;
    }
    let (mut files, mut provider) = (SharedConfig::new(), DefaultCredentialProvider::builder());
    if let Some(name) = &config.profile {
        (files, provider) = (files.with_profile(name), provider.with_profile(name));
    }
    if config.disable_ec2_metadata {
        provider = provider.no_imds();
    }
    let context = Context::new().with_file_read(Host).with_env(OsEnv);
    let profile = files.load(&context).now_or_never().and_then(Result::ok);
    let setting = |name: &str| Some(profile.as_ref()?.get(name)?.to_owned());
    let variable = |name: &str| env::var(name).ok();
    config.endpoint = config.endpoint.take().or_else(|| endpoint(variable, setting, config_file));

    let profile = profile?;
    config.region = config.region.take().or(profile.region().map(Into::into));
    let has_own_credentials = config.access_key_id.is_some() || config.role_arn.is_some();
    profile.get("credential_process").filter(|_| !has_own_credentials)?;
    Some(ProvideCredentialChain::new().push(WithProcesses(provider.build())))
}

/// The endpoint that AWS's own tools would use, given the variables, the settings of the profile, and
/// the text of the file that has it.
fn endpoint(
    variable: impl Fn(&str) -> Option<String>,
    setting: impl Fn(&str) -> Option<String>,
    file: impl FnOnce() -> Option<String>,
) -> Option<String> {
    let variable = |name| variable(name).filter(|value| !value.trim().is_empty());
    let is_ignored = (variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"))
        .or_else(|| setting("ignore_configured_endpoint_urls"))
        .is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
    let chosen = ENDPOINT_VARIABLES.into_iter().find_map(variable);
    if is_ignored {
        // OpenDAL would read the variables itself.
        return chosen.map(|_| AWS_ITSELF.to_owned());
    }
    let chosen = chosen
        .or_else(|| in_services(&setting("services")?, &file()?))
        .or_else(|| setting("endpoint_url"))?;
    Some(chosen.trim().trim_end_matches('/').to_owned())
}

/// S3's endpoint in the section `[services NAME]`.
fn in_services(name: &str, file: &str) -> Option<String> {
    let options = ini::ParseOption {
        enabled_quote: false,
        enabled_escape: false,
        enabled_indented_mutiline_value: true,
        ..Default::default()
    };
    let file = ini::Ini::load_from_str_opt(file, options).ok()?;
    let settings = file.get_from(Some(format!("services {name}")), "s3")?.lines();
    let mut settings = settings.filter_map(|line| line.split_once('='));
    Some(settings.find(|(name, _)| name.trim() == "endpoint_url")?.1.to_owned())
}

fn config_file() -> Option<String> {
    let path = env::var("AWS_CONFIG_FILE").unwrap_or_else(|_| "~/.aws/config".to_owned());
    fs::read_to_string(Context::new().with_env(OsEnv).expand_home_dir(&path)?).ok()
}

/// AWS's usual order of credentials, with the right to run a `credential_process`.
#[derive(Debug)]
struct WithProcesses(DefaultCredentialProvider);

impl ProvideCredential for WithProcesses {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Credential>> {
        self.0.provide_credential(&context.clone().with_command_execute(Host)).await
    }
}

/// This machine's files and programs.
#[derive(Debug)]
struct Host;

impl FileRead for Host {
    /// This read blocks, so that a profile can be read where there is no runtime.
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        Ok(fs::read(path)?)
    }
}

impl CommandExecute for Host {
    /// Runs a program without `tokio::process`, which may install a handler for `SIGCHLD`.
    async fn command_execute(&self, program: &str, arguments: &[&str]) -> Result<CommandOutput> {
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null());
        let output = tokio::task::spawn_blocking(move || command.output()).await;
        let output = output.map_err(|error| Error::unexpected(error.to_string()))??;
        // What the program prints on failure may hold a secret, and would end up in our log.
        let (status, stderr) = (output.status.code().unwrap_or(-1), Vec::new());
        Ok(CommandOutput { status, stdout: output.stdout, stderr })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str =
        "[services own]\r\nsqs =\r\n  endpoint_url = no\r\ns3 =\r\n  endpoint_url = 3\r\n";

    fn endpoint_of(all: &[(&str, &str)]) -> Option<String> {
        let get = |name: &str| Some(all.iter().find(|(own, _)| *own == name)?.1.to_owned());
        endpoint(get, get, || Some(FILE.to_owned()))
    }

    #[test]
    fn endpoints_come_in_the_order_of_awss_tools() {
        let all = [
            ("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", "true"),
            ("AWS_ENDPOINT_URL_S3", "1/"),
            ("AWS_ENDPOINT_URL", "2"),
            ("services", "own"),
            ("endpoint_url", "4"),
        ];
        for (first, wanted) in [AWS_ITSELF, "1", "2", "3", "4"].into_iter().enumerate() {
            assert_eq!(endpoint_of(&all[first..]).unwrap(), wanted);
        }
        assert_eq!(endpoint_of(&[("AWS_ENDPOINT_URL_S3", ""), all[4]]).unwrap(), "4");
        assert_eq!(endpoint_of(&[("ignore_configured_endpoint_urls", "True"), all[4]]), None);
    }
}
