//! A store's client on a runtime of our own, so that callers may block, inside their own runtime
//! too.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::runtime::Runtime;

use super::object::{Fetched, MAX_OBJECT, path};
use super::redis::Redis;
use super::s3::S3;
use super::url::{describe, parse};
use crate::digest::Key;

/// Nobody waits for an upload, so it gets this rate on top of the time limit.
const UPLOAD_BYTES_PER_SECOND: usize = 1 << 20;

pub(super) struct Connection {
    client: Arc<Client>,
    runtime: Background,
    name: String,
}

enum Client {
    Redis(Redis),
    S3(S3),
}

impl Connection {
    pub fn new(url: &str) -> Result<Self, String> {
        let (name, url) = (describe(url), parse(url)?);
        let client = match url.scheme() {
            "redis" | "rediss" => Redis::new(&url).map(Client::Redis),
            "s3" => S3::new(&url).map(Client::S3),
            _ => return Err("its URL must begin with redis://, rediss:// or s3://".to_owned()),
        };
        let client = Arc::new(client.map_err(|why| format!("{name}: {why}"))?);
        let runtime = (tokio::runtime::Builder::new_multi_thread().worker_threads(1))
            .thread_name("opencl-cache-remote")
            .enable_all()
            .build()
            .map_err(|error| error.to_string())?;
        Ok(Self { client, runtime: Background(Some(runtime)), name })
    }

    pub fn get(&self, key: Key, limit: Duration) -> Result<Fetched, String> {
        let client = Arc::clone(&self.client);
        let download = async move {
            match &*client {
                Client::Redis(redis) => redis.get(&path(key)).await,
                Client::S3(s3) => s3.get(&path(key)).await,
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
        let (client, limit) = (Arc::clone(&self.client), upload_limit(limit, object.len()));
        let upload = async move {
            match &*client {
                Client::Redis(redis) => redis.put(&path(key), object).await,
                Client::S3(s3) => s3.put(&path(key), object).await,
            }
        };
        self.spawn(upload, limit, then);
    }

    /// Calls `then` within `limit`, whatever becomes of `work`.
    fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, String>> + Send + 'static,
        limit: Duration,
        then: impl FnOnce(Result<T, String>) + Send + 'static,
    ) {
        let Some(runtime) = &self.runtime.0 else { return };
        let name = self.name.clone();
        let mut work = runtime.spawn(work);
        runtime.spawn(async move {
            then(match tokio::time::timeout(limit, &mut work).await {
                Ok(Ok(result)) => result.map_err(|why| format!("{name}: {why}")),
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
