//! Seeded random histories of a cluster, played against the real decisions.
//!
//! The cluster keeps the truth. The controller sees it through a watch that lags, and its writes are
//! late, lost or unanswered. Faults stop at some point, and then every pool has to converge.

mod guarded;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::drain::Progress;
use super::tests::{at, goal, node};
use super::*;
use crate::model::Budget;

const HISTORIES: u64 = 3000;
const POOLS: [&str; 3] = ["gpu", "infra", "worker"];

struct World {
    random: u64,
    now: i64,
    version: u64,
    nodes: BTreeMap<String, Node>,
    goals: BTreeMap<String, PoolTarget>,
    /// Nodes with no agent, and those that someone else has cordoned.
    agentless: BTreeSet<String>,
    cordoned_by_others: BTreeSet<String>,
    /// Each name with its node, or nothing for a deletion.
    watch: VecDeque<(String, Option<Node>)>,
    /// Each write, and whether the controller still waits for its answer.
    writes: Vec<(Change, bool)>,
    fleet: Fleet,
    /// What happens in this history cannot move slots between pools or shrink a budget.
    is_steady: bool,
    slots_given: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut world = Self {
            random: seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1,
            now: 0,
            version: 1,
            nodes: BTreeMap::new(),
            goals: BTreeMap::new(),
            agentless: BTreeSet::new(),
            cordoned_by_others: BTreeSet::new(),
            watch: VecDeque::new(),
            writes: Vec::new(),
            fleet: Fleet::default(),
            is_steady: seed.is_multiple_of(2),
            slots_given: 0,
        };
        for pool in POOLS {
            let budget = [
                Budget::Nodes(1),
                Budget::Nodes(2),
                Budget::PercentRoundedDown(40),
                Budget::PercentRoundedUp(25),
            ][world.below(4)];
            world
                .goals
                .insert(pool.into(), goal(pool, &format!("{pool}-0"), budget));
        }
        (0..2 + world.below(8)).for_each(|_| world.add_node());
        world.restart();
        world
    }

    fn below(&mut self, limit: usize) -> usize {
        self.random ^= self.random << 13;
        self.random ^= self.random >> 7;
        self.random ^= self.random << 17;
        (self.random >> 8) as usize % limit
    }

    fn any_node(&mut self) -> Node {
        let index = self.below(self.nodes.len());
        self.nodes.values().nth(index).unwrap().clone()
    }

    fn store(&mut self, node: Node) -> Node {
        self.version += 1;
        let node = Node {
            version: self.version,
            ..node
        };
        self.nodes.insert(node.name.clone(), node.clone());
        self.watch
            .push_back((node.name.clone(), Some(node.clone())));
        node
    }

    fn add_node(&mut self) {
        let mut new = node(&format!("n{}", self.version), "first");
        new.labels
            .insert(POOLS[self.below(5).min(2)].into(), String::new());
        if self.below(8) == 0 {
            new.agent = Agent::default();
            self.agentless.insert(new.name.clone());
        }
        self.store(new);
    }

    /// A new leader lists afresh. It has waited out the lease, so the last one's writes have landed or are lost.
    fn restart(&mut self) {
        (self.watch, self.writes) = Default::default();
        self.fleet = Fleet::new(Settings {
            own_node: self.nodes.keys().next().cloned(),
            counts_drain_retries: true,
        });
        self.fleet.set_goals(self.goals.clone());
        self.nodes
            .values()
            .for_each(|node| _ = self.fleet.observe(node.clone()));
    }

    fn fault(&mut self) {
        let pool = POOLS[self.below(3)];
        let mut node = self.any_node();
        let serial = self.version;
        let is_idle =
            !node.orders.cordoned && node.agent.phase != Phase::Working && !node.has_order();
        match self.below(if self.is_steady { 9 } else { 15 }) {
            0..=2 => {
                self.goals.get_mut(pool).unwrap().target = Some(format!("{pool}-{}", serial % 4))
            }
            3 => self.goals.get_mut(pool).unwrap().target = Some(format!("{pool}-bad")),
            4 => self.goals.get_mut(pool).unwrap().is_paused ^= true,
            5 => self.restart(),
            6 => node.is_ready ^= true,
            7 if !node.is_cordoned && is_idle => {
                node.is_cordoned = self.cordoned_by_others.insert(node.name.clone())
            }
            7 | 8 => (_, node.is_cordoned) = (self.cordoned_by_others.remove(&node.name), false),
            9 => node.is_paused ^= true,
            10 if node.labels.remove(pool).is_none() => {
                _ = node.labels.insert(pool.into(), String::new())
            }
            11 => self.add_node(),
            12 if self.nodes.len() > 1 => {
                self.nodes.remove(&node.name);
                return self.watch.push_back((node.name, None));
            }
            13 if is_idle && !self.agentless.contains(&node.name) => {
                node.agent.phase = Phase::Failed
            }
            14 => self.goals.get_mut(pool).unwrap().budget = Budget::Nodes(1 + serial as usize % 3),
            _ => {}
        }
        self.store(node);
        self.fleet.set_goals(self.goals.clone());
    }

    /// One step of the agent's side of the protocol. Revisions with an odd number need a drain.
    fn run_agent(&mut self, mut node: Node) {
        let Some(desired) = node
            .heading()
            .map(str::to_owned)
            .filter(|_| !self.agentless.contains(&node.name))
        else {
            return;
        };
        let before = node.agent.clone();
        let drain = Some(format!("drain-{desired}"));
        let uncordon = Some(format!("uncordon-{desired}"));
        let needs_drain = node.has_order() && desired.ends_with(['1', '3', 'd']);
        match node.agent.phase {
            Phase::Working if node.agent.request != node.orders.answer => {}
            Phase::Working if node.agent.request == uncordon => {
                (node.agent.phase, node.agent.current) = (Phase::Done, Some(desired))
            }
            Phase::Working if needs_drain && node.agent.request != drain => {
                node.agent.request = drain
            }
            Phase::Working if desired.ends_with("bad") => {
                (node.agent.phase, node.agent.failed) = (Phase::Failed, Some(desired))
            }
            Phase::Working => node.agent.request = uncordon,
            Phase::Failed if node.agent.failed.as_ref() == Some(&desired) => {}
            Phase::Failed if !node.has_order() && node.agent.request == uncordon => {
                node.agent.phase = Phase::Done
            }
            _ if node.is_paused => {}
            phase if node.has_order() || phase == Phase::Failed => {
                node.agent.phase = Phase::Working
            }
            _ => {}
        }
        let has_failed = node.agent.phase == Phase::Failed;
        node.agent.failed.take_if(|_| !has_failed);
        if node.agent != before {
            self.store(node);
        }
    }

    fn see_next(&mut self) -> bool {
        match self.watch.pop_front() {
            Some((_, Some(node))) => _ = self.fleet.observe(node),
            Some((name, None)) => self.fleet.forget(&name),
            None => return false,
        }
        true
    }

    fn decide(&mut self) {
        let is_informed = self.watch.is_empty() && self.writes.is_empty();
        let changes = self.fleet.decide(at(self.now), 6, 4);
        for pool in POOLS.into_iter().filter(|_| is_informed) {
            let is_out = |node: &Node| !node.is_ready || node.is_cordoned || node.has_order();
            let taken = changes.iter().filter(|change| {
                !is_out(&change.before) && is_out(&change.after) && !change.before.holds_slot()
            });
            let taken = taken
                .filter(|change| self.pool_of(&change.before) == Some(pool))
                .count();
            let (out, budget) = self.count(pool, is_out);
            assert!(
                taken == 0 || out + taken <= budget,
                "{pool}: {out} out, and {taken} more, with a budget of {budget}"
            );
        }
        for change in changes {
            let is_left_alone = self
                .fleet
                .goal_of(self.fleet.place(&change.before.name).unwrap())
                .is_none_or(|(_, goal)| goal.is_paused);
            assert!(
                change.step != Step::Order || !(is_left_alone || change.before.is_paused),
                "{change:?}"
            );
            self.fleet.begin(&change, at(self.now));
            self.writes.push((change, true));
        }
    }

    fn land(&mut self, index: usize, is_answered: bool) {
        let (change, is_awaited) = self.writes.swap_remove(index);
        let is_current = self
            .nodes
            .get(&change.before.name)
            .is_some_and(|node| node.version == change.before.version);
        let stored = is_current.then(|| self.store(change.after.clone()));
        if let Some(node) = &stored {
            self.slots_given += usize::from(change.spends.is_some());
            assert!(
                node.is_cordoned || !self.cordoned_by_others.contains(&node.name),
                "another's cordon was lifted"
            );
            assert!(
                change.step != Step::ConfirmDrain
                    || node.is_cordoned
                    || self.fleet.nodes().count() == 1
                    || !self.is_steady
            );
        }
        match stored {
            _ if !is_awaited => {}
            _ if !is_answered => self.fleet.end(&change, Outcome::Unknown, at(self.now)),
            Some(node) if self.fleet.node(&node.name).is_some() => _ = self.fleet.observe(node),
            _ => self.fleet.end(&change, Outcome::Superseded, at(self.now)),
        }
        for pool in POOLS.into_iter().filter(|_| self.is_steady) {
            let (held, budget) = self.count(pool, |node| node.has_order() || node.orders.cordoned);
            assert!(
                held <= budget,
                "{pool} has {held} nodes in an update, with a budget of {budget}"
            );
        }
    }

    /// Worked out apart from the code under test.
    fn pool_of(&self, node: &Node) -> Option<&'static str> {
        match POOLS.map(|pool| node.labels.contains_key(pool)) {
            [true, false, _] => Some("gpu"),
            [false, true, _] => Some("infra"),
            [false, false, true] => Some("worker"),
            _ => None,
        }
    }

    /// How many of a pool's nodes pass the test, and the pool's budget.
    fn count(&self, pool: &str, test: impl Fn(&Node) -> bool) -> (usize, usize) {
        let members = || {
            self.nodes
                .values()
                .filter(|node| self.pool_of(node) == Some(pool))
        };
        (
            members().filter(|node| test(node)).count(),
            self.goals[pool].budget.of(members().count()),
        )
    }

    fn finish_drains(&mut self) {
        for (name, run) in self.fleet.draining().clone() {
            self.fleet.report_drain(
                &name,
                run,
                Progress {
                    is_done: true,
                    ..Progress::default()
                },
            );
        }
    }

    fn stormy_step(&mut self) {
        if self.below(24) == 0 {
            self.fault()
        } else {
            self.step_without_faults()
        }
    }

    fn step_without_faults(&mut self) {
        let write = self.below(self.writes.len().max(1));
        match 1 + self.below(23) {
            1 => self.finish_drains(),
            // The API server gives requests up after a minute.
            2 if self.writes.is_empty() => self.now += 3,
            3..=8 => {
                let node = self.any_node();
                self.run_agent(node);
            }
            9..=11 => _ = self.see_next(),
            12..=13 => while self.see_next() {},
            14..=17 => self.decide(),
            _ if self.writes.is_empty() => {}
            18 => {
                self.writes[write].1 = false;
                self.fleet
                    .end(&self.writes[write].0, Outcome::Unknown, at(self.now));
            }
            19 if self.writes[write].1 => self.fleet.end(
                &self.writes.swap_remove(write).0,
                Outcome::Refused,
                at(self.now),
            ),
            luck => self.land(write, luck != 20),
        }
    }

    fn calm_down(&mut self) {
        self.cordoned_by_others.clear();
        for mut node in self.nodes.clone().into_values() {
            node.is_ready = true;
            node.is_paused = false;
            node.is_cordoned = node.is_cordoned && node.orders.cordoned;
            if self.pool_of(&node).is_none() {
                node.labels = [("worker".into(), String::new())].into();
            }
            self.store(node);
        }
        for (pool, goal) in &mut self.goals {
            goal.is_paused = false;
            goal.target = goal
                .target
                .take()
                .filter(|target| !target.ends_with("bad"))
                .or(Some(format!("{pool}-1")));
        }
        self.fleet.set_goals(self.goals.clone());
        self.settle();
    }

    fn calm_round(&mut self) {
        while !self.writes.is_empty() {
            self.land(0, true);
        }
        self.nodes
            .clone()
            .into_values()
            .for_each(|node| self.run_agent(node));
        while self.see_next() {}
        self.finish_drains();
        self.decide();
    }

    fn settle(&mut self) {
        let mut quiet_rounds = 0;
        for _ in 0..1000 {
            let before = self.version;
            self.calm_round();
            quiet_rounds = if self.version == before && self.writes.is_empty() {
                quiet_rounds + 1
            } else {
                0
            };
            self.now += if quiet_rounds > 0 { 50 } else { 1 };
            if quiet_rounds > 3 {
                return;
            }
        }
        panic!("the writes never stop");
    }

    fn assert_converged(&self) {
        for node in self
            .nodes
            .values()
            .filter(|node| !self.agentless.contains(&node.name))
        {
            let target = &self.goals[self.pool_of(node).unwrap()].target;
            let is_clean = !node.is_cordoned
                && !node.is_tainted
                && !node.is_guarded
                && node.orders.hold.is_none();
            assert!(node.agent.current == *target, "{node:#?}\nwants {target:?}");
            assert!(
                node.agent.phase == Phase::Done,
                "{node:#?}\nwants {target:?}"
            );
            assert!(is_clean, "{node:#?}\nwants {target:?}");
        }
        for pool in POOLS {
            let summary = self.fleet.summary(pool, at(self.now)).unwrap();
            let (silent, _) = self.count(pool, |node| self.agentless.contains(&node.name));
            assert_eq!(
                (
                    summary.members.all - summary.members.ready,
                    summary.waiting.is_empty()
                ),
                (silent, silent == 0),
                "{summary:?}"
            );
        }
    }
}

#[test]
fn the_budget_holds_through_any_history_and_every_pool_converges_afterwards() {
    let mut slots_given = 0;
    for seed in 0..HISTORIES {
        let outcome = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            (0..400).for_each(|_| world.stormy_step());
            let in_the_storm = world.slots_given;
            world.calm_down();
            world.assert_converged();
            in_the_storm
        });
        slots_given += outcome.unwrap_or_else(|_| panic!("in the history of seed {seed}"));
    }
    assert!(
        slots_given > 2 * HISTORIES as usize,
        "the histories hardly got going: {slots_given}"
    );
}
