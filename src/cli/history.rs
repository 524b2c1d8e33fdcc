//! `pilotlight history`: lists the revisions that a pool has had, from the oldest.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::installation::Cluster;
use super::output::{self, Format};
use crate::api::{Revisions, Sources};
use crate::k8s::reader::ClusterReader;
use crate::model::split_revision;
use crate::rollout::HistoryEntry;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  pilotlight history worker")]
pub(super) struct Arguments {
    /// The pool whose revisions to list
    pool: String,

    #[command(flatten)]
    cluster: Cluster,

    /// The output format
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,
}

/// One revision in a pool's history.
#[derive(Serialize)]
struct Row {
    /// The configs that were added, changed or removed since the row before.
    configs: Vec<String>,
    name: String,
    /// How many nodes run it.
    nodes: usize,
    number: u64,
    since: Timestamp,
    states: Vec<&'static str>,
}

pub(super) fn run(arguments: Arguments) -> Result<()> {
    let pool = &arguments.pool;
    let rows = arguments
        .cluster
        .run_unless_directory(async |reader| read_rows(&reader, pool).await)?;
    if arguments.output == Format::Json {
        return output::json(&json!({"pool": pool, "revisions": rows}));
    }
    let headings = [
        "NUMBER",
        "REVISION",
        "SINCE",
        "NODES",
        "STATE",
        "CONFIGS THAT CHANGED",
    ];
    output::table(headings, rows.iter().map(Row::cells))
}

async fn read_rows(reader: &ClusterReader, pool: &str) -> Result<Vec<Row>> {
    let (_, revisions) = reader.pool(pool).await?;
    let nodes = reader.nodes().await?;
    let mut rows = Vec::new();
    let mut previous_sources: Option<Sources> = None;
    for entry in &revisions.rollout_state.history {
        let stored = reader.rendered(&entry.name).await?;
        let mut states = states(entry, &revisions);
        if stored.is_none() {
            states.push("pruned");
        }
        let sources = stored.and_then(|(_, sources)| sources);
        let configs = match (&sources, &previous_sources) {
            (Some(sources), Some(previous)) => sources.changes_since(previous),
            _ => Vec::new(),
        };
        let running = nodes
            .iter()
            .filter_map(|node| node.agent.current.as_deref());
        let node_count = running
            .filter(|revision| split_revision(revision).0 == entry.name)
            .count();
        rows.push(Row {
            configs,
            name: entry.name.clone(),
            nodes: node_count,
            number: entry.number,
            since: entry.since,
            states,
        });
        previous_sources = sources;
    }
    Ok(rows)
}

fn states(entry: &HistoryEntry, revisions: &Revisions) -> Vec<&'static str> {
    let rollout = &revisions.rollout_state;
    let mut states = Vec::new();
    if revisions.target.as_ref() == Some(&entry.name) {
        states.push("target");
    }
    if rollout
        .pin
        .as_ref()
        .is_some_and(|pin| pin.name == entry.name)
    {
        states.push("pinned");
    }
    if rollout.proven.as_ref() == Some(&entry.name) {
        states.push("proven");
    }
    if rollout.has_failed(&entry.name) {
        states.push("failed");
    } else if entry.is_abandoned {
        states.push("abandoned");
    }
    states
}

impl Row {
    fn cells(&self) -> [String; 6] {
        [
            self.number.to_string(),
            self.name.clone(),
            self.since.to_string(),
            self.nodes.to_string(),
            self.states.join(", "),
            self.configs.join(", "),
        ]
    }
}
