//! Starts the async runtime and the log for a command.

use std::time::Duration;

use anyhow::Result;
use tokio::runtime::Builder;
use tracing_subscriber::filter::LevelFilter;

use super::logging;
use super::output::Format;
use crate::{server, tls};

/// Runs the server or the controller, with a worker thread for each core.
pub(super) fn run_service<T>(
    format: Format,
    level: LevelFilter,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let _log = logging::start(format, level);
    run_on(Builder::new_multi_thread(), Duration::ZERO, work)
}

/// Runs an agent. It gets one worker thread, since it runs on every machine and has little to do.
pub(super) fn run_agent(format: Format, work: impl Future<Output = Result<()>>) -> Result<()> {
    let _log = logging::start(format, LevelFilter::INFO);
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1);
    run_on(builder, Duration::ZERO, work)
}

/// Runs a command that ends by itself, and logs as text from `level` up. A process has only one log,
/// so a command calls this once.
pub(super) fn run_command<T>(
    level: LevelFilter,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    run_service(Format::Text, level, work)
}

/// Runs the demo. It waits for its tasks, since it then deletes the files that they write to.
pub(super) fn run_demo(work: impl Future<Output = Result<()>>) -> Result<()> {
    // The demo says in its own words what its pool is served.
    let muted_module = Some(server::POOL_STATE_LOG);
    let _log = logging::start_without(Format::Text, LevelFilter::WARN, muted_module);
    run_on(Builder::new_multi_thread(), Duration::from_secs(30), work)
}

/// `patience` is how long to wait, once `work` is done, for other tasks to reach a point where they stop.
fn run_on<T>(
    mut builder: Builder,
    patience: Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    // The Kubernetes client uses the process's default crypto provider.
    _ = tls::config::provider().install_default();
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_timeout(patience);
    result
}
