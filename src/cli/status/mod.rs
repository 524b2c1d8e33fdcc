//! `pilotlight status`: shows how far each pool has come, once or until the rollout is over.

mod display;
mod selection;
mod source;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde_json::json;

use self::display::Display;
use self::selection::Named;
use self::source::PoolSource;
use super::installation::{Installation, StateDir};
use super::listing::ListFormat;
use super::{output, values};
use crate::model::Selector;
use crate::status::pools::{PoolView, with_states};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight status\n  pilotlight status worker --watch\n  \
    kubectl apply -R -f manifests/ && pilotlight status --wait --timeout 2h"
)]
pub(super) struct Arguments {
    /// The pool or the machine to show [default: all]
    #[arg(value_name = "POOL|MACHINE")]
    name: Option<String>,

    /// Show only the machines whose Host or Node has these labels, such as rack=r1
    #[arg(short = 'l', long, value_name = "SELECTOR", value_parser = Selector::parse)]
    selector: Option<Selector>,

    /// Keep running, and show each change
    #[arg(short, long)]
    watch: bool,

    /// Wait until every node runs the current configs. Exit with 1 if the rollout fails or times out
    #[arg(long)]
    wait: bool,

    /// The timeout for --wait
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = values::duration)]
    timeout: Duration,

    #[command(flatten)]
    installation: Installation,

    #[command(flatten)]
    state: StateDir,

    /// The output format
    #[arg(short, long, value_enum, default_value_t = ListFormat::Text)]
    output: ListFormat,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    arguments.installation.run(async |opened| {
        let mut source = PoolSource::start(
            opened,
            arguments.installation.files.path(),
            &arguments.state,
        )
        .await?;
        let mut latest = Vec::new();
        let showing = show_until_done(&mut source, &arguments, &mut latest);
        if !arguments.wait {
            return showing.await;
        }
        if let Ok(result) = tokio::time::timeout(arguments.timeout, showing).await {
            return result;
        }
        let timeout = jiff::SignedDuration::try_from(arguments.timeout)?;
        bail!(
            "the rollout has not finished within {timeout:#}{}",
            unfinished_pools(&latest)
        )
    })
}

/// Returns a line for each pool that is not finished. If all look finished, it lists all.
fn unfinished_pools(pools: &[PoolView]) -> String {
    let all_finished = pools.iter().all(|pool| pool.is_finished);
    let unfinished = pools
        .iter()
        .filter(|pool| all_finished || !pool.is_finished);
    unfinished
        .map(|pool| format!("\n  {}: {}", pool.name, pool.message))
        .collect()
}

/// Shows the pools once, or again and again as the flags ask. `latest` keeps what was last shown.
async fn show_until_done(
    source: &mut PoolSource<'_>,
    arguments: &Arguments,
    latest: &mut Vec<PoolView>,
) -> Result<()> {
    let is_watching = arguments.watch || arguments.wait;
    let format = arguments.output;
    let mut display = Display::new(is_watching, format == ListFormat::Wide);
    loop {
        let selector = arguments.selector.as_ref();
        let (mut pools, labelled) = source.pools(selector).await?;
        let mut machines = selector.map(|_| labelled);
        if let Some(name) = &arguments.name
            && selection::keep_pool_of(&mut pools, name)? == Named::Machine
        {
            let is_labelled = machines.is_none_or(|labelled| labelled.contains(name));
            machines = Some(HashSet::from_iter(is_labelled.then(|| name.clone())));
        }
        // `--wait` is for the whole pools of the machines that are shown.
        let mut whole_pools = None;
        if let Some(machines) = &machines {
            selection::keep_pools_with(&mut pools, machines)?;
            whole_pools = arguments.wait.then(|| pools.clone());
            for pool in &mut pools {
                pool.nodes.retain(|node| machines.contains(&node.name));
            }
        }
        display.lists_done_nodes = machines.is_some();
        let as_json = || json!({"pools": with_states(&pools)});
        if format.is_text() {
            display.show(&pools, latest, Timestamp::now())?;
        } else if !is_watching {
            format.print_data(&as_json())?;
        } else if pools != *latest {
            format.print_next(&as_json())?;
        }
        *latest = pools;
        let is_done = if arguments.wait {
            let pools = whole_pools.as_ref().unwrap_or(latest);
            source.has_finished(pools).await?
        } else {
            !arguments.watch || output::is_stdout_closed()
        };
        if is_done {
            return Ok(());
        }
        source.wait_for_refresh().await;
    }
}
