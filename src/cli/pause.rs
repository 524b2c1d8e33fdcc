//! `pilotlight pause` and `pilotlight resume`.
//!
//! The pause is kept with pilotlight's own state, and not in the pool's `paused`, which a sync from
//! Git would put back.

use anyhow::{Result, bail, ensure};

use super::installation::{Installation, Opened, StateDir};
use super::output;
use super::undo::edit_rollout_state;
use crate::api::Revisions;
use crate::k8s::parse_spec;
use crate::manifests::files::load_paths;
use crate::manifests::loaded::LoadedManifests;
use crate::model::Pool;
use crate::render::no_such_pool;
use crate::rollout::RolloutState;
use crate::rollout::slots::Slots;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The name of the pool
    pool: String,

    #[command(flatten)]
    installation: Installation,

    #[command(flatten)]
    state: StateDir,
}

pub(super) fn pause(arguments: &Arguments) -> Result<()> {
    set_paused(arguments, true)?;
    output::result(&format!(
        "pool {} is paused; machines that have begun an update finish it",
        arguments.pool
    ))
}

pub(super) fn resume(arguments: &Arguments) -> Result<()> {
    let pool = &arguments.pool;
    let is_paused_in_manifest = set_paused(arguments, false)?;
    ensure!(
        !is_paused_in_manifest,
        "pool {pool} is still paused, since its manifest has `paused: true`; change that too"
    );
    output::result(&format!("pool {pool} goes on"))
}

/// Returns true if the pool's own manifest pauses it.
fn set_paused(arguments: &Arguments, is_paused: bool) -> Result<bool> {
    let name = &arguments.pool;
    arguments.installation.run(async |opened| match opened {
        Opened::Directory(directory) => {
            let files_dir = arguments.installation.files.path();
            let loaded = load_paths([directory], files_dir, arguments.installation.cluster.api);
            let is_paused_in_manifest = find_pool(&loaded, name)?.is_paused;
            let change = |slots: &mut Slots| {
                if is_paused {
                    slots.paused.insert(name.clone());
                } else {
                    slots.paused.remove(name);
                }
            };
            let store = arguments.state.host_store(directory)?;
            store.update_slots(change).await?;
            Ok(is_paused_in_manifest)
        }
        Opened::Cluster(reader) => {
            let edit = async |_: &Revisions, state: &mut RolloutState| {
                state.is_paused = is_paused;
                Ok(String::new())
            };
            edit_rollout_state(&reader, name, edit).await?;
            let (object, _) = reader.pool(name).await?;
            let spec = parse_spec(reader.dialect.pool_kind(), &object);
            let loaded = LoadedManifests::from_cluster([&spec].into_iter(), Some(reader.dialect));
            Ok(find_pool(&loaded, name).is_ok_and(|pool| pool.is_paused))
        }
    })
}

pub(super) fn find_pool<'a>(loaded: &'a LoadedManifests, name: &str) -> Result<&'a Pool> {
    if let Some(pool) = loaded.manifests.pools().find(|pool| pool.name() == name) {
        return Ok(pool);
    }
    let names: Vec<&str> = loaded.manifests.pools().map(Pool::name).collect();
    bail!(no_such_pool(name, &names))
}
