//! `pilotlight status`.

mod board;
mod feed;

use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde_json::json;

use self::board::Board;
use self::feed::Feed;
use super::installation::{Installation, StateDir};
use super::logging::Format;
use super::{operation, output};
use crate::render::no_such_pool;
use crate::status::pools::PoolView;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight status\n  pilotlight status worker --watch\n  \
    kubectl apply -R -f manifests/ && pilotlight status --wait --timeout 2h"
)]
pub(super) struct Arguments {
    /// [default: all]
    pool: Option<String>,

    /// Go on showing each change
    #[arg(short, long)]
    watch: bool,

    /// The same, until every node runs what the configs say. Exit with 1 if that cannot be, or takes too long
    #[arg(long)]
    wait: bool,

    /// For --wait
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = operation::duration)]
    timeout: Duration,

    #[command(flatten)]
    installation: Installation,

    #[command(flatten)]
    state: StateDir,

    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    arguments.installation.run(async |opened| {
        let mut feed = Feed::start(opened, &arguments.state).await?;
        let mut last = Vec::new();
        if !arguments.wait {
            return follow(&mut feed, &arguments, &mut last).await;
        }
        if let Ok(outcome) =
            tokio::time::timeout(arguments.timeout, follow(&mut feed, &arguments, &mut last)).await
        {
            return outcome;
        }
        let unfinished = last
            .iter()
            .filter(|pool| !pool.updated || last.iter().all(|pool| pool.updated));
        let why = String::from_iter(
            unfinished.map(|pool| format!("\n  {}: {}", pool.name, pool.message)),
        );
        bail!(
            "the rollout has not finished within {:#}{why}",
            jiff::SignedDuration::try_from(arguments.timeout)?
        )
    })
}

async fn follow(
    feed: &mut Feed<'_>,
    arguments: &Arguments,
    last: &mut Vec<PoolView>,
) -> Result<()> {
    let mut board = Board::new(arguments.watch || arguments.wait);
    loop {
        let mut pools = feed.pools().await?;
        if let Some(name) = &arguments.pool {
            if pools.iter().all(|pool| pool.name != *name) {
                bail!(no_such_pool(
                    name,
                    &Vec::from_iter(pools.iter().map(|pool| pool.name.as_str()))
                ));
            }
            pools.retain(|pool| pool.name == *name);
        }
        match arguments.output {
            Format::Text => board.show(&pools, last, Timestamp::now())?,
            Format::Json if !arguments.watch && !arguments.wait => {
                output::json(&json!({"pools": pools}))?
            }
            Format::Json if pools != *last => output::result(&json!({"pools": pools}).to_string())?,
            Format::Json => {}
        }
        *last = pools;
        let is_over = if arguments.wait {
            feed.has_finished(last).await?
        } else {
            !arguments.watch
        };
        if is_over || !arguments.wait && output::has_no_reader() {
            return Ok(());
        }
        feed.pause().await;
    }
}
