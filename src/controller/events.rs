//! Turns what changed on nodes, and what has gone on for too long, into events and totals.

use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use super::objects::{Object, Objects};
use crate::api::{Counters, EventKind as H};
use crate::k8s::events::EventQueue;
use crate::rollout::{Change, Fleet, Membership, Node, Phase, Step, Summary};

const SLOW_DRAIN: SignedDuration = SignedDuration::from_mins(10);

pub(super) struct News {
    pub events: EventQueue,
    pub totals: Counters,
    /// Each node with a lasting trouble that has been reported, so that it is reported once.
    reported: HashSet<(String, H)>,
    homeless: HashSet<String>,
}

fn pool_of<'a>(node: &str, fleet: &Fleet, objects: &'a Objects) -> Option<&'a Object> {
    let Membership::In(pool) = fleet.place(node)? else {
        return None;
    };
    objects.get(objects.dialect.pool_kind(), pool)
}

impl EventQueue {
    fn about(&mut self, object: Option<&Object>, happening: H, message: &str) {
        object.inspect(|object| {
            self.about_named(
                object.kind,
                object.name(),
                object.uid().into(),
                happening,
                message,
            )
        });
    }
}

impl News {
    pub fn new(events: EventQueue) -> Self {
        Self {
            events,
            totals: Counters::default(),
            reported: HashSet::new(),
            homeless: HashSet::new(),
        }
    }

    pub fn of_agent(&mut self, before: &Node, fleet: &Fleet, objects: &Objects) {
        let Some(node) = fleet.node(&before.name) else {
            return;
        };
        let was = &before.agent;
        let is = &node.agent;
        if (was.phase, &was.current) == (is.phase, &is.current) {
            return;
        }
        let current = is.current.as_deref().unwrap_or("nothing");
        let heading = node.heading().unwrap_or_default();
        let message = format!("node {} is {:?}, and runs {current}", node.name, is.phase);
        self.events.about(
            pool_of(&node.name, fleet, objects),
            H::AgentReported,
            &message,
        );
        match is.phase {
            Phase::Working => {
                self.events
                    .about_node(node, H::ApplyBegan, &format!("applying {heading}"))
            }
            Phase::Failed => {
                self.events
                    .about_node(node, H::ApplyFailed, &format!("{heading}: {}", is.reason))
            }
            Phase::Done if was.current != is.current => {
                self.events
                    .about_node(node, H::ApplyEnded, &format!("it runs {current}"))
            }
            _ => {}
        }
    }

    /// For a change that has been written.
    pub fn of_change(
        &mut self,
        Change {
            step,
            before,
            after,
            ..
        }: &Change,
        fleet: &Fleet,
        objects: &Objects,
        now: Timestamp,
    ) {
        let pool = pool_of(&after.name, fleet, objects);
        let heading = after.heading().unwrap_or_default();
        tracing::debug!("node {}: {step:?}", after.name);
        match (before.is_cordoned, after.is_cordoned) {
            (false, true) => {
                self.events
                    .about_node(after, H::Cordoned, &format!("cordoned for {heading}"))
            }
            (true, false) => self
                .events
                .about_node(after, H::Uncordoned, "back in service"),
            _ => {}
        }
        match (step, pool, before.orders.drain_since) {
            (Step::Order, ..) => self.events.about(
                pool,
                H::Ordered,
                &format!("node {} is to run {heading}", after.name),
            ),
            (Step::Cordon, ..) => self.events.about_node(
                after,
                H::DrainBegan,
                &format!("evicting its pods for {heading}"),
            ),
            (Step::ConfirmDrain, Some(pool), Some(since)) => {
                let labels = vec![
                    ("pool", pool.name().to_owned()),
                    ("node", after.name.clone()),
                ];
                self.totals
                    .drain_seconds
                    .get_or_create(&labels)
                    .observe(now.duration_since(since).as_secs_f64());
            }
            _ => {}
        }
    }

    pub fn of_delays(
        &mut self,
        summaries: &BTreeMap<String, Summary>,
        fleet: &Fleet,
        now: Timestamp,
    ) {
        let is_slow = |name: &&String| {
            fleet
                .node(name)
                .and_then(|node| node.orders.drain_since)
                .is_some_and(|since| now.duration_since(since) > SLOW_DRAIN)
        };
        let mut troubles: Vec<_> = fleet
            .draining()
            .keys()
            .filter(is_slow)
            .map(|name| {
                (
                    name,
                    H::DrainSlow,
                    None,
                    "the drain has taken ten minutes".to_owned(),
                )
            })
            .collect();
        for (pool, summary) in summaries {
            troubles.extend(summary.stuck.iter().map(|name| {
                (
                    name,
                    H::DrainTimedOut,
                    Some(pool),
                    format!("the drain goes on past its timeout; {}", summary.drains),
                )
            }));
            troubles.extend(summary.timed_out.iter().map(|name| {
                (
                    name,
                    H::ApplyTimedOut,
                    None,
                    "the agent has not finished in time".to_owned(),
                )
            }));
        }
        let before = std::mem::take(&mut self.reported);
        for (name, happening, stuck_in, message) in troubles {
            let key = (name.clone(), happening);
            if let Some(node) = fleet.node(name).filter(|_| !before.contains(&key)) {
                self.events.about_node(node, happening, &message);
                stuck_in.inspect(|pool| {
                    _ = self
                        .totals
                        .stuck_drains
                        .get_or_create(&vec![("pool", (*pool).clone())])
                        .inc()
                });
            }
            self.reported.insert(key);
        }
    }

    /// Tells each node that is in no pool which label it lacks.
    pub fn of_homeless(&mut self, fleet: &Fleet) {
        let before = std::mem::take(&mut self.homeless);
        for (node, _) in fleet
            .nodes()
            .filter(|(_, place)| **place == Membership::Nowhere)
        {
            let ways = fleet.goals().filter_map(|(pool, goal)| {
                Some((pool, goal.rank, goal.nodes.lacking(&node.labels)?))
            });
            let Some((pool, _, labels)) =
                ways.min_by_key(|(pool, rank, _)| (*pool != "worker", *rank))
            else {
                continue;
            };
            if !before.contains(&node.uid) {
                self.events.about_node(
                    node,
                    H::NoPool,
                    &format!(
                        "the node is in no pool; for pool {pool} it lacks the label {}",
                        labels.join(",")
                    ),
                );
            }
            self.homeless.insert(node.uid.clone());
        }
    }
}
