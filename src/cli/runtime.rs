//! The runtime and the log that a command runs with.

use anyhow::Result;
use tokio::runtime::Builder;
use tracing_subscriber::filter::LevelFilter;

use super::logging;
use crate::tls::config;

/// Runs a command with its log.
pub(super) fn run_logged<T>(
    format: logging::Format,
    level: LevelFilter,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    run_on(&mut Builder::new_multi_thread(), format, level, work)
}

/// The same for one that runs on every machine, and has no use for more than one of its cores.
pub(super) fn run_lightly(
    format: logging::Format,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    run_on(
        Builder::new_multi_thread().worker_threads(1),
        format,
        LevelFilter::INFO,
        work,
    )
}

/// For one that ends by itself, and logs only what is this grave.
pub(super) fn briefly<T>(level: LevelFilter, work: impl Future<Output = Result<T>>) -> Result<T> {
    run_logged(logging::Format::Text, level, work)
}

fn run_on<T>(
    runtime: &mut Builder,
    format: logging::Format,
    level: LevelFilter,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let _log = logging::start(format, level);
    // The Kubernetes client takes the process's provider.
    _ = config::provider().install_default();
    let runtime = runtime.enable_all().build()?;
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}
