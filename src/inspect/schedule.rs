//! A preview against a cluster: from what its pools and nodes run now, and with the nodes in their order.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::check::render_all;
use super::preview::{Preview, Side, disruption_of, plan_of, with_any_part};
use crate::api::pilotlight::host_part;
use crate::api::{HOST_PART, oversize};
use crate::document::FieldPath;
use crate::k8s::reader::ClusterReader;
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{
    Action, Diagnostics, HostOverlay, Pool, Rendered, UpdatePolicy, split_revision,
};
use crate::plan::{Comparison, Plan};
use crate::rollout::view::NodeView;
use crate::rollout::{Node, Phase};
use crate::status::pools::{fleet_of, of_strays};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Schedule {
    pub waves: usize,
    /// In their order.
    pub nodes: Vec<Visit>,
    pub left_out: Vec<NodeView>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Visit {
    pub name: String,
    pub wave: usize,
    /// What the rollout does to the node, so no reboot that stays pending. None where it is not known what the node runs.
    pub action: Option<Action>,
    pub blocked_by: Vec<String>,
}

/// What nodes run, and the plans from there. Thousands of nodes share a few.
#[derive(Default)]
struct Origins {
    rendered: HashMap<String, Arc<Rendered>>,
    parts: HashMap<String, HostOverlay>,
    plans: HashMap<(String, String), Plan>,
}

/// The files are taken as `kubectl apply` would take them. With `prunes`, the cluster's other configs go.
pub(crate) async fn against(
    reader: &ClusterReader,
    files: &[ParsedFile],
    prunes: bool,
    shows_contents: bool,
) -> Result<(Preview, Diagnostics)> {
    let stored = reader.inputs().await?;
    let dialect = reader.dialect;
    let written = Vec::from_iter(files.iter().flat_map(ParsedFile::dialects));
    ensure!(
        written.is_empty() || written.contains(&dialect),
        "these manifests are not in the cluster's dialect; they need one that was installed with the other --api"
    );
    let given = BTreeSet::from_iter(files.iter().flat_map(|file| file.names(dialect)));
    let others = stored
        .iter()
        .filter(|object| !object.names(dialect).any(|name| given.contains(&name)));
    let (extra, kept): (Vec<_>, Vec<_>) = others.partition(|object| object.holds_a_users_config());
    let inputs = files
        .iter()
        .chain(kept)
        .chain(extra.iter().copied().filter(|_| !prunes));
    let inventory = reader
        .inventory(&Vec::from_iter(inputs))
        .await?
        .warn_of_unselected();
    let (pools, found) = render_all(&inventory);
    let mut new = Side { inventory, pools };
    let found = Diagnostics::of(found);
    if found.has_errors() {
        return Err(found.into());
    }

    let nodes = reader.nodes().await?;
    let mut origins = Origins::default();
    let mut revisions = BTreeMap::new();
    for pool in reader.list(dialect.pool_kind()).await? {
        revisions.extend(
            pool["metadata"]["name"]
                .as_str()
                .map(str::to_owned)
                .zip(dialect.revisions(&pool).ok()),
        );
    }
    let targets = revisions.values().filter_map(|it| it.target.as_deref());
    for name in BTreeSet::from_iter(
        nodes
            .iter()
            .filter_map(|node| Some(split_revision(starting_point(node)?).0))
            .chain(targets),
    ) {
        origins.rendered.extend(
            reader
                .rendered(name)
                .await?
                .map(|(rendered, _)| (name.to_owned(), Arc::new(rendered))),
        );
    }
    let parts = reader.list(&HOST_PART).await?;
    let parts = parts
        .iter()
        .filter_map(|object| host_part::read_stored(&object.to_string()).ok());
    origins.parts = parts.map(|part| (part.name.clone(), part)).collect();

    let pools = revisions.iter().filter_map(|(pool, it)| {
        Some((
            pool.clone(),
            origins.rendered.get(it.target.as_ref()?)?.clone(),
        ))
    });
    let old = Side {
        inventory: reader.inventory(&Vec::from_iter(&stored)).await?,
        pools: pools.collect(),
    };
    keep_what_was_patched(&mut new.inventory, &old.inventory);
    let mut notes = Vec::new();
    for (pool, pin) in revisions
        .iter()
        .filter_map(|(pool, it)| Some((pool, it.record.pin.as_ref()?)))
    {
        let holds = new
            .pools
            .get(pool)
            .is_some_and(|rendered| pin.over == rendered.name);
        new.pools.extend(
            old.pools
                .get(pool)
                .filter(|_| holds)
                .map(|pinned| (pool.clone(), pinned.clone())),
        );
        notes.push(format!(
            "pool {pool} is pinned to {}, and {}",
            pin.name,
            if holds {
                "stays so"
            } else {
                "this lifts the pin"
            }
        ));
    }
    if !prunes && !extra.is_empty() {
        notes.push(format!(
            "{} of the cluster's configs are not in these files, and stay; --prune plans their removal",
            extra.len()
        ));
    }
    if files.iter().any(ParsedFile::needs_converting) {
        notes.push(
            "kubectl cannot apply Butane or Ignition files; give it the output of `pilotlight convert`".to_owned(),
        );
    }
    let mut preview = Preview {
        notes,
        ..Preview::between(&old, &new, shows_contents)
    };

    let planned = |pool: &str| {
        let mut known = revisions.get(pool).cloned().unwrap_or_default();
        known.target = Some(new.pools.get(pool)?.name.clone());
        Some(known)
    };
    let fleet = fleet_of(
        &new.inventory,
        nodes.into_iter(),
        reader.leaders_node().await,
        planned,
    );
    preview.notes.extend(of_strays(&fleet));
    let mut obstacles = None;
    for subject in &mut preview.pools {
        let Some(wanted) = new.pools.get(&subject.name) else {
            continue;
        };
        subject
            .refusal
            .take_if(|_| !fleet.has_members(&subject.name));
        subject.refusal = subject
            .refusal
            .take()
            .or_else(|| oversize(&dialect.rendered_object(wanted), wanted));
        let (waves, left_out) = if subject.refusal.is_some() {
            Default::default()
        } else {
            fleet.waves(&subject.name)
        };
        let conduct = new.inventory.manifests.conduct(&subject.name);
        let mut schedule = Schedule::default();
        for (wave, node) in (1..)
            .zip(&waves)
            .flat_map(|(wave, nodes)| nodes.iter().map(move |node| (wave, node)))
        {
            let part = new
                .inventory
                .hosts
                .all
                .get(&node.name)
                .map(|host| &host.part);
            let action = origins.action(node, wanted, part, &conduct);
            let drains =
                action.is_none_or(|action| action >= Action::Drain) && !fleet.is_single_node();
            if drains && obstacles.is_none() {
                obstacles = Some(reader.obstacles().await?);
            }
            let blocked_by = obstacles
                .iter()
                .filter(|_| drains)
                .filter_map(|all| all.get(&node.name))
                .flatten();
            let blocked_by = blocked_by
                .map(|obstacle| format!("the drain {obstacle}"))
                .collect();
            schedule.nodes.push(Visit {
                name: node.name.clone(),
                wave,
                action,
                blocked_by,
            });
        }
        let is_paused = fleet
            .goals()
            .any(|(pool, goal)| *pool == subject.name && goal.is_paused)
            && !waves.is_empty();
        subject
            .notes
            .extend(is_paused.then(|| "the pool is paused, so no node starts yet".to_owned()));
        if let Some(summary) = fleet.summary(&subject.name, jiff::Timestamp::now()) {
            let outstanding = [summary.pending_reboots, summary.owed_changes];
            for sentence in outstanding.iter().filter(|sentence| !sentence.is_empty()) {
                preview
                    .notes
                    .push(format!("in pool {}, {sentence}", subject.name));
            }
        }
        let known = revisions.get(&subject.name);
        let failure = known
            .and_then(|it| it.record.failure.as_ref())
            .filter(|it| it.name == wanted.name);
        subject
            .notes
            .extend(failure.map(|failure| format!("{failure}; `pilotlight retry` tries it again")));
        subject.notes.extend(
            known
                .filter(|it| it.is_held)
                .map(|_| "nothing starts until the pool's hold is removed".to_owned()),
        );
        subject.schedule = Some(Schedule {
            waves: waves.len(),
            left_out,
            ..schedule
        });
    }
    Ok((
        preview,
        Diagnostics::of(found.iter().filter(|it| it.file().is_some()).cloned()),
    ))
}

/// A node that has failed is back on what it ran before.
fn starting_point(node: &Node) -> Option<&str> {
    node.agent
        .current
        .as_deref()
        .filter(|_| node.agent.phase == Phase::Failed)
        .or(node.heading())
}

/// An apply leaves alone the fields that its file does not have.
fn keep_what_was_patched(applied: &mut LoadedManifests, stored: &LoadedManifests) {
    for pool in &mut applied.manifests.pools {
        let Some(before) = stored
            .manifests
            .pools()
            .find(|before| before.name() == pool.name())
        else {
            continue;
        };
        let (pool, has) = (Arc::make_mut(pool), |pool: &Pool, key| {
            pool.origin.outline.has(&FieldPath::of(key).0)
        });
        if !has(pool, "spec.paused") {
            pool.is_paused = before.is_paused;
        }
        if !has(pool, "spec.maxUnavailable") && !has(pool, "spec.rollout.maxUnavailable") {
            pool.budget = before.budget;
        }
    }
}

impl Origins {
    fn action(
        &mut self,
        node: &Node,
        wanted: &Rendered,
        part: Option<&HostOverlay>,
        conduct: &UpdatePolicy,
    ) -> Option<Action> {
        let (name, own_part) = split_revision(starting_point(node)?);
        let old = self.rendered.get(name)?;
        let of_pool = self.plans.entry((name.to_owned(), wanted.name.clone()));
        let of_pool = of_pool.or_insert_with(|| plan_of(&Comparison::of(old, wanted), conduct));
        let mut overridden = part.iter().flat_map(|part| &part.config.entries);
        let is_apart =
            !overridden.any(|(entry, _)| of_pool.changes().any(|change| change.entry() == entry));
        if own_part == part.map(|part| part.name.as_str()) && is_apart {
            return Some(disruption_of(of_pool, conduct));
        }
        let old = with_any_part(
            old,
            own_part
                .map(|name| self.parts.get(name).ok_or(()))
                .transpose()
                .ok()?,
        )?;
        let plan = plan_of(
            &Comparison::of(&old, &with_any_part(wanted, part)?),
            conduct,
        );
        Some(disruption_of(&plan, conduct))
    }
}
