//! A store's client on a runtime of our own, so that callers may block, inside their own runtime
//! too.

use std::time::Duration;
use std::{mem, process, thread};

use tokio::runtime::Runtime;

use super::object::{Fetched, MAX_OBJECT, path};
use super::redis::Redis;
use super::s3::S3;
use super::url::{describe, parse};
use crate::base::digest::Key;
use crate::os::OwnFile;

/// An upload gets this rate on top of the time limit.
const UPLOAD_BYTES_PER_SECOND: usize = 1 << 20;

/// The runtime runs only while a caller waits, so between two calls nothing touches its descriptors.
pub(super) struct Connection {
    /// The client and its runtime, which are `None` only during `drop`.
    parts: Option<(Client, Runtime)>,
    name: String,
    owner: u32,
    /// A file that stands for the descriptors of the runtime and the client, which we cannot check.
    sentinel: OwnFile,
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
        let client = client.map_err(|why| format!("{name}: {why}"))?;
        let sentinel = OwnFile::sentinel().map_err(|error| error.to_string())?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let parts = Some((client, runtime.map_err(|error| error.to_string())?));
        Ok(Self { parts, name, owner: process::id(), sentinel })
    }

    /// Whether the connection may be used. It may not in a forked child, nor after the application
    /// has closed our descriptors.
    pub fn is_ours(&self) -> bool {
        self.owner == process::id() && self.sentinel.get().is_ok()
    }

    pub fn get(&self, key: Key, limit: Duration) -> Result<Fetched, String> {
        self.wait_for(limit, async |client| match client {
            Client::Redis(redis) => redis.get(&path(key)).await,
            Client::S3(s3) => s3.get(&path(key)).await,
        })
    }

    pub fn put(&self, key: Key, object: Vec<u8>, limit: Duration) -> Result<(), String> {
        let size = object.len();
        if size > MAX_OBJECT {
            return Err(format!("an entry of {size} bytes is too large for {}", self.name));
        }
        let for_size = Duration::from_secs((size / UPLOAD_BYTES_PER_SECOND) as u64);
        self.wait_for(limit.saturating_add(for_size), async |client| match client {
            Client::Redis(redis) => redis.put(&path(key), object).await,
            Client::S3(s3) => s3.put(&path(key), object).await,
        })
    }

    /// Does `work` on a new thread, because the caller's may be inside a runtime of its own.
    fn wait_for<T: Send>(
        &self,
        limit: Duration,
        work: impl AsyncFnOnce(&Client) -> Result<T, String> + Send,
    ) -> Result<T, String> {
        let run = || {
            let (client, runtime) = self.parts.as_ref()?;
            Some(runtime.block_on(async { tokio::time::timeout(limit, work(client)).await }))
        };
        let outcome = thread::scope(|scope| {
            let thread = thread::Builder::new().name("opencl-cache-remote".to_owned());
            thread.spawn_scoped(scope, run).ok()?.join().ok()?
        });
        let name = &self.name;
        match outcome {
            Some(Ok(result)) => result.map_err(|why| format!("{name}: {why}")),
            Some(Err(_)) => Err(format!("{name} did not answer within {limit:?}")),
            None => Err(format!("the client for {name} failed")),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !self.is_ours() {
            mem::forget(self.parts.take());
        }
        if let Some((_, runtime)) = self.parts.take() {
            // An ordinary drop panics inside another runtime.
            runtime.shutdown_background();
        }
    }
}
