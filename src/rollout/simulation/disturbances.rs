//! The random events of a simulation: who acts next, and what administrators and outages do.

use super::{
    POOLS, Response, WatchEvent, World, expected_pool, is_held_by_controller, is_in_update,
};
use crate::model::Budget;
use crate::rollout::tests::at;
use crate::rollout::{Phase, PoolTarget, WriteOutcome};

impl World {
    pub(super) fn random_step(&mut self) {
        if self.random_below(24) == 0 {
            self.disturb();
        } else if self.has_outages && self.random_below(24) == 0 {
            self.request_outage();
        } else {
            self.run_random_actor();
        }
    }

    /// Lets one of the agents, the watch, the controller or the API server take a step.
    pub(super) fn run_random_actor(&mut self) {
        let write = self.random_below(self.writes.len().max(1));
        let now = at(self.now);
        match 1 + self.random_below(23) {
            1 => self.finish_drains(),
            // The API server abandons a request after a minute, so time stands still for writes.
            2 if self.writes.is_empty() => self.now += 3,
            3..=8 => {
                let node = self.random_node();
                self.run_agent(node);
            }
            9..=11 => self.deliver_watch_event(),
            12..=13 => self.deliver_all_watch_events(),
            14..=17 => self.decide(),
            _ if self.writes.is_empty() => {}
            // The request times out, but may still be applied.
            18 => {
                self.writes[write].is_awaited = false;
                self.fleet
                    .end_write(&self.writes[write].change, WriteOutcome::Indeterminate, now);
            }
            19 if self.writes[write].is_awaited => {
                let rejected = self.writes.swap_remove(write);
                self.fleet
                    .end_write(&rejected.change, WriteOutcome::Rejected, now);
            }
            20 => self.apply_write(write, Response::Lost),
            _ => self.apply_write(write, Response::Delivered),
        }
    }

    /// Changes a random pool or node, or restarts the controller.
    fn disturb(&mut self) {
        let pool = POOLS[self.random_below(3)];
        let mut node = self.random_node();
        let version = self.version;
        let is_idle = !is_in_update(&node)
            && !is_held_by_controller(&node)
            && node.agent.phase != Phase::Working;
        // The cases from 9 on can move slots between pools, or shrink a budget.
        let cases = if self.has_fixed_budgets { 9 } else { 15 };
        match self.random_below(cases) {
            0..=2 => self.target_mut(pool).target = Some(format!("{pool}-{}", version % 4)),
            3 => self.target_mut(pool).target = Some(format!("{pool}-bad")),
            4 => self.target_mut(pool).is_paused ^= true,
            5 => self.restart_controller(),
            6 => node.is_ready = !node.is_ready && !self.machines.is_down(&node.name),
            7 if !node.is_cordoned && is_idle => {
                node.is_cordoned = self.cordoned_by_others.insert(node.name.clone());
            }
            7 | 8 => {
                self.cordoned_by_others.remove(&node.name);
                node.is_cordoned = false;
            }
            9 => node.is_paused = !node.is_paused,
            10 if node.labels.contains_key(pool) => {
                node.labels.remove(pool);
            }
            10 => {
                node.labels.insert(pool.into(), String::new());
            }
            11 => self.add_node(),
            12 if self.nodes.len() > 1 => {
                self.nodes.remove(&node.name);
                self.watch.push_back(WatchEvent::Deleted(node.name));
                return;
            }
            13 if is_idle && !self.without_agent.contains(&node.name) => {
                node.agent.phase = Phase::Failed;
            }
            14 => self.target_mut(pool).budget = Budget::Nodes(1 + version as usize % 3),
            _ => {}
        }
        self.store(node);
        self.fleet.set_pool_targets(self.targets.clone());
    }

    /// Undoes all that could keep a pool from converging.
    pub(super) fn end_disturbances(&mut self) {
        self.cordoned_by_others.clear();
        self.end_maintenance();
        for mut node in self.nodes.clone().into_values() {
            node.is_ready = true;
            node.is_paused = false;
            node.is_cordoned = node.is_cordoned && node.desired.cordoned_by_us;
            if expected_pool(&node).is_none() {
                node.labels = [("worker".into(), String::new())].into();
            }
            self.store(node);
        }
        for (pool, spec) in &mut self.targets {
            spec.is_paused = false;
            if spec
                .target
                .as_ref()
                .is_none_or(|name| name.ends_with("bad"))
            {
                spec.target = Some(format!("{pool}-1"));
            }
        }
        self.fleet.set_pool_targets(self.targets.clone());
    }

    pub(super) fn target_mut(&mut self, pool: &str) -> &mut PoolTarget {
        self.targets.get_mut(pool).unwrap()
    }
}
