//! The shared store, on servers that each test starts on loopback.

pub mod servers;

use std::fs;
use std::time::Duration;

use self::servers::*;
use super::layer::guest::assert_files_survive_closefrom;
use super::layer::{under_layer, with_plain_program};
use crate::support::*;

/// A cluster whose nodes take turns in one sandbox, each with an empty folder.
struct Cluster {
    sandbox: Sandbox,
    public_key: String,
    nodes: usize,
}

impl Cluster {
    fn new(url: &str) -> Self {
        Self::within(Sandbox::on(Driver::Intel), url)
    }

    fn within(mut sandbox: Sandbox, url: &str) -> Self {
        let public_key = sandbox.tool("keygen farm -o farm.key").stdout.trim().to_owned();
        sandbox.set("OPENCL_CACHE_REMOTE", url).set("OPENCL_CACHE_REMOTE_TIMEOUT", "60");
        sandbox.set("AWS_ACCESS_KEY_ID", ACCESS_KEY).set("AWS_SECRET_ACCESS_KEY", SECRET);
        Self { sandbox, public_key, nodes: 0 }
    }

    fn reader(&mut self) -> &mut Sandbox {
        self.nodes += 1;
        let folder = self.sandbox.path(format!("node{}", self.nodes));
        self.sandbox.set("OPENCL_CACHE_DIR", folder).unset("OPENCL_CACHE_REMOTE_SIGNING_KEY_FILE");
        self.sandbox.set("OPENCL_CACHE_REMOTE_PUBLIC_KEYS", &self.public_key)
    }

    fn writer(&mut self) -> &mut Sandbox {
        self.reader().set("OPENCL_CACHE_REMOTE_SIGNING_KEY_FILE", "farm.key")
    }

    /// A new node builds from source, and its driver sees no binary. Returns its warnings.
    #[track_caller]
    fn assert_unserved(&mut self) -> String {
        self.sandbox.calls();
        let run = self.reader().run("k.cl");
        assert_built(&run.report(), "source", 42);
        assert_eq!(self.sandbox.calls().count("create"), 0);
        assert!(!run.stderr.contains(SECRET), "{run:?}");
        run.stderr
    }

    fn assert_eight_nodes_compile_nothing(&mut self) {
        assert_built(&self.writer().app("k.cl --worker"), "source", 42);
        self.sandbox.calls();
        let ways = ["", "--worker", "--all", "--in-runtime"];
        let nodes: Vec<_> =
            (0..8).map(|node| self.reader().start(&format!("k.cl {}", ways[node % 4]))).collect();
        nodes.into_iter().for_each(|node| assert_built(&node.finish().report(), "remote", 42));
        assert_eq!(self.sandbox.calls().count("compile"), 0);
        assert_built(&self.sandbox.app("k.cl"), "disk", 42);
    }

    fn assert_repeats_what_may_pass(&mut self, port: u16) {
        self.sandbox.write("eight.cl", kernel(8));
        let busy = Relay::start(port, Mishap::BusyTwice);
        self.sandbox.set("OPENCL_CACHE_REMOTE", S3::url(busy.port));
        assert_built(&self.reader().app("k.cl"), "remote", 42);

        // A rebuild does not fetch, so it is the upload that is turned away.
        let busy = Relay::start(port, Mishap::BusyTwice);
        self.sandbox.set("OPENCL_CACHE_REMOTE", S3::url(busy.port));
        self.writer().set("OPENCL_CACHE_MODE", "rebuild").app("eight.cl");
        assert_built(&self.reader().unset("OPENCL_CACHE_MODE").app("eight.cl"), "remote", 8);
    }

    fn assert_heeds_the_profile(&mut self, port: u16) {
        self.sandbox.set("OPENCL_CACHE_REMOTE", S3::url(port).replace("region=test&", ""));
        assert!(self.assert_unserved().contains("no region is set"));

        let keys =
            format!(r#"{{"Version":1,"AccessKeyId":"{ACCESS_KEY}","SecretAccessKey":"{SECRET}"}}"#);
        self.sandbox.write("keys.json", keys);
        let profile = "[profile farm]\r\nregion = test\r\ncredential_process = cat keys.json\r\n";
        self.sandbox.write("../home/.aws/config", profile);
        self.sandbox
            .set("AWS_PROFILE", "farm")
            .unset("AWS_ACCESS_KEY_ID")
            .unset("AWS_SECRET_ACCESS_KEY");
        assert_built(&self.reader().app("k.cl"), "remote", 42);

        self.sandbox.set("AWS_ACCESS_KEY_ID", ACCESS_KEY).set("AWS_SECRET_ACCESS_KEY", SECRET);
    }

    fn assert_heeds_the_order_of_endpoints(&mut self, port: u16) {
        let endpoint = format!("http://127.0.0.1:{port}");
        let url = S3::url(port).replace(&format!("&endpoint={endpoint}"), "");
        let general = Relay::start(port, Mishap::Cut);
        self.sandbox.set("OPENCL_CACHE_REMOTE", url).set("AWS_ENDPOINT_URL_S3", endpoint);
        self.sandbox.set("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", general.port));
        assert_built(&self.reader().app("k.cl"), "remote", 42);
        assert_eq!(general.connections(), 0);
        self.sandbox.set("OPENCL_CACHE_REMOTE", S3::url(port));
    }

    /// Each fault costs one wait, after which the store is left alone.
    fn assert_survives_a_bad_connection(&mut self, port: u16, url: impl Fn(u16) -> String) {
        self.sandbox.set("OPENCL_CACHE_REMOTE_TIMEOUT", "1");
        self.sandbox.write("seven.cl", kernel(7));
        for mishap in [Mishap::Cut, Mishap::Freeze] {
            let relay = Relay::start(port, mishap);
            self.sandbox.set("OPENCL_CACHE_REMOTE", url(relay.port));
            assert!(self.assert_unserved().contains("leaving it alone"), "{mishap:?}");
            let connections = relay.connections();
            assert_built(&self.sandbox.app("seven.cl"), "source", 7);
            assert_eq!(relay.connections(), connections);
        }
    }
}

#[test]
fn redis_serves_a_cluster_and_may_fail() {
    let redis = Redis::start();
    let mut cluster = Cluster::new(&Redis::url(redis.port));
    cluster.assert_eight_nodes_compile_nothing();

    let relay = Relay::start(redis.port, Mishap::Cut);
    assert_built(
        &cluster.sandbox.set("OPENCL_CACHE_REMOTE", Redis::url(relay.port)).app("k.cl"),
        "disk",
        42,
    );
    assert_eq!(relay.connections(), 0, "a local hit touched the network");
    cluster.assert_survives_a_bad_connection(redis.port, Redis::url);

    // The server itself, stopped and then killed in the middle of a reply.
    for misfortune in [libc::SIGSTOP, libc::SIGKILL] {
        signal(redis.process.id(), libc::SIGCONT);
        let relay = Relay::start(redis.port, Mishap::Signal(redis.process.id(), misfortune));
        cluster.sandbox.set("OPENCL_CACHE_REMOTE", Redis::url(relay.port));
        assert!(cluster.assert_unserved().contains("leaving it alone"));
    }
    cluster.sandbox.set("OPENCL_CACHE_REMOTE", Redis::url(redis.port));
    assert!(cluster.assert_unserved().contains("leaving it alone"));
}

#[test]
fn s3_serves_a_cluster_and_may_fail() {
    let s3 = S3::start();
    let mut cluster = Cluster::new(&S3::url(s3.port));
    cluster.assert_eight_nodes_compile_nothing();

    cluster.sandbox.set("AWS_SECRET_ACCESS_KEY", format!("{SECRET}-wrong"));
    assert!(cluster.assert_unserved().contains("access is denied"));
    cluster.sandbox.set("AWS_SECRET_ACCESS_KEY", SECRET);
    cluster.assert_repeats_what_may_pass(s3.port);
    cluster.assert_heeds_the_profile(s3.port);
    cluster.assert_heeds_the_order_of_endpoints(s3.port);

    cluster.sandbox.write("none.pem", "");
    cluster.sandbox.set("SSL_CERT_FILE", "none.pem").set("SSL_CERT_DIR", "none");
    assert_built(&cluster.reader().app("k.cl"), "remote", 42);
    cluster.sandbox.set("OPENCL_CACHE_REMOTE", S3::url(s3.port).replace("http:", "https:"));
    assert!(cluster.assert_unserved().contains("leaving it alone"));
    cluster.assert_survives_a_bad_connection(s3.port, S3::url);
}

#[test]
fn redis_may_take_longer_than_its_clients_own_limit_and_have_an_ipv6_address() {
    let redis = Redis::start();
    let slow = Relay::start(redis.port, Mishap::Delay(Duration::from_millis(700)));
    let mut cluster = Cluster::new(&Redis::url(slow.port));
    cluster.writer().app("k.cl");
    assert_built(&cluster.reader().app("k.cl"), "remote", 42);

    // This spelling of 127.0.0.1 works even where the loopback device has no IPv6 address.
    let url = Redis::url(redis.port).replace("127.0.0.1", "[::ffff:127.0.0.1]");
    assert_built(&cluster.reader().set("OPENCL_CACHE_REMOTE", url).app("k.cl"), "remote", 42);
}

#[test]
fn explain_asks_the_store_and_keeps_nothing() {
    let redis = Redis::start();
    let mut cluster = Cluster::new(&Redis::url(redis.port));
    cluster.writer().app("k.cl");
    let node = cluster.reader();
    assert_eq!(node.tool("explain --json k.cl").report()["origin"], "remote");
    drop(redis);
    let run = node.tool("explain --json k.cl");
    assert!(run.report()["origin"] == "source" && run.stderr.contains("redis://"), "{run:?}");
    assert!(node.snapshot().is_empty());

    node.app("k.cl");
    assert!(node.tool("explain k.cl -D N").stderr.contains("the remote store is not asked"));
}

#[test]
fn no_bad_object_reaches_the_driver_and_the_next_writer_replaces_it() {
    let redis = Redis::start();
    let mut cluster = Cluster::new(&Redis::url(redis.port));
    cluster.writer().app("k.cl");
    let name = redis.text(&["KEYS", "*"]);
    cluster.sandbox.write("seven.cl", kernel(7));
    cluster.writer().app("seven.cl");
    let other = redis.text(&["KEYS", "*"]).lines().find(|other| *other != name).unwrap().to_owned();

    let rewrite = |script: &str| {
        redis.text(&[
            "EVAL",
            &format!("local v = redis.call('GET', KEYS[1]); redis.call('SET', KEYS[1], {script})"),
            "2",
            &name,
            &other,
        ])
    };
    let damages: [&dyn Fn() -> String; 6] = [
        &|| redis.text(&["SETRANGE", &name, "1000", "altered"]),
        &|| rewrite("v:sub(1, 2000)"),
        &|| rewrite("v:sub(1, -65)"),
        &|| rewrite("''"),
        &|| rewrite("redis.call('GET', KEYS[2])"),
        &|| redis.text(&["SETRANGE", &name, "300000000", "huge"]),
    ];
    for damage in damages {
        damage();
        assert!(cluster.assert_unserved().contains("is not used"));
        assert_built(&cluster.writer().app("k.cl"), "source", 42);
        assert_built(&cluster.reader().app("k.cl"), "remote", 42);
    }
}

#[test]
fn only_trusted_keys_count_and_they_can_be_rotated() {
    let redis = Redis::start();
    let mut cluster = Cluster::new(&Redis::url(redis.port));
    let old_key = cluster.public_key.clone();
    cluster.writer().app("k.cl");

    let new_key = cluster.sandbox.tool("keygen next -o next.key --json").report()["public_key"]
        .as_str()
        .unwrap()
        .to_owned();
    cluster.public_key.clone_from(&new_key);
    assert!(cluster.assert_unserved().contains("no trusted key signed it"));
    cluster.public_key = String::new();
    assert!(cluster.assert_unserved().contains("not used without a key"));

    cluster.public_key = format!("{new_key}, {old_key}");
    assert_built(&cluster.reader().app("k.cl"), "remote", 42);
    assert_eq!(cluster.sandbox.tool("push").status.code(), Some(1));
    cluster.sandbox.set("OPENCL_CACHE_REMOTE_SIGNING_KEY_FILE", "next.key");
    assert_eq!(
        [(); 2].map(|()| cluster.sandbox.tool("push --json").report()["uploaded"].clone()),
        [1, 0]
    );
    cluster.public_key = new_key;
    assert_built(&cluster.reader().app("k.cl"), "remote", 42);

    let secret = fs::read_to_string(cluster.sandbox.work("next.key")).unwrap();
    assert_eq!(cluster.sandbox.tool("keygen next -o next.key").status.code(), Some(1));
    assert_eq!(fs::read_to_string(cluster.sandbox.work("next.key")).unwrap(), secret);
}

#[test]
fn a_full_store_still_serves_and_a_wrong_password_is_not_shown() {
    let redis = Redis::start();
    let mut cluster = Cluster::new(&Redis::url(redis.port));
    cluster.writer().app("k.cl");
    redis.text(&["CONFIG", "SET", "maxmemory", "1"]);
    cluster.sandbox.write("seven.cl", kernel(7));
    let run = cluster.writer().run("seven.cl");
    assert_built(&run.report(), "source", 7);
    assert_eq!(run.warnings(), 1, "{run:?}");
    assert_built(&cluster.sandbox.app("k.cl"), "remote", 42);

    let url = Redis::url(redis.port).replace(SECRET, &format!("{SECRET}-wrong"));
    assert!(!format!("{:?}", opencl_cache::ProgramCache::builder().remote(&url)).contains(SECRET));
    cluster.sandbox.set("OPENCL_CACHE_REMOTE", url).set("OPENCL_CACHE_REMOTE_TIMEOUT", "1");
    assert!(cluster.assert_unserved().contains("password is wrong; leaving it alone"));
}

#[test]
fn a_redis_clusters_redirections_are_followed_and_objects_can_expire() {
    let [entrance, holder] = Redis::start_cluster();
    let mut cluster = Cluster::new(&format!("{}?default_ttl=30d", Redis::url(entrance.port)));
    cluster.writer().app("k.cl");
    assert_built(&cluster.reader().app("k.cl"), "remote", 42);
    let seconds: u64 = holder.text(&["TTL", &holder.text(&["KEYS", "*"])]).parse().unwrap();
    assert_eq!(seconds.div_ceil(86_400), 30);
}

#[test]
fn a_writer_on_pocl_uploads_its_entry_and_its_launch_code() {
    let redis = Redis::start();
    let mut cluster = Cluster::within(with_plain_program(Driver::Pocl), &Redis::url(redis.port));
    assert_computes(&under_layer(cluster.writer(), "./plain build k.cl").report(), 42);
    let reader = cluster.reader();
    assert!(reader.unpacks_launch_code(1, || {
        assert!(under_layer(reader, "./plain type k.cl").stderr.contains("from the remote store"));
    }));
}

#[test]
fn a_writer_goes_on_after_closefrom_and_in_a_forked_child() {
    let redis = Redis::start();
    let mut cluster = Cluster::within(with_plain_program(Driver::Pocl), &Redis::url(redis.port));
    assert_files_survive_closefrom(cluster.writer().set("POCL_DEVICES", "basic"));
    assert_eq!(redis.text(&["DBSIZE"]), "2");

    redis.text(&["FLUSHALL"]);
    assert_eq!(under_layer(cluster.writer(), "./plain fork k.cl").reports().len(), 3);
    assert_eq!(redis.text(&["DBSIZE"]), "3");
}

#[test]
fn a_remote_binary_is_proven_in_the_worker() {
    let redis = Redis::start();
    let mut cluster = Cluster::new(&Redis::url(redis.port));
    cluster.writer().app("k.cl");
    let report = cluster.reader().set("FAULT", "create:segfault").app("k.cl --worker");
    assert_built(&report, "source", 42);
    assert_says(&report["reason"], "loading a binary crashed");
}

#[test]
fn redis_works_over_tls_with_a_trusted_certificate_only() {
    let redis = Redis::start();
    let (port, authority) = redis.listen_with_tls();
    let mut cluster = Cluster::new(&Redis::url(port).replace("redis://", "rediss://"));
    cluster.writer().set("SSL_CERT_FILE", authority).app("k.cl");
    assert_built(&cluster.reader().app("k.cl"), "remote", 42);

    let url = Redis::url(port).replace("redis://", "rediss://");
    cluster.sandbox.set("OPENCL_CACHE_REMOTE", format!("{url}?cluster_endpoints=127.0.0.1:{port}"));
    assert_built(&cluster.reader().app("k.cl"), "remote", 42);

    cluster.sandbox.unset("SSL_CERT_FILE").set("OPENCL_CACHE_REMOTE_TIMEOUT", "1");
    assert!(cluster.assert_unserved().contains("leaving it alone"));
}

/// Naming the variable gives the key that version 0.2.0 had.
#[test]
fn an_object_under_a_former_key_serves() {
    let redis = Redis::start();
    let mut cluster = Cluster::within(Sandbox::on_platform("Apple"), &Redis::url(redis.port));
    cluster.writer().set("APPLE_PASSWORD", "hunter").app("k.cl --key-variable APPLE_*");
    assert_built(&cluster.reader().app("k.cl"), "remote", 42);
}
