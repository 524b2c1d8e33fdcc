//! Evaluates MachineHealthChecks: which Machines are unhealthy, and which one is repaired now.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use super::Decisions;
use super::partition::{Connectivity, Partitions};
use super::report::{CheckReport, MachineReport, Restriction};
use super::world::{
    HealthCheck, HealthRules, Host, Machine, MaxUnhealthy, Node, Partition, Remedy, World,
};
use crate::lifecycle::claim::Claim;

/// The nodes behind one broken link are marked NotReady up to 15 s apart. So no shorter timeout
/// for Ready could tell a partition from one dead machine.
const MIN_READY_TIMEOUT: SignedDuration = SignedDuration::from_secs(20);
/// How long a repair may take if the check has no startup timeout.
const DEFAULT_REPAIR_TIME: SignedDuration = SignedDuration::from_mins(20);
/// A machine that fails again after this many power cycles in a row is replaced.
const MAX_POWER_CYCLES: u32 = 2;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Verdict {
    Healthy,
    /// The Machine is not repaired now. Each text says why it is unhealthy.
    Unhealthy(String),
    /// The Machine would be replaced, but no set would make another.
    Unowned(String),
    PowerCycle(String),
    Replace(String),
}

pub(super) struct Health<'a> {
    /// By the Machine's UID. A healthy Machine has none.
    verdicts: HashMap<&'a str, Verdict>,
    pub partitions: Partitions<'a>,
}

/// A Machine that a check selects.
struct Target<'a> {
    machine: &'a Machine,
    claim: Option<(&'a Host, &'a Claim)>,
    node: Option<&'a Node>,
    symptom: Option<Symptom>,
}

struct Symptom {
    reason: String,
    since: Timestamp,
    /// None if it never leads to a repair.
    timeout: Option<SignedDuration>,
}

impl<'a> Health<'a> {
    pub fn review(world: &World<'a>, now: Timestamp, decisions: &mut Decisions<'a>) -> Self {
        let mut health = Self {
            verdicts: HashMap::new(),
            partitions: Partitions::find(world),
        };
        for check in world.checks.iter().filter(|check| !check.is_paused) {
            let mut machines = world.machines.clone();
            machines.retain(|machine| machine.is_selected(&check.object, &check.selector));
            if !machines.is_empty() && machines.iter().all(|machine| machine.is_foreign) {
                continue;
            }
            machines.retain(|machine| !machine.is_foreign);
            let report = match &check.rules {
                Ok(rules) => health.review_check(check, rules, &machines, world, now),
                Err(error) => CheckReport {
                    expected: machines.len(),
                    restriction: Some(Restriction::InvalidSpec(error.clone())),
                    ..CheckReport::default()
                },
            };
            decisions.checks.push((check, report));
        }
        health
    }

    pub fn verdict(&self, machine: &Machine) -> &Verdict {
        let verdict = self.verdicts.get(machine.id.uid.as_str());
        verdict.unwrap_or(&Verdict::Healthy)
    }

    pub fn add_to_report(&self, machine: &Machine, report: &mut MachineReport) {
        let verdict = self.verdict(machine);
        report.is_left_for_lack_of_owner = matches!(verdict, Verdict::Unowned(_));
        report.sickness = match verdict {
            Verdict::Healthy => None,
            // Every new Machine is unhealthy until it has a Node. That is no news.
            Verdict::Unhealthy(_) if report.node.is_none() => None,
            Verdict::Unhealthy(reason)
            | Verdict::Unowned(reason)
            | Verdict::PowerCycle(reason)
            | Verdict::Replace(reason) => Some(reason.clone()),
        };
    }

    fn review_check(
        &mut self,
        check: &HealthCheck,
        rules: &HealthRules,
        machines: &[&'a Machine],
        world: &World<'a>,
        now: Timestamp,
    ) -> CheckReport {
        let targets = machines.iter();
        let targets: Vec<Target<'_>> = targets
            .map(|machine| Target::new(machine, rules, world))
            .collect();
        let report = self.count(rules, &targets);
        for target in &targets {
            if let Some(symptom) = &target.symptom {
                let verdict = self.verdicts.entry(&target.machine.id.uid);
                verdict.or_insert_with(|| Verdict::Unhealthy(symptom.reason.clone()));
            }
        }
        // After a partition the nodes come back one by one, so each gets its whole timeout again.
        let earliest = match check.partition {
            Partition::NeverSeen => Timestamp::MIN,
            Partition::Suspected => return report,
            Partition::Ended(at) => at,
        };
        if report.restriction.is_some() {
            return report;
        }

        let mut due = Vec::new();
        for target in &targets {
            match target.remedy(rules, earliest, world, now) {
                Some(verdict @ Verdict::Unowned(_)) => self.escalate(target.machine, verdict),
                Some(verdict) => due.push((target, verdict)),
                None => {}
            }
        }
        let under_repair = targets.iter();
        let under_repair = under_repair.filter(|target| target.is_under_repair(rules, world, now));
        let current = under_repair.min_by_key(|target| target.order());
        let first_due = due.iter().map(|(target, _)| *target);
        let first_due = first_due.filter(|target| !target.is_stalled(world));
        let first_due = first_due.min_by_key(|target| target.order());
        let chosen = current.or(first_due).map(|target| &target.machine.id);
        for (target, verdict) in due {
            // A repair that cannot reach its BMC keeps its verdict only while no other needs one.
            if chosen.is_none_or(|chosen| *chosen == target.machine.id) {
                self.escalate(target.machine, verdict);
                break;
            }
        }
        report
    }

    /// If two checks would repair one Machine, the gentler remedy wins.
    fn escalate(&mut self, machine: &'a Machine, verdict: Verdict) {
        if !matches!(self.verdict(machine), Verdict::PowerCycle(_)) {
            self.verdicts.insert(&machine.id.uid, verdict);
        }
    }

    fn count(&self, rules: &HealthRules, targets: &[Target<'_>]) -> CheckReport {
        let expected = targets.len();
        let healthy = targets.iter().filter(|target| target.is_healthy()).count();
        let unhealthy = expected - healthy;
        let limit = match rules.max_unhealthy {
            MaxUnhealthy::Count(count) => count,
            MaxUnhealthy::Percent(percent) => expected.saturating_mul(percent) / 100,
        };
        let joined = targets.iter().filter(|target| target.has_joined());
        let own_nodes = Connectivity::of(joined.map(|target| target.node));
        let mut machines = targets.iter().map(|target| target.machine);
        let suspects_partition = own_nodes.is_partitioned
            || machines.any(|machine| self.partitions.around(machine).is_partitioned);
        let reason = if suspects_partition {
            Some("most nodes are not Ready, which looks like a network partition".to_owned())
        } else {
            (unhealthy > limit).then(|| {
                format!(
                    "{unhealthy} of {expected} Machines are unhealthy, and at most {limit} may be"
                )
            })
        };
        CheckReport {
            expected,
            healthy,
            repairs_allowed: match reason {
                Some(_) => 0,
                None => limit - unhealthy,
            },
            restriction: reason.map(Restriction::TooManyUnhealthy),
            suspects_partition,
        }
    }
}

impl<'a> Target<'a> {
    fn new(machine: &'a Machine, rules: &HealthRules, world: &World<'a>) -> Self {
        let mut target = Self {
            machine,
            claim: world.whole_claim(machine),
            node: world.node_of(machine),
            symptom: None,
        };
        target.symptom = match target.node {
            Some(node) => node_symptom(node, rules),
            None => Some(target.symptom_without_node(rules)),
        };
        target
    }

    fn symptom_without_node(&self, rules: &HealthRules) -> Symptom {
        let created = self.machine.created;
        let (reason, since, timeout) = match self.claim {
            _ if self.machine.has_failed => ("it has failed", created, Some(SignedDuration::ZERO)),
            Some((_, claim)) if claim.ready.is_some() => {
                ("its Node is gone", claim.since, Some(SignedDuration::ZERO))
            }
            Some((_, claim)) if !claim.is_adopted => {
                ("it has no Node in time", claim.since, rules.startup_timeout)
            }
            // It waits for a Host, or its Node has been lost in the same restore as its claim.
            _ => ("it has no Node", created, None),
        };
        Symptom {
            reason: reason.to_owned(),
            since,
            timeout,
        }
    }

    fn is_healthy(&self) -> bool {
        let is_being_repaired = self
            .claim
            .is_some_and(|(_, claim)| claim.is_being_repaired());
        self.symptom.is_none() && self.machine.deleted.is_none() && !is_being_repaired
    }

    fn has_joined(&self) -> bool {
        self.node.is_some() || self.claim.is_some_and(|(_, claim)| claim.ready.is_some())
    }

    /// Repairs that have gone further come first, and then the longest failures.
    fn order(&self) -> (bool, Option<Timestamp>, &str) {
        let has_sent_nothing = self.machine.deleted.is_none()
            && self
                .claim
                .is_none_or(|(_, claim)| !claim.has_switched_for_repair());
        let since = self.symptom.as_ref().map(|symptom| symptom.since);
        (has_sent_nothing, since, &self.machine.id.name)
    }

    /// Whether its power cycle has begun, and cannot reach its BMC.
    fn is_stalled(&self, world: &World<'_>) -> bool {
        self.claim.is_some_and(|(host, claim)| {
            claim.is_being_repaired() && world.bmc_error(host).is_some()
        })
    }

    /// Whether its repair has begun, and may still be expected to end. The others wait for that.
    fn is_under_repair(&self, rules: &HealthRules, world: &World<'_>, now: Timestamp) -> bool {
        let Some((host, claim)) = self.claim else {
            return false;
        };
        let since = match self.machine.deleted {
            Some(deleted) if claim.park_reason.is_some() => deleted,
            None if claim.park_reason.is_some() => now,
            None if claim.is_being_repaired() => claim.stage_since,
            _ => return false,
        };
        now.duration_since(since) <= repair_time(rules) && world.bmc_error(host).is_none()
    }

    /// Returns what would be done about the Machine, if it had its turn.
    fn remedy(
        &self,
        rules: &HealthRules,
        earliest: Timestamp,
        world: &World<'_>,
        now: Timestamp,
    ) -> Option<Verdict> {
        let symptom = self.symptom.as_ref()?;
        let is_being_repaired = self
            .claim
            .is_some_and(|(_, claim)| claim.is_being_repaired());
        let is_due = now.duration_since(symptom.since.max(earliest)) >= symptom.timeout?;
        if !(is_due || is_being_repaired) || self.is_exempt(world, now) {
            return None;
        }
        let mut reason = symptom.reason.clone();
        if let Some((_, claim)) = self.claim
            && rules.remedy == Remedy::PowerCycle
            && self.has_joined()
        {
            let may_help = if is_being_repaired {
                let was_tried = claim.has_switched_for_repair() || self.is_stalled(world);
                let elapsed = now.duration_since(claim.stage_since.max(earliest));
                !was_tried || elapsed <= repair_time(rules)
            } else {
                claim.recent_repairs(now) < MAX_POWER_CYCLES
            };
            if may_help {
                return Some(Verdict::PowerCycle(reason));
            }
            // Another machine would not be a member of etcd.
            if self.machine.is_control_plane || self.node.is_some_and(|node| node.is_etcd_member) {
                return None;
            }
            reason += ", and a power cycle has not cured that";
        }
        match self.machine.owner {
            Some(_) => Some(Verdict::Replace(reason)),
            None => Some(Verdict::Unowned(reason)),
        }
    }

    fn is_exempt(&self, world: &World<'_>, now: Timestamp) -> bool {
        let machine = self.machine;
        if machine.deleted.is_some() || machine.skips_repair {
            return true;
        }
        let Some((host, _)) = self.claim else {
            return !machine.has_failed;
        };
        let is_needed_by_etcd = |node: &Node| {
            let mut members = world.nodes.values().filter(|node| node.is_etcd_member);
            node.is_etcd_member && node.is_ready() && members.any(|member| !member.is_ready())
        };
        // A restart would carry out a person's request for an install or a boot in memory.
        let is_armed = host.state.pending_request(now).is_some() && self.has_joined();
        host.state.other_outage().is_some()
            || is_armed
            || world.own_node == Some(&host.name)
            || self
                .node
                .is_some_and(|node| node.is_busy || is_needed_by_etcd(node))
    }
}

fn repair_time(rules: &HealthRules) -> SignedDuration {
    rules.startup_timeout.unwrap_or(DEFAULT_REPAIR_TIME)
}

/// Returns the unhealthy condition whose timeout ends first.
fn node_symptom(node: &Node, rules: &HealthRules) -> Option<Symptom> {
    let matching = rules.conditions.iter().filter_map(|rule| {
        let condition = node.condition(&rule.kind, &rule.status)?;
        let timeout = match rule.kind.as_str() {
            "Ready" => rule.timeout.max(MIN_READY_TIMEOUT),
            _ => rule.timeout,
        };
        Some((condition, timeout))
    });
    let (condition, timeout) = matching.min_by_key(|(condition, timeout)| {
        condition
            .since
            .checked_add(*timeout)
            .unwrap_or(Timestamp::MAX)
    })?;
    Some(Symptom {
        reason: format!("its Node has {}={}", condition.kind, condition.status),
        since: condition.since,
        timeout: Some(timeout),
    })
}
