//! Turns what happens to nodes, and what takes too long, into Kubernetes events and counters.

use std::collections::{BTreeMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use crate::api::EventKind;
use crate::controller::events::EventRecorder;
use crate::controller::objects::{Object, Objects};
use crate::rollout::{Change, Fleet, Membership, Node, Phase, Step, Summary};

const SLOW_DRAIN: SignedDuration = SignedDuration::from_mins(10);

/// Reports a change in the phase or the current config of a node's agent.
pub(super) fn report_agent(
    before: &Node,
    node: &Node,
    fleet: &Fleet,
    objects: &Objects,
    events: &mut EventRecorder,
) {
    let agent = &node.agent;
    let has_new_config = agent.current != before.agent.current;
    if agent.phase == before.agent.phase && !has_new_config {
        return;
    }
    let current = agent.current.as_deref().unwrap_or("nothing");
    let target = node.target_revision().unwrap_or_default();
    if let Some(pool) = find_pool(node, fleet, objects) {
        let message = format!(
            "node {} is {:?}, and runs {current}",
            node.name, agent.phase
        );
        report_on_pool(pool, EventKind::AgentReported, &message, events);
    }
    let (kind, message) = match agent.phase {
        // The agent is making a reboot that no config needs.
        Phase::Working if node.desired.outage.is_some() && !node.has_pending_update() => return,
        Phase::Working => (EventKind::ApplyBegan, format!("applying {target}")),
        Phase::Failed => (
            EventKind::ApplyFailed,
            format!("{target}: {}", agent.reason),
        ),
        Phase::Done if has_new_config => (EventKind::ApplyEnded, format!("it runs {current}")),
        _ => return,
    };
    events.queue.about_node(node, kind, &message);
}

/// Reports a change that the controller has written to a node.
pub(super) fn report_change(
    change: &Change,
    fleet: &Fleet,
    objects: &Objects,
    events: &mut EventRecorder,
    now: Timestamp,
) {
    let before = &change.before;
    let node = &change.after;
    let pool = find_pool(node, fleet, objects);
    let target = match &node.desired.outage {
        Some(outage) if !matches!(change.step, Step::SetDesired) => outage.cause.noun(),
        _ => node.target_revision().unwrap_or_default(),
    };
    tracing::debug!("node {}: {:?}", node.name, change.step);

    if node.is_cordoned && !before.is_cordoned {
        let message = format!("cordoned for {target}");
        events.queue.about_node(node, EventKind::Cordoned, &message);
    } else if before.is_cordoned && !node.is_cordoned {
        events
            .queue
            .about_node(node, EventKind::Uncordoned, "back in service");
    }
    match change.step {
        Step::SetDesired => {
            if let Some(pool) = pool {
                let message = format!("node {} is assigned {target}", node.name);
                report_on_pool(pool, EventKind::DesiredConfigSet, &message, events);
            }
        }
        Step::Cordon | Step::BeginOutage => {
            let message = format!("evicting its pods for {target}");
            events
                .queue
                .about_node(node, EventKind::DrainBegan, &message);
        }
        Step::ConfirmDrain | Step::ConfirmOutage => {
            if let Some(pool) = pool
                && let Some(since) = before.desired.drain_since
            {
                let labels = vec![
                    ("pool", pool.name().to_owned()),
                    ("node", node.name.clone()),
                ];
                let seconds = now.duration_since(since).as_secs_f64();
                let durations = &events.counters.drain_seconds;
                durations.get_or_create(&labels).observe(seconds);
            }
        }
        _ => {}
    }
}

fn find_pool<'a>(node: &Node, fleet: &Fleet, objects: &'a Objects) -> Option<&'a Object> {
    match fleet.membership(&node.name)? {
        Membership::In(pool) => objects.pool(pool),
        _ => None,
    }
}

fn report_on_pool(pool: &Object, kind: EventKind, message: &str, events: &mut EventRecorder) {
    events
        .queue
        .about_object(pool.kind, pool.name(), pool.uid(), kind, message);
}

/// Remembers which lasting problems have had their event, so that each gets only one.
#[derive(Default)]
pub(super) struct NodeEvents {
    /// The delays that have been reported, by node name and kind of event.
    delays: HashSet<(String, EventKind)>,
    /// The UIDs of the nodes that have been reported as being in no pool.
    unassigned: HashSet<String>,
    /// No node has changed its pool since `unassigned` was worked out.
    pub unassigned_are_current: bool,
}

/// A drain or an update that is taking too long.
struct Delay<'a> {
    node: &'a str,
    kind: EventKind,
    message: String,
    /// For a drain that has timed out, the pool whose counter of stuck drains it adds to.
    stuck_in: Option<&'a str>,
}

impl NodeEvents {
    pub fn report_delays(
        &mut self,
        summaries: &BTreeMap<String, Summary>,
        fleet: &Fleet,
        events: &mut EventRecorder,
        now: Timestamp,
    ) {
        let already_reported = std::mem::take(&mut self.delays);
        for delay in find_delays(summaries, fleet, now) {
            let key = (delay.node.to_owned(), delay.kind);
            if !already_reported.contains(&key)
                && let Some(node) = fleet.node(delay.node)
            {
                events.queue.about_node(node, delay.kind, &delay.message);
                if let Some(pool) = delay.stuck_in {
                    let labels = vec![("pool", pool.to_owned())];
                    events.counters.stuck_drains.get_or_create(&labels).inc();
                }
            }
            self.delays.insert(key);
        }
    }

    /// Tells each node that is in no pool which label it lacks, preferably for the pool `worker`.
    pub fn report_unassigned(&mut self, fleet: &Fleet, events: &mut EventRecorder) {
        if self.unassigned_are_current {
            return;
        }
        self.unassigned_are_current = true;
        let already_reported = std::mem::take(&mut self.unassigned);
        for (node, membership) in fleet.nodes() {
            if *membership != Membership::None {
                continue;
            }
            let options = fleet.pool_targets().filter_map(|(pool, target)| {
                let missing_labels = target.selector.missing_labels(&node.labels)?;
                Some((pool, target.rank, missing_labels))
            });
            let best = options.min_by_key(|(pool, rank, _)| (*pool != "worker", *rank));
            let Some((pool, _, missing_labels)) = best else {
                continue;
            };
            if !already_reported.contains(&node.uid) {
                let labels = missing_labels.join(",");
                let message =
                    format!("the node is in no pool; for pool {pool} it lacks the label {labels}");
                events.queue.about_node(node, EventKind::NoPool, &message);
            }
            self.unassigned.insert(node.uid.clone());
        }
    }
}

fn find_delays<'a>(
    summaries: &'a BTreeMap<String, Summary>,
    fleet: &'a Fleet,
    now: Timestamp,
) -> Vec<Delay<'a>> {
    let mut delays = Vec::new();
    for node in fleet.draining().keys() {
        let since = fleet.node(node).and_then(|node| node.desired.drain_since);
        if since.is_some_and(|since| now.duration_since(since) > SLOW_DRAIN) {
            delays.push(Delay {
                node,
                kind: EventKind::DrainSlow,
                message: "the drain has taken ten minutes".to_owned(),
                stuck_in: None,
            });
        }
    }
    for (pool, summary) in summaries {
        for node in &summary.stuck_drains {
            delays.push(Delay {
                node,
                kind: EventKind::DrainTimedOut,
                message: format!(
                    "the drain continues past its timeout; {}",
                    summary.drain_blockers
                ),
                stuck_in: Some(pool),
            });
        }
        for node in &summary.timed_out {
            delays.push(Delay {
                node,
                kind: EventKind::ApplyTimedOut,
                message: "the agent has not finished in time".to_owned(),
                stuck_in: None,
            });
        }
    }
    delays
}
