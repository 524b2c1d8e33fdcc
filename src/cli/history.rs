//! `pilotlight history`, `undo` and `retry`.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::installation::Cluster;
use super::logging::Format;
use super::output;
use crate::api::{Revisions, Sources, record_patch};
use crate::k8s::calls::{self, Call};
use crate::k8s::reader::ClusterReader;
use crate::manifests::loaded::LoadedManifests;
use crate::model::Pool;
use crate::plan;
use crate::rollout::RolloutState;

const TRIES: usize = 10;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  pilotlight history worker")]
pub(super) struct History {
    pool: String,

    #[command(flatten)]
    cluster: Cluster,

    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight undo worker\n  pilotlight undo worker --to 12 --dry-run"
)]
pub(super) struct Undo {
    pool: String,

    /// A rendered config's name, or its number in `history` [default: the one before the target]
    #[arg(long, value_name = "NAME")]
    to: Option<String>,

    /// Lift the pin, so that the pool follows its configs again
    #[arg(long, conflicts_with = "to")]
    cancel: bool,

    /// Only say what it would cost
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    cluster: Cluster,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  pilotlight retry worker")]
pub(super) struct Retry {
    pool: String,

    #[command(flatten)]
    cluster: Cluster,
}

pub(super) fn retry(Retry { pool, cluster }: Retry) -> Result<()> {
    let forgive = async |_: &Revisions, record: &mut RolloutState| {
        let name = record.retry().with_context(|| {
            format!("no revision of pool {pool} has failed; with no checks, its nodes go on trying by themselves")
        })?;
        Ok(format!("pool {pool} tries {name} again"))
    };
    output::result(
        &cluster.run(async |reader| change_record(&reader, &pool, false, forgive).await)?,
    )
}

pub(super) fn history(
    History {
        pool,
        cluster,
        output,
    }: History,
) -> Result<()> {
    let rows = cluster.run(async |reader| {
let Revisions { target, record, .. } = reader.pool(&pool).await?.1;
let mut rows = Vec::new();
let nodes = reader.nodes().await?;
let mut before = None::<Sources>;
        for era in &record.history {
            let stored = reader.rendered(&era.name).await?;
            let states = [
                ("target", target.as_ref() == Some(&era.name)),
                ("pinned", record.pin.as_ref().is_some_and(|pin| pin.name == era.name)),
                ("proven", record.proven.as_ref() == Some(&era.name)),
                ("failed", record.has_failed(&era.name)),
                ("abandoned", era.is_abandoned && !record.has_failed(&era.name)),
                ("pruned", stored.is_none()),
            ];
            let sources = stored.and_then(|(_, sources)| sources);
            let changes = sources.as_ref().zip(before.as_ref()).map(|(now, then)| now.changes_since(then));
            let running = nodes.iter().filter_map(|node| node.agent.current.as_deref());
            rows.push(json!({
                "number": era.number,
                "name": era.name,
                "since": era.since,
                "nodes": running.filter(|revision| crate::model::split_revision(revision).0 == era.name).count(),
                "states": Vec::from_iter(states.into_iter().filter_map(|(word, holds)| holds.then_some(word))),
                "configs": changes.unwrap_or_default(),
            }));
            before = sources;
        }
        Ok(rows)
    })?;
    if output == Format::Json {
        return output::json(&json!({"pool": pool, "revisions": rows}));
    }
    let cell = |value: &Value| match value {
        Value::Array(words) => Vec::from_iter(words.iter().filter_map(Value::as_str)).join(", "),
        other => other
            .as_str()
            .map_or_else(|| other.to_string(), str::to_owned),
    };
    let cells = |row: &Value| {
        ["number", "name", "since", "nodes", "states", "configs"].map(|key| cell(&row[key]))
    };
    output::table(
        [
            "REVISION",
            "NAME",
            "SINCE",
            "NODES",
            "STATE",
            "CONFIGS THAT CHANGED",
        ],
        rows.iter().map(cells),
    )
}

pub(super) fn undo(arguments: Undo) -> Result<()> {
    let pool = &arguments.pool;
    let said = arguments.cluster.run(async |reader| {
        change_record(
            &reader,
            pool,
            arguments.dry_run,
            async |revisions, record| match arguments.cancel {
                true => record
                    .pin
                    .take()
                    .map(|_| format!("pool {pool} follows its configs again"))
                    .context("the pool is not pinned"),
                false => pin(&reader, &arguments, revisions, record).await,
            },
        )
        .await
    })?;
    output::result(&format!(
        "{said}{}",
        if arguments.dry_run { " (dry run)" } else { "" }
    ))
}

/// The controller writes to the pool too, so this may have to start again.
async fn change_record(
    reader: &ClusterReader,
    pool: &str,
    is_dry_run: bool,
    change: impl AsyncFn(&Revisions, &mut RolloutState) -> Result<String>,
) -> Result<String> {
    let mut stored = reader.pool(pool).await?;
    loop {
        let revisions = stored.1;
        revisions
            .record_fault
            .as_ref()
            .map_or(Ok(()), |fault| Err(anyhow::anyhow!("{fault}")))?;
        let mut record = revisions.record.clone();
        let said = change(&revisions, &mut record).await?;
        for attempt in 1.. {
            // During a rollout the status changes all the time, and that is no reason to think again.
            stored = reader.pool(pool).await?;
            if is_dry_run {
                return Ok(said);
            }
            if (&stored.1.record, &stored.1.target) != (&revisions.record, &revisions.target) {
                break;
            }
            let mut patch = record_patch(&record);
            patch["metadata"]["resourceVersion"] = stored.0["metadata"]["resourceVersion"].clone();
            match Call::patch(calls::url(reader.dialect.pool_kind(), pool), patch)
                .send::<Value>(&reader.client)
                .await
            {
                Err(failure) if failure.is_stale_write() && attempt < TRIES => {}
                outcome => {
                    return outcome
                        .map(|_| said)
                        .with_context(|| format!("cannot annotate the pool {pool}"));
                }
            }
        }
        stored = reader.pool(pool).await?;
    }
}

async fn pin(
    reader: &ClusterReader,
    arguments: &Undo,
    revisions: &Revisions,
    record: &mut RolloutState,
) -> Result<String> {
    let pool = &arguments.pool;
    let now = record
        .pin
        .as_ref()
        .map(|pin| &pin.name)
        .or(revisions.target.as_ref());
    let now = now.context("the pool has no rendered config yet")?.clone();
    let name = match &arguments.to {
        Some(to) => record
            .history
            .iter()
            .find(|era| era.number.to_string() == *to)
            .map_or(to, |era| &era.name),
        None => {
            let proven = revisions
                .proven
                .as_ref()
                .filter(|proven| **proven != now && record.pin.is_none());
            let earlier = record.before(&now).or(proven);
            earlier.with_context(|| format!("pool {pool} has had no config before {now}"))?
        }
    };
    let name = name.clone();
    let Some((wanted, sources)) = reader.rendered(&name).await? else {
        bail!(
            "there is no rendered config {}; `pilotlight history {pool}` lists those that are kept",
            name.escape_debug()
        );
    };
    ensure!(
        wanted.pool() == pool,
        "{name} is a config of the pool {}",
        wanted.pool()
    );
    let inventory = reader.own_inventory().await?;
    let left = reader.rendered(&now).await?;
    let plan = left
        .as_ref()
        .map(|(old, _)| plan::between(old, &wanted, &inventory.manifests));
    let undone = left
        .and_then(|(_, left)| Some(left?.changes_since(&sources?)))
        .unwrap_or_default();
    if let Some(refusal) = plan.as_ref().and_then(plan::Plan::refusal) {
        bail!("the pool cannot go back to {name}: {refusal}");
    }
    // Configs that do not render leave the pool where it is, which mending them may well lead to again.
    let given = inventory
        .render_sound(pool)
        .ok()
        .map(|rendered| rendered.name);
    let over = given
        .or(record.pin.as_ref().map(|pin| pin.over.clone()))
        .unwrap_or_else(|| now.clone());
    record.pin_to(&name, &over, Timestamp::now());
    let cost = plan.map(|plan| {
        format!(
            "; for a node that runs {now}, the action is {}",
            plan.action()
        )
    });
    let is_paused = inventory
        .manifests
        .pools()
        .any(|it| it.name() == pool && it.is_paused);
    let state = match record.pin {
        Some(_) => format!("is pinned to {name} until its configs change"),
        None => format!("follows its configs again, which give {name}"),
    };
    let paused = if is_paused {
        "; it is paused, so no node starts yet"
    } else {
        ""
    };
    Ok(format!(
        "pool {pool} {state}{}{paused}{}",
        cost.unwrap_or_default(),
        of_other_pools(&inventory, pool, &undone)
    ))
}

/// `undone` are the names of configs, each after its sign.
fn of_other_pools(inventory: &LoadedManifests, pool: &str, undone: &[String]) -> String {
    let remark = |other: &str| {
        let rendered = inventory.render_sound(other).ok()?;
        let shared = rendered
            .sources()
            .find(|source| undone.iter().any(|change| change[1..] == **source))?;
        Some(format!(
            "\npool {other} has {shared} too, and keeps it until `pilotlight undo {other}`"
        ))
    };
    inventory
        .manifests
        .pools()
        .map(Pool::name)
        .filter(|other| *other != pool)
        .filter_map(remark)
        .collect()
}
