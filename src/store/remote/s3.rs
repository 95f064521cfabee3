//! The client for S3, on OpenDAL.

use futures_util::TryStreamExt;
use opendal::{ErrorKind, HttpTransporter, OperationContext, Operator, services};
use opendal_http_transport_reqwest::ReqwestTransport;
use url::Url;

use super::object::{Fetched, MAX_OBJECT};
use super::url::{authority, decode, with_query};

pub(super) struct S3(Operator);

impl S3 {
    /// `s3://bucket/prefix?region=name&endpoint=url`
    pub fn new(url: &Url) -> Result<Self, String> {
        let options =
            with_query(url, [("bucket", authority(url).to_owned()), ("root", decode(url.path()))]);
        // A machine without CA certificates can still reach a store over plain HTTP.
        let client = (reqwest::Client::builder().build())
            .or_else(|_| reqwest::Client::builder().tls_certs_only([]).build());
        let transport = ReqwestTransport::new(client.map_err(|error| error.to_string())?);
        if options.contains_key("role_arn") {
            // OpenDAL assumes a role only through its default transport. The application's stays.
            HttpTransporter::install_default(transport.clone());
        }
        let operator = Operator::from_iter::<services::S3>(options).map_err(explain)?;
        let context = OperationContext::new().with_http_transport(HttpTransporter::new(transport));
        Ok(Self(operator.with_context(context)))
    }

    pub async fn get(&self, path: &str) -> Result<Fetched, String> {
        match self.download(path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Fetched::Missing),
            result => result.map_err(explain),
        }
    }

    pub async fn put(&self, path: &str, object: Vec<u8>) -> Result<(), String> {
        self.0.write(path, object).await.map(drop).map_err(explain)
    }

    async fn download(&self, path: &str) -> opendal::Result<Fetched> {
        let mut pieces = self.0.reader(path).await?.into_stream(..).await?;
        let mut object = Vec::new();
        while let Some(piece) = pieces.try_next().await? {
            if object.len() + piece.len() > MAX_OBJECT {
                return Ok(Fetched::TooLarge);
            }
            piece.for_each(|bytes| object.extend_from_slice(&bytes));
        }
        Ok(Fetched::Object(object))
    }
}

/// OpenDAL's own text carries URLs and whole replies, in which servers echo credentials.
fn explain(error: opendal::Error) -> String {
    let causes = std::iter::successors(std::error::Error::source(&error), |cause| cause.source());
    match (error.kind(), causes.last()) {
        (ErrorKind::PermissionDenied, _) => "access is denied".to_owned(),
        (ErrorKind::ConfigInvalid, None) if !error.message().contains("S3Error") => {
            error.message().to_owned()
        }
        (ErrorKind::ConfigInvalid, _) => "its bucket or options are wrong".to_owned(),
        (_, Some(cause)) => cause.to_string(),
        (kind, None) => format!("the request failed ({kind})"),
    }
}
