//! The log of a command, on stderr.
//!
//! A thread of its own writes the lines, several at a time. So a request does not wait for its log
//! line, and a reader that has stalled cannot stall the server. Lines that do not fit in the queue
//! are dropped and counted.

use std::io::{self, BufWriter, Stderr, Write};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tracing::Metadata;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::{EnvFilter, FilterExt, LevelFilter, filter_fn};
use tracing_subscriber::prelude::*;

use super::output::{self, Format};

const MAX_QUEUED_LINES: usize = 16_384;
/// Past this many batches in a second, the thread pauses after each, so that lines pile up. Waking
/// it for every line would take a tenth of a busy server's time.
const BUSY_BATCHES: usize = 200;
const PAUSE_WHEN_BUSY: Duration = Duration::from_millis(10);

/// Starts the log. `RUST_LOG` overrides `level`. Dropping the result writes out the queued lines.
pub(super) fn start(format: Format, level: LevelFilter) -> WorkerGuard {
    start_without(format, level, None)
}

/// Like [`start`], but leaves out the lines of one module.
pub(super) fn start_without(
    format: Format,
    level: LevelFilter,
    muted_module: Option<&'static str>,
) -> WorkerGuard {
    let dropped_lines = Arc::new(OnceLock::new());
    let sink = Sink {
        stderr: BufWriter::new(io::stderr()),
        dropped_lines: dropped_lines.clone(),
        reported_lines: 0,
        second_began: Instant::now(),
        batches_this_second: 0,
    };
    let (queue, guard) = NonBlockingBuilder::default()
        .buffered_lines_limit(MAX_QUEUED_LINES)
        .finish(sink);
    dropped_lines.get_or_init(|| queue.error_counter());

    let level_filter = EnvFilter::builder()
        .with_default_directive(level.into())
        .from_env_lossy();
    // The Kubernetes client logs whole objects, file contents included, at several levels.
    let only_this_crate = filter_fn(move |metadata: &Metadata<'_>| {
        let module = metadata.target();
        module.starts_with(env!("CARGO_CRATE_NAME")) && Some(module) != muted_module
    });
    let layer = tracing_subscriber::fmt::layer()
        .with_writer(queue)
        .with_target(false);
    let layer = match format {
        Format::Text => layer.with_ansi(output::stderr_has_colour()).boxed(),
        Format::Json => layer.json().flatten_event(true).boxed(),
    };
    let layer = layer.with_filter(only_this_crate.and(level_filter));
    // The subscriber's `init` would also take in the `log` crate's records, such as those of each
    // TLS handshake, only for the filter to drop them.
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer))
        .expect("a command starts its log once");
    guard
}

/// Writes lines to stderr, and logs after each batch how many lines the queue has dropped.
struct Sink {
    stderr: BufWriter<Stderr>,
    /// The queue's counter, which exists only once the queue has been made from this sink.
    dropped_lines: Arc<OnceLock<ErrorCounter>>,
    reported_lines: usize,
    second_began: Instant,
    batches_this_second: usize,
}

impl Sink {
    fn pause_if_busy(&mut self) {
        if self.second_began.elapsed() >= Duration::from_secs(1) {
            self.second_began = Instant::now();
            self.batches_this_second = 0;
        }
        self.batches_this_second += 1;
        if self.batches_this_second > BUSY_BATCHES {
            std::thread::sleep(PAUSE_WHEN_BUSY);
        }
    }
}

impl Write for Sink {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        // Errors are ignored here and in `flush`. With stderr closed, there is nowhere to report them.
        _ = self.stderr.write_all(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        _ = self.stderr.flush();
        let total = self
            .dropped_lines
            .get()
            .map_or(0, ErrorCounter::dropped_lines);
        if total > self.reported_lines {
            let count = total - self.reported_lines;
            self.reported_lines = total;
            tracing::warn!("{count} log lines were dropped, because stderr was not being read");
        }
        self.pause_if_busy();
        Ok(())
    }
}
