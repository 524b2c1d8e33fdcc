//! The log of a long-running command.
//!
//! Lines go to stderr from a thread of their own, several at a time. So a request costs no system
//! call for its line, and a reader that has stalled cannot stall the server.

use std::io::{self, Write};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tracing::Metadata;
use tracing_subscriber::filter::{EnvFilter, FilterExt, LevelFilter, filter_fn};
use tracing_subscriber::prelude::*;

use super::output;

/// Lines past this many waiting bytes are dropped, and counted.
const MAX_WAITING_BYTES: usize = 4 << 20;
/// Under load, how long lines gather before they are written.
const GATHERING: Duration = Duration::from_millis(10);
const LAST_WORDS: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    Text,
    Json,
}

#[derive(Default)]
struct Queue {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

#[derive(Default)]
struct Waiting {
    bytes: Vec<u8>,
    dropped: usize,
    /// The writer has written all, and sleeps until it is woken.
    is_idle: bool,
}

/// Waits for the remaining lines to be written when it is dropped.
pub(super) struct Log(Arc<Queue>);

/// `RUST_LOG` wins over `level`.
pub(super) fn start(format: Format, level: LevelFilter) -> Log {
    let queue = Arc::new(Queue::default());
    let wanted = EnvFilter::builder()
        .with_default_directive(level.into())
        .from_env_lossy();
    // The Kubernetes client logs whole objects, file contents included, at several levels.
    let is_ours = filter_fn(|metadata: &Metadata<'_>| {
        metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    });
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(queue.clone())
        .with_target(false);
    let lines = match format {
        Format::Text => lines.with_ansi(output::has_colour()).boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(lines.with_filter(is_ours.and(wanted)))
        .init();
    let log = Log(queue.clone());
    std::thread::spawn(move || queue.drain());
    log
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn drain(&self) -> ! {
        let mut batch = Vec::new();
        loop {
            let mut waiting = self.lock();
            if waiting.bytes.is_empty() {
                waiting.is_idle = true;
                self.changed.notify_all();
                waiting = self
                    .changed
                    .wait_while(waiting, |waiting| waiting.is_idle)
                    .unwrap_or_else(PoisonError::into_inner);
            }
            std::mem::swap(&mut batch, &mut waiting.bytes);
            let dropped = std::mem::take(&mut waiting.dropped);
            drop(waiting);
            _ = io::stderr().write_all(&batch);
            batch.clear();
            batch.shrink_to(64 << 10);
            if dropped > 0 {
                tracing::warn!(
                    "{dropped} lines of the log were dropped, because it was not being read"
                );
            }
            std::thread::sleep(GATHERING);
        }
    }
}

/// The formatter hands over each line whole.
impl Write for &Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut waiting = self.lock();
        if waiting.bytes.len() > MAX_WAITING_BYTES {
            waiting.dropped += 1;
        } else {
            waiting.bytes.extend_from_slice(line);
        }
        if std::mem::take(&mut waiting.is_idle) {
            self.changed.notify_all();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        drop(
            self.0
                .changed
                .wait_timeout_while(self.0.lock(), LAST_WORDS, |waiting| !waiting.is_idle),
        );
    }
}
