//! Requests for each second of a server's own CPU time, since the load shares the cores with it.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::{ClientConfig, HandshakeKind, ProtocolVersion};

use crate::support::client::{self, accept};
use crate::support::server::Server;
use crate::support::{replace, stdout_of};
use crate::{baselines, usage};

const ROUNDS: usize = 7;
const ROUND: Duration = Duration::from_secs(2);
const CLIENTS: usize = 16;
const SPEC: &str = "3.4.0";

pub fn compare(manifests: &Path) {
    let ours = Server::of_directory(manifests);
    let files = ours.process.scratch.path();
    let body = ours.request("GET /config/worker", &[&accept(SPEC)]).body;
    replace(&files.join("config/worker"), &body);
    let (mut nginx, nginx_address) = baselines::start_nginx(files);
    let (bare, bare_address) = baselines::start_bare_loop(files);
    let servers = [
        (ours.process.id(), ours.address),
        (nginx.id(), nginx_address),
        (bare.id(), bare_address),
    ];

    let config = machine_client(&ours.authority);
    let fresh = |address| new_connections(address, &config, &body);
    // A load has a name, a function that applies it and counts the requests, and a target over nginx.
    type Load<'a> = (&'a str, &'a dyn Fn(SocketAddr) -> usize, f64);
    let loads: [Load; 2] = [
        ("new connections", &fresh, 2.45),
        ("keep-alive", &keep_alive, 2.13),
    ];
    println!(
        "\nRequests per CPU second for {} bytes; medians of {ROUNDS} rounds in turn.\n",
        body.len()
    );
    println!(
        "| load | pilotlight | nginx | bare loop | over nginx | over the bare loop |\n|---|--:|--:|--:|--:|--:|"
    );
    for (name, load, target) in loads {
        let rounds: Vec<[f64; 3]> = (0..ROUNDS)
            .map(|_| servers.map(|(id, address)| rate(id, || load(address))))
            .collect();
        let [ours, nginx, bare] =
            [0, 1, 2].map(|server| median(rounds.iter().map(|round| round[server])));
        let [over_nginx, over_bare] =
            [1, 2].map(|rival| median(rounds.iter().map(|round| round[0] / round[rival])));
        println!(
            "| {name} | {ours:.0} | {nginx:.0} | {bare:.0} | {over_nginx:.2} (target {target}) | {over_bare:.2} (target 0.95) |"
        );
    }
    // Killing its master would leave its workers running.
    nginx.signal(Signal::TERM);
    nginx.wait();
}

/// Like Ignition's, it never resumes a session. It offers one key exchange, so that all servers do the same work.
pub fn machine_client(authority: &Path) -> Arc<ClientConfig> {
    let provider = CryptoProvider {
        kx_groups: vec![aws_lc_rs::kx_group::X25519],
        ..aws_lc_rs::default_provider()
    };
    let builder = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .unwrap();
    let mut config = builder
        .with_root_certificates(client::roots(authority))
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Arc::new(config)
}

fn rate(id: u32, load: impl FnOnce() -> usize) -> f64 {
    let before = usage::cpu_seconds(id);
    let requests = load();
    requests as f64 / (usage::cpu_seconds(id) - before)
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn new_connections(address: SocketAddr, config: &Arc<ClientConfig>, body: &[u8]) -> usize {
    let end = Instant::now() + ROUND;
    let one_machine = || {
        let mut tls =
            client::handshake(client::tcp(address).unwrap(), "localhost", config.clone()).unwrap();
        assert_eq!(
            (tls.conn.handshake_kind(), tls.conn.protocol_version()),
            (Some(HandshakeKind::Full), Some(ProtocolVersion::TLSv1_3))
        );
        let reply = client::exchange(
            &mut tls,
            "GET /config/worker",
            &[&accept(SPEC), "Accept-Encoding: identity"],
        )
        .unwrap();
        assert!(reply.status == 200);
        assert!(reply.body == body);
    };
    std::thread::scope(|scope| {
        let client = || {
            std::iter::repeat_with(one_machine)
                .take_while(|()| Instant::now() < end)
                .count()
                + 1
        };
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(client)).collect();
        clients
            .into_iter()
            .map(|client| client.join().unwrap())
            .sum()
    })
}

fn keep_alive(address: SocketAddr) -> usize {
    let mut wrk = Command::new("wrk");
    wrk.args([
        "-t1",
        &format!("-c{CLIENTS}"),
        &format!("-d{}s", ROUND.as_secs()),
        "-H",
        &accept(SPEC),
    ]);
    let report = stdout_of(wrk.arg(format!("https://{address}/config/worker")));
    assert!(!report.contains("Non-2xx"), "{report}");
    assert!(!report.contains("Socket errors"), "{report}");
    report
        .split_once(" requests in")
        .unwrap()
        .0
        .rsplit(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap()
}
