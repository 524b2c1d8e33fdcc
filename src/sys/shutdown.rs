//! Graceful shutdown, and the signals that start it.
//!
//! A shutdown has two stages. First readiness fails while requests are still served, so that load
//! balancers move away. Then the ports close.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// The stage of a shutdown. All clones share it.
#[derive(Clone, Default)]
pub(crate) struct Shutdown {
    has_begun: Arc<AtomicBool>,
    closing: CancellationToken,
}

impl Shutdown {
    /// Enters the first stage, in which readiness fails.
    pub fn begin(&self) {
        self.has_begun.store(true, Relaxed);
    }

    /// Enters the second stage, in which the listeners stop accepting connections.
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

    /// Waits for the second stage.
    pub async fn closing(&self) {
        self.closing.cancelled().await;
    }
}

/// The signals that ask the process to stop.
pub(crate) struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    /// Starts to catch SIGTERM and SIGINT, and to ignore SIGHUP.
    pub fn catch() -> std::io::Result<Self> {
        // People send SIGHUP to reload, which we do without it. Tokio's handler stays installed
        // after its stream is dropped.
        drop(signal(SignalKind::hangup())?);
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }

    /// Waits for a signal, and returns how long to delay the stop: `delay` after SIGTERM, and no
    /// time after Ctrl-C.
    pub async fn next(&mut self, delay: Duration) -> Duration {
        tokio::select! {
            _ = self.terminate.recv() => delay,
            _ = self.interrupt.recv() => Duration::ZERO,
        }
    }
}

/// Ignores SIGHUP, for a command that may cut the SSH connection that it was started from.
#[allow(unsafe_code, reason = "the standard library has no signals")]
pub(crate) fn ignore_hangups() {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
}
