//! Accepts connections and serves HTTP/1.1 on them, within limits.
//!
//! A listener that is full refuses nobody. New clients wait in the kernel's queue, and connections
//! that are waiting for their client get shorter timeouts, to make room.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::response::Response;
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
use tokio::time::{MissedTickBehavior, sleep};
use tokio_rustls::TlsAcceptor;
use tower_service::Service;

use super::connection::{TrackedBody, TrackedStream, Tracker, Wait};
use crate::sys::disk::io_error_text;
use crate::sys::shutdown::Shutdown;

const MAX_HEAD_BYTES: usize = 32 << 10;
/// The most encrypted bytes that a connection queues. A usual config fits, and so goes out in one
/// system call.
const TLS_BUFFER_BYTES: usize = 256 << 10;
/// The same limit on a busy server. Each slow reader keeps its buffer full, so with the larger one
/// 5,000 of them would take a gigabyte more.
const BUSY_TLS_BUFFER_BYTES: usize = 48 << 10;
/// A server counts as busy when it has more open connections than this.
const BUSY_ABOVE_CONNECTIONS: i64 = 128;

/// A handler is not stopped when its client leaves, so without this limit one that hangs would
/// hold its connection for ever.
const HANDLER_TIMEOUT: Duration = Duration::from_secs(60);

/// How often the connections are checked for timeouts.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
const SWEEP_INTERVAL_AT_CAPACITY: Duration = Duration::from_millis(10);
/// The least time between two warnings from one listener.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// The address of a request's client. It is among the request's extensions.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Peer(pub SocketAddr);

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    /// The most connections that are open at once.
    pub connections: usize,
    /// The timeout for each of: the first byte, the handshake, a request's headers, and its body.
    pub request: Duration,
    /// The timeout between two requests on one connection.
    pub idle: Duration,
    /// The timeout for a client that reads no more of its response.
    pub stall: Duration,
}

/// A listener's metrics.
#[derive(Debug, Clone, Default)]
pub(crate) struct Counters {
    pub open: Gauge,
    pub accepted: Counter,
    pub timed_out: Counter,
    pub tls_failures: Counter,
}

pub(crate) struct Listener {
    pub socket: TcpListener,
    /// None for plain HTTP.
    pub tls: Option<Arc<ServerConfig>>,
    pub routes: Router,
    pub limits: Limits,
    pub counters: Counters,
}

/// Raises the soft limit on file descriptors to the hard one, and returns the limit in force.
pub(crate) fn raise_descriptor_limit() -> usize {
    let hard = getrlimit(Resource::Nofile).maximum;
    let raised = Rlimit {
        current: hard,
        maximum: hard,
    };
    _ = setrlimit(Resource::Nofile, raised);
    let soft = getrlimit(Resource::Nofile).current;
    soft.map_or(usize::MAX, |soft| soft as usize)
}

/// Which timeouts apply.
#[derive(Clone, Copy)]
enum Timeouts {
    Normal,
    /// For a listener that is full or is shutting down.
    Short,
}

impl Limits {
    fn timeout(&self, wait: Wait, timeouts: Timeouts) -> Duration {
        let (normal, short) = match wait {
            Wait::FirstByte => (self.request, Duration::from_millis(250)),
            Wait::Handshake | Wait::RequestHead | Wait::RequestBody => {
                (self.request, Duration::from_secs(1))
            }
            Wait::Handler => (HANDLER_TIMEOUT, HANDLER_TIMEOUT),
            Wait::NextRequest => (self.idle, Duration::from_millis(250)),
            // Ignition retries after any other close, but a body that is cut short fails its boot.
            Wait::Reader => (self.stall, Duration::from_secs(10)),
        };
        match timeouts {
            Timeouts::Normal => normal,
            Timeouts::Short => short.min(normal),
        }
    }
}

impl Listener {
    /// Serves until `shutdown` closes the ports, and then until the responses in flight are sent.
    pub async fn run(self, shutdown: Shutdown) {
        let socket = self.socket;
        let mut connections = Connections {
            shared: Arc::new(Shared {
                tls: self.tls.map(TlsAcceptor::from),
                routes: self.routes,
                counters: self.counters,
                shutdown: shutdown.clone(),
                last_warning: Mutex::new(None),
            }),
            limits: self.limits,
            tasks: Vec::new(),
            count_after_cleanup: 0,
        };
        let mut sweeps = tokio::time::interval(SWEEP_INTERVAL);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut closing = std::pin::pin!(shutdown.closing());
        loop {
            tokio::select! {
                biased;
                () = &mut closing => break,
                _ = sweeps.tick(), if !connections.tasks.is_empty() => {
                    connections.close_timed_out(Timeouts::Normal);
                }
                accepted = socket.accept() => match accepted {
                    Ok((stream, peer)) => connections.add(stream, peer),
                    Err(error) if is_client_error(&error) => {}
                    Err(error) => connections.shed_idle(&io_error_text(&error)).await,
                },
            }
            while connections.at_capacity() && !shutdown.is_closing() {
                let reason = "the limit on connections is reached";
                connections.shed_idle(reason).await;
            }
        }
        connections.drain(socket).await;
    }
}

/// Whether `accept` failed because of one client, and not for lack of descriptors or memory.
fn is_client_error(error: &io::Error) -> bool {
    let errno = Errno::from_io_error(error);
    matches!(errno, Some(Errno::CONNABORTED | Errno::PROTO))
}

/// The connections of one listener.
struct Connections {
    shared: Arc<Shared>,
    limits: Limits,
    /// This includes finished tasks, until `remove_finished` runs.
    tasks: Vec<ConnectionTask>,
    /// How many tasks `remove_finished` last left.
    count_after_cleanup: usize,
}

struct ConnectionTask {
    tracker: Arc<Tracker>,
    handle: AbortHandle,
}

impl Connections {
    fn add(&mut self, stream: TcpStream, peer: SocketAddr) {
        let tracker = Arc::new(Tracker::new());
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let connection = Connection::new(self.shared.clone(), peer, tracker.clone());
        let handle = tokio::spawn(connection.serve(stream)).abort_handle();
        self.tasks.push(ConnectionTask { tracker, handle });
        // Cleaning up only when the list has doubled keeps the cost of a connection constant.
        if self.tasks.len() > 2 * self.count_after_cleanup + 32 {
            self.remove_finished();
        }
    }

    fn remove_finished(&mut self) {
        self.tasks.retain(|task| !task.handle.is_finished());
        self.count_after_cleanup = self.tasks.len();
    }

    fn at_capacity(&mut self) -> bool {
        if self.tasks.len() >= self.limits.connections {
            self.remove_finished();
        }
        self.tasks.len() >= self.limits.connections
    }

    /// Makes room for new connections by closing those whose clients are idle or slow.
    async fn shed_idle(&mut self, reason: &str) {
        self.shared
            .warn(format_args!("new connections have to wait: {reason}"));
        self.close_timed_out(Timeouts::Short);
        sleep(SWEEP_INTERVAL_AT_CAPACITY).await;
    }

    fn close_timed_out(&mut self, timeouts: Timeouts) {
        self.remove_finished();
        let now = Instant::now();
        self.tasks.retain(|task| {
            let (wait, waited) = task.tracker.current_wait(now);
            let has_timed_out = waited > self.limits.timeout(wait, timeouts);
            if has_timed_out {
                task.handle.abort();
                self.shared.report_timeout(wait);
            }
            !has_timed_out
        });
    }

    /// Closes the listening socket, and waits for the open connections to finish or time out.
    async fn drain(mut self, socket: TcpListener) {
        // Closing the socket would reset the clients in its queue, who believe they are connected.
        while let Some(Ok((stream, peer))) =
            tokio::task::unconstrained(socket.accept()).now_or_never()
        {
            self.add(stream, peer);
        }
        drop(socket);
        while !self.tasks.is_empty() {
            sleep(SWEEP_INTERVAL_AT_CAPACITY).await;
            self.close_timed_out(Timeouts::Short);
        }
    }
}

/// What all connections of one listener share.
struct Shared {
    tls: Option<TlsAcceptor>,
    routes: Router,
    counters: Counters,
    shutdown: Shutdown,
    last_warning: Mutex<Option<Instant>>,
}

impl Shared {
    /// Logs at most one warning in each `WARNING_INTERVAL`, and the rest at the debug level.
    ///
    /// Clients can cause these at will, each with another text, so `WarnOnce` would not hold them.
    fn warn(&self, message: std::fmt::Arguments<'_>) {
        if let Ok(mut last) = self.last_warning.try_lock()
            && last.is_none_or(|last| last.elapsed() > WARNING_INTERVAL)
        {
            *last = Some(Instant::now());
            tracing::warn!("{message}");
        } else {
            tracing::debug!("{message}");
        }
    }

    /// The size of a new connection's TLS buffer.
    fn tls_buffer_bytes(&self) -> usize {
        if self.counters.open.get() > BUSY_ABOVE_CONNECTIONS {
            BUSY_TLS_BUFFER_BYTES
        } else {
            TLS_BUFFER_BYTES
        }
    }

    fn report_timeout(&self, wait: Wait) {
        match wait {
            // Closing an idle connection is routine.
            Wait::NextRequest => {}
            Wait::Handler => self.warn(format_args!(
                "a request got no answer in {HANDLER_TIMEOUT:?}"
            )),
            _ => {
                self.counters.timed_out.inc();
            }
        }
    }
}

/// One accepted connection. It counts as open until it is dropped.
struct Connection {
    shared: Arc<Shared>,
    peer: SocketAddr,
    tracker: Arc<Tracker>,
}

impl Connection {
    fn new(shared: Arc<Shared>, peer: SocketAddr, tracker: Arc<Tracker>) -> Self {
        shared.counters.accepted.inc();
        shared.counters.open.inc();
        Self {
            shared,
            peer,
            tracker,
        }
    }

    async fn serve(self, stream: TcpStream) {
        if stream.readable().await.is_err() {
            return;
        }
        let Some(tls) = &self.shared.tls else {
            return self.serve_http(stream).await;
        };
        self.tracker.begin(Wait::Handshake);
        let limit = self.shared.tls_buffer_bytes();
        let handshake = tls.accept_with(stream, |session| session.set_buffer_limit(Some(limit)));
        match handshake.await {
            Ok(stream) => self.serve_http(stream).await,
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                let peer = self.peer;
                self.shared.counters.tls_failures.inc();
                self.shared.warn(format_args!(
                    "the TLS handshake with {peer} failed: {error}"
                ));
            }
            // The client just left, as a load balancer's probe does.
            Err(_) => {}
        }
    }

    async fn serve_http(&self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let stream = TrackedStream::new(stream, self.tracker.clone());
        let service = service_fn(|mut request: hyper::Request<_>| {
            request.extensions_mut().insert(Peer(self.peer));
            self.tracker.begin_handler();
            let request = request.map(|body| TrackedBody {
                body,
                tracker: self.tracker.clone(),
            });
            let response = self.shared.routes.clone().call(request);
            response.map_ok(|response| self.finish_response(response))
        });
        let mut http = http1::Builder::new();
        // A client may shut its sending side after the request, and still want the response.
        http.half_close(true)
            .title_case_headers(true)
            .max_header_size(MAX_HEAD_BYTES)
            .header_read_timeout(None);
        if let Err(error) = http.serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!("the connection with {} ended: {error}", self.peer);
        }
    }

    /// Prepares a handler's response for sending.
    fn finish_response(&self, mut response: Response) -> Response {
        self.tracker.end_handler();
        // Clients that keep their connection must move on before it is closed under them.
        if self.shared.shutdown.has_begun() {
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(CONNECTION, close);
        }
        let is_streamed = response.body().size_hint().exact().is_none();
        if !is_streamed {
            return response;
        }
        // A pause between two chunks must not count as idleness, so the stream owns a guard.
        let guard = self.tracker.begin_streaming();
        let hold_guard = move |chunk| {
            let _guard = &guard;
            chunk
        };
        response.map(|body| Body::from_stream(body.into_data_stream().map(hold_guard)))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.shared.counters.open.dec();
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn the_idle_timeout_starts_only_after_a_streamed_response_ends() {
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
        let listener = Listener {
            socket,
            tls: None,
            routes,
            limits,
            counters: Counters::default(),
        };
        tokio::spawn(listener.run(Shutdown::default()));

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
    async fn a_shutdown_waits_for_handlers_but_not_for_slow_request_bodies() {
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
        let listener = Listener {
            socket,
            tls: None,
            routes,
            limits,
            counters: counters.clone(),
        };
        tokio::spawn(listener.run(shutdown.clone()));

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
