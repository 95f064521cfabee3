//! The client for S3, on OpenDAL.

use std::time::Duration;

use futures_util::TryStreamExt;
use opendal::{
    Buffer, Configurator, ErrorKind, HttpTransporter, OperationContext, Operator, services,
};
use opendal_http_transport_reqwest::ReqwestTransport;
use url::Url;

use super::aws_profile;
use super::object::{Fetched, MAX_OBJECT};
use super::url::{authority, decode, with_query};
use crate::base::random::random;

/// The waits before a request is repeated, in milliseconds. AWS asks clients to expect replies such
/// as "500 Internal Error" and "503 Slow Down". The caller's time limit covers all tries.
const RETRY_WAITS: [u64; 3] = [50, 150, 400];

pub(super) struct S3(Operator);

impl S3 {
    /// `s3://bucket/prefix?region=name&endpoint=url`
    pub fn new(url: &Url) -> Result<Self, String> {
        let options =
            with_query(url, [("bucket", authority(url).to_owned()), ("root", decode(url.path()))]);
        let mut config = services::S3Config::from_iter(options).map_err(explain)?;
        let credentials = aws_profile::apply(&mut config).into_iter();
        // A machine without CA certificates can still reach a store over plain HTTP.
        let client = (reqwest::Client::builder().build())
            .or_else(|_| reqwest::Client::builder().tls_certs_only([]).build());
        let transport = ReqwestTransport::new(client.map_err(|error| error.to_string())?);
        if config.role_arn.is_some() {
            // OpenDAL assumes a role only through its default transport. The application's stays.
            HttpTransporter::install_default(transport.clone());
        }
        let builder =
            credentials.fold(config.into_builder(), services::S3::credential_provider_chain);
        let operator = Operator::new(builder).map_err(explain)?;
        let context = OperationContext::new().with_http_transport(HttpTransporter::new(transport));
        Ok(Self(operator.with_context(context)))
    }

    pub async fn get(&self, path: &str) -> Result<Fetched, String> {
        match with_retries(|| self.download(path)).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Fetched::Missing),
            result => result.map_err(explain),
        }
    }

    pub async fn put(&self, path: &str, object: Vec<u8>) -> Result<(), String> {
        let object = Buffer::from(object);
        with_retries(|| self.0.write(path, object.clone())).await.map(drop).map_err(explain)
    }

    async fn download(&self, path: &str) -> opendal::Result<Fetched> {
        let mut pieces = self.0.reader(path).await?.into_stream(..).await?;
        let mut object = Vec::new();
        while let Some(piece) = pieces.try_next().await? {
            if object.len() + piece.len() > MAX_OBJECT {
                return Ok(Fetched::TooLarge);
            }
            for bytes in piece {
                object.extend_from_slice(&bytes);
            }
        }
        Ok(Fetched::Object(object))
    }
}

/// Not OpenDAL's layer for this, which would join the pieces of an object that was replaced meanwhile.
async fn with_retries<T, F: Future<Output = opendal::Result<T>>>(
    request: impl Fn() -> F,
) -> opendal::Result<T> {
    for wait in RETRY_WAITS {
        match request().await {
            // At random, so that the nodes of a cluster do not all come back at once.
            Err(error) if error.is_temporary() => {
                tokio::time::sleep(Duration::from_millis(wait / 2 + random() % wait)).await;
            }
            result => return result,
        }
    }
    request().await
}

/// OpenDAL's own text carries URLs and whole replies, in which servers echo credentials.
fn explain(error: opendal::Error) -> String {
    let causes = std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
    match (error.kind(), causes.last()) {
        (ErrorKind::PermissionDenied, _) => "access is denied".to_owned(),
        (ErrorKind::ConfigInvalid, None) if error.message().starts_with("region is missing") => {
            "no region is set: add ?region=NAME to the URL, or set it in AWS_REGION or the profile"
                .to_owned()
        }
        (ErrorKind::ConfigInvalid, None) if !error.message().contains("S3Error") => {
            error.message().to_owned()
        }
        (ErrorKind::ConfigInvalid, _) => "its bucket or options are wrong".to_owned(),
        (_, Some(cause)) => cause.to_string(),
        (kind, None) => format!("the request failed ({kind})"),
    }
}
