//! What a connection is waiting for, and since when.
//!
//! Connections carry no timers of their own. They note each step here, and the listener closes those
//! that have waited too long; so it can also be less patient when it runs short of room.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wait {
    FirstByte,
    Handshake,
    RequestHead,
    /// For the client to send more of a body that the handler is reading.
    RequestBody,
    /// For this server to make the response. The client is not at fault.
    Handler,
    /// For the client to take more of a response.
    Reader,
    NextRequest,
}

const WAITS: [Wait; 7] = [
    Wait::FirstByte,
    Wait::Handshake,
    Wait::RequestHead,
    Wait::RequestBody,
    Wait::Handler,
    Wait::Reader,
    Wait::NextRequest,
];

/// The value of `Progress::handling` while no handler runs.
const NOT_HANDLING: u64 = u64::MAX;

pub(crate) struct Progress {
    accepted: Instant,
    /// Milliseconds after `accepted`, and below them one byte for the wait.
    state: AtomicU64,
    /// In the same form. It goes before `state`, which reads and writes such as `100 Continue` change meanwhile.
    handling: AtomicU64,
    is_streaming: AtomicBool,
}

/// While it lives a response has more to come, though all of it so far may have been written.
pub(crate) struct Streaming(Arc<Progress>);

impl Drop for Streaming {
    fn drop(&mut self) {
        self.0.is_streaming.store(false, Relaxed);
    }
}

impl Progress {
    pub fn new() -> Self {
        Self {
            accepted: Instant::now(),
            state: AtomicU64::new(Wait::FirstByte as u64),
            handling: NOT_HANDLING.into(),
            is_streaming: false.into(),
        }
    }

    pub fn streaming(self: &Arc<Self>) -> Streaming {
        self.is_streaming.store(true, Relaxed);
        Streaming(self.clone())
    }

    pub fn begin(&self, wait: Wait) {
        self.state.store(self.starting_now(wait), Relaxed);
    }

    /// Notes that the head of a request has come, and its handler runs.
    pub fn begin_handling(&self) {
        self.handling
            .store(self.starting_now(Wait::Handler), Relaxed);
    }

    /// Notes that the handler has made its response, which is written next.
    pub fn end_handling(&self) {
        self.begin(Wait::Reader);
        self.handling.store(NOT_HANDLING, Release);
    }

    /// Starts the wait `next`, if a handler runs and the present wait is `present`.
    fn switch_handling(&self, present: Wait, next: Wait) {
        if self.handling.load(Relaxed) & 0xff == present as u64 {
            self.handling.store(self.starting_now(next), Relaxed);
        }
    }

    fn starting_now(&self, wait: Wait) -> u64 {
        (self.accepted.elapsed().as_millis() as u64) << 8 | wait as u64
    }

    pub fn waiting(&self, now: Instant) -> (Wait, Duration) {
        let state = match self.handling.load(Acquire) {
            NOT_HANDLING => self.state.load(Relaxed),
            handling => handling,
        };
        let since = self.accepted + Duration::from_millis(state >> 8);
        let wait = if self.is_streaming.load(Relaxed) {
            Wait::Reader
        } else {
            WAITS[(state & 0xff) as usize]
        };
        (wait, now.saturating_duration_since(since))
    }

    fn is(&self, wait: Wait) -> bool {
        self.state.load(Relaxed) & 0xff == wait as u64
    }
}

/// A request's body, which notes when the handler has to wait for the client.
pub(crate) struct WatchedBody {
    pub body: Incoming,
    pub progress: Arc<Progress>,
}

impl Body for WatchedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        // Only the first wait starts the clock, so dripping the body gains nothing.
        if frame.is_pending() {
            self.progress
                .switch_handling(Wait::Handler, Wait::RequestBody);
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

impl Drop for WatchedBody {
    /// A handler drops the body when it has read all that it wants.
    fn drop(&mut self) {
        self.progress
            .switch_handling(Wait::RequestBody, Wait::Handler);
    }
}

/// A stream that tells from HTTP's reads and writes what the connection waits for.
pub(crate) struct Watched<S> {
    stream: S,
    progress: Arc<Progress>,
}

impl<S> Watched<S> {
    pub fn new(stream: S, progress: Arc<Progress>) -> Self {
        progress.begin(Wait::RequestHead);
        Self { stream, progress }
    }

    fn note_write(&self, outcome: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if outcome.is_ready() || !self.progress.is(Wait::Reader) {
            self.progress.begin(Wait::Reader);
        }
        outcome
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        // Only the first bytes of a request start its clock, so dripping the rest gains nothing.
        if self.progress.is(Wait::NextRequest) {
            self.progress.begin(Wait::RequestHead);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.note_write(outcome)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write_vectored(cx, parts);
        self.note_write(outcome)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_flush(cx))?;
        if self.progress.is(Wait::Reader) {
            self.progress.begin(Wait::NextRequest);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
