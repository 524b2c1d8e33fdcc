//! Accepts connections and serves HTTP/1.1 on them, within limits.
//!
//! A listener that is full refuses nobody. New clients wait in the kernel's queue, while
//! connections that are waiting for their client are closed sooner, to make room.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, HttpBody};
use futures::{FutureExt, StreamExt, TryFutureExt};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;
use tower_service::Service;

use super::connection::{Progress, Wait, Watched, WatchedBody};
use crate::sys::disk::io_error_text;
use crate::sys::shutdown::Shutdown;

const MAX_HEAD_BYTES: usize = 32 << 10;
/// A usual config goes out in one system call. In a crowd, the memory that a slow reader holds matters more.
const LARGE_WRITE_BYTES: usize = 256 << 10;
const SMALL_WRITE_BYTES: usize = 48 << 10;
const FEW_CONNECTIONS: i64 = 128;

/// A handler is not stopped when its client leaves, so one that hangs would hold its connection for ever.
const LONGEST_HANDLER: Duration = Duration::from_secs(60);

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
const CROWDED_SWEEP_INTERVAL: Duration = Duration::from_millis(10);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// The address of a request's client, among its extensions.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Peer(pub SocketAddr);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub connections: usize,
    /// For the first byte, for the handshake, for the head of a request, and for its body; each.
    pub request: Duration,
    pub idle: Duration,
    /// For a client that takes no more of its response.
    pub stall: Duration,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Counters {
    pub open: Gauge,
    pub accepted: Counter,
    pub timed_out: Counter,
    pub tls_failures: Counter,
}

pub(crate) struct Listener {
    pub socket: TcpListener,
    pub tls: Option<Arc<ServerConfig>>,
    pub routes: Router,
    pub limits: Limits,
    pub counters: Counters,
}

/// Raises the soft limit on descriptors to the hard one, and returns it.
pub(crate) fn raise_descriptor_limit() -> usize {
    let hard = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: hard,
            maximum: hard,
        },
    );
    getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |soft| soft as usize)
}

impl Limits {
    fn patience(&self, wait: Wait, is_crowded: bool) -> Duration {
        let (usual, crowded) = match wait {
            Wait::FirstByte => (self.request, Duration::from_millis(250)),
            Wait::Handshake | Wait::RequestHead | Wait::RequestBody => {
                (self.request, Duration::from_secs(1))
            }
            Wait::Handler => (LONGEST_HANDLER, LONGEST_HANDLER),
            Wait::NextRequest => (self.idle, Duration::from_millis(250)),
            // Ignition retries after every other close, but a cut body ends its boot.
            Wait::Reader => (self.stall, Duration::from_secs(10)),
        };
        if is_crowded {
            crowded.min(usual)
        } else {
            usual
        }
    }
}

impl Listener {
    /// Serves until the shutdown's last stage, and then until the responses in flight are sent.
    pub async fn run(self, shutdown: Shutdown) {
        let Self {
            socket,
            tls,
            routes,
            limits,
            counters,
        } = self;
        let shared = Arc::new(Shared {
            tls: tls.map(TlsAcceptor::from),
            routes,
            counters,
            shutdown: shutdown.clone(),
            last_complaint: None.into(),
        });
        let mut open = Connections {
            shared,
            limits,
            all: Vec::new(),
            live: 0,
        };
        let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);
        sweeps.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut stopped = std::pin::pin!(shutdown.closing());
        loop {
            tokio::select! {
                biased;
                () = &mut stopped => break,
                _ = sweeps.tick(), if !open.all.is_empty() => open.sweep(false),
                accepted = socket.accept() => match accepted {
                    Ok((stream, peer)) => open.add(stream, peer),
                    Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::CONNABORTED | Errno::PROTO)) => {}
                    Err(error) => open.make_room(&io_error_text(&error)).await,
                },
            }
            while open.is_full() && !shutdown.is_closing() {
                open.make_room("the limit on connections is reached").await;
            }
        }
        // Closing the socket would reset the clients in its queue, who believe that they are connected.
        while let Some(Ok((stream, peer))) =
            tokio::task::unconstrained(socket.accept()).now_or_never()
        {
            open.add(stream, peer);
        }
        drop(socket);
        while !open.all.is_empty() {
            sleep(CROWDED_SWEEP_INTERVAL).await;
            open.sweep(true);
        }
    }
}

struct Connections {
    shared: Arc<Shared>,
    limits: Limits,
    /// Finished ones too, until they are cleared out.
    all: Vec<(Arc<Progress>, AbortHandle)>,
    /// How many were left when that was last done.
    live: usize,
}

impl Connections {
    fn add(&mut self, stream: TcpStream, peer: SocketAddr) {
        let progress = Arc::new(Progress::new());
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let task =
            tokio::spawn(Connection::open(&self.shared).serve(stream, peer, progress.clone()));
        self.all.push((progress, task.abort_handle()));
        if self.all.len() > 2 * self.live + 32 {
            self.clear_finished();
        }
    }

    fn clear_finished(&mut self) {
        self.all.retain(|(_, task)| !task.is_finished());
        self.live = self.all.len();
    }

    fn is_full(&mut self) -> bool {
        if self.all.len() >= self.limits.connections {
            self.clear_finished();
        }
        self.all.len() >= self.limits.connections
    }

    async fn make_room(&mut self, reason: &str) {
        self.shared
            .complain(format_args!("new connections have to wait: {reason}"));
        self.sweep(true);
        sleep(CROWDED_SWEEP_INTERVAL).await;
    }

    fn sweep(&mut self, is_crowded: bool) {
        self.clear_finished();
        let now = Instant::now();
        self.all.retain(|(progress, task)| {
            let (wait, waited) = progress.waiting(now);
            let is_overdue = waited > self.limits.patience(wait, is_crowded);
            if is_overdue {
                task.abort();
                match wait {
                    Wait::NextRequest => {}
                    Wait::Handler => self.shared.complain(format_args!(
                        "a request got no answer in {LONGEST_HANDLER:?}"
                    )),
                    _ => _ = self.shared.counters.timed_out.inc(),
                }
            }
            !is_overdue
        });
    }
}

struct Shared {
    tls: Option<TlsAcceptor>,
    routes: Router,
    counters: Counters,
    shutdown: Shutdown,
    last_complaint: std::sync::Mutex<Option<Instant>>,
}

impl Shared {
    /// Clients can cause these at will, so most go to the debug level.
    fn complain(&self, text: std::fmt::Arguments<'_>) {
        if let Ok(mut last) = self.last_complaint.try_lock()
            && last.is_none_or(|last| last.elapsed() > COMPLAINT_INTERVAL)
        {
            *last = Some(Instant::now());
            tracing::warn!("{text}");
        } else {
            tracing::debug!("{text}");
        }
    }
}

/// Counts as open until it is dropped.
struct Connection(Arc<Shared>);

impl Connection {
    fn open(shared: &Arc<Shared>) -> Self {
        shared.counters.accepted.inc();
        shared.counters.open.inc();
        Self(shared.clone())
    }

    async fn serve(self, stream: TcpStream, peer: SocketAddr, progress: Arc<Progress>) {
        if stream.readable().await.is_err() {
            return;
        }
        let Some(tls) = &self.0.tls else {
            return self.http(stream, peer, &progress).await;
        };
        progress.begin(Wait::Handshake);
        let buffer = if self.0.counters.open.get() <= FEW_CONNECTIONS {
            LARGE_WRITE_BYTES
        } else {
            SMALL_WRITE_BYTES
        };
        match tls
            .accept_with(stream, |connection| {
                connection.set_buffer_limit(Some(buffer))
            })
            .await
        {
            Ok(stream) => self.http(stream, peer, &progress).await,
            // Anything else is a client that just left, as a load balancer's probe does.
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                self.0.counters.tls_failures.inc();
                self.0.complain(format_args!(
                    "the TLS handshake with {peer} failed: {error}"
                ));
            }
            Err(_) => {}
        }
    }

    async fn http(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: SocketAddr,
        progress: &Arc<Progress>,
    ) {
        let stream = Watched::new(stream, progress.clone());
        let service = service_fn(|mut request: hyper::Request<_>| {
            request.extensions_mut().insert(Peer(peer));
            progress.begin_handling();
            let request = request.map(|body| WatchedBody {
                body,
                progress: progress.clone(),
            });
            self.0.routes.clone().call(request).map_ok(|mut response| {
                progress.end_handling();
                // Clients that keep their connection must move on before it is closed under them.
                if self.0.shutdown.has_begun() {
                    response
                        .headers_mut()
                        .insert(CONNECTION, HeaderValue::from_static("close"));
                }
                if response.body().size_hint().exact().is_some() {
                    return response;
                }
                let streaming = progress.streaming();
                response.map(|body| {
                    Body::from_stream(body.into_data_stream().inspect(move |_| _ = &streaming))
                })
            })
        });
        let mut http = http1::Builder::new();
        // A client may shut its sending side after the request, and still want the answer.
        http.half_close(true)
            .title_case_headers(true)
            .max_header_size(MAX_HEAD_BYTES)
            .header_read_timeout(None);
        if let Err(error) = http.serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!("the connection with {peer} ended: {error}");
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.counters.open.dec();
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_pause_in_a_streamed_response_is_not_idleness_but_the_time_after_it_is() {
        let part = async |text| {
            sleep(3 * SWEEP_INTERVAL).await;
            Ok::<_, std::io::Error>(text)
        };
        let slow = move || async move {
            (
                [("content-length", "6")],
                Body::from_stream(futures::stream::iter(["one", "two"]).then(part)),
            )
        };
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = std::net::TcpStream::connect(socket.local_addr().unwrap()).unwrap();
        let long = Duration::from_mins(10);
        let limits = Limits {
            connections: 10,
            request: long,
            idle: Duration::from_millis(1),
            stall: long,
        };
        let routes = Router::new().fallback(slow);
        tokio::spawn(
            Listener {
                socket,
                tls: None,
                routes,
                limits,
                counters: Counters::default(),
            }
            .run(Shutdown::default()),
        );

        client
            .set_read_timeout(Some(Duration::from_mins(1)))
            .unwrap();
        client
            .write_all(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
            .unwrap();
        let until_closed = move || {
            let mut reply = String::new();
            client.read_to_string(&mut reply).map(|_| reply)
        };
        let reply = tokio::task::spawn_blocking(until_closed)
            .await
            .unwrap()
            .unwrap();
        assert!(reply.ends_with("onetwo"), "{reply}");
    }

    /// The handler is held until the listener has closed a later connection whose client is slow.
    #[tokio::test]
    async fn a_shutdown_waits_for_a_handler_but_not_for_a_client_that_is_slow_with_its_body() {
        let (started, mut has_started) = tokio::sync::mpsc::unbounded_channel();
        let release = tokio_util::sync::CancellationToken::new();
        let released = release.clone();
        let held = move |_body: bytes::Bytes| async move {
            started.send(()).unwrap();
            released.cancelled().await;
            "stored"
        };
        let socket = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = socket.local_addr().unwrap();
        let long = Duration::from_mins(10);
        let limits = Limits {
            connections: 10,
            request: long,
            idle: long,
            stall: long,
        };
        let counters = Counters::default();
        let shutdown = Shutdown::default();
        let routes = Router::new().fallback(held);
        tokio::spawn(
            Listener {
                socket,
                tls: None,
                routes,
                limits,
                counters: counters.clone(),
            }
            .run(shutdown.clone()),
        );

        let send = async |request: &str| {
            let mut client = TcpStream::connect(address).await.unwrap();
            client.write_all(request.as_bytes()).await.unwrap();
            client
        };
        let until_closed = async |mut client: TcpStream| {
            let mut reply = String::new();
            client.read_to_string(&mut reply).await.unwrap();
            reply
        };
        let whole = send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nab").await;
        has_started.recv().await;
        let mut continued =
            send("POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n")
                .await;
        continued.read_u8().await.unwrap();
        continued.write_all(b"ab").await.unwrap();
        has_started.recv().await;
        let slow = send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\na").await;

        shutdown.close();
        assert_eq!(until_closed(slow).await, "");
        release.cancel();
        for client in [whole, continued] {
            let reply = until_closed(client).await;
            assert!(reply.ends_with("stored"), "{reply:?}");
        }
        assert_eq!(counters.timed_out.get(), 1);
    }
}
