//! The same storms for one guarded pool, whose record is written late and lost like all else.

use serde_json::json;

use super::*;
use crate::model::{OnFailure, RolloutGuards};

const HISTORIES: u64 = 400;
const GOOD: &str = "first";
/// It fails on every node; it fails in its soak; it fails on the last node alone; it does not fail.
const REVISIONS: [&str; 4] = ["bad", "sour1", "odd", "fine1"];

struct Guarded {
    world: World,
    safety: RolloutGuards,
    configured: &'static str,
    record: RolloutState,
    unwritten: Option<RolloutState>,
    is_closed: bool,
    /// Every node that has been told to run the configured revision.
    reached: BTreeSet<String>,
    /// When the first node had it, and when the first beyond the canary was told to.
    times: [Option<i64>; 2],
}

impl Guarded {
    fn new(seed: u64) -> Self {
        let mut world = World::new(2 * seed);
        (world.nodes, world.agentless) = Default::default();
        for number in 0..4 + world.below(7) {
            let mut new = node(&format!("n{number}"), GOOD);
            new.labels.insert(ZONE.into(), world.below(3).to_string());
            new.labels.extend((number < 3).then(|| {
                (
                    "node-role.kubernetes.io/control-plane".into(),
                    String::new(),
                )
            }));
            world.store(new);
        }
        let safety = json!({
            "canary": {"nodes": 1 + world.below(2), "soakSeconds": 100},
            "onFailure": if world.below(2) == 0 { "Halt" } else { "Revert" },
            "oneZoneAtATime": world.below(2) == 0,
        });
        let safety = serde_json::from_value(safety).unwrap();
        let configured = REVISIONS[world.below(4)];
        let mut record = RolloutState::default();
        record.note_target(GOOD, at(0));
        record.proven = Some(GOOD.into());
        let (unwritten, is_closed, reached, times) = Default::default();
        let mut this = Self {
            world,
            safety,
            configured,
            record,
            unwritten,
            is_closed,
            reached,
            times,
        };
        this.set_goal(configured);
        this.world.restart();
        this
    }

    fn target(&self) -> String {
        self.world.goals["worker"].target.clone().unwrap()
    }

    fn set_goal(&mut self, target: &str) {
        let goal = self.world.goals.get_mut("worker").unwrap();
        let aimed = PoolTarget {
            target: Some(target.into()),
            ..goal.clone()
        };
        *goal = aimed.under(&self.safety, &self.record, at(self.world.now));
        goal.closed_until = self.is_closed.then(|| at(i64::from(u32::MAX)));
        self.world.fleet.set_goals(self.world.goals.clone());
    }

    /// One step of the controller's work on the pool's object: the record first, and then the target.
    fn tend_pool(&mut self) {
        let target = self.target();
        let now = at(self.world.now);
        let mut record = self.record.clone();
        if let Some(written) = self.unwritten.take() {
            self.record = written;
            self.world.version += 1;
            return self.set_goal(&target);
        }
        record.note_target(&target, now);
        record.judge(
            &target,
            &self.world.fleet.evidence("worker", &target).unwrap(),
            &self.safety,
            now,
        );
        self.unwritten = Some(record).filter(|record| *record != self.record);
        let pinned = self.record.pin.clone().filter(|_| self.unwritten.is_none());
        self.set_goal(&pinned.map_or(target, |pin| pin.name));
    }

    /// What the checks find, beyond the failures that every agent of the world has.
    fn run_checks(&mut self) {
        let last = self.world.nodes.keys().next_back().unwrap().clone();
        for mut node in self.world.nodes.clone().into_values() {
            let is_sour = node.orders.is_canary
                && node.heading() == Some("sour1")
                && node.agent.phase == Phase::Done;
            let is_odd = node.name == last && node.heading() == Some("odd") && node.is_drained();
            if (is_sour && !node.has_order() || is_odd) && node.agent.phase != Phase::Failed {
                node.agent.phase = Phase::Failed;
                node.agent.failed = node.heading().map(Into::into);
                self.world.store(node);
            }
        }
    }

    fn observe(&mut self) {
        let nodes = &self.world.nodes;
        let canary = self.safety.canary.unwrap().nodes;
        self.reached.extend(
            nodes
                .values()
                .filter(|it| it.has_reached(self.configured))
                .map(|it| it.name.clone()),
        );
        let stages = [
            nodes.values().any(|node| node.runs(self.configured)),
            self.reached.len() > canary,
        ];
        for (time, has_come) in self.times.iter_mut().zip(stages) {
            *time = time.or(has_come.then_some(self.world.now));
        }
        let out = || {
            nodes
                .values()
                .filter(|node| node.has_order() || node.orders.cordoned)
        };
        assert!(
            out().filter(|node| node.name.as_str() < "n3").count() <= 1,
            "etcd has lost its majority"
        );
        assert!(
            !self.safety.one_zone_at_a_time
                || out().map(Node::zone).collect::<BTreeSet<_>>().len() <= 1
        );
    }

    fn stormy_step(&mut self) {
        let earlier = self.world.writes.len();
        match self.world.below(40) {
            0 => {
                self.unwritten = None;
                self.world.restart();
            }
            1 => self.is_closed ^= true,
            2..=6 => self.tend_pool(),
            _ => self.world.step_without_faults(),
        }
        let is_closed = self.world.goals["worker"].closed_until.is_some();
        for (change, _) in self.world.writes.iter().skip(earlier).filter(|_| is_closed) {
            assert!(
                change.before.is_cordoned || !change.after.is_cordoned,
                "a drain outside the window"
            );
        }
        self.run_checks();
        self.observe();
    }

    fn calm_down(&mut self) {
        self.is_closed = false;
        for _ in 0..200 {
            self.world.calm_round();
            self.run_checks();
            while self.world.see_next() {}
            self.tend_pool();
            self.observe();
            self.world.now += 5;
        }
        self.world.settle();
    }

    fn assert_outcome(&self) {
        let canary = self.safety.canary.unwrap().nodes;
        let is_fine = self.configured == "fine1";
        match self.times {
            _ if ["bad", "sour1"].contains(&self.configured) => {
                assert!((1..=canary).contains(&self.reached.len()))
            }
            [Some(began), Some(ended)] => assert!(ended - began >= 100, "the soak was cut short"),
            times => assert!(!is_fine && times[1].is_none(), "{times:?}"),
        }
        assert_eq!(
            self.record.has_failed(self.configured),
            !is_fine,
            "{:?}",
            self.record
        );
        assert_eq!(
            self.record.proven.as_deref(),
            Some(if is_fine { self.configured } else { GOOD })
        );
        assert!(
            self.world
                .nodes
                .values()
                .all(|node| !node.is_cordoned && !node.has_order()),
            "{:#?}",
            self.world.nodes
        );
        if is_fine || self.safety.on_failure == Some(OnFailure::Revert) {
            assert_eq!(self.target(), self.record.proven.clone().unwrap());
            self.world.assert_converged();
        }
    }
}

#[test]
fn a_poisoned_revision_stops_at_its_canary_and_a_revert_ends_on_the_last_good_one() {
    for seed in 0..HISTORIES {
        let outcome = std::panic::catch_unwind(|| {
            let mut pool = Guarded::new(seed);
            (0..seed % 8 * 150).for_each(|_| pool.stormy_step());
            pool.calm_down();
            pool.assert_outcome();
        });
        outcome.unwrap_or_else(|_| panic!("in the history of seed {seed}"));
    }
}
