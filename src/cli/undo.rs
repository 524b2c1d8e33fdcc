//! `pilotlight undo` and `pilotlight retry`.
//!
//! Both edit the rollout state that is kept in an annotation of the pool, and leave the rest to the
//! controller. `undo` pins the pool to an earlier rendered config. `retry` clears a failure.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use kube::api::Patch;

use super::installation::Cluster;
use super::output;
use crate::api::patch::at_version;
use crate::api::{Revisions, rollout_state_patch};
use crate::k8s;
use crate::k8s::reader::ClusterReader;
use crate::manifests::loaded::LoadedManifests;
use crate::model::Rendered;
use crate::plan::Machines;
use crate::render;
use crate::rollout::RolloutState;
use crate::status::pools::build_fleet;

/// How often a write is tried while others keep changing the pool.
const MAX_ATTEMPTS: usize = 10;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  pilotlight undo worker\n  pilotlight undo worker --to 12 --dry-run"
)]
pub(super) struct Undo {
    /// The pool to roll back
    pool: String,

    /// The revision to roll back to, by name or by its number in `history` [default: the one before the target revision]
    #[arg(long, value_name = "NAME")]
    to: Option<String>,

    /// Remove the pin, so that the pool follows its configs again
    #[arg(long, conflicts_with = "to")]
    cancel: bool,

    /// Show the disruption that the rollback would cause, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    cluster: Cluster,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  pilotlight retry worker")]
pub(super) struct Retry {
    /// The pool whose failed revision to retry
    pool: String,

    #[command(flatten)]
    cluster: Cluster,
}

pub(super) fn retry(arguments: Retry) -> Result<()> {
    let pool = &arguments.pool;
    let clear_failure = async |_: &Revisions, state: &mut RolloutState| {
        let Some(name) = state.retry() else {
            bail!(
                "no revision of pool {pool} has failed; with no checks, its nodes keep retrying automatically"
            );
        };
        Ok(format!("pool {pool} will retry {name}"))
    };
    let message = arguments.cluster.run_unless_directory(async |reader| {
        edit_rollout_state(&reader, pool, clear_failure).await
    })?;
    output::result(&message)
}

pub(super) fn undo(arguments: Undo) -> Result<()> {
    let pool = &arguments.pool;
    let message = arguments.cluster.run_unless_directory(async |reader| {
        let edit = async |revisions: &Revisions, state: &mut RolloutState| {
            if arguments.cancel {
                state.pin.take().context("the pool is not pinned")?;
                return Ok(format!("pool {pool} follows its configs again"));
            }
            pin(&reader, &arguments, revisions, state).await
        };
        if arguments.dry_run {
            let revisions = read_revisions(&reader, pool).await?;
            let message = edit(&revisions, &mut revisions.rollout_state.clone()).await?;
            return Ok(format!(
                "dry run, so nothing has changed. The result would be: {message}"
            ));
        }
        edit_rollout_state(&reader, pool, edit).await
    })?;
    output::result(&message)
}

/// Reads a pool's target and rollout state. Fails if the stored state cannot be understood.
async fn read_revisions(reader: &ClusterReader, pool: &str) -> Result<Revisions> {
    let (_, revisions) = reader.pool(pool).await?;
    if let Some(error) = &revisions.rollout_state_error {
        bail!("{error}");
    }
    Ok(revisions)
}

/// Applies `edit` to the pool's rollout state, stores the result, and returns `edit`'s message.
///
/// The controller writes that state too, so `edit` runs again if the state has changed meanwhile.
pub(super) async fn edit_rollout_state(
    reader: &ClusterReader,
    pool: &str,
    edit: impl AsyncFn(&Revisions, &mut RolloutState) -> Result<String>,
) -> Result<String> {
    loop {
        let revisions = read_revisions(reader, pool).await?;
        let mut state = revisions.rollout_state.clone();
        let message = edit(&revisions, &mut state).await?;
        if store_unless_changed(reader, pool, &revisions, &state).await? {
            return Ok(message);
        }
    }
}

/// Stores `state`, and returns true. Returns false if the pool's target or state is no longer `expected`.
///
/// During a rollout the pool's status changes all the time. A conflict with that only repeats the write.
async fn store_unless_changed(
    reader: &ClusterReader,
    pool: &str,
    expected: &Revisions,
    state: &RolloutState,
) -> Result<bool> {
    let pools = k8s::custom_api(&reader.client, reader.dialect.pool_kind());
    let mut attempts = 0;
    loop {
        let (object, current) = reader.pool(pool).await?;
        if current.rollout_state != expected.rollout_state || current.target != expected.target {
            return Ok(false);
        }
        let version = object.metadata.resource_version.unwrap_or_default();
        let patch = at_version(rollout_state_patch(state), &version);
        attempts += 1;
        match k8s::send(pools.patch(pool, &k8s::patch_params(), &Patch::Merge(&patch))).await {
            Ok(_) => return Ok(true),
            Err(error) if error.is_stale_write() && attempts < MAX_ATTEMPTS => {}
            Err(error) => {
                return Err(error).with_context(|| format!("cannot annotate the pool {pool}"));
            }
        }
    }
}

/// Returns which sorts of node the pool has. The nodes are read only if that makes a difference.
async fn machines_of_pool(
    reader: &ClusterReader,
    loaded: &LoadedManifests,
    current: &Rendered,
    wanted: &Rendered,
) -> Result<Machines> {
    if !render::has_join_config(current) && !render::has_join_config(wanted) {
        return Ok(Machines::default());
    }
    let fleet = build_fleet(
        loaded,
        reader.nodes().await?.into_iter(),
        None,
        |_| None,
        |_| None,
    );
    let nodes = fleet.members(wanted.pool());
    Ok(Machines::of(nodes.map(|node| node.takes_base)).unwrap_or_default())
}

/// Pins the pool in `state`, and returns a message that says what will happen.
async fn pin(
    reader: &ClusterReader,
    arguments: &Undo,
    revisions: &Revisions,
    state: &mut RolloutState,
) -> Result<String> {
    let pool = &arguments.pool;
    let current_name = match (&state.pin, &revisions.target) {
        (Some(pin), _) => pin.name.clone(),
        (None, Some(target)) => target.clone(),
        (None, None) => bail!("the pool has no revision yet"),
    };
    let name = match &arguments.to {
        Some(name_or_number) => name_in_history(state, name_or_number),
        None => previous_config(revisions, state, &current_name)
            .with_context(|| format!("pool {pool} has had no config before {current_name}"))?,
    };
    let Some((wanted, wanted_sources)) = reader.rendered(&name).await? else {
        bail!(
            "there is no revision {}; `pilotlight history {pool}` lists those that are kept",
            name.escape_debug()
        );
    };
    ensure!(
        wanted.pool() == pool,
        "{name} is a config of the pool {}",
        wanted.pool()
    );

    let loaded = reader.stored_manifests().await?;
    let mut disruption = String::new();
    let mut undone_changes = Vec::new();
    if let Some((current, current_sources)) = reader.rendered(&current_name).await? {
        let machines = machines_of_pool(reader, &loaded, &current, &wanted).await?;
        let plan = machines.plan(&current, &wanted, &loaded.manifests.update_policy(pool));
        if let Some(refusal) = plan.refusal() {
            bail!("the pool cannot roll back to {name}: {refusal}");
        }
        disruption = format!(
            "; for a node that runs {current_name}, the action is {}",
            plan.action()
        );
        if let (Some(current_sources), Some(wanted_sources)) = (current_sources, wanted_sources) {
            undone_changes = current_sources.changes_since(&wanted_sources);
        }
    }

    // The pin lasts while the configs give this name. If they do not render now, fixing them
    // probably gives the name that they gave before.
    let replaced_name = match (loaded.render_if_valid(pool), &state.pin) {
        (Ok(rendered), _) => rendered.name,
        (Err(_), Some(pin)) => pin.replaces.clone(),
        (Err(_), None) => current_name,
    };
    state.pin_to(&name, &replaced_name, Timestamp::now());

    let mut message = match state.pin {
        Some(_) => format!("pool {pool} is pinned to {name} until its configs change"),
        None => format!("pool {pool} follows its configs again, which give {name}"),
    };
    message += &disruption;
    if loaded
        .manifests
        .pools()
        .any(|each| each.name() == pool && each.is_paused)
    {
        message += "; it is paused, so no node starts yet";
    }
    message += &notes_on_other_pools(&loaded, pool, &undone_changes);
    Ok(message)
}

/// Returns the name that has this number in the history, or else the text itself.
fn name_in_history(state: &RolloutState, name_or_number: &str) -> String {
    match state
        .history
        .iter()
        .find(|entry| entry.number.to_string() == name_or_number)
    {
        Some(entry) => entry.name.clone(),
        None => name_or_number.to_owned(),
    }
}

/// Returns the config before `current` in the history. A pool that is not pinned falls back on its proven one.
fn previous_config(revisions: &Revisions, state: &RolloutState, current: &str) -> Option<String> {
    if let Some(previous) = state.previous_revision(current) {
        return Some(previous.clone());
    }
    if state.pin.is_some() {
        return None;
    }
    revisions
        .last_completed
        .clone()
        .filter(|proven| proven != current)
}

/// Returns a line for each other pool that has one of the undone configs too.
///
/// Each of `undone_changes` is a sign (`+`, `-` or `~`) and then a config's name.
fn notes_on_other_pools(loaded: &LoadedManifests, pool: &str, undone_changes: &[String]) -> String {
    let is_undone = |config: &&str| undone_changes.iter().any(|change| change[1..] == **config);
    let mut notes = String::new();
    for other in loaded.manifests.pools().map(|other| other.name()) {
        if other != pool
            && let Ok(rendered) = loaded.render_if_valid(other)
            && let Some(shared) = rendered.sources().find(is_undone)
        {
            notes += &format!(
                "\npool {other} has {shared} too, and keeps it until `pilotlight undo {other}`"
            );
        }
    }
    notes
}
