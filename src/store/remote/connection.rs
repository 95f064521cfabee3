//! OpenDAL on a runtime of our own, so that callers may block, inside their own runtime too.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

use futures_util::TryStreamExt;
use opendal::{ErrorKind, Operator, services};
use percent_encoding::percent_decode_str;
use tokio::runtime::Runtime;
use url::Url;

use crate::digest::Key;
use crate::store::frame::VERSION;

pub(super) const MAX_OBJECT: usize = 256 << 20;
/// Nobody waits for an upload, so it gets this rate on top of the time limit.
const UPLOAD_BYTES_PER_SECOND: usize = 1 << 20;

pub(super) struct Connection {
    operator: Operator,
    runtime: Background,
    is_redis: bool,
    name: String,
}

pub(super) enum Fetched {
    Object(Vec<u8>),
    Missing,
    TooLarge,
}

impl Connection {
    /// No error repeats the URL, which may hold a password.
    pub fn new(url: &str) -> Result<Self, String> {
        let name = describe(url);
        let url = parse(url)?;
        let runtime = (tokio::runtime::Builder::new_multi_thread().worker_threads(1))
            .thread_name("opencl-cache-remote")
            .enable_all()
            .build()
            .map_err(|error| error.to_string())?;
        let runtime = Background(Some(runtime));
        // Both are process-wide, and both yield to a choice that the application has made.
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        opendal::install_default();

        let is_redis = url.scheme() != "s3";
        let operator = match url.scheme() {
            "redis" | "rediss" => Operator::from_iter::<services::Redis>(redis_options(&url)),
            "s3" => Operator::from_iter::<services::S3>(s3_options(&url)),
            _ => return Err("its URL must begin with redis://, rediss:// or s3://".to_owned()),
        };
        let operator = operator.map_err(|error| explain(&name, &error))?;
        Ok(Self { operator, runtime, is_redis, name })
    }

    pub fn get(&self, key: Key, limit: Duration) -> Result<Fetched, String> {
        let (operator, is_redis) = (self.operator.clone(), self.is_redis);
        let download = async move {
            match download(&operator, &path(key), is_redis).await {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Fetched::Missing),
                result => result,
            }
        };
        let (sender, outcome) = mpsc::channel();
        self.spawn(download, limit, move |result| drop(sender.send(result)));
        outcome.recv().map_err(|_| format!("the client for {} failed", self.name))?
    }

    pub fn put(
        &self,
        key: Key,
        object: Vec<u8>,
        limit: Duration,
        then: impl FnOnce(Result<(), String>) + Send + 'static,
    ) {
        if object.len() > MAX_OBJECT {
            return then(Err(format!(
                "an entry of {} bytes is too large for {}",
                object.len(),
                self.name
            )));
        }
        let (operator, limit) = (self.operator.clone(), upload_limit(limit, object.len()));
        self.spawn(async move { operator.write(&path(key), object).await.map(drop) }, limit, then);
    }

    /// Calls `then` within `limit`, whatever becomes of `work`.
    fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = opendal::Result<T>> + Send + 'static,
        limit: Duration,
        then: impl FnOnce(Result<T, String>) + Send + 'static,
    ) {
        let Some(runtime) = &self.runtime.0 else { return };
        let name = self.name.clone();
        let mut work = runtime.spawn(work);
        runtime.spawn(async move {
            then(match tokio::time::timeout(limit, &mut work).await {
                Ok(Ok(result)) => result.map_err(|error| explain(&name, &error)),
                Ok(Err(_)) => Err(format!("the client for {name} failed")),
                Err(_) => Err(format!("{name} did not answer within {limit:?}")),
            });
            work.abort();
        });
    }
}

/// A runtime that can be dropped anywhere: an ordinary drop panics inside another runtime.
struct Background(Option<Runtime>);

impl Drop for Background {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

pub(super) fn upload_limit(limit: Duration, size: usize) -> Duration {
    limit.saturating_add(Duration::from_secs((size / UPLOAD_BYTES_PER_SECOND) as u64))
}

/// The store's address without credentials or options.
pub(super) fn describe(url: &str) -> String {
    let Ok(url) = parse(url) else { return "the remote store".to_owned() };
    format!("{}://{}{}", url.scheme(), authority(&url), url.path())
}

/// A slip in the punctuation can put the password where we would show it.
fn parse(url: &str) -> Result<Url, String> {
    let url = Url::parse(url).map_err(|error| format!("its URL cannot be read: {error}"))?;
    if !url.has_host() || url[url::Position::BeforePath..].contains('@') {
        return Err(
            "its URL is not scheme://[user:password@]host/...; percent-encode the password"
                .to_owned(),
        );
    }
    Ok(url)
}

async fn download(operator: &Operator, path: &str, is_redis: bool) -> opendal::Result<Fetched> {
    // Redis sends a value in one piece, so its size has to be asked first.
    if is_redis && operator.stat(path).await?.content_length() > MAX_OBJECT as u64 {
        return Ok(Fetched::TooLarge);
    }
    let mut pieces = operator.reader(path).await?.into_stream(..).await?;
    let mut object = Vec::new();
    while let Some(piece) = pieces.try_next().await? {
        if object.len() + piece.len() > MAX_OBJECT {
            return Ok(Fetched::TooLarge);
        }
        piece.for_each(|bytes| object.extend_from_slice(&bytes));
    }
    Ok(Fetched::Object(object))
}

fn path(key: Key) -> String {
    format!("opencl-cache-v{VERSION}/{key}")
}

fn authority(url: &Url) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}{port}", url.host_str().unwrap_or_default())
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// `redis://user:password@host:port/database/prefix?option=value`
fn redis_options(url: &Url) -> BTreeMap<String, String> {
    let path = decode(url.path().trim_matches('/'));
    let (first, rest) = path.split_once('/').unwrap_or((&path, ""));
    let (database, prefix) =
        if first.parse::<u32>().is_ok() { (first, rest) } else { ("0", path.as_str()) };
    let password = url.password().map(decode).or_else(|| std::env::var("REDISCLI_AUTH").ok());
    with_query(
        url,
        [
            ("endpoint", format!("{}://{}", url.scheme(), authority(url))),
            ("username", decode(url.username())),
            ("password", password.unwrap_or_default()),
            ("db", database.to_owned()),
            ("root", prefix.to_owned()),
        ],
    )
}

/// `s3://bucket/prefix?region=name&endpoint=url`
fn s3_options(url: &Url) -> BTreeMap<String, String> {
    with_query(url, [("bucket", authority(url)), ("root", decode(url.path()))])
}

fn with_query(
    url: &Url,
    options: impl IntoIterator<Item = (&'static str, String)>,
) -> BTreeMap<String, String> {
    let given = options.into_iter().filter(|(_, value)| !value.is_empty());
    given
        .map(|(name, value)| (name.to_owned(), value))
        .chain(url.query_pairs().into_owned())
        .collect()
}

/// OpenDAL's own text carries URLs and whole replies, in which servers echo credentials.
fn explain(store: &str, error: &opendal::Error) -> String {
    let causes = std::iter::successors(std::error::Error::source(error), |cause| cause.source());
    let detail = match (error.kind(), causes.last()) {
        (ErrorKind::PermissionDenied, _) => "access is denied".to_owned(),
        (ErrorKind::ConfigInvalid, None) if !error.message().contains("S3Error") => {
            error.message().to_owned()
        }
        (ErrorKind::ConfigInvalid, _) => "its bucket or options are wrong".to_owned(),
        (_, Some(cause)) => cause.to_string(),
        (kind, None) => format!("the request failed ({kind})"),
    };
    format!("{store}: {detail}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redis_url_is_taken_apart() {
        let url = "rediss://me:p%40ss@cache.example:6380/2/farm/a?default_ttl=7d";
        let options = redis_options(&Url::parse(url).unwrap());
        let options: Vec<_> =
            options.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let expected = [
            "db=2",
            "default_ttl=7d",
            "endpoint=rediss://cache.example:6380",
            "password=p@ss",
            "root=farm/a",
            "username=me",
        ];
        assert_eq!(options, expected);
        assert_eq!(describe(url), "rediss://cache.example:6380/2/farm/a");
    }

    #[test]
    fn a_mistyped_url_shows_no_password() {
        for url in [
            "redis:/:secret@host",
            "redis:me:secret@host",
            "redis://me:123/secret@host",
            "redis://me:1#secret@host",
        ] {
            assert_eq!(describe(url), "the remote store");
            assert!(!parse(url).unwrap_err().contains("secret"));
        }
    }
}
