//! Runs the real rollout decisions against a simulated cluster, with seeded random events.
//!
//! `World` holds the true state of the nodes. The controller sees it through a watch that lags,
//! and its writes are late, lost or unanswered. Invariants are asserted along the way. In the end
//! the disturbances stop, and then every pool has to converge.

mod agent;
mod canary;
mod disturbances;
mod outages;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use self::outages::{Machines, is_drained_for_maintenance};
use super::drain::DrainProgress;
use super::random::Random;
use super::tests::{at, node, pool_target};
use super::{
    Agent, Change, Fleet, HostOutage, Node, Phase, PoolTarget, Settings, Step, WriteOutcome,
};
use crate::model::Budget;

const SEEDS: u64 = 3000;
const POOLS: [&str; 3] = ["gpu", "infra", "worker"];
const BUDGETS: [Budget; 4] = [
    Budget::Nodes(1),
    Budget::Nodes(2),
    Budget::PercentRoundedDown(40),
    Budget::PercentRoundedUp(25),
];

enum WatchEvent {
    Changed(Box<Node>),
    Deleted(String),
    HostOutages(HashMap<String, HostOutage>),
}

/// A write that the controller has sent, and that the API server has not applied yet.
struct Write {
    change: Change,
    /// The controller has not given up on the response.
    is_awaited: bool,
}

/// What becomes of the response to a write.
#[derive(Clone, Copy, PartialEq)]
enum Response {
    Delivered,
    Lost,
}

#[derive(Default)]
struct World {
    random: Random,
    now: i64,
    /// The latest resource version.
    version: u64,
    nodes: BTreeMap<String, Node>,
    targets: BTreeMap<String, PoolTarget>,
    without_agent: BTreeSet<String>,
    cordoned_by_others: BTreeSet<String>,
    machines: Machines,
    /// The nodes that were serving until the controller cordoned them, and that it has neither given
    /// back nor drained for maintenance.
    taken_out: BTreeSet<String>,
    /// The events that the controller has yet to see.
    watch: VecDeque<WatchEvent>,
    writes: Vec<Write>,
    /// The code under test.
    fleet: Fleet,
    /// No disturbance in this run moves slots between pools, or shrinks a budget.
    has_fixed_budgets: bool,
    /// This run has outages too. A node that comes back from one is updated without a new slot.
    has_outages: bool,
    slots_given: usize,
}

// The cluster.
impl World {
    fn new(seed: u64) -> Self {
        let mut world = Self {
            random: Random::new(seed),
            version: 1,
            has_fixed_budgets: seed.is_multiple_of(2),
            ..Self::default()
        };
        for pool in POOLS {
            let budget = BUDGETS[world.random_below(BUDGETS.len())];
            let target = pool_target(pool, &format!("{pool}-0"), budget);
            world.targets.insert(pool.into(), target);
        }
        for _ in 0..2 + world.random_below(8) {
            world.add_node();
        }
        world.restart_controller();
        world
    }

    fn random_below(&mut self, limit: usize) -> usize {
        self.random.below(limit)
    }

    fn random_node(&mut self) -> Node {
        let index = self.random_below(self.nodes.len());
        self.nodes.values().nth(index).unwrap().clone()
    }

    /// Stores a node under a new version, as the API server does.
    fn store(&mut self, mut node: Node) -> Node {
        self.version += 1;
        node.version = self.version;
        self.nodes.insert(node.name.clone(), node.clone());
        self.watch
            .push_back(WatchEvent::Changed(Box::new(node.clone())));
        node
    }

    fn add_node(&mut self) {
        let mut new = node(&format!("n{}", self.version), "first");
        let pool = POOLS[self.random_below(5).min(2)];
        new.labels.insert(pool.into(), String::new());
        if self.random_below(8) == 0 {
            new.agent = Agent::default();
            self.without_agent.insert(new.name.clone());
        }
        self.store(new);
    }

    /// Counts the nodes of a pool that pass a test.
    fn count(&self, pool: &str, test: impl Fn(&Node) -> bool) -> usize {
        let members = self
            .nodes
            .values()
            .filter(|node| expected_pool(node) == Some(pool));
        members.filter(|node| test(node)).count()
    }

    fn budget(&self, pool: &str) -> usize {
        self.targets[pool]
            .budget
            .node_count(self.count(pool, |_| true))
    }
}

/// Returns a node's pool, worked out without the code under test.
fn expected_pool(node: &Node) -> Option<&'static str> {
    match POOLS.map(|pool| node.labels.contains_key(pool)) {
        [true, false, _] => Some("gpu"),
        [false, true, _] => Some("infra"),
        [false, false, true] => Some("worker"),
        _ => None,
    }
}

fn is_in_update(node: &Node) -> bool {
    let is_updating = node.has_pending_update() || node.desired.cordoned_by_us;
    is_updating && node.desired.outage.is_none()
}

fn is_held_by_controller(node: &Node) -> bool {
    node.desired.cordoned_by_us || node.desired.outage.is_some()
}

/// Whether the change cordons a node that serves, other than again after someone's uncordon.
fn takes_out_of_service(change: &Change) -> bool {
    let before = &change.before;
    let is_serving = before.is_ready && !before.is_cordoned && !is_held_by_controller(before);
    is_serving && change.after.is_cordoned
}

// The controller.
impl World {
    /// Starts a new leader, which lists all nodes. It has waited for the lease to expire, so the
    /// previous leader's writes have been applied or are lost.
    fn restart_controller(&mut self) {
        self.watch.clear();
        self.writes.clear();
        self.fleet = Fleet::new(Settings {
            controller_node: self.nodes.keys().next().cloned(),
            counts_drain_retries: true,
        });
        self.fleet.set_pool_targets(self.targets.clone());
        self.fleet
            .set_host_outages(self.machines.host_outages.clone());
        for node in self.nodes.values() {
            self.fleet.observe(node.clone());
        }
    }

    fn deliver_watch_event(&mut self) {
        match self.watch.pop_front() {
            Some(WatchEvent::Changed(node)) => {
                self.fleet.observe(*node);
            }
            Some(WatchEvent::Deleted(name)) => self.fleet.remove_node(&name),
            Some(WatchEvent::HostOutages(outages)) => self.fleet.set_host_outages(outages),
            None => {}
        }
    }

    fn deliver_all_watch_events(&mut self) {
        while !self.watch.is_empty() {
            self.deliver_watch_event();
        }
    }

    /// Lets the controller decide, and sends its writes.
    fn decide(&mut self) {
        let changes = self.fleet.decide(at(self.now), 6, 4);
        let is_up_to_date = self.watch.is_empty() && self.writes.is_empty();
        if is_up_to_date {
            self.assert_changes_fit_budgets(&changes);
        }
        for change in changes {
            if change.step == Step::SetDesired {
                let membership = self.fleet.membership(&change.before.name).unwrap();
                let pool = self.fleet.pool_for(membership);
                assert!(pool.is_some_and(|pool| !pool.spec.is_paused), "{change:?}");
                assert!(!change.before.is_paused, "{change:?}");
            }
            self.fleet.begin_write(&change, at(self.now));
            self.writes.push(Write {
                change,
                is_awaited: true,
            });
        }
    }

    /// Lets the API server apply a write, unless the node has changed since it was decided.
    fn apply_write(&mut self, index: usize, response: Response) {
        let Write { change, is_awaited } = self.writes.swap_remove(index);
        let current = self.nodes.get(&change.before.name);
        let mut stored = None;
        if current.is_some_and(|node| node.version == change.before.version) {
            self.assert_write_is_safe(&change);
            self.slots_given += usize::from(change.takes_slot_of.is_some());
            self.track_service(&change);
            stored = Some(self.store(change.after.clone()));
        }
        if is_awaited {
            self.respond(&change, stored, response);
        }
        if self.has_fixed_budgets {
            self.assert_history_fits_budgets();
        }
    }

    fn track_service(&mut self, change: &Change) {
        let node = &change.after;
        if takes_out_of_service(change) {
            self.taken_out.insert(node.name.clone());
        }
        if !is_held_by_controller(node) || is_drained_for_maintenance(node) {
            self.taken_out.remove(&node.name);
        }
    }

    fn respond(&mut self, change: &Change, stored: Option<Node>, response: Response) {
        let now = at(self.now);
        if response == Response::Lost {
            self.fleet
                .end_write(change, WriteOutcome::Indeterminate, now);
        } else if let Some(node) = stored
            && self.fleet.node(&node.name).is_some()
        {
            self.fleet.observe(node);
        } else {
            self.fleet.end_write(change, WriteOutcome::Superseded, now);
        }
    }

    fn finish_drains(&mut self) {
        for (name, drain_id) in self.fleet.draining().clone() {
            let done = DrainProgress {
                is_done: true,
                ..DrainProgress::default()
            };
            self.fleet.report_drain(&name, drain_id, done);
        }
    }

    /// Lets every agent, the API server and the controller act once, with nothing delayed or lost.
    fn run_round(&mut self) {
        while !self.writes.is_empty() {
            self.apply_write(0, Response::Delivered);
        }
        for node in self.nodes.clone().into_values() {
            self.run_agent(node);
        }
        self.deliver_all_watch_events();
        self.finish_drains();
        self.decide();
    }

    fn run_until_quiet(&mut self) {
        let mut quiet_rounds = 0;
        for _ in 0..1000 {
            let version_before = self.version;
            self.run_round();
            if self.version == version_before && self.writes.is_empty() {
                quiet_rounds += 1;
                self.now += 50;
            } else {
                quiet_rounds = 0;
                self.now += 1;
            }
            if quiet_rounds > 3 {
                return;
            }
        }
        panic!("the writes never stop");
    }
}

// The invariants.
impl World {
    fn assert_changes_fit_budgets(&self, changes: &[Change]) {
        let is_unavailable = |node: &Node| {
            let is_in_maintenance = is_drained_for_maintenance(node)
                && self.machines.host_outages.get(&node.name) == Some(&HostOutage::Maintenance);
            (!node.is_ready || node.is_cordoned) && !is_in_maintenance
        };
        for pool in POOLS {
            let added = changes
                .iter()
                .filter(|change| takes_out_of_service(change))
                .filter(|change| expected_pool(&change.before) == Some(pool))
                .count();
            let unavailable = self.count(pool, is_unavailable);
            let budget = self.budget(pool);
            assert!(
                added == 0 || unavailable + added <= budget,
                "{pool}: {unavailable} unavailable, and {added} more, with a budget of {budget}: {changes:?}\n{}",
                self.describe_nodes()
            );
        }
    }

    fn assert_write_is_safe(&self, change: &Change) {
        let node = &change.after;
        if self.cordoned_by_others.contains(&node.name) {
            assert!(node.is_cordoned, "someone else's cordon was lifted");
        }
        let is_only_node = self.fleet.nodes().count() == 1;
        if change.step.confirms() && self.has_fixed_budgets && !is_only_node {
            assert!(node.is_cordoned, "a drain was confirmed with no cordon");
        }
    }

    fn assert_history_fits_budgets(&self) {
        for pool in POOLS {
            let budget = self.budget(pool);
            let taken_out = self.count(pool, |node| self.taken_out.contains(&node.name));
            assert!(
                taken_out <= budget,
                "{pool} has {taken_out} nodes taken out of service, with a budget of {budget}"
            );
            let updating = self.count(pool, is_in_update);
            assert!(
                self.has_outages || updating <= budget,
                "{pool} has {updating} nodes in an update, with a budget of {budget}"
            );
        }
    }

    /// Describes every node in one line, for the message of a failure.
    fn describe_nodes(&self) -> String {
        let lines = self.nodes.values().map(|node| format!("{node:?}\n"));
        lines.collect()
    }

    fn assert_converged(&self) {
        for node in self.nodes.values() {
            if self.without_agent.contains(&node.name) {
                continue;
            }
            let target = &self.targets[expected_pool(node).unwrap()].target;
            assert_eq!(node.agent.current, *target, "{}", self.describe_nodes());
            assert_eq!(node.agent.phase, Phase::Done, "{node:#?}");
            assert!(!node.is_cordoned, "{}", self.describe_nodes());
            assert!(!node.is_tainted, "{node:#?}");
            assert!(!node.scale_down_disabled, "{node:#?}");
            assert_eq!(node.desired.scale_down_lock, None, "{node:#?}");
            self.assert_no_outage_is_left(node);
        }
        for pool in POOLS {
            let summary = self.fleet.summary(pool, at(self.now)).unwrap();
            let without_agent = self.count(pool, |node| self.without_agent.contains(&node.name));
            let not_ready = summary.members.all - summary.members.ready;
            assert_eq!(not_ready, without_agent, "{summary:?}");
            assert_eq!(
                summary.waiting.is_empty(),
                without_agent == 0,
                "{summary:?}"
            );
        }
    }
}

/// Runs one history to its end. Returns how many slots it gave out while it was disturbed, and its machines.
fn run_history(seed: u64, has_outages: bool) -> (usize, Machines) {
    let outcome = std::panic::catch_unwind(|| {
        let mut world = World::new(seed);
        world.has_outages = has_outages;
        for _ in 0..400 {
            world.random_step();
        }
        let given_while_disturbed = world.slots_given;
        world.end_disturbances();
        world.run_until_quiet();
        world.assert_converged();
        (given_while_disturbed, world.machines)
    });
    outcome.unwrap_or_else(|_| panic!("with seed {seed}"))
}

#[test]
fn reboots_os_updates_maintenance_and_reinstalls_share_the_budget_with_updates() {
    let mut tally: BTreeMap<&str, usize> = BTreeMap::new();
    for seed in 0..SEEDS {
        let (_, machines) = run_history(seed, true);
        for (kind, count) in machines.tally {
            *tally.entry(kind).or_default() += count;
        }
    }
    let is_tested = |count: &usize| *count > SEEDS as usize / 10;
    assert!(
        tally.len() == 4 && tally.values().all(is_tested),
        "{tally:?}"
    );
}

#[test]
fn the_budget_holds_through_random_events_and_every_pool_converges_afterwards() {
    let slots_given: usize = (0..SEEDS).map(|seed| run_history(seed, false).0).sum();
    assert!(
        slots_given > 2 * SEEDS as usize,
        "the runs gave out too few slots to test anything: {slots_given}"
    );
}
