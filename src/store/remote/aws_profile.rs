//! The parts of an AWS profile that OpenDAL passes over: its region, its endpoint and its
//! `credential_process`.

use std::process::{Command, Stdio};
use std::{env, fs};

use futures_util::FutureExt;
use opendal::services::S3Config;
use reqsign_aws_v4::{Credential, DefaultCredentialProvider, SharedConfig};
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, OsEnv, ProvideCredential,
    ProvideCredentialChain, Result,
};

/// OpenDAL's own variables, which come before a profile.
const ENDPOINT_VARIABLES: [&str; 2] = ["AWS_ENDPOINT", "AWS_S3_ENDPOINT"];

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
    let profile = files.load(&context).now_or_never()?.ok()?;

    config.region = config.region.take().or(profile.region().map(Into::into));
    if ENDPOINT_VARIABLES.iter().all(|name| env::var_os(name).is_none()) {
        config.endpoint = config.endpoint.take().or(profile.endpoint_url().map(Into::into));
    }
    let has_own_credentials = config.access_key_id.is_some() || config.role_arn.is_some();
    profile.get("credential_process").filter(|_| !has_own_credentials)?;
    Some(ProvideCredentialChain::new().push(WithProcesses(provider.build())))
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
    /// It blocks, so that a profile can be read where there is no runtime.
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        Ok(fs::read(path)?)
    }
}

impl CommandExecute for Host {
    /// Not through `tokio::process`, which may install a handler for `SIGCHLD`.
    async fn command_execute(&self, program: &str, arguments: &[&str]) -> Result<CommandOutput> {
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::null());
        let output = tokio::task::spawn_blocking(move || command.output()).await;
        let output = output.map_err(|error| Error::unexpected(error.to_string()))??;
        // What it prints on failure may hold a secret, and would end up in our log.
        let (status, stderr) = (output.status.code().unwrap_or(-1), Vec::new());
        Ok(CommandOutput { status, stdout: output.stdout, stderr })
    }
}
