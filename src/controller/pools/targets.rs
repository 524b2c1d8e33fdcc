//! Takes one pool from its configs to its target, which is the rendered config that its nodes
//! should run.
//!
//! The steps are: render the configs, wait for the edits to stop, store the result, and point the
//! pool at it. While the pool's rollout state pins an earlier config, that one is the target.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::candidate::Candidate;
use super::rollout_state;
use crate::api::Revisions;
use crate::controller::objects::{Body, Object, Objects};
use crate::controller::writes::Write;
use crate::manifests::loaded::LoadedManifests;
use crate::model::{Config, Pool, PoolInputs, Rendered, RolloutGuards, Timings};
use crate::render;
use crate::rollout::debounce::Debounce;
use crate::rollout::{Fleet, PoolTarget, RolloutState};

/// One pool's render result, and how far that is from being the pool's target.
pub(in crate::controller) struct Target {
    pub pool: Arc<Pool>,
    pub timings: Timings,
    /// The rollout state as the pool's object has it.
    pub rollout_state: RolloutState,
    /// Why the configs do not become the target.
    pub error: Option<String>,
    /// The rendered config that will become the target once the edits have stopped.
    pub upcoming: Option<String>,
    /// The pool has the hold annotation, so it gets no new target.
    pub is_held: bool,

    guards: RolloutGuards,
    /// The pool itself, as opposed to one of its configs, is invalid.
    is_broken: bool,
    configs: Vec<Arc<Config>>,
    /// Set while the pool selects no config: the name that its empty result would have.
    empty_name: Option<String>,
    /// What the configs render to, or why they do not render.
    candidate: Result<Arc<Candidate>, String>,
    /// Names a secret that the candidate needs, if one is missing.
    missing_secret: Option<String>,
    immutable_check: Option<ImmutableCheck>,
    debounce: Option<Debounce>,
}

/// The cached answer to whether the candidate changes settings that a running node cannot change.
struct ImmutableCheck {
    /// The target that the candidate was compared with.
    target: String,
    error: Option<String>,
}

/// A candidate that may become the target.
struct Accepted {
    candidate: Arc<Candidate>,
    /// The name to store the candidate under.
    name: String,
}

/// Converts an optional timing. One that is not set is zero.
pub(in crate::controller) fn seconds(seconds: Option<u32>) -> SignedDuration {
    SignedDuration::from_secs(seconds.unwrap_or_default().into())
}

/// Says why the candidate's kubelet must not be rolled out. The kubelet that the pool has already
/// passes, so that an upgrade of the API server never blocks the pool's other changes.
fn skew_error(candidate: &Candidate, target: Option<&str>, objects: &Objects) -> Option<String> {
    let kubelet = candidate.kubelet?;
    let target = target.and_then(|target| objects.rendered(target));
    if let Some(target) = target
        && let Body::Rendered(Some(content)) = &target.body
        && content.kubelet == Some(kubelet)
    {
        return None;
    }
    kubelet.skew_error(objects.api_server_version)
}

impl Target {
    /// Renders a pool, or reuses the result in `previous` if the pool's configs have not changed.
    pub fn render(
        pool: &Arc<Pool>,
        previous: Option<Self>,
        loaded: &LoadedManifests,
        objects: &Objects,
    ) -> Self {
        let manifests = &loaded.manifests;
        let configs = manifests.selected_by(pool);
        let inputs = manifests.pool_inputs(pool.name());
        let reusable = previous
            .as_ref()
            .and_then(|previous| previous.candidate_for(&configs))
            .filter(|candidate| candidate.rendered.has_inputs(&inputs))
            .filter(|candidate| {
                candidate
                    .rendered
                    .shared_secrets()
                    .has_marks(&manifests.secret_marks)
            });

        let mut empty_name = None;
        let candidate = if let Some(error) = input_error(pool, &configs, loaded, objects) {
            Err(error)
        } else if let Err(no_configs) = manifests.require_configs(pool.name()) {
            let empty = render::configs(pool.name(), &[], PoolInputs::default(), &manifests.rules);
            empty_name = empty.ok().map(|empty| empty.name);
            Err(format!("{no_configs:#}"))
        } else if let Some(candidate) = reusable {
            Ok(candidate)
        } else {
            Candidate::render(pool, &configs, loaded).map(Arc::new)
        };
        let missing_secret = match &candidate {
            Ok(candidate) => candidate.rendered.shared_secrets().require_marks().err(),
            Err(_) => None,
        };
        Self {
            pool: pool.clone(),
            timings: (objects.dialect.protocol().with_default_timings)(manifests.timings(pool)),
            rollout_state: RolloutState::default(),
            error: None,
            upcoming: None,
            is_held: false,
            guards: manifests.guards(pool.name()),
            is_broken: loaded.broken_pools.contains_key(pool.name()),
            configs,
            empty_name,
            candidate,
            missing_secret: missing_secret.map(|error| manifests.describe_missing_secret(&error)),
            immutable_check: None,
            debounce: previous.and_then(|previous| previous.debounce),
        }
    }

    /// Returns this target's candidate, if it was rendered from the very same configs.
    fn candidate_for(&self, configs: &[Arc<Config>]) -> Option<Arc<Candidate>> {
        let old = self.configs.iter().map(Arc::as_ptr);
        let new = configs.iter().map(Arc::as_ptr);
        if old.eq(new) {
            self.candidate.clone().ok()
        } else {
            None
        }
    }

    pub fn has_configs(&self) -> bool {
        self.empty_name.is_none()
    }

    /// What the pool's configs render to, whether or not that is the target yet.
    pub fn rendered(&self) -> Option<&Rendered> {
        let candidate = self.candidate.as_ref().ok()?;
        Some(&candidate.rendered)
    }

    /// When the pool stops waiting for more edits. None if it is not waiting.
    pub fn debounce_end(&self) -> Option<Timestamp> {
        let quiet_period = seconds(self.timings.debounce_seconds);
        Some(self.debounce.as_ref()?.deadline(quiet_period))
    }

    /// Returns true if the pool has never had a config, like `master` in a new cluster.
    ///
    /// Its nodes get no desired config, because an empty one would undo whatever they were
    /// provisioned with.
    fn is_unused(&self, stored_target: Option<&str>) -> bool {
        match &self.empty_name {
            Some(empty_name) => stored_target.is_none_or(|target| target == empty_name),
            None => false,
        }
    }

    /// Reads the stored pool's target and rollout state, and returns what the rollout should do.
    pub fn for_rollout(
        &mut self,
        pool: &Object,
        objects: &Objects,
        fleet: &Fleet,
        now: Timestamp,
    ) -> PoolTarget {
        let stored = objects.dialect.revisions(&pool.json).unwrap_or_default();
        let is_stopped =
            self.is_broken || pool.is_being_deleted() || stored.rollout_state_error.is_some();
        self.rollout_state = stored.rollout_state;
        let mut target = stored.target;
        if self.is_unused(target.as_deref()) {
            target = None;
        }
        if let Some(target) = &target {
            // No node may move while the pause is still being written.
            pause_if_lost(&mut self.rollout_state, pool, target, objects, fleet);
        }
        let pool_target = PoolTarget::new(&self.pool, self.timings, target, is_stopped);
        pool_target.with_guards(&self.guards, &self.rollout_state, now)
    }

    /// Returns the next write towards the right target, if one is due. It also updates the fields
    /// that the pool's status reports.
    pub fn next_write(
        &mut self,
        pool: &Object,
        objects: &Objects,
        fleet: &Fleet,
        now: Timestamp,
    ) -> Option<Write> {
        let stored = objects.dialect.revisions(&pool.json).unwrap_or_default();
        self.is_held = stored.is_held;
        self.error = None;
        self.upcoming = None;
        if self.is_unused(stored.target.as_deref()) {
            self.debounce = None;
            return None;
        }

        let accepted = self.accept_candidate(stored.target.as_deref(), objects, fleet);
        let candidate_error = accepted.as_ref().err().cloned();
        self.error = stored.rollout_state_error.clone().or(candidate_error);
        if pool.is_being_deleted() || stored.rollout_state_error.is_some() {
            self.debounce = None;
            return None;
        }
        let accepted = accepted.ok();
        let accepted_name = accepted.as_ref().map(|accepted| accepted.name.as_str());

        self.update_debounce(accepted_name, &stored, now);
        let is_waiting = self
            .debounce_end()
            .is_some_and(|end| now < end || self.is_held);
        let mut state = stored.rollout_state.clone();
        if is_waiting {
            self.upcoming = accepted_name.map(str::to_owned);
        } else if self.debounce.is_some() {
            // The configs have changed since the pin was set, and the edits have stopped.
            state.pin = None;
        }
        if let Some(target) = &stored.target {
            // Just after a pin is lifted, the target is not yet what the configs render to.
            if accepted_name == Some(target) || state.history.is_empty() {
                state.record_target(target, now);
            }
            pause_if_lost(&mut state, pool, target, objects, fleet);
            self.evaluate_rollout(&mut state, target, objects, fleet, now);
        }

        if state != stored.rollout_state {
            return Some(rollout_state::write(
                pool,
                &stored.rollout_state,
                state,
                objects,
            ));
        }
        if let Some(pin) = &state.pin {
            return self.point_at_pinned(&pin.name, pool, objects);
        }
        if is_waiting {
            return None;
        }
        let Accepted { candidate, name } = accepted?;
        if let Some(write) = candidate.store(&name, &self.configs, pool, objects) {
            return Some(write);
        }
        point_at(&name, candidate.rendered.sources().collect(), pool, objects)
    }

    /// Finds a name for the candidate, and checks that the pool's nodes could move to it.
    fn accept_candidate(
        &mut self,
        stored_target: Option<&str>,
        objects: &Objects,
        fleet: &Fleet,
    ) -> Result<Accepted, String> {
        let candidate = self.candidate.clone()?;
        if let Some(error) = &self.missing_secret {
            return Err(error.clone());
        }
        let name = candidate.free_name(objects)?;
        if let Some(target) = stored_target
            && target != name
            && fleet.has_members(self.pool.name())
            && let Some(error) = self.immutable_settings_error(&candidate, target, objects)
        {
            return Err(error);
        }
        if let Some(error) = skew_error(&candidate, stored_target, objects) {
            return Err(error);
        }
        Ok(Accepted { candidate, name })
    }

    /// Says which immutable setting, such as the disks, differs between `target` and `candidate`.
    fn immutable_settings_error(
        &mut self,
        candidate: &Candidate,
        target: &str,
        objects: &Objects,
    ) -> Option<String> {
        if let Some(check) = &self.immutable_check
            && check.target == target
        {
            return check.error.clone();
        }
        let Body::Rendered(Some(content)) = &objects.rendered(target)?.body else {
            return None;
        };
        let error = content.immutable.reason_to_refuse(&candidate.rendered);
        self.immutable_check = Some(ImmutableCheck {
            target: target.to_owned(),
            error: error.clone(),
        });
        error
    }

    /// Starts, extends or ends the wait for edits to stop, now that the configs render to `name`.
    fn update_debounce(&mut self, name: Option<&str>, stored: &Revisions, now: Timestamp) {
        // While a pin is in place, the configs are compared with the target that it replaced.
        let unchanged_name = match &stored.rollout_state.pin {
            Some(pin) => Some(pin.replaces.as_str()),
            None => stored.target.as_deref(),
        };
        let previous = self.debounce.take();
        self.debounce = name.and_then(|name| Debounce::update(previous, name, unchanged_name, now));
    }

    /// Updates `state` with how the pool's nodes are doing on `target`.
    fn evaluate_rollout(
        &self,
        state: &mut RolloutState,
        target: &str,
        objects: &Objects,
        fleet: &Fleet,
        now: Timestamp,
    ) {
        let pool = self.pool.name();
        // Until a revision is proven, the pool falls back on one of its own that its nodes run.
        let running = fleet.running_configs(pool);
        let fallbacks = running.filter(|(name, _)| was_rendered_for(name, pool, objects));
        state.update_fallback(target, fallbacks);
        if !self.is_broken
            && let Some(health) = fleet.health(pool, target)
        {
            state.evaluate(target, &health, &self.guards, now);
        }
    }

    fn point_at_pinned(&mut self, name: &str, pool: &Object, objects: &Objects) -> Option<Write> {
        let Some(pinned) = objects.rendered(name) else {
            self.error = Some(format!("the pinned {} does not exist", name.escape_debug()));
            return None;
        };
        let sources = pinned.sources().unwrap_or_default();
        let source_names = sources.0.keys().map(String::as_str).collect();
        point_at(name, source_names, pool, objects)
    }
}

/// Pauses the pool if its nodes show that it has lost its rollout state.
fn pause_if_lost(
    state: &mut RolloutState,
    pool: &Object,
    target: &str,
    objects: &Objects,
    fleet: &Fleet,
) {
    let is_known = |name: &str| name == target || objects.rendered(name).is_some();
    state.pause_if_lost(pool.name(), fleet, is_known);
}

/// Returns the write that makes `name` the pool's target, unless it is the target already.
fn point_at(name: &str, sources: Vec<&str>, pool: &Object, objects: &Objects) -> Option<Write> {
    let patch = (objects.dialect.protocol().target_patch)(&pool.json, name, sources)?;
    Some(Write::patch(pool, patch))
}

/// Returns true if the stored config `name` has `pool` as its owner or in its pool label.
fn was_rendered_for(name: &str, pool: &str, objects: &Objects) -> bool {
    let Some(rendered) = objects.rendered(name) else {
        return false;
    };
    rendered
        .first_owner()
        .is_some_and(|owner| owner.name == pool)
        || rendered.label(objects.dialect.pool_label()) == Some(pool)
}

/// Says what is wrong with the pool or with a config that it selects, if anything is.
fn input_error(
    pool: &Pool,
    configs: &[Arc<Config>],
    loaded: &LoadedManifests,
    objects: &Objects,
) -> Option<String> {
    if let Some(error) = loaded.broken_pools.get(pool.name()) {
        return Some(format!("{error:#}"));
    }
    for config in configs {
        if let Some(error) = loaded.broken_configs.get(config.name()) {
            return Some(format!("{error:#}"));
        }
    }
    // A config that cannot be parsed at all is not in `configs`, so its labels are matched here.
    let config_kind = objects.dialect.config_kind().name;
    for (object, file) in objects.inputs() {
        if object.kind.name == config_kind
            && let Some(error) = file.error()
        {
            let labels = object.metadata.labels.clone().unwrap_or_default();
            if pool.configs.matches(&labels) {
                return Some(format!(
                    "{config_kind} {}: {}",
                    object.name(),
                    error.message()
                ));
            }
        }
    }
    None
}
