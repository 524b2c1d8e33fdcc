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
pub async fn measure(small: &Path, large: &Path) {
    println!(
        "\n| {MACHINES} machines at once | whole configs | slowest headers (target: 10 s) | memory a connection (target: 100 KB) |\n|---|--:|--:|--:|"
    );
    // The kernel takes a config of the usual size whole. Most of a large one waits in the server, which is the worst case.
    for (name, manifests) in [("the config", small), ("10 × the config", large)] {
        let server = Server::of_directory(manifests);
        let body = Arc::new(server.get("/config/worker").body);
        let idle = usage::megabytes(server.process.id(), "VmRSS");
        let connector = TlsConnector::from(rates::machine_client(&server.authority));
        let all_have_headers = Arc::new(Barrier::new(MACHINES));
        let started = Instant::now();
        let machines = (0..MACHINES).map(|_| {
            tokio::spawn(machine(
                server.address,
                connector.clone(),
                all_have_headers.clone(),
                body.clone(),
            ))
        });
        let all = tokio::time::timeout(
            Duration::from_secs(120),
            futures::future::try_join_all(machines.collect::<Vec<_>>()),
        );
        let arrivals = all.await.unwrap().unwrap();
        let slowest = arrivals
            .iter()
            .max()
            .unwrap()
            .duration_since(started)
            .as_secs_f64();
        let each =
            (usage::megabytes(server.process.id(), "VmHWM") - idle) * 1000.0 / MACHINES as f64;
        println!(
            "| {name} | {} | {slowest:.1} s | {each:.0} KB |",
            arrivals.len()
        );
    }
}

/// Reads no body until every machine has its headers, so that all responses are under way together.
async fn machine(
    address: SocketAddr,
    connector: TlsConnector,
    all: Arc<Barrier>,
    expected: Arc<Vec<u8>>,
) -> Instant {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(64 << 10).unwrap();
    let tls = connector
        .connect(
            "localhost".try_into().unwrap(),
            socket.connect(address).await.unwrap(),
        )
        .await
        .unwrap();
    let mut tls = BufReader::new(tls);
    tls.write_all(b"GET /config/worker HTTP/1.1\r\nHost: localhost\r\n\r\n")
        .await
        .unwrap();
    tls.flush().await.unwrap();
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(tls.read_line(&mut head).await.unwrap(), 0);
    }
    let arrival = Instant::now();
    assert!(head.starts_with("HTTP/1.1 200"), "{head}");
    all.wait().await;
    let mut buffer = vec![0; 32 << 10];
    for part in expected.chunks(buffer.len()) {
        tls.read_exact(&mut buffer[..part.len()]).await.unwrap();
        assert!(buffer.starts_with(part));
    }
    arrival
}
