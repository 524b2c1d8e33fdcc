//! Every answer that the server can give about a pool, made before anyone asks.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use tokio::sync::OnceCell;

use super::access::{AccessFlag, PoolAccess};
use super::body::Body;
use super::host_config::Joinery;
use super::routes::{Refusal, unavailable};
use crate::api::core::bootstrap::Tokens;
use crate::api::pilotlight::converge;
use crate::api::{Dialect, McsCompat};
use crate::boot::provisioned::ProvisionedRecord;
use crate::ignition::Spec;
use crate::lifecycle::progress::HostState;
use crate::model::{AgentMode, Boot, Host, Pool, Provisioning, Rendered, UpdatePolicy};
use crate::source::{HostIndex, PoolState, Snapshot};

pub(super) const UNREAD_POLICY: &str =
    "the pool's policy has not been read yet; the server's log says why";

#[derive(Default)]
pub(super) struct Catalog {
    pub pools: BTreeMap<String, Entry>,
    pub wait_for_unlisted: Option<&'static str>,
    pub roll: Arc<HostIndex>,
    /// By Host, why its part does not go with its pool's config.
    misfits: BTreeMap<String, String>,
    pub installs: Option<Arc<HashMap<String, HostState>>>,
    pub bootstrap_tokens: Arc<Tokens>,
}

pub(super) struct Entry {
    pub answers: Option<Arc<Answers>>,
    pub fault: Option<String>,
    pub is_absent: bool,
    pub converge: Option<Arc<Converge>>,
    pub pool: Option<Arc<Pool>>,
    pub access: PoolAccess,
    provisioning: Option<Arc<Provisioning>>,
}

/// The answer for `converge`. It is written out when first asked for, since many servers never are.
pub(super) struct Converge {
    pub rendered: Arc<Rendered>,
    pub conduct: (Dialect, UpdatePolicy),
    body: OnceCell<Body>,
}

impl Converge {
    pub async fn body(self: &Arc<Self>) -> Option<&Body> {
        let own = self.clone();
        let write = move || {
            Body::sharing(&[converge::write(
                own.conduct.0,
                &own.rendered,
                &own.conduct.1,
            )])
            .remove(0)
        };
        self.body
            .get_or_try_init(|| tokio::task::spawn_blocking(write))
            .await
            .ok()
    }
}

pub(super) struct Answers {
    pub rendered: Arc<Rendered>,
    pub drop_in: Option<McsCompat>,
    pub default_spec: Spec,
    /// In the order of `Spec::ALL`; where the spec cannot hold the config, the reason.
    by_spec: Vec<Result<Body, String>>,
    /// Only for a pool whose machines do not all get the same.
    joinery: OnceLock<Joinery>,
}

impl Catalog {
    /// The catalog for a new snapshot. Pools that did not change keep their bytes.
    pub fn next(&self, snapshot: &Snapshot, access_flag: Option<AccessFlag>) -> Self {
        let entry = |(name, state): (&String, &PoolState)| {
            let answers = state.rendered.as_ref().map(|rendered| {
                let is_current = |old: &Arc<Answers>| {
                    Arc::ptr_eq(&old.rendered, rendered) && old.drop_in == state.drop_in
                };
                let kept = self
                    .pools
                    .get(name)
                    .and_then(|entry| entry.answers.clone())
                    .filter(is_current);
                kept.unwrap_or_else(|| {
                    Arc::new(Answers::of(rendered.clone(), state.drop_in.clone()))
                })
            });
            let converge =
                state
                    .rendered
                    .clone()
                    .zip(state.conduct.clone())
                    .map(|(rendered, conduct)| {
                        let is_current = |old: &Arc<Converge>| {
                            Arc::ptr_eq(&old.rendered, &rendered) && old.conduct == conduct
                        };
                        let kept = self
                            .pools
                            .get(name)
                            .and_then(|entry| entry.converge.clone())
                            .filter(is_current);
                        kept.unwrap_or_else(|| {
                            Arc::new(Converge {
                                rendered,
                                conduct,
                                body: OnceCell::new(),
                            })
                        })
                    });
            (
                name.clone(),
                Entry {
                    answers,
                    fault: state.fault.clone(),
                    is_absent: state.is_absent,
                    converge,
                    pool: state.pool.clone(),
                    access: PoolAccess::new(name, state, snapshot, access_flag),
                    provisioning: state.provisioning.clone(),
                },
            )
        };
        let mut next = Self {
            pools: snapshot.pools.iter().map(entry).collect(),
            wait_for_unlisted: snapshot.wait_for_unlisted,
            roll: snapshot.roll.clone(),
            misfits: BTreeMap::new(),
            installs: snapshot.installs.clone(),
            bootstrap_tokens: snapshot.bootstrap_tokens.clone(),
        };
        let tailored = next
            .pools
            .values()
            .filter(|entry| entry.provisioning().is_ok_and(Provisioning::adds_anything));
        tailored
            .flat_map(|entry| &entry.answers)
            .for_each(|answers| _ = answers.joinery());
        next.misfits = next.misfits_since(self);
        next
    }

    /// Only the Hosts that have changed, or whose pool has, are checked again.
    fn misfits_since(&self, before: &Self) -> BTreeMap<String, String> {
        let answers = |catalog: &Self, pool: &str| {
            catalog
                .pools
                .get(pool)
                .and_then(|entry| entry.answers.clone())
        };
        let now = &self.roll.hosts;
        let then = &before.roll.hosts;
        let misfit = |(name, host): (&String, &Arc<Host>)| {
            let of_pool = answers(self, &host.pool).filter(|_| !now.broken.contains_key(name))?;
            let is_same = then
                .all
                .get(name)
                .is_some_and(|old| Arc::ptr_eq(old, host) && !then.broken.contains_key(name))
                && answers(before, &host.pool).is_some_and(|old| Arc::ptr_eq(&old, &of_pool));
            let fault = match is_same {
                true => before.misfits.get(name).cloned(),
                false => of_pool
                    .joinery()
                    .excerpts
                    .check(&host.part)
                    .err()
                    .map(|errors| errors.summary()),
            };
            Some((name.clone(), fault?))
        };
        now.all.iter().filter_map(misfit).collect()
    }

    pub fn is_broken(&self, host: &Host) -> bool {
        self.roll.hosts.broken.contains_key(host.name()) || self.misfits.contains_key(host.name())
    }

    /// By name, each with its fault.
    pub fn broken_hosts(&self) -> BTreeMap<&str, String> {
        let own = self
            .roll
            .hosts
            .broken
            .iter()
            .map(|(name, fault)| (name.as_str(), format!("{fault:#}")));
        own.chain(
            self.misfits
                .iter()
                .map(|(name, fault)| (name.as_str(), fault.clone())),
        )
        .collect()
    }

    /// None also while its pool's policy is not known.
    pub fn boot_of(&self, host: &Host) -> Option<Boot> {
        host.boot_over(
            self.pools
                .get(&host.pool)?
                .provisioning
                .as_ref()?
                .boot
                .as_ref(),
        )
    }

    pub fn log_changes_since(&self, before: &Self) {
        for (pool, entry) in &self.pools {
            entry.log_changes_since(before.pools.get(pool), pool);
        }
        for pool in before
            .pools
            .keys()
            .filter(|pool| !self.pools.contains_key(*pool))
        {
            tracing::info!("pool {pool} is gone");
        }
        let known = before.broken_hosts();
        for (host, fault) in self
            .broken_hosts()
            .into_iter()
            .filter(|(host, fault)| known.get(host) != Some(fault))
        {
            tracing::warn!("Host {host} is not served: {fault}");
        }
    }
}

impl Entry {
    /// Without it, a machine would come up with no agent and join nothing.
    pub fn provisioning(&self) -> Result<&Provisioning, Refusal> {
        self.provisioning
            .as_deref()
            .ok_or_else(|| unavailable(UNREAD_POLICY))
    }

    pub fn name(&self) -> Option<&str> {
        self.answers.as_ref().map(|answers| answers.rendered.name())
    }

    fn log_changes_since(&self, before: Option<&Self>, pool: &str) {
        // OpenShift's server, which takes no tokens, has no policies.
        let has_policy = self.provisioning.is_some() || self.access.level.is_none();
        let is_new =
            before.is_none_or(|before| before.access != self.access || before.answers.is_none());
        if has_policy && self.answers.is_some() && is_new {
            self.access.log(pool);
        }
        if before.is_some_and(|before| (before.name(), &before.fault) == (self.name(), &self.fault))
        {
            return;
        }
        match (self.name(), &self.fault) {
            (Some(name), None) => tracing::info!("pool {pool} is served as {name}"),
            (Some(name), Some(fault)) => tracing::warn!("pool {pool} stays on {name}: {fault}"),
            (None, Some(fault)) if self.is_absent => {
                tracing::info!("pool {pool} is not served: {fault}")
            }
            (None, Some(fault)) => tracing::warn!("pool {pool} cannot be served yet: {fault}"),
            (None, None) => {
                tracing::info!("pool {pool} is not served: it selects no MachineConfig")
            }
        }
        // OpenShift's machines have its daemon for these.
        let settings = self.provisioning.as_ref();
        let has_agent = settings.is_some_and(|it| it.agent != AgentMode::None);
        let is_new = before.and_then(Self::name) != self.name();
        let is_live = settings.is_some_and(|it| {
            it.boot
                .as_ref()
                .is_some_and(|boot| boot.install_disk.is_none())
        });
        let unapplied = self
            .answers
            .iter()
            .filter(|answers| answers.drop_in.is_none())
            .flat_map(|answers| answers.rendered.content.beyond_ignition())
            .filter(|setting| !(is_live && *setting == "kernelArguments"))
            .collect::<Vec<_>>();
        if is_new && !has_agent && !unapplied.is_empty() {
            tracing::warn!(
                "pool {pool} sets {}, which Ignition alone does not apply: that needs `pilotlight agent` or `converge` on the machines",
                unapplied.join(", ")
            );
        }
    }
}

impl Answers {
    fn of(rendered: Arc<Rendered>, drop_in: Option<McsCompat>) -> Self {
        let record = LazyCell::new(|| ProvisionedRecord::of(&rendered));
        let text = |spec: &Spec| {
            let config = match &drop_in {
                Some(drop_in) => drop_in.config(&rendered, *spec),
                None => record.added_to(rendered.ignition(), *spec),
            };
            config.to_json(*spec).map_err(|refusal| refusal.to_string())
        };
        let majors = Spec::ALL.chunk_by(|a, b| a.as_str()[..1] == b.as_str()[..1]);
        let by_spec = majors
            .flat_map(|specs| bodies(specs.iter().map(text).collect()))
            .collect();
        let default_spec = rendered.ignition().default_spec();
        Self {
            default_spec,
            by_spec,
            rendered: rendered.clone(),
            drop_in,
            joinery: OnceLock::new(),
        }
    }

    pub fn joinery(&self) -> &Joinery {
        self.joinery
            .get_or_init(|| Joinery::of(self.rendered.clone(), &self.by_spec))
    }

    pub fn in_spec(&self, spec: Spec) -> Result<&Body, &str> {
        self.by_spec[spec as usize].as_ref().map_err(String::as_str)
    }
}

fn bodies(texts: Vec<Result<String, String>>) -> Vec<Result<Body, String>> {
    let refusals: Vec<Option<String>> = texts
        .iter()
        .map(|text| text.as_ref().err().cloned())
        .collect();
    let mut bodies = Body::sharing(&texts.into_iter().flatten().collect::<Vec<_>>()).into_iter();
    refusals
        .into_iter()
        .filter_map(|refusal| refusal.map(Err).or_else(|| bodies.next().map(Ok)))
        .collect()
}
