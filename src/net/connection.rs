//! What a connection is waiting for, and since when.
//!
//! Connections carry no timers of their own. They note each step here, and the listener closes those
//! that have waited too long; so it can also be less patient when it runs short of room.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    FirstByte,
    Handshake,
    RequestHead,
    /// For the client to take more of a response.
    Reader,
    NextRequest,
}

const WAITS: [Wait; 5] = [Wait::FirstByte, Wait::Handshake, Wait::RequestHead, Wait::Reader, Wait::NextRequest];

pub(super) struct Progress {
    accepted: Instant,
    /// Milliseconds after `accepted`, and below them one byte for the wait.
    state: AtomicU64,
    is_streaming: AtomicBool,
}

/// While it lives a response has more to come, though all of it so far may have been written.
pub(super) struct Streaming(Arc<Progress>);

impl Drop for Streaming {
    fn drop(&mut self) {
        self.0.is_streaming.store(false, Relaxed);
    }
}

impl Progress {
    pub fn new() -> Self {
        Self { accepted: Instant::now(), state: AtomicU64::new(Wait::FirstByte as u64), is_streaming: false.into() }
    }

    pub fn streaming(self: &Arc<Self>) -> Streaming {
        self.is_streaming.store(true, Relaxed);
        Streaming(self.clone())
    }

    pub fn begin(&self, wait: Wait) {
        self.state.store((self.accepted.elapsed().as_millis() as u64) << 8 | wait as u64, Relaxed);
    }

    pub fn waiting(&self, now: Instant) -> (Wait, Duration) {
        let state = self.state.load(Relaxed);
        let since = self.accepted + Duration::from_millis(state >> 8);
        let wait = if self.is_streaming.load(Relaxed) { Wait::Reader } else { WAITS[(state & 0xff) as usize] };
        (wait, now.saturating_duration_since(since))
    }

    fn is(&self, wait: Wait) -> bool {
        self.state.load(Relaxed) & 0xff == wait as u64
    }
}

/// A stream that tells from HTTP's reads and writes what the connection waits for.
pub(super) struct Watched<S> {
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
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        // Only the first bytes of a request start its clock, so dripping the rest gains nothing.
        if self.progress.is(Wait::NextRequest) {
            self.progress.begin(Wait::RequestHead);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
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
