//! The log of a long-running command.

use tracing::Metadata;
use tracing_subscriber::filter::{EnvFilter, FilterExt, LevelFilter, filter_fn};
use tracing_subscriber::prelude::*;

use super::output;

pub(super) fn start() {
    let wanted = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    // The Kubernetes client logs whole objects, file contents included, at several levels.
    let is_ours = filter_fn(|metadata: &Metadata<'_>| metadata.target().starts_with(env!("CARGO_CRATE_NAME")));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .with_ansi(output::has_colour());
    tracing_subscriber::registry().with(lines.with_filter(is_ours.and(wanted))).init();
}
