//! Decides, for each pool, whether the files as they now stand may replace what it is served.
//!
//! A pool must never get a smaller config because a file is broken. So it is held at its last good
//! config if it selects a broken config, if a file that fed it is unreadable, or if it would lose a
//! config that an unreadable file may hold. It is also held if it has lost all its configs, and while any
//! config or policy belongs to no pool. With no last good config, it is not served.
//!
//! An invalid object that generates configs holds no pool: its last good spec stands in for it.
//! A server that has just started knows no such spec, and serves no pool until the object is valid.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use crate::api::Dialect;
use crate::document::FieldPath;
use crate::generate::GeneratedConfig;
use crate::manifests::file::ParsedFile;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{
    Config, Diagnostic, Diagnostics, Host, Location, OnFailure, Origin, Policy, Pool, Provisioning,
    Rendered, UpdatePolicy,
};
use crate::render;
use crate::source::{AccessMode, HostIndex, PoolState, Snapshot};

const EMPTY_HELP: &str = "restore its files, or mount it again; to empty a pool on purpose, give it a MachineConfig with `spec: {}`";

pub(super) struct Pools {
    dialect: Option<Dialect>,
    good: BTreeMap<String, Good>,
    entrances: BTreeMap<String, Entrance>,
    roll: Arc<HostIndex>,
    /// By name, the generated configs as they last were with all their inputs readable.
    products: BTreeMap<String, GeneratedConfig>,
    /// The files that were readable at some time, and whether they then held objects of ours.
    known: HashMap<Arc<Path>, bool>,
    logged: HashSet<Diagnostic>,
}

/// What a pool's policy last said of access and new machines. It holds even if the pool does not render.
#[derive(Default)]
struct Entrance {
    gate: AccessMode,
    settings: Option<Arc<Provisioning>>,
    origin: Option<Origin>,
}

/// A pool's last good render, and what went into it.
#[derive(Clone)]
struct Good {
    pool: Arc<Pool>,
    configs: Vec<Arc<Config>>,
    /// What its generated configs came from.
    inputs: Vec<Origin>,
    rendered: Arc<Rendered>,
    conduct: (Dialect, UpdatePolicy),
    /// The files of its policies.
    policies: Vec<Origin>,
    /// The pool has never selected a config, and is not served.
    is_unused: bool,
}

/// The files whose contents cannot be told now, each with the reason.
struct Unreadable {
    files: HashMap<Arc<Path>, Diagnostic>,
    readings: Vec<Arc<ParsedFile>>,
    /// The reason for one that has never been readable, and so may belong to any pool.
    unknown: Option<Diagnostic>,
}

impl Unreadable {
    /// The reason for a file that may hold an object of this name or kind.
    fn may_hold(&self, word: &str) -> Option<&Diagnostic> {
        let mentioning = || self.readings.iter().find(|file| file.mentions(word));
        self.unknown
            .as_ref()
            .or_else(|| self.files.get(&mentioning()?.path))
    }

    /// The reason for a file that held one of a generated config's inputs, or may hold one that is gone.
    fn hides(&self, before: &[Origin], now: &[Origin]) -> Option<&Diagnostic> {
        let is_gone = |old: &&Origin| {
            let is_same =
                |new: &Origin| (new.kind, &new.name) == (old.kind, &old.name) && new.file.is_some();
            old.file.is_some() && !now.iter().any(is_same)
        };
        let held = before
            .iter()
            .chain(now)
            .find_map(|origin| self.files.get(origin.file.as_ref()?));
        held.or_else(|| {
            before
                .iter()
                .filter(is_gone)
                .find_map(|origin| self.may_hold(&origin.name))
        })
    }
}

impl Pools {
    pub fn new(dialect: Option<Dialect>) -> Self {
        Self {
            dialect,
            good: BTreeMap::new(),
            entrances: BTreeMap::new(),
            roll: Arc::default(),
            products: BTreeMap::new(),
            known: HashMap::new(),
            logged: HashSet::new(),
        }
    }

    pub fn update(&mut self, files: &[Arc<ParsedFile>]) -> Snapshot {
        let unreadable = self.survey(files);
        let mut inventory = self.take_inventory(files, &unreadable);
        let unattached = inventory.unattached_errors();
        let is_empty = inventory.manifests.configs.is_empty() && unreadable.files.is_empty();
        let emptiness =
            is_empty.then(|| Diagnostic::error("the directory holds no MachineConfig", EMPTY_HELP));
        let common_fault = emptiness.as_ref().or(unattached.first());
        let homeless_hosts = inventory.hosts_without_a_pool();
        let mut hosts = std::mem::take(&mut inventory.hosts);
        let hides = |host: &Host| {
            emptiness
                .as_ref()
                .or_else(|| unreadable.files.get(host.origin().file.as_ref()?))
        };
        hosts.remember(&self.roll.hosts, hides);
        self.roll = Arc::new(HostIndex::new(
            hosts,
            files.iter().flat_map(|file| file.words_about_hosts()),
        ));
        let declared: BTreeMap<&str, _> = inventory
            .manifests
            .pools
            .iter()
            .map(|pool| (pool.name(), pool))
            .collect();
        let names: BTreeSet<String> = self
            .good
            .keys()
            .map(String::as_str)
            .chain(declared.keys().copied())
            .map(str::to_owned)
            .collect();
        let mut diagnostics: Vec<_> = inventory
            .manifests
            .diagnostics
            .iter()
            .chain(unreadable.files.values())
            .cloned()
            .collect();
        diagnostics.extend(
            emptiness
                .iter()
                .chain(&unattached)
                .chain(&homeless_hosts)
                .cloned(),
        );
        let may_hide_a_pool = unreadable
            .may_hold(inventory.dialect.pool_kind().name)
            .or(inventory.broken_whole.as_ref())
            .or(common_fault);
        let wait_for_unlisted = may_hide_a_pool
            .map(|_| "the pool is unknown while a manifest is missing or broken; the server's log says which");
        let bootstrap_tokens = Arc::new(inventory.bootstrap_tokens.clone());
        let mut snapshot = Snapshot {
            wait_for_unlisted,
            roll: self.roll.clone(),
            bootstrap_tokens,
            ..Snapshot::default()
        };
        for name in names {
            let mut fault = None;
            let pool = declared.get(name.as_str()).copied();
            let has_no_configs = is_empty || inventory.manifests.require_configs(&name).is_err();
            match self.advance(&name, pool, &inventory, &unreadable, common_fault) {
                Ok(Some(good)) => {
                    diagnostics.extend(good.rendered.warnings().cloned());
                    self.good.insert(name.clone(), good);
                }
                Ok(None) => {
                    self.good.remove(&name);
                    continue;
                }
                Err(errors) => {
                    fault = Some(errors.summary());
                    diagnostics.extend(errors.iter().cloned());
                }
            }
            let served = self.good.get(&name).filter(|good| !good.is_unused);
            let (rendered, conduct) = served
                .map(|good| (good.rendered.clone(), good.conduct.clone()))
                .unzip();
            let (gate, provisioning) =
                self.entrance(&name, &inventory, &unreadable, has_no_configs);
            let configs = self
                .good
                .get(&name)
                .into_iter()
                .flat_map(|good| &good.configs);
            let config_names = Arc::new(configs.map(|config| config.name().to_owned()).collect());
            let pool = self.good.get(&name).map(|good| good.pool.clone());
            let state = PoolState {
                rendered,
                fault,
                conduct,
                pool,
                gate,
                provisioning,
                config_names,
                ..PoolState::default()
            };
            snapshot.pools.insert(name, state);
        }
        diagnostics.extend(
            inventory
                .manifests
                .policies
                .iter()
                .filter_map(|policy| needs_a_controller(policy)),
        );
        self.log_news(&Diagnostics::of(diagnostics));
        snapshot.note_inheritance(inventory.dialect);
        snapshot
    }

    fn entrance(
        &mut self,
        pool: &str,
        inventory: &LoadedManifests,
        unreadable: &Unreadable,
        has_no_configs: bool,
    ) -> (AccessMode, Option<Arc<Provisioning>>) {
        let policy = inventory.manifests.policy(pool);
        let Entrance {
            gate,
            settings,
            origin,
        } = self.entrances.entry(pool.to_owned()).or_default();
        let now = policy.map(|policy| policy.origin.clone());
        // A policy that went with all the configs still applies to the last good one.
        if policy.is_none() && has_no_configs && origin.is_some() {
            return (*gate, settings.clone());
        }
        let is_stray = |policy: &Arc<Policy>| {
            inventory
                .manifests
                .pools()
                .all(|pool| pool.name() != policy.origin.name)
        };
        let has_stray_policy = inventory.manifests.policies.iter().any(is_stray);
        let may_be_new = policy.is_none()
            && (has_stray_policy
                || unreadable
                    .readings
                    .iter()
                    .any(|file| file.may_hold_a_policy()));
        if inventory.broken_policies.contains(pool)
            || may_be_new
            || unreadable
                .hides(origin.as_slice(), now.as_slice())
                .is_some()
        {
            return (gate.in_doubt(), settings.clone());
        }
        *gate = AccessMode::of(policy);
        *origin = now;
        *settings = Some(
            policy
                .map(|policy| policy.provisioning.clone())
                .unwrap_or_default(),
        );
        (*gate, settings.clone())
    }

    /// Feeds the last generated configs back in, as a cluster does by storing them.
    fn take_inventory(
        &mut self,
        files: &[Arc<ParsedFile>],
        unreadable: &Unreadable,
    ) -> LoadedManifests {
        let stored: Vec<_> = self
            .products
            .values()
            .map(|product| ParsedFile::from_object(&product.manifest))
            .collect();
        let mut inventory =
            LoadedManifests::of(files.iter().map(Arc::as_ref).chain(&stored), self.dialect);
        let mut products = BTreeMap::new();
        for mut new in inventory.products.iter().cloned() {
            // A pool is rendered again only if one of its configs is at another address.
            if let Some(old) = self
                .products
                .get(new.config.name())
                .filter(|old| old.manifest == new.manifest)
            {
                let same = inventory
                    .manifests
                    .configs
                    .iter_mut()
                    .filter(|config| Arc::ptr_eq(config, &new.config));
                same.for_each(|config| *config = old.config.clone());
                new.config = old.config.clone();
            }
            products.insert(new.config.name().to_owned(), new);
        }
        for (name, old) in std::mem::take(&mut self.products) {
            let inputs = products.get(&name).map_or(&[][..], |new| &new.inputs);
            if inventory.broken_whole.is_some() || unreadable.hides(&old.inputs, inputs).is_some() {
                products.insert(name, old);
            }
        }
        self.products = products;
        inventory
    }

    fn survey(&mut self, files: &[Arc<ParsedFile>]) -> Unreadable {
        let mut unreadable = Unreadable {
            files: HashMap::new(),
            readings: Vec::new(),
            unknown: None,
        };
        let mut known = HashMap::new();
        for file in files {
            let before = self.known.get(&file.path).copied();
            let was_gutted = before == Some(true) && !file.has_manifests;
            let gutted = || {
                Diagnostic::error(
                    "the file no longer holds a manifest",
                    "restore it, or delete it",
                )
                .at(Location::in_file(&file.path, None))
            };
            let Some(fault) = file.fault().cloned().or_else(|| was_gutted.then(gutted)) else {
                known.insert(file.path.clone(), file.has_objects());
                continue;
            };
            match before {
                Some(had_objects) => _ = known.insert(file.path.clone(), had_objects),
                None if file.is_about_hosts_alone() => {}
                None => _ = unreadable.unknown.get_or_insert_with(|| fault.clone()),
            }
            unreadable.files.insert(file.path.clone(), fault);
            unreadable.readings.push(file.clone());
        }
        self.known = known;
        unreadable
    }

    /// The pool's next good state, or none if it was removed on purpose.
    fn advance(
        &self,
        name: &str,
        pool: Option<&Arc<Pool>>,
        inventory: &LoadedManifests,
        unreadable: &Unreadable,
        common_fault: Option<&Diagnostic>,
    ) -> Result<Option<Good>, Diagnostics> {
        let last = self.good.get(name);
        let configs = pool
            .map(|pool| inventory.manifests.selected_by(pool))
            .unwrap_or_default();
        let is_selected =
            |product: &&GeneratedConfig| pool.is_some_and(|pool| pool.selects(&product.config));
        let products = inventory.products.iter().filter(is_selected);
        let inputs: Vec<_> = products
            .flat_map(|product| product.inputs.clone())
            .collect();
        let hidden_input = || unreadable.hides(&last.filter(|_| pool.is_some())?.inputs, &inputs);
        let reason =
            reason_to_hold(name, pool, &configs, last, inventory, unreadable).or_else(hidden_input);
        let invalid_generator = if last.is_none() {
            inventory.generator_faults().next()
        } else {
            None
        };
        if let Some(reason) = reason.or(common_fault).or(invalid_generator) {
            return Err(reason.clone().into());
        }
        let Some(pool) = pool else { return Ok(None) };
        // Every directory has `master`, so it is a fault only to lose all configs, and not to have none.
        if last.is_some_and(|last| !last.is_unused) {
            inventory.manifests.require_configs(name)?;
        }
        let is_unused = !inventory.manifests.has_configs(pool);
        let is_unchanged = |last: &&Good| {
            last.configs
                .iter()
                .map(Arc::as_ptr)
                .eq(configs.iter().map(Arc::as_ptr))
                && last.pool.configs == pool.configs
        };
        let rendered = match last.filter(is_unchanged) {
            Some(last) => last.rendered.clone(),
            None => {
                let new = Arc::new(render::configs(name, &configs, &inventory.manifests.rules)?);
                last.map(|last| last.rendered.clone())
                    .filter(|old| *old == new)
                    .unwrap_or(new)
            }
        };
        let mut conduct = (inventory.dialect, inventory.manifests.conduct(name));
        let mut policies = inventory.policy_origins(name);
        // Without its policy, a change would reboot machines that it should not.
        if let Some(last) =
            last.filter(|last| unreadable.hides(&last.policies, &policies).is_some())
        {
            conduct = last.conduct.clone();
            policies = last.policies.clone();
        }
        Ok(Some(Good {
            pool: pool.clone(),
            configs,
            inputs,
            rendered,
            conduct,
            policies,
            is_unused,
        }))
    }

    fn log_news(&mut self, diagnostics: &Diagnostics) {
        for news in diagnostics
            .iter()
            .filter(|diagnostic| !self.logged.contains(diagnostic))
        {
            if news.is_error() {
                tracing::error!("{news:#}")
            } else {
                tracing::warn!("{news:#}")
            }
        }
        self.logged = diagnostics.iter().cloned().collect();
    }
}

fn needs_a_controller(Policy { safety, origin, .. }: &Policy) -> Option<Diagnostic> {
    let help = "from a directory, a machine that fails goes back and keeps its slot";
    let warning = Diagnostic::warning(
        "`canary`, `oneZoneAtATime` and `Revert` need a cluster's controller",
        help,
    );
    (safety.canary.is_some()
        || safety.one_zone_at_a_time
        || safety.on_failure == Some(OnFailure::Revert))
    .then(|| warning.at(origin.place(&FieldPath::of("spec.rollout"))))
}

fn reason_to_hold<'a>(
    name: &str,
    pool: Option<&Arc<Pool>>,
    configs: &[Arc<Config>],
    last: Option<&Good>,
    inventory: &'a LoadedManifests,
    unreadable: &'a Unreadable,
) -> Option<&'a Diagnostic> {
    let last_configs = last.map_or(&[][..], |last| &last.configs);
    let involved = || configs.iter().chain(last_configs);
    let broken = || involved().find_map(|config| inventory.broken_configs.get(config.name()));
    let fed_by_unreadable = || {
        let pools = pool
            .into_iter()
            .chain(last.map(|last| &last.pool))
            .map(|pool| &pool.origin);
        let mut origins = involved().map(|config| &config.origin).chain(pools);
        origins.find_map(|origin| unreadable.files.get(origin.file.as_ref()?))
    };
    let may_be_incomplete = || match (last, pool) {
        (None, _) => {
            let files = unreadable
                .readings
                .iter()
                .filter(|file| !file.is_about_hosts_alone());
            unreadable.files.get(files.map(|file| &file.path).min()?)
        }
        (Some(last), Some(pool)) => {
            let names: HashSet<&str> = configs.iter().map(|config| config.name()).collect();
            let lost_its_file = last.pool.origin.file.is_some() && pool.origin.file.is_none();
            let lost = last_configs
                .iter()
                .map(|config| config.name())
                .filter(|config| !names.contains(config));
            lost.chain(lost_its_file.then_some(name))
                .find_map(|lost| unreadable.may_hold(lost))
        }
        (Some(_), None) => unreadable.may_hold(name),
    };
    let of_the_pool = inventory
        .broken_whole
        .as_ref()
        .or(inventory.broken_pools.get(name));
    of_the_pool
        .or_else(broken)
        .or_else(fed_by_unreadable)
        .or_else(may_be_incomplete)
}

#[cfg(test)]
mod tests;
