//! Simulates one pool with a canary, a maintenance window and three etcd members.
//!
//! Writes of the pool's rollout state are late or lost, like the writes to nodes.

use std::collections::BTreeSet;

use serde_json::json;

use super::{World, is_in_update};
use crate::model::{OnFailure, RolloutGuards};
use crate::rollout::tests::{at, node};
use crate::rollout::{Node, Phase, RolloutState, ZONE};

const SEEDS: u64 = 400;
const SOAK_SECONDS: i64 = 100;

// The simulated agent reads the endings of these names.
const PROVEN: &str = "first";
const FAILS_EVERYWHERE: &str = "bad";
const FAILS_IN_SOAK: &str = "sour1";
const FAILS_ON_LAST_NODE: &str = "odd";
const WORKS: &str = "fine1";
const REVISIONS: [&str; 4] = [FAILS_EVERYWHERE, FAILS_IN_SOAK, FAILS_ON_LAST_NODE, WORKS];

struct CanaryPool {
    world: World,
    guards: RolloutGuards,
    /// The revision that the pool's configs render to.
    configured: &'static str,
    state: RolloutState,
    /// A new state whose write is in flight.
    unwritten: Option<RolloutState>,
    is_window_closed: bool,
    /// Every node that has ever been told to run the configured revision.
    assigned: BTreeSet<String>,
    /// When the first node ran the configured revision.
    canary_began: Option<i64>,
    /// When the first node beyond the canary was told to run it.
    canary_ended: Option<i64>,
}

impl CanaryPool {
    fn new(seed: u64) -> Self {
        let mut world = World::new(2 * seed);
        world.nodes.clear();
        world.without_agent.clear();
        for number in 0..4 + world.random_below(7) {
            let mut new = node(&format!("n{number}"), PROVEN);
            new.labels
                .insert(ZONE.into(), world.random_below(3).to_string());
            if number < 3 {
                let role = "node-role.kubernetes.io/control-plane";
                new.labels.insert(role.into(), String::new());
            }
            world.store(new);
        }
        let guards = json!({
            "canary": {"nodes": 1 + world.random_below(2), "soakSeconds": SOAK_SECONDS},
            "onFailure": if world.random_below(2) == 0 { "Halt" } else { "Revert" },
            "oneZoneAtATime": world.random_below(2) == 0,
        });
        let configured = REVISIONS[world.random_below(REVISIONS.len())];
        let mut state = RolloutState::default();
        state.record_target(PROVEN, at(0));
        state.proven = Some(PROVEN.into());
        let mut pool = Self {
            world,
            guards: serde_json::from_value(guards).unwrap(),
            configured,
            state,
            unwritten: None,
            is_window_closed: false,
            assigned: BTreeSet::new(),
            canary_began: None,
            canary_ended: None,
        };
        pool.set_target(configured);
        pool.world.restart_controller();
        pool
    }

    fn canary_size(&self) -> usize {
        self.guards.canary.unwrap().nodes
    }

    fn target(&self) -> String {
        self.world.targets["worker"].target.clone().unwrap()
    }

    fn set_target(&mut self, target: &str) {
        let mut spec = self.world.targets["worker"].clone();
        spec.target = Some(target.into());
        let mut spec = spec.with_guards(&self.guards, &self.state, at(self.world.now));
        spec.closed_until = self.is_window_closed.then(|| at(i64::from(u32::MAX)));
        *self.world.target_mut("worker") = spec;
        self.world
            .fleet
            .set_pool_targets(self.world.targets.clone());
    }

    /// Takes one step of the controller's work on the pool. The state is written before the
    /// target follows it.
    fn reconcile_pool(&mut self) {
        let mut target = self.target();
        if let Some(written) = self.unwritten.take() {
            self.state = written;
            self.world.version += 1;
            self.set_target(&target);
            return;
        }
        let now = at(self.world.now);
        let health = self.world.fleet.health("worker", &target).unwrap();
        let mut state = self.state.clone();
        state.record_target(&target, now);
        state.evaluate(&target, &health, &self.guards, now);
        if state != self.state {
            self.unwritten = Some(state);
        } else if let Some(pin) = state.pin {
            target = pin.name;
        }
        self.set_target(&target);
    }

    /// Fails the nodes on which the pool's checks would fail.
    fn run_checks(&mut self) {
        let last = self.world.nodes.keys().next_back().unwrap().clone();
        for mut node in self.world.nodes.clone().into_values() {
            let fails_in_soak = node.desired.is_canary
                && node.target_revision() == Some(FAILS_IN_SOAK)
                && node.agent.phase == Phase::Done
                && !node.has_pending_update();
            let fails_as_last_node = node.name == last
                && node.target_revision() == Some(FAILS_ON_LAST_NODE)
                && node.is_drained();
            if (fails_in_soak || fails_as_last_node) && node.agent.phase != Phase::Failed {
                node.agent.phase = Phase::Failed;
                node.agent.failed_revision = node.target_revision().map(Into::into);
                self.world.store(node);
            }
        }
    }

    fn record_progress(&mut self) {
        for node in self.world.nodes.values() {
            if node.is_assigned(self.configured) {
                self.assigned.insert(node.name.clone());
            }
            if node.runs(self.configured) {
                self.canary_began.get_or_insert(self.world.now);
            }
        }
        if self.assigned.len() > self.canary_size() {
            self.canary_ended.get_or_insert(self.world.now);
        }
    }

    fn assert_quorum_and_zone_limit(&self) {
        let updating = || self.world.nodes.values().filter(|node| is_in_update(node));
        let etcd_members = updating().filter(|node| node.name.as_str() < "n3").count();
        assert!(etcd_members <= 1, "etcd has lost its majority");
        if self.guards.one_zone_at_a_time {
            let zones: BTreeSet<&str> = updating().map(Node::zone).collect();
            assert!(zones.len() <= 1, "{zones:?}");
        }
    }

    fn random_step(&mut self) {
        let earlier_writes = self.world.writes.len();
        match self.world.random_below(40) {
            0 => {
                self.unwritten = None;
                self.world.restart_controller();
            }
            1 => self.is_window_closed = !self.is_window_closed,
            2..=6 => self.reconcile_pool(),
            _ => self.world.run_random_actor(),
        }
        if self.world.targets["worker"].closed_until.is_some() {
            for write in self.world.writes.iter().skip(earlier_writes) {
                let cordons = !write.change.before.is_cordoned && write.change.after.is_cordoned;
                assert!(!cordons, "a drain began outside the window");
            }
        }
        self.run_checks();
        self.record_progress();
        self.assert_quorum_and_zone_limit();
    }

    /// Opens the window, and runs the rollout to its end with nothing delayed or lost.
    fn finish(&mut self) {
        self.is_window_closed = false;
        for _ in 0..200 {
            self.world.run_round();
            self.run_checks();
            self.world.deliver_all_watch_events();
            self.reconcile_pool();
            self.record_progress();
            self.assert_quorum_and_zone_limit();
            self.world.now += 5;
        }
        self.world.run_until_quiet();
    }

    fn assert_outcome(&self) {
        let works = self.configured == WORKS;
        if [FAILS_EVERYWHERE, FAILS_IN_SOAK].contains(&self.configured) {
            assert!((1..=self.canary_size()).contains(&self.assigned.len()));
        } else if let Some(began) = self.canary_began
            && let Some(ended) = self.canary_ended
        {
            assert!(ended - began >= SOAK_SECONDS, "the soak was cut short");
        } else {
            assert!(!works, "a good revision never got past its canary");
            assert_eq!(self.canary_ended, None);
        }

        assert_eq!(
            self.state.has_failed(self.configured),
            !works,
            "{:?}",
            self.state
        );
        let proven = if works { self.configured } else { PROVEN };
        assert_eq!(self.state.proven.as_deref(), Some(proven));
        for node in self.world.nodes.values() {
            assert!(!node.is_cordoned, "{node:#?}");
            assert!(!node.has_pending_update(), "{node:#?}");
        }
        if works || self.guards.on_failure == Some(OnFailure::Revert) {
            assert_eq!(self.target(), proven);
            self.world.assert_converged();
        }
    }
}

#[test]
fn a_bad_revision_stops_at_its_canary_and_a_revert_ends_on_the_last_good_one() {
    for seed in 0..SEEDS {
        let outcome = std::panic::catch_unwind(|| {
            let mut pool = CanaryPool::new(seed);
            for _ in 0..seed % 8 * 150 {
                pool.random_step();
            }
            pool.finish();
            pool.assert_outcome();
        });
        outcome.unwrap_or_else(|_| panic!("with seed {seed}"));
    }
}
