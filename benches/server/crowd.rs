//! A whole hall of machines asks at once.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpSocket;
use tokio::sync::Barrier;
use tokio_rustls::TlsConnector;

use crate::support::server::Server;
use crate::{rates, usage};

const MACHINES: usize = 5000;

#[tokio::main]
pub async fn measure(manifests: &Path) {
    println!(
        "\n| {MACHINES} machines at once | whole configs | slowest headers (target: 10 s) | memory a connection (target: 100 KB) |\n|---|--:|--:|--:|"
    );
    // Loopback's packets are so large that the kernel takes a whole config at once. Ethernet's leave it waiting in the server.
    for (network, segment) in [("loopback", None), ("Ethernet-sized segments", Some(1448))] {
        let server = Server::of_directory(manifests);
        let body = Arc::new(server.get("/config/worker").body);
        let idle = usage::megabytes(server.process.id(), "VmRSS");
        let connector = TlsConnector::from(rates::machine_client(&server.authority));
        let (all_have_headers, started) = (Arc::new(Barrier::new(MACHINES)), Instant::now());
        let machines = (0..MACHINES).map(|_| {
            tokio::spawn(machine(server.address, segment, connector.clone(), all_have_headers.clone(), body.clone()))
        });
        let all =
            tokio::time::timeout(Duration::from_secs(120), futures::future::try_join_all(machines.collect::<Vec<_>>()));
        let arrivals = all.await.unwrap().unwrap();
        let slowest = arrivals.iter().max().unwrap().duration_since(started).as_secs_f64();
        let each = (usage::megabytes(server.process.id(), "VmHWM") - idle) * 1000.0 / MACHINES as f64;
        println!("| {network} | {} | {slowest:.1} s | {each:.0} KB |", arrivals.len());
    }
}

/// Reads no body until every machine has its headers, so that all responses are under way together.
async fn machine(
    address: SocketAddr,
    segment: Option<u32>,
    connector: TlsConnector,
    all: Arc<Barrier>,
    expected: Arc<Vec<u8>>,
) -> Instant {
    let socket = TcpSocket::new_v4().unwrap();
    if let Some(bytes) = segment {
        socket2::SockRef::from(&socket).set_tcp_mss(bytes).unwrap();
        socket.set_recv_buffer_size(16 << 10).unwrap();
    }
    let tls = connector.connect("localhost".try_into().unwrap(), socket.connect(address).await.unwrap()).await.unwrap();
    let mut tls = BufReader::new(tls);
    tls.write_all(b"GET /config/worker HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
    tls.flush().await.unwrap();
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(tls.read_line(&mut head).await.unwrap(), 0);
    }
    let arrival = Instant::now();
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");
    all.wait().await;
    let mut body = vec![0; expected.len()];
    tls.read_exact(&mut body).await.unwrap();
    assert!(body == *expected);
    arrival
}
