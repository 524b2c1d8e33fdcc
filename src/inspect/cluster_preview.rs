//! Previews manifest files against a cluster, as if `kubectl apply` had applied them.
//!
//! The old side is what the pools target now. Each pool also gets the order of its nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::check::render_all;
use super::preview::{Contents, Preview, Side, Subject};
use super::schedule::{Schedule, Scheduler};
use crate::api::{Revisions, too_large_error};
use crate::document::FieldPath;
use crate::k8s;
use crate::k8s::reader::ClusterReader;
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Diagnostics, Pool, Rendered};
use crate::plan::kubelet::KubernetesVersion;
use crate::render::overlay::OverlayBuilders;
use crate::render::secrets::mark_overlay;
use crate::rollout::Fleet;
use crate::status::pools::{build_fleet, unassigned_nodes_note};

/// What happens to the cluster's configs that are not among the files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OtherConfigs {
    Kept,
    Pruned,
}

/// Returns the preview, and the warnings about the files. Fails if the result would have an error.
pub(crate) async fn preview(
    reader: &ClusterReader,
    files: &[ParsedFile],
    other_configs: OtherConfigs,
    contents: Contents,
) -> Result<(Preview, Diagnostics)> {
    let stored_objects = reader.inputs().await?;
    let (mut loaded, kept_configs) =
        load_as_applied(reader, files, &stored_objects, other_configs).await?;
    let (new_pools, diagnostics) = render_all(&loaded);
    let diagnostics = Diagnostics::new(diagnostics);
    if diagnostics.has_errors() {
        return Err(diagnostics.into());
    }

    let nodes = reader.nodes().await?;
    let revisions =
        super::pool_revisions(reader, &reader.objects(reader.dialect.pool_kind()).await?);
    let targets: Vec<&str> = revisions
        .values()
        .filter_map(|pool| pool.target.as_deref())
        .collect();
    let mut scheduler = Scheduler::new(reader, &nodes, &targets).await?;
    let mut old = Side {
        loaded: reader
            .load_manifests(&Vec::from_iter(&stored_objects))
            .await?,
        pools: BTreeMap::new(),
    };
    for (pool, revisions) in &revisions {
        if let Some(target) = &revisions.target
            && let Some(config) = scheduler.stored_config(target)
        {
            old.pools.insert(pool.clone(), config.clone());
        }
    }
    keep_patched_fields(&mut loaded, &old.loaded);
    let mut new = Side {
        loaded,
        pools: new_pools,
    };

    let mut notes = apply_pins(&mut new, &old, &revisions);
    if kept_configs > 0 {
        notes.push(format!(
            "{kept_configs} of the cluster's configs are not in these files, and stay; --prune \
             plans their removal"
        ));
    }
    if files.iter().any(ParsedFile::needs_converting) {
        let note = "kubectl cannot apply Butane or Ignition files; give it the output of \
                    `pilotlight convert --all`";
        notes.push(note.to_owned());
    }

    let planned_revisions = |pool: &str| {
        let mut planned = revisions.get(pool).cloned().unwrap_or_default();
        planned.target = Some(new.pools.get(pool)?.name.clone());
        Some(planned)
    };
    let leader_node = reader.leader_node().await;
    let marks = &new.loaded.manifests.secret_marks;
    let builders = OverlayBuilders::new(&new.pools);
    let fleet = build_fleet(
        &new.loaded,
        nodes.into_iter(),
        leader_node,
        planned_revisions,
        |host| Some(mark_overlay(builders.build(host).ok()?, marks).name),
    );
    let mut preview = Preview {
        notes,
        ..Preview::between(&old, &new, Some(&fleet), contents)
    };
    preview.notes.extend(unassigned_nodes_note(&fleet));
    for subject in &mut preview.pools {
        let Some(wanted) = new.pools.get(&subject.name) else {
            continue;
        };
        if !fleet.has_members(&subject.name) {
            subject.refusal = None;
        }
        if subject.refusal.is_none() {
            subject.refusal = too_large_error(&reader.dialect.rendered_object(wanted), wanted);
        }
        let old_config = old.pools.get(&subject.name);
        let old_kubelet = old_config.and_then(|old| KubernetesVersion::of_kubelet(&old.content));
        if subject.refusal.is_none()
            && let Some(kubelet) = KubernetesVersion::of_kubelet(&wanted.content)
            && Some(kubelet) != old_kubelet
        {
            subject.refusal = kubelet.skew_error(k8s::api_server_version(&reader.client).await);
        }
        let schedule = match subject.refusal {
            Some(_) => Schedule::default(),
            None => {
                scheduler
                    .schedule(&fleet, &subject.name, wanted, &new.loaded)
                    .await?
            }
        };
        preview
            .notes
            .extend(outstanding_work_notes(&fleet, &subject.name));
        let notes = delay_notes(
            subject,
            &schedule,
            &fleet,
            wanted,
            revisions.get(&subject.name),
        );
        subject.notes.extend(notes);
        subject.schedule = Some(schedule);
    }
    let about_files = diagnostics
        .iter()
        .filter(|diagnostic| diagnostic.file().is_some());
    Ok((preview, Diagnostics::new(about_files.cloned())))
}

/// Loads the files together with the cluster's objects that they do not replace. Also returns how
/// many of the user's configs were kept from the cluster.
async fn load_as_applied(
    reader: &ClusterReader,
    files: &[ParsedFile],
    stored_objects: &[ParsedFile],
    other_configs: OtherConfigs,
) -> Result<(LoadedManifests, usize)> {
    let dialect = reader.dialect;
    let file_dialects: Vec<_> = files.iter().flat_map(ParsedFile::dialects).collect();
    ensure!(
        file_dialects.is_empty() || file_dialects.contains(&dialect),
        "these manifests are not in the cluster's dialect; they need a cluster that was installed with \
         the other --api"
    );
    let names_in_files: BTreeSet<_> = files.iter().flat_map(|file| file.names(dialect)).collect();
    let not_replaced = stored_objects.iter().filter(|object| {
        !object
            .names(dialect)
            .any(|name| names_in_files.contains(&name))
    });
    let (mut configs, other_objects): (Vec<_>, Vec<_>) =
        not_replaced.partition(|object| object.has_user_config());
    if other_configs == OtherConfigs::Pruned {
        configs.clear();
    }
    let kept_configs = configs.len();
    let inputs: Vec<&ParsedFile> = files.iter().chain(other_objects).chain(configs).collect();
    let loaded = reader
        .load_manifests(&inputs)
        .await?
        .with_reference_warnings();
    Ok((loaded, kept_configs))
}

/// Copies `paused` and `maxUnavailable` from the cluster's pools where the files lack them, because
/// an apply does not touch fields that its file does not have.
fn keep_patched_fields(applied: &mut LoadedManifests, stored: &LoadedManifests) {
    let has_field = |pool: &Pool, field| pool.origin.lines.has(&FieldPath::new(field).0);
    for pool in &mut applied.manifests.pools {
        let Some(stored_pool) = stored
            .manifests
            .pools()
            .find(|stored| stored.name() == pool.name())
        else {
            continue;
        };
        let pool = Arc::make_mut(pool);
        if !has_field(pool, "spec.paused") {
            pool.is_paused = stored_pool.is_paused;
        }
        if !has_field(pool, "spec.maxUnavailable")
            && !has_field(pool, "spec.rollout.maxUnavailable")
        {
            pool.budget = stored_pool.budget;
        }
    }
}

/// Keeps each pinned pool on its old config, unless its configs change. Returns a note for each.
fn apply_pins(new: &mut Side, old: &Side, revisions: &BTreeMap<String, Revisions>) -> Vec<String> {
    let mut notes = Vec::new();
    for (pool, revisions) in revisions {
        let Some(pin) = &revisions.rollout_state.pin else {
            continue;
        };
        let stays_pinned = new
            .pools
            .get(pool)
            .is_some_and(|rendered| rendered.name == pin.replaces);
        if stays_pinned && let Some(pinned) = old.pools.get(pool) {
            new.pools.insert(pool.clone(), pinned.clone());
        }
        let effect = if stays_pinned {
            "stays so"
        } else {
            "this removes the pin"
        };
        notes.push(format!(
            "pool {pool} is pinned to {}, and {effect}",
            pin.name
        ));
    }
    notes
}

/// Returns notes on the pool's pending reboots and owed changes, from earlier updates.
fn outstanding_work_notes(fleet: &Fleet, pool: &str) -> Vec<String> {
    let Some(summary) = fleet.summary(pool, Timestamp::now()) else {
        return Vec::new();
    };
    let sentences = [summary.pending_reboots, summary.owed_changes];
    let sentences = sentences.iter().filter(|sentence| !sentence.is_empty());
    sentences
        .map(|sentence| format!("in pool {pool}, {sentence}"))
        .collect()
}

/// Returns a note for each reason why the pool's rollout would not start at once.
fn delay_notes(
    subject: &Subject,
    schedule: &Schedule,
    fleet: &Fleet,
    wanted: &Rendered,
    revisions: Option<&Revisions>,
) -> Vec<String> {
    let mut notes = Vec::new();
    let is_paused = fleet
        .pool_targets()
        .any(|(pool, target)| *pool == subject.name && target.is_paused);
    if is_paused && schedule.waves > 0 {
        notes.push("the pool is paused, so no node starts yet".to_owned());
    }
    let Some(revisions) = revisions else {
        return notes;
    };
    if let Some(failure) = &revisions.rollout_state.failure
        && failure.name == wanted.name
    {
        notes.push(format!("{failure}; `pilotlight retry` tries it again"));
    }
    if revisions.is_held {
        notes.push(
            "the rollout is waiting until the pool's annotation pilotlight.dev/hold is removed"
                .to_owned(),
        );
    }
    notes
}
