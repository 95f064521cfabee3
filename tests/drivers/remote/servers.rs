//! Servers on free loopback ports, and a relay that fails in the middle of a reply.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use crate::support::*;

pub const ACCESS_KEY: &str = "test-access-key";
pub const SECRET: &str = "test-only-secret";
const LOOPBACK: &str = "127.0.0.1";

fn listener() -> (TcpListener, u16) {
    let listener = TcpListener::bind((LOOPBACK, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

fn free_ports<const N: usize>() -> [u16; N] {
    [(); N].map(|()| listener()).map(|(_, port)| port)
}

fn start(sandbox: &Sandbox, program: impl AsRef<std::ffi::OsStr>, arguments: &str) -> Running {
    Running::start(sandbox.command(program, arguments).stdout(Stdio::null()).stderr(Stdio::null()))
}

pub struct Redis {
    pub process: Running,
    pub port: u16,
    sandbox: Sandbox,
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with("")
    }

    /// Two nodes of a cluster, of which the second holds all keys.
    pub fn start_cluster() -> [Self; 2] {
        let buses = free_ports();
        let nodes = buses
            .map(|bus| Self::start_with(&format!("--cluster-enabled yes --cluster-port {bus}")));
        let [port, bus] = [nodes[1].port, buses[1]].map(|number| number.to_string());
        nodes[1].text(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
        nodes[0].text(&["CLUSTER", "MEET", LOOPBACK, &port, &bus]);
        let is_ready = |node: &Self| node.text(&["CLUSTER", "INFO"]).contains("cluster_state:ok");
        wait_until("the cluster", || nodes.iter().all(is_ready));
        nodes
    }

    fn start_with(options: &str) -> Self {
        let (sandbox, [port]) = (Sandbox::new(), free_ports());
        let arguments = format!("--bind {LOOPBACK} --port {port} --requirepass {SECRET} {options}");
        let process = start(&sandbox, "redis-server", &arguments);
        let redis = Self { process, port, sandbox };
        wait_until("Redis", || redis.text(&["PING"]) == "PONG");
        redis
    }

    pub fn url(port: u16) -> String {
        format!("redis://:{SECRET}@{LOOPBACK}:{port}/0/farm")
    }

    pub fn text(&self, command: &[&str]) -> String {
        let mut client = self
            .sandbox
            .command("redis-cli", &format!("-h {LOOPBACK} -p {} -a {SECRET}", self.port));
        String::from_utf8_lossy(&client.args(command).output().unwrap().stdout).trim().to_owned()
    }

    /// Returns the port, and the certificate to trust.
    pub fn listen_with_tls(&self) -> (u16, PathBuf) {
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -days 2 -subj /CN=test \
             -addext subjectAltName=IP:{LOOPBACK} -addext basicConstraints=critical,CA:FALSE"
        );
        assert!(self.sandbox.command("openssl", &request).output().unwrap().status.success());
        let [port] = free_ports();
        let settings = format!(
            "CONFIG SET tls-cert-file cert.pem tls-key-file key.pem tls-auth-clients no tls-port {port}"
        );
        assert_eq!(self.text(&settings.split(' ').collect::<Vec<_>>()), "OK");
        (port, self.sandbox.work("cert.pem"))
    }
}

pub struct S3 {
    pub port: u16,
    _process: Running,
    _sandbox: Sandbox,
}

impl S3 {
    pub fn start() -> Self {
        let (mut sandbox, ports) = (Sandbox::new(), free_ports::<8>());
        let [port, master, master_grpc, ..] = ports;
        let services = [
            "s3.port",
            "master.port",
            "master.port.grpc",
            "s3.port.grpc",
            "volume.port",
            "volume.port.grpc",
            "filer.port",
            "filer.port.grpc",
        ];
        let ports: String = services
            .iter()
            .zip(ports)
            .map(|(service, port)| format!(" -{service}={port}"))
            .collect();
        let arguments = format!(
            "server -dir=. -ip={LOOPBACK} -ip.bind={LOOPBACK} -s3 -s3.port.iceberg=0 -master.telemetry=false -master.volumeSizeLimitMB=16{ports}"
        );
        let weed = installed("seaweedfs/bin/weed");
        sandbox.set("AWS_ACCESS_KEY_ID", ACCESS_KEY).set("AWS_SECRET_ACCESS_KEY", SECRET);
        let process = start(&sandbox, &weed, &arguments);
        wait_until("SeaweedFS", || TcpStream::connect((LOOPBACK, port)).is_ok());

        let mut shell = Running::start(
            &mut sandbox
                .command(&weed, &format!("shell -master={LOOPBACK}:{master}.{master_grpc}")),
        );
        shell.tell("s3.bucket.create -name kernels");
        let created = shell.finish();
        assert!(created.stdout.contains("created bucket"), "{created:?}");
        Self { port, _process: process, _sandbox: sandbox }
    }

    pub fn url(port: u16) -> String {
        format!(
            "s3://kernels/farm?region=test&endpoint=http://{LOOPBACK}:{port}&disable_ec2_metadata=true"
        )
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    Cut,
    Freeze,
    /// Signals the server, and passes on no more than that its connection ends.
    Signal(u32, i32),
    /// Holds back each piece of a reply for this long, and passes on all.
    Delay(Duration),
    /// Answers the first two connections as an overloaded S3 does, and passes on the others whole.
    BusyTwice,
}

/// Passes on requests, and as a rule only the first 2,000 bytes of the replies on each connection.
pub struct Relay {
    pub port: u16,
    connections: Arc<AtomicUsize>,
}

impl Relay {
    pub fn start(server_port: u16, mishap: Mishap) -> Self {
        let ((listener, port), connections) = (listener(), Arc::new(AtomicUsize::new(0)));
        let counter = Arc::clone(&connections);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                match (mishap, counter.fetch_add(1, Ordering::Relaxed)) {
                    (Mishap::BusyTwice, 0 | 1) => thread::spawn(move || turn_away(&client)),
                    _ => thread::spawn(move || relay(&client, server_port, mishap)),
                };
            }
        });
        Self { port, connections }
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }
}

fn turn_away(mut client: &TcpStream) -> io::Result<()> {
    client.read_exact(&mut [0])?;
    client
        .write_all(b"HTTP/1.1 503 Slow Down\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")?;
    io::copy(&mut client, &mut io::sink()).map(drop)
}

fn relay(mut client: &TcpStream, server_port: u16, mishap: Mishap) -> io::Result<()> {
    let server = TcpStream::connect((LOOPBACK, server_port))?;
    let (mut requests, mut upstream) = (client.try_clone()?, server.try_clone()?);
    thread::spawn(move || {
        io::copy(&mut requests, &mut upstream).and_then(|_| upstream.shutdown(Shutdown::Both))
    });
    if let Mishap::BusyTwice | Mishap::Delay(_) = mishap {
        let mut piece = vec![0; 1 << 20];
        while let length @ 1.. = (&server).read(&mut piece)? {
            if let Mishap::Delay(delay) = mishap {
                thread::sleep(delay);
            }
            client.write_all(&piece[..length])?;
        }
        return client.shutdown(Shutdown::Both);
    }
    io::copy(&mut (&server).take(2000), &mut client)?;
    client.flush()?;
    if let Mishap::Signal(process, number) = mishap {
        signal(process, number);
    }
    if !matches!(mishap, Mishap::Cut) {
        _ = io::copy(&mut &server, &mut io::sink());
    }
    client.shutdown(Shutdown::Both)
}
