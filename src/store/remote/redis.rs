//! The client for Redis. It opens its own sockets, because the `redis` crate's TLS would choose
//! rustls's crypto provider for the whole process.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, FromRedisValue, RedisConnectionInfo, RedisError,
    RedisResult, ServerErrorKind,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use url::Url;

use super::object::{Fetched, MAX_OBJECT};
use super::url::{authority, decode};
use crate::base::sync::lock;

const DEFAULT_PORT: u16 = 6379;
/// How often the nodes of a cluster may send one command on to another.
const MAX_REDIRECTIONS: usize = 5;

pub(super) struct Redis {
    /// The nodes to ask first. Only a cluster has more than one.
    endpoints: Vec<Url>,
    login: RedisConnectionInfo,
    /// The start of every key, which is empty or ends with a slash.
    prefix: String,
    time_to_live: Option<Duration>,
    connections: Mutex<HashMap<Url, MultiplexedConnection>>,
}

impl Redis {
    /// `redis://user:password@host:port/database/prefix?option=value`
    pub fn new(url: &Url) -> Result<Self, String> {
        let path = decode(url.path().trim_matches('/'));
        let (first, rest) = path.split_once('/').unwrap_or((&path, ""));
        let (database, prefix) = first.parse::<u32>().map_or((0, &*path), |number| (number, rest));
        let mut login = RedisConnectionInfo::default().set_db(database.into());
        if !url.username().is_empty() {
            login = login.set_username(decode(url.username()));
        }
        let password = url.password().map(decode).or_else(|| std::env::var("REDISCLI_AUTH").ok());
        if let Some(password) = password.filter(|password| !password.is_empty()) {
            login = login.set_password(password);
        }

        let (mut nodes, mut time_to_live) = (authority(url).to_owned(), None);
        for (name, value) in url.query_pairs() {
            match &*name {
                "cluster_endpoints" => nodes = value.into_owned(),
                "default_ttl" => {
                    let unreadable = |error| format!("default_ttl cannot be read: {error}");
                    time_to_live = Some(humantime::parse_duration(&value).map_err(unreadable)?);
                }
                // The name is not repeated: a slip can put a password there.
                _ => return Err("its only options are cluster_endpoints and default_ttl".into()),
            }
        }
        let endpoints = nodes.split(',').map(|address| node_at(url, address.trim()));
        let folders = prefix.split('/').filter(|name| !name.is_empty());
        Ok(Self {
            endpoints: endpoints.collect::<Option<_>>().ok_or("an endpoint is not host:port")?,
            login,
            prefix: folders.flat_map(|name| [name, "/"]).collect(),
            time_to_live,
            connections: Mutex::default(),
        })
    }

    pub async fn get(&self, path: &str) -> Result<Fetched, String> {
        let name = format!("{}{path}", self.prefix);
        // Redis sends a value in one piece, so its size has to be asked first.
        if self.query::<usize>(Cmd::strlen(&name)).await? > MAX_OBJECT {
            return Ok(Fetched::TooLarge);
        }
        let object: Option<Vec<u8>> = self.query(Cmd::get(&name)).await?;
        Ok(object.map_or(Fetched::Missing, Fetched::Object))
    }

    pub async fn put(&self, path: &str, object: Vec<u8>) -> Result<(), String> {
        let name = format!("{}{path}", self.prefix);
        self.query(match self.time_to_live {
            Some(time) => Cmd::set_ex(name, object, time.as_secs()),
            None => Cmd::set(name, object),
        })
        .await
    }

    /// Asks the first endpoint that answers.
    async fn query<T: FromRedisValue>(&self, command: Cmd) -> Result<T, String> {
        let mut result = Err(io::Error::from(io::ErrorKind::NotConnected).into());
        for endpoint in &self.endpoints {
            if result.as_ref().is_err_and(RedisError::is_io_error) {
                result = self.follow_redirections(endpoint.clone(), &command).await;
            }
        }
        result.map_err(|error| match (error.kind(), error.code()) {
            (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH")) => {
                "the user name or password is wrong".to_owned()
            }
            _ => error.to_string(),
        })
    }

    async fn follow_redirections<T: FromRedisValue>(
        &self,
        mut node: Url,
        command: &Cmd,
    ) -> RedisResult<T> {
        let mut result = self.send(&node, command, false).await;
        for _ in 0..MAX_REDIRECTIONS {
            let Err(error) = &result else { break };
            let Some(next) = error.redirect_node().and_then(|(to, _)| redirected(&node, to)) else {
                break;
            };
            let is_migrating = error.kind() == ErrorKind::Server(ServerErrorKind::Ask);
            node = next;
            result = self.send(&node, command, is_migrating).await;
        }
        result
    }

    /// The connection is taken out while it is in use, so one that stays silent is not used again.
    async fn send<T: FromRedisValue>(
        &self,
        node: &Url,
        command: &Cmd,
        is_migrating: bool,
    ) -> RedisResult<T> {
        let mut kept = lock(&self.connections).remove(node);
        loop {
            let is_fresh = kept.is_none();
            let mut connection = match kept.take() {
                Some(connection) => connection,
                None => self.connect(node).await?,
            };
            if is_migrating {
                // If this fails, so does the command.
                let _ = redis::cmd("ASKING").exec_async(&mut connection).await;
            }
            match command.query_async(&mut connection).await {
                // Servers close idle connections.
                Err(error) if error.is_unrecoverable_error() && !is_fresh => {}
                result => {
                    lock(&self.connections).insert(node.clone(), connection);
                    return result;
                }
            }
        }
    }

    async fn connect(&self, node: &Url) -> RedisResult<MultiplexedConnection> {
        let host = node.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let socket = TcpStream::connect((host, node.port().unwrap_or(DEFAULT_PORT))).await?;
        socket.set_nodelay(true)?;
        if node.scheme() != "rediss" {
            return self.log_in(socket).await;
        }
        let name = host.to_owned().try_into().map_err(io::Error::other)?;
        self.log_in(tls()?.connect(name, socket).await?).await
    }

    async fn log_in(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> RedisResult<MultiplexedConnection> {
        // The caller has a time limit of its own.
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (connection, driver) =
            MultiplexedConnection::new_with_config(&self.login, stream, config).await?;
        tokio::spawn(driver);
        Ok(connection)
    }
}

fn tls() -> io::Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let provider = CryptoProvider::get_default().cloned();
    let provider = provider.unwrap_or_else(|| Arc::new(aws_lc_rs::default_provider()));
    let config =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let config = config.map_err(io::Error::other)?.with_root_certificates(roots);
    Ok(Arc::new(config.with_no_client_auth()).into())
}

/// The node that `from` has named. It leaves out the host if that is its own.
fn redirected(from: &Url, address: &str) -> Option<Url> {
    let (host, port) = address.rsplit_once(':')?;
    let host = match host.trim_matches(['[', ']']) {
        "" => from.host_str()?.to_owned(),
        host if host.contains(':') => format!("[{host}]"),
        host => host.to_owned(),
    };
    node_at(from, &format!("{host}:{port}"))
}

/// Another node, which has TLS if `known` has: they all get the same password.
fn node_at(known: &Url, address: &str) -> Option<Url> {
    let node = Url::parse(&format!("{}://{address}", known.scheme())).ok()?;
    (node.has_host() && node.path().is_empty()).then_some(node)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn client(url: &str) -> Redis {
        Redis::new(&Url::parse(url).unwrap()).unwrap()
    }

    #[test]
    fn a_url_is_taken_apart() {
        let redis = client("rediss://me:p%40ss@cache.example:6380/2/farm//a?default_ttl=7d");
        assert_eq!(redis.endpoints, [Url::parse("rediss://cache.example:6380").unwrap()]);
        let login = &redis.login;
        assert_eq!((login.username(), login.password(), login.db()), (Some("me"), Some("p@ss"), 2));
        assert_eq!(
            (&*redis.prefix, redis.time_to_live),
            ("farm/a/", Some(Duration::from_secs(7 * 86_400)))
        );

        for options in ["password=x", "cluster_endpoints=redis://a:1", "default_ttl=soon"] {
            assert!(Redis::new(&Url::parse(&format!("redis://a?{options}")).unwrap()).is_err());
        }
    }

    #[test]
    fn every_endpoint_has_the_urls_tls() {
        let redis = client("rediss://:secret@unused?cluster_endpoints=a:1, [::1]:2");
        let endpoints: Vec<_> = redis.endpoints.iter().map(Url::as_str).collect();
        assert_eq!(endpoints, ["rediss://a:1", "rediss://[::1]:2"]);
    }

    #[test]
    fn a_redirection_keeps_tls() {
        let from = Url::parse("rediss://a:1").unwrap();
        let nodes = ["b:2", ":2", "::1:2"].map(|to| redirected(&from, to).unwrap().to_string());
        assert_eq!(nodes, ["rediss://b:2", "rediss://a:2", "rediss://[::1]:2"]);
    }
}
