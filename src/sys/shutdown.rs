//! Stopping in two stages: first say so, while load balancers move away; then close the ports.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Default)]
pub(crate) struct Shutdown {
    has_begun: Arc<AtomicBool>,
    closing: CancellationToken,
}

impl Shutdown {
    pub fn begin(&self) {
        self.has_begun.store(true, Relaxed);
    }

    pub fn close(&self) {
        self.begin();
        self.closing.cancel();
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun.load(Relaxed)
    }

    pub fn is_closing(&self) -> bool {
        self.closing.is_cancelled()
    }

    pub async fn closing(&self) {
        self.closing.cancelled().await;
    }
}

pub(crate) struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn catch() -> std::io::Result<Self> {
        // People send SIGHUP to reload, which happens unasked. The handler outlives its stream.
        drop(signal(SignalKind::hangup())?);
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    /// Waits for a signal to stop, and gives the delay for it: someone who presses Ctrl-C wants none.
    pub async fn next(&mut self, delay: Duration) -> Duration {
        tokio::select! {
            _ = self.terminate.recv() => delay,
            _ = self.interrupt.recv() => Duration::ZERO,
        }
    }
}

/// For a command that may cut the very connection that it was started from.
#[allow(unsafe_code, reason = "the standard library has no signals")]
pub(crate) fn ignore_hangups() {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
}
