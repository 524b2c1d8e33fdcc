//! Tracks what a connection is waiting for, and since when.
//!
//! Connections have no timers of their own. Each records its steps in a `Tracker`, and the listener
//! closes those that have waited too long. That lets the listener shorten every timeout at once
//! when it runs out of room.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// What a connection is waiting for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    /// For the client to send anything at all.
    FirstByte,
    /// For the TLS handshake to finish.
    Handshake,
    /// For the client to send the rest of a request's headers.
    RequestHead,
    /// For the client to send more of a body that the handler is reading.
    RequestBody,
    /// For this server to make the response. The client is not to blame.
    Handler,
    /// For the client to read more of a response.
    Reader,
    /// For the client to start another request.
    NextRequest,
}

/// A wait, and when it began.
#[derive(Clone, Copy)]
struct Phase {
    wait: Wait,
    since: Instant,
}

impl Phase {
    fn begin(wait: Wait) -> Self {
        Self {
            wait,
            since: Instant::now(),
        }
    }
}

/// One connection's present wait. The connection's task writes it, and the listener reads it.
pub(super) struct Tracker(Mutex<TrackerState>);

struct TrackerState {
    /// What the reads and writes on the socket suggest.
    socket: Phase,
    /// Set while a handler runs. It overrides `socket`, which a `100 Continue` changes meanwhile.
    handler: Option<Phase>,
    /// Whether a response has more to come, although all of it so far may have been written.
    is_streaming: bool,
}

/// Marks a response as still streaming, until it is dropped.
pub(super) struct StreamingGuard(Arc<Tracker>);

impl Drop for StreamingGuard {
    fn drop(&mut self) {
        self.0.lock().is_streaming = false;
    }
}

impl Tracker {
    pub fn new() -> Self {
        Self(Mutex::new(TrackerState {
            socket: Phase::begin(Wait::FirstByte),
            handler: None,
            is_streaming: false,
        }))
    }

    /// Returns what the connection is waiting for, and how long it has waited by `now`.
    pub fn current_wait(&self, now: Instant) -> (Wait, Duration) {
        let state = self.lock();
        let phase = state.handler.unwrap_or(state.socket);
        let wait = if state.is_streaming {
            Wait::Reader
        } else {
            phase.wait
        };
        (wait, now.saturating_duration_since(phase.since))
    }

    /// Starts a wait on the socket, and restarts the clock.
    pub fn begin(&self, wait: Wait) {
        self.lock().socket = Phase::begin(wait);
    }

    /// Records that a request's headers have arrived, and its handler runs.
    pub fn begin_handler(&self) {
        self.lock().handler = Some(Phase::begin(Wait::Handler));
    }

    /// Records that the handler has made its response, which is written next.
    pub fn end_handler(&self) {
        let mut state = self.lock();
        state.socket = Phase::begin(Wait::Reader);
        state.handler = None;
    }

    pub fn begin_streaming(self: &Arc<Self>) -> StreamingGuard {
        self.lock().is_streaming = true;
        StreamingGuard(self.clone())
    }

    /// Starts the wait `to`, if a handler runs and its present wait is `from`.
    fn switch_handler(&self, from: Wait, to: Wait) {
        let mut state = self.lock();
        if state.handler.is_some_and(|phase| phase.wait == from) {
            state.handler = Some(Phase::begin(to));
        }
    }

    fn socket_wait(&self) -> Wait {
        self.lock().socket.wait
    }

    fn lock(&self) -> MutexGuard<'_, TrackerState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A request's body, which records when the handler has to wait for the client.
pub(super) struct TrackedBody {
    pub body: Incoming,
    pub tracker: Arc<Tracker>,
}

impl Body for TrackedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        // Only the first wait starts the clock, so dripping the body gains nothing.
        if frame.is_pending() {
            self.tracker
                .switch_handler(Wait::Handler, Wait::RequestBody);
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for TrackedBody {
    /// A handler drops the body when it has read all that it wants.
    fn drop(&mut self) {
        self.tracker
            .switch_handler(Wait::RequestBody, Wait::Handler);
    }
}

/// A connection's stream, which infers from HTTP's reads and writes what the connection waits for.
pub(super) struct TrackedStream<S> {
    stream: S,
    tracker: Arc<Tracker>,
}

impl<S> TrackedStream<S> {
    pub fn new(stream: S, tracker: Arc<Tracker>) -> Self {
        tracker.begin(Wait::RequestHead);
        Self { stream, tracker }
    }

    /// A write that makes progress restarts the clock. Of those that block, only the first does.
    fn record_write(&self, result: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if result.is_ready() || self.tracker.socket_wait() != Wait::Reader {
            self.tracker.begin(Wait::Reader);
        }
        result
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for TrackedStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        // Only the first bytes of a request start its clock, so dripping the rest gains nothing.
        if self.tracker.socket_wait() == Wait::NextRequest {
            self.tracker.begin(Wait::RequestHead);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for TrackedStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.record_write(result)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let result = Pin::new(&mut self.stream).poll_write_vectored(cx, parts);
        self.record_write(result)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        if self.tracker.socket_wait() == Wait::Reader {
            self.tracker.begin(Wait::NextRequest);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
